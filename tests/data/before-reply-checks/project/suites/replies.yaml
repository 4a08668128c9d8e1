kind: contract
providers:
- chat
tools:
- name: get_weather
  parameters:
    type: object
    properties:
      location:
        type: string
cases:
  faulty:
    input: faulty
  clean:
    input: clean
  invariant:
    input: invariant
