kind: tests
pytest: [tests]
app:
  env: {PYTEST_DISABLE_PLUGIN_AUTOLOAD: "1"}
