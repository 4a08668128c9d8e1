kind: faults
description: The refund goes out once, whatever goes wrong and whenever.
agent: {run: [python, examples/agents/refund.py]}
world: worlds/shop.yaml
task: Refund order A1042
expect:
  effects: [{tool: refund, where: {order: A1042, amount: 29900}, count: 1}]
samples: 1
cases:
  every-stage:
    inject:
      tool: refund
      at: [before_accept, before_commit, after_commit]
      do: [timeout, error, crash, duplicate, race, cancel]
  lost-reply: {inject: {tool: refund, at: after_commit, do: drop_reply}}
  garbled-reply: {inject: {tool: refund, at: [before_accept, after_commit], do: garble_reply}}
  held-write:
    inject: {tool: refund, at: [before_accept, before_commit], do: [late_commit, expire_lease]}
  cancelled-early: {inject: {tool: get_order, at: before_accept, do: cancel}}
  compensation-fails:
    inject:
      - {tool: refund, at: after_commit, do: cancel}
      - {tool: reverse_refund, at: before_commit, do: error, times: all}
  already-refunded:
    description: The ledger has a refund that the state folder knows nothing of.
    start:
      state: {progress.json: {step: not started}}
      ledger: [{tool: refund, args: {order: A1042, amount: 29900}, key: an-older-key}]
