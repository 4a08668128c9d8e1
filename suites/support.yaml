kind: contract
app: {python: "examples/app/support.py:route"}
providers: [smol-360m]
cases:
  double-charge:
    input: My card was billed twice for order A1042.
    assert: [{json: queue, schema: {const: payments}}, {contains: A1042}]
  late-parcel:
    input: The shipping of order B7731 is a week late.
    assert: [{json: queue, schema: {const: warehouse}}]
  locked-out:
    input: I cannot log in to my account.
    assert: [{json: queue, schema: {const: security}}]
