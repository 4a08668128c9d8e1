providers:
  constructed:
    base_url: http://127.0.0.1:45881/v1
    model: m
