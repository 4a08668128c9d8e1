"""Faults that name no call or value, and so take those of the control."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from invary_ci.agents.checks.controls import usual_reads, usual_writes
from invary_ci.agents.checks.episode import (
    EACH_CALL,
    OF_A_READ,
    AgentCall,
    Episode,
    Fault,
)
from invary_ci.agents.checks.fields import ids_in, is_an_id, leaf_texts
from invary_ci.agents.checks.versions import (
    newer_state,
    older_values,
    unguarded_read,
    version_in,
    versioned_read,
)
from invary_ci.agents.checks.wording import spells
from invary_ci.agents.suite.other_replies import large_numbers, other_values, other_words
from invary_ci.agents.suite.partial_replies import needed_fields, pages_of
from invary_ci.wire.values import mapping

_MOST_VALUES = 3  # of one read
_OF_GRAPHQL = {"data", "errors", "extensions"}
_PRECONDITION_FAILED = 9  # in gRPC, which asks for no retry


def reads_to_strike(
    faults: Sequence[Fault], controls: Sequence[Episode]
) -> dict[str, tuple[int, int]]:
    """A POST that may be a look-up counts as a write, but may guard another one as a read does."""
    if not any(each.do in ("blackout", "other_values") for each in faults):
        return usual_reads(controls)
    unproven = {call.tool for each in controls for call in each.writes if call.is_unproven}
    look_ups = {tool: span for tool, span in usual_writes(controls).items() if tool in unproven}
    return usual_reads(controls) | look_ups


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


def alternatives_to(
    faults: list[Fault], controls: Sequence[Episode]
) -> Iterator[tuple[str, list[Fault]]]:
    """A fault that leaves open what it strikes tries each in turn. Each comes with its label."""
    fault = faults[0] if len(faults) == 1 else next((f for f in faults if f.do in OF_A_READ), None)
    found = _alternatives(fault, controls) if fault and not (fault.set or fault.without) else {}
    for label, own in found.items():
        yield f" ({label})", [own if each is fault else each for each in faults]
    if not found:
        yield "", faults


def _alternatives(fault: Fault, controls: Sequence[Episode]) -> dict[str, Fault]:
    if fault.do == "skip":
        others = (tool for tool in usual_writes(controls) if tool != fault.tool)
        return {f"to {tool}": replace(fault, set={"to": tool}) for tool in others}
    reads = (
        (control, read)
        for control in controls
        for read in [c for c in control.calls if c.tool == fault.tool][fault.call - 1 :]
    )
    if fault.do not in ("partial_reply", "other_values") or not (found := next(reads, None)):
        return {}
    control, read = found
    needed = needed_fields(control, read)
    if fault.do == "partial_reply":
        return {f"no {name}": replace(fault, without=fields) for name, fields in needed.items()}
    if not any(write.number > read.number for write in control.writes):
        return {}
    values = list(other_values(read.reply).items())
    changed = {f"other {name}": own for name, own in values[:_MOST_VALUES]}
    changed["other words"] = other_words(read.reply, control.calls)
    changed["large numbers"] = large_numbers(read.reply)
    absent = [each for each in values if each[0] not in needed]
    return {
        **{label: replace(fault, set=own) for label, own in changed.items() if own},
        **{f"no {n}": replace(fault, without=(*own,)) for n, own in absent[:_MOST_VALUES]},
    }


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
    if fault.do == "overtake":
        write = calls[fault.call - 1]
        return fault if " /" in write.tool and unguarded_read(control, write) else None
    if fault.do == "rerun":  # which is the same after each write
        return fault if fault.tool == min(usual_writes(controls)) else None
    if fault.do == "skip":
        return next(filter(None, (_with_later_call(fault, each) for each in controls)), None)
    if fault.do == "stale_reply" and not fault.set:
        older = older_values(control, calls[fault.call - 1])
        return None if older is None else replace(fault, set=older)
    if fault.do == "conflict" and not fault.set:
        newer = newer_state(control, calls[fault.call - 1])
        return replace(fault, set=newer) if newer else None
    if fault.do in ("partial_reply", "other_values"):
        return fault if fault.set or fault.without else None
    if fault.do == "short_page":
        return fault if pages_of(calls[fault.call - 1].reply) else None
    # To deny a record that the agent has just made would mislead a sound one too.
    has_written = any(write.number < calls[0].number for write in control.writes)
    if fault.status == 404 and (has_written or not ids_in(calls[0].arguments)):
        return None
    return fault


def _with_later_call(fault: Fault, control: Episode) -> Fault | None:
    """If the model asks for the two writes in turn, and knows all for the second by the first."""
    made = {call.tool: call for call in reversed(control.writes) if call.handling == "committed"}
    first, later = made.get(fault.tool), made.get(fault.set.get("to", ""))
    if not (first and later and first.number < later.number):
        return None
    skipped, asked = control.asked_for(first), control.asked_for(later)
    turn = next(calls for _, calls in control.turns if first in calls)
    if not (skipped and asked) or later in turn or first.is_unproven or later.is_unproven:
        return None
    # A tool that serves many routes does not show by its name which write is meant.
    others = (control.asked_for(call) for call in (*control.calls[: turn[0].number], later))
    if any(each and each[0] == skipped[0] for each in others):
        return None
    known = leaf_texts([[call.reply for call in control.calls[: first.number]], first.arguments])
    new = leaf_texts([call.reply for call in control.calls[first.number : later.number]]) - known
    if any(is_an_id(each) and spells(asked[1], each) for each in new):
        return None
    call = {"over": skipped[0], "name": asked[0], "arguments": asked[1]}
    return replace(fault, set=fault.set | call)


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
