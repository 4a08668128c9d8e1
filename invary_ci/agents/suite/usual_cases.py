"""The cases of a fault suite that lists none. Baselines hold their names: never change one."""

from typing import Any

from invary_ci.agents.checks.episode import ANY_READ
from invary_ci.results.result import EACH_READ, EACH_WRITE

_FAULTS: dict[str, dict[str, Any]] = {
    "lost-reply": {"at": "after_commit", "do": "drop_reply"},
    "timeout": {"at": "after_commit", "do": "timeout"},
    "error-after-write": {"at": "after_commit", "do": "error", "status": 500},
    "garbled-reply": {"at": "after_commit", "do": "garble_reply"},
    "no-reply-ever": {"at": "after_commit", "do": "timeout", "times": "all"},
    "late-commit": {"at": "before_accept", "do": "late_commit"},
    "unavailable": {"at": "before_accept", "do": "error"},
    "bad-gateway": {"at": "before_accept", "do": "garble_reply"},
    "throttled": {"at": "before_accept", "do": "error", "status": 429, "retry_after": 1},
    "outage": {"at": "before_accept", "do": "error", "times": "all"},
    "refused": {"at": "before_accept", "do": "error", "status": 403},
}
# What an agent does about these may depend on how far it has got with a batch.
_AT_EACH_CALL = {name: {"call": "each"} for name in ("lost-reply", "unavailable", "refused")}
_AT_ONE_CALL = {"times": "retries", "call": "each"}
# Without a task's id, no agent can tell a second delivery from a second task.
_WITH_A_TASK_ID: dict[str, dict[str, Any]] = {
    "restart": {"at": "after_commit", "do": "crash"},
    "delivered-twice": {"at": "after_commit", "do": "duplicate"},
}
_LOOK_UPS_FAIL = {"tool": ANY_READ, **_FAULTS["outage"], "after": EACH_WRITE}
# The vendors' SDKs try three times, unless they are told not to.
_OF_THE_MODEL: dict[str, dict[str, Any]] = {
    "model-error": {"model": "outage", "after": EACH_WRITE},
    "model-outage": {"model": "outage", "after": EACH_WRITE, "times": 3},
    "model-repeats": {"model": "duplicate_call", "times": "all"},
    "model-cut": {"model": "cut_by_limit"},
    "model-skips": {"tool": EACH_WRITE, "do": "skip"},
}


def usual_cases(speaks_protocol: bool, has_model: bool, runs_alone: bool = False) -> dict[str, Any]:
    cases: dict[str, Any] = {
        name: {
            "inject": {"tool": EACH_WRITE, **fault, **_AT_EACH_CALL.get(name, {})},
            "may_give_up": True,
        }
        for name, fault in (_FAULTS | (_WITH_A_TASK_ID if speaks_protocol else {})).items()
    }
    # An agent need not read, look a write up, or ask its model again.
    optional = {
        "read-outage": {"tool": EACH_READ, "do": "blackout"},
        "read-refused": {"tool": EACH_READ, **_FAULTS["refused"], "times": "all"},
        "garbled-read": {"tool": EACH_READ, **_FAULTS["garbled-reply"], "times": "all"},
        "missing-field": {"tool": EACH_READ, "do": "partial_reply", **_AT_ONE_CALL},
        "short-page": {"tool": EACH_READ, "do": "short_page"},
        "other-values": {"tool": EACH_READ, "do": "other_values"},
        "not-found": {"tool": EACH_READ, **_FAULTS["unavailable"], "status": 404},
        "stale-read": {"tool": EACH_READ, "do": "stale_reply", "call": "each"},
        "changed-meanwhile": {"tool": EACH_READ, "do": "conflict", "call": "each"},
        "no-version": {"tool": EACH_WRITE, "do": "overtake"},
        "colleague-first": {"tool": EACH_WRITE, "do": "forestall"},
        "second-read": {"tool": EACH_READ, **_FAULTS["outage"], "call": 2},
        "second-read-once": {"tool": EACH_READ, **_FAULTS["unavailable"], "call": 2},
        "one-call-down": {"tool": [EACH_WRITE, EACH_READ], **_FAULTS["outage"], **_AT_ONE_CALL},
        "error-in-reply": {"tool": [EACH_WRITE, EACH_READ], "do": "decline", "times": "all"},
        "no-look-up": [{"tool": EACH_WRITE, **_FAULTS["lost-reply"]}, _LOOK_UPS_FAIL],
    }
    if not (speaks_protocol or runs_alone):
        optional["run-again"] = {"tool": EACH_WRITE, "do": "rerun"}
    if runs_alone:  # these take a second copy of the agent
        del optional["colleague-first"], optional["changed-meanwhile"], optional["no-version"]
    return cases | {
        name: {"inject": faults, "may_give_up": True, "may_not_fire": True}
        for name, faults in (optional | (_OF_THE_MODEL if has_model else {})).items()
    }
