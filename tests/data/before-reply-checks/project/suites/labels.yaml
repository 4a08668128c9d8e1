kind: canary
providers:
- chat
vary: []
cases:
  faulty:
    input: faulty
    variants:
      polite: faulty, please
