providers:
  chat:
    base_url: http://127.0.0.1:39405/v1
    model: m
    retries: 0
  responses:
    base_url: http://127.0.0.1:39405/v1
    model: m
    retries: 0
    wire: responses
