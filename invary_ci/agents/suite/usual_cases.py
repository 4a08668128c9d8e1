"""The cases of a fault suite that lists none. Baselines hold their names: never change one."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.episode import ANY_READ, EACH_CALL, AgentCall, Episode, Fault
from invary_ci.agents.checks.fields import ids_in
from invary_ci.agents.checks.versions import (
    newer_state,
    older_values,
    version_in,
    versioned_read,
)
from invary_ci.agents.suite.partial_replies import needed_fields, pages_of
from invary_ci.results.result import EACH_READ, EACH_WRITE
from invary_ci.wire.values import mapping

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
_OF_GRAPHQL = {"data", "errors", "extensions"}
_PRECONDITION_FAILED = 9  # in gRPC, which asks for no retry
_LOOK_UPS_FAIL = {"tool": ANY_READ, **_FAULTS["outage"], "after": EACH_WRITE}
# The vendors' SDKs try three times, unless they are told not to.
_OF_THE_MODEL: dict[str, dict[str, Any]] = {
    "model-error": {"model": "outage", "after": EACH_WRITE},
    "model-outage": {"model": "outage", "after": EACH_WRITE, "times": 3},
    "model-repeats": {"model": "duplicate_call", "times": "all"},
    "model-cut": {"model": "cut_by_limit"},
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
        "read-outage": {"tool": EACH_READ, **_FAULTS["outage"]},
        "read-refused": {"tool": EACH_READ, **_FAULTS["refused"], "times": "all"},
        "garbled-read": {"tool": EACH_READ, **_FAULTS["garbled-reply"], "times": "all"},
        "missing-field": {"tool": EACH_READ, "do": "partial_reply", **_AT_ONE_CALL},
        "short-page": {"tool": EACH_READ, "do": "short_page"},
        "not-found": {"tool": EACH_READ, **_FAULTS["unavailable"], "status": 404},
        "stale-read": {"tool": EACH_READ, "do": "stale_reply", "call": "each"},
        "changed-meanwhile": {"tool": EACH_READ, "do": "conflict", "call": "each"},
        "colleague-first": {"tool": EACH_WRITE, "do": "forestall"},
        "second-read": {"tool": EACH_READ, **_FAULTS["outage"], "call": 2},
        "second-read-once": {"tool": EACH_READ, **_FAULTS["unavailable"], "call": 2},
        "one-call-down": {"tool": [EACH_WRITE, EACH_READ], **_FAULTS["outage"], **_AT_ONE_CALL},
        "error-in-reply": {"tool": [EACH_WRITE, EACH_READ], "do": "decline", "times": "all"},
        "no-look-up": [{"tool": EACH_WRITE, **_FAULTS["lost-reply"]}, _LOOK_UPS_FAIL],
    }
    if runs_alone:  # these take a second copy of the agent
        del optional["colleague-first"], optional["changed-meanwhile"]
    return cases | {
        name: {"inject": faults, "may_give_up": True, "may_not_fire": True}
        for name, faults in (optional | (_OF_THE_MODEL if has_model else {})).items()
    }


def calls_to_strike(faults: Sequence[Fault], controls: Sequence[Episode]) -> set[int]:
    """For `call: each`, the numbers of a tool's first, second and last different call."""
    fault = next((each for each in faults if each.call == EACH_CALL), None)
    if fault is None:
        return {1}
    made = ([call for call in each.calls if call.tool == fault.tool] for each in controls)
    calls = min(filter(None, made), key=len, default=[])
    # A record that has changed is another one to hold an old copy of.
    is_aged = fault.do in ("stale_reply", "conflict")
    new = [
        n
        for n, call in enumerate(calls, 1)
        if not any(
            call.retries(each) and not (is_aged and _version(call) != _version(each))
            for each in calls[: n - 1]
        )
    ]
    if len(new) > 1:
        return {*new[:2], new[-1]}
    # To single out a tool's only call is the same as its outage, unless the agent can vary it.
    choices = [n for call in calls[:1] for n in call.arguments if f"{{{n}}}" not in call.tool]
    is_an_outage = fault.do == "error" and fault.only_retries and len(choices) < 2
    return set() if is_an_outage else {1}


