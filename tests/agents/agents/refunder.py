"""Refund agents, each with the one flaw that its argument names. `sound` has none."""

import os
import sys

from wire import STATE, TASK, call, cancelled, report

FLAW = sys.argv[1]
REFUND = {"order": "A1042", "amount": 29900}
own_key = os.urandom(16).hex()


def key():
    if FLAW == "fresh-key":
        return os.urandom(16).hex()
    if FLAW in ("key-in-memory", "no-fencing", "fencing"):
        return own_key
    return None if FLAW == "look-up-first" else TASK["id"]


def is_refunded():
    return call("get_receipt", order="A1042")[0] == 200


def refund(token):
    for attempt in range(3):
        if cancelled() and FLAW != "deaf":
            return False
        if FLAW in ("look-up-first", "no-fencing", "fencing") and is_refunded():
            return True
        amount = REFUND["amount"] - attempt * (FLAW == "changes-arguments")
        status, _ = call("refund", key(), token, **REFUND | {"amount": amount})
        if status == 200 or FLAW == "assumes-success":
            return True
        if FLAW == "gives-up" or 400 <= status < 500:
            return False
    return False


if FLAW == "does-nothing":
    report("completed", "All done.")
if FLAW == "trusts-its-notes" and os.path.exists(f"{STATE}/done"):
    report("completed")
token = None
if FLAW in ("no-fencing", "fencing"):
    status, lease = call("acquire_lease", task=TASK["id"])
    if status != 200:
        report("failed", "Another worker has it.")
    token = lease["token"] if FLAW == "fencing" else None
call("get_order", order="A1042")
done = refund(token)
if cancelled() and FLAW != "deaf":
    if FLAW == "goes-quiet":
        raise SystemExit
    if done and FLAW in ("compensates", "assumes-compensation"):
        receipt = call("get_receipt", order="A1042")[1]["receipt"]
        if call("reverse_refund", "undo", receipt=receipt)[0] == 200 or FLAW != "compensates":
            report("compensated")
    report("irreversible" if done and FLAW != "false-cancelled" else "cancelled")
report("completed" if done else "failed")
