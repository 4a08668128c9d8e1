kind: contract
app:
  python: desk:file_ticket
  reset: [rm, -f, tickets.db]
cases:
  charged:
    input: charged twice
    assert: [{contains: billing}]
  unclear:
    input: it went wrong
    assert: [{contains: billing}]