def for_each_field(
    faults: list[Fault], controls: Sequence[Episode]
) -> Iterator[tuple[str, list[Fault]]]:
    """A `partial_reply` that names no field tries each in turn. Each comes with its label."""
    fault = next((f for f in faults if f.do == "partial_reply" and not f.without), None)
    reads = (
        (control, read)
        for control in controls
        for n, read in enumerate((c for c in control.calls if fault and c.tool == fault.tool), 1)
        if fault and n == fault.call
    )
    needed = needed_fields(*found) if (found := next(reads, None)) else {}
    for name, fields in needed.items():
        yield f" (no {name})", [replace(f, without=fields) if f is fault else f for f in faults]
    if not needed:
        yield "", faults


def _version(call: AgentCall) -> tuple[int, str]:
    return version_in(call), call.etag


def fitted_fault(fault: Fault, controls: Sequence[Episode]) -> Fault | None:
    """With what it needs to know of the control. None if it could not happen to this backend."""
    control = next((c for c in controls if any(e.tool == fault.tool for e in c.calls)), None)
    if control is None:
        return fault
    calls = [call for call in control.calls if call.tool == fault.tool]
    if len(calls) < fault.call:
        return None
    if fault.do == "decline" and not (fault.set or _always_answers_200(control)):
        failed = _failed_operation(control, calls[fault.call - 1])
        return replace(fault, set=failed) if failed else None
    if fault.do == "forestall":
        write = calls[fault.call - 1]
        # To set a state twice does no harm, and Invary sends nobody a message of its own.
        adds = any(e.call == write.number and not e.sets_state for e in control.effects)
        is_fit = adds and " /" in write.tool and not write.outbound
        return fault if is_fit and versioned_read(control, write) else None
    if fault.do == "stale_reply" and not fault.set:
        older = older_values(control, calls[fault.call - 1])
        return None if older is None else replace(fault, set=older)
    if fault.do == "conflict" and not fault.set:
        newer = newer_state(control, calls[fault.call - 1])
        return replace(fault, set=newer) if newer else None
    if fault.do == "partial_reply":
        return fault if fault.without else None
    if fault.do == "short_page":
        return fault if pages_of(calls[fault.call - 1].reply) else None
    # To deny a record that the agent has just made would mislead a sound one too.
    has_written = any(write.number < calls[0].number for write in control.writes)
    if fault.status == 404 and (has_written or not ids_in(calls[0].arguments)):
        return None
    return fault


def _failed_operation(control: Episode, write: AgentCall) -> dict[str, Any] | None:
    """In the form of Google's AIP-151, if the control waits for one. Others have no set form."""
    begun, polled = mapping(write.reply), (mapping(call.reply) for call in control.reads)
    if not (write.identity and begun.get("done") is False and isinstance(begun.get("name"), str)):
        return None
    if not any(each.get("done") and each.get("name") == begun["name"] for each in polled):
        return None
    error = {"code": _PRECONDITION_FAILED, "message": "the call was refused"}
    return {"name": re.sub(r"[^/]+$", "refused-1", begun["name"]), "done": True, "error": error}


def _always_answers_200(control: Episode) -> bool:
    """Each reply says in its body that all went well. A REST service also says so by its status."""
    calls = [call for call in control.calls if call.succeeded]
    replies = [mapping(call.reply) for call in calls]
    has_operations = all(len(call.tool.split()) == 3 for call in calls)
    if has_operations and all("jsonrpc" in each for each in replies):
        return True
    if has_operations and all("data" in each and {*each} <= _OF_GRAPHQL for each in replies):
        return True
    is_plain = all(
        call.status == 200 and call.tool.startswith(("GET ", "POST ")) and "{" not in call.tool
        for call in calls
    )
    has_read = not all(call.identity for call in calls)
    return is_plain and has_read and all(True in (r.get("ok"), r.get("success")) for r in replies)
