"""The kinds of suite, and loading a project's suites by them."""
