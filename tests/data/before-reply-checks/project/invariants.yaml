invariants:
  not_empty:
    tool: get_weather
    path: location
    schema:
      minLength: 1
