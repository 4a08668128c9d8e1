kind: contract
providers:
- responses
tools:
- name: get_weather
  parameters:
    type: object
    properties:
      location:
        type: string
params:
  response_format:
    type: json_object
cases:
  sky:
    input: The sky, as JSON
