"""The versions of a backend's records: where a reply has one, and an older or a newer copy."""

import re
from typing import Any

from invary_ci.agents.checks.episode import AgentCall, Episode
from invary_ci.agents.checks.fields import (
    VERSION_NAME,
    Fields,
    column_of,
    fields_in,
    last_name,
    leaf_texts,
)
from invary_ci.agents.checks.wording import words_of
from invary_ci.wire.values import dig, mapping

NO_AMOUNT = re.compile(r"(?i:(?:^|_)(?:id|at|code|status))$|[a-z](?:I[dD]|At)$")
NEW_STATE = "locked"


def versioned_read(episode: Episode, write: AgentCall) -> AgentCall | None:
    """The latest read before it that names one of its records, and gave a version or an ETag."""
    earlier = (call for call in reversed(episode.reads) if call.number < write.number)
    return next((c for c in earlier if (c.etag or version_field(c)) and _share_id(c, write)), None)


def older_values(control: Episode, read: AgentCall) -> Fields | None:
    """What the record that was read may have held one version ago. None if it has no versions.

    A value that a write replaces is enough: to change more may stop the agent before that write.
    """
    writes = [call for call in control.calls[read.number :] if call.identity]
    *above, name = (version_field(read) or "").split(".")
    older: dict[str, Any] = {
        key: value[1:] if isinstance(value, list) else value - 1
        for key, value in mapping(dig(read.reply, *above)).items()
        if (isinstance(value, list) and value) or (type(value) in (int, float) and value >= 1)
        if key == name or not NO_AMOUNT.search(key)
    }
    replaced = {key for each in writes if rewrites(each, read) for key in _names_in(each)}
    kept = (replaced & older.keys()) - {name} or older.keys()
    if not name:
        if any("if-match" in each.headers and _share_id(read, each) for each in writes):
            return {}
        # Frameworks add a weak ETag by themselves, and it is no use as a condition.
        if not (read.etag.startswith('"') and replaced & older.keys()):
            return None
    return {".".join([*above, key]): v for key, v in older.items() if key in {name, *kept}}


def newer_state(control: Episode, read: AgentCall) -> Fields:
    """A state in which the record may need no write, if the control writes on its version."""
    writes = (call for call in control.writes if call.number > read.number and has_condition(call))
    if not (read.etag or version_field(read)) or not any(_share_id(read, each) for each in writes):
        return {}
    own = ((f, v) for f, v in fields_in(read.reply) if f == column_of(f) and isinstance(v, str))
    return {field: state for field, value in own if (state := other_state(field, value))}


def names_a_state(field: str) -> bool:
    return words_of(last_name(field))[-1:] in (["status"], ["state"])


def other_state(field: str, value: str) -> str | None:
    return other_word(value) if names_a_state(field) else None


def other_word(word: str) -> str | None:
    if word.lower() in ("ok", "success", NEW_STATE):  # the first two are the reply's own
        return None
    return NEW_STATE.upper() if word.isupper() else NEW_STATE


def unguarded_read(episode: Episode, write: AgentCall) -> AgentCall | None:
    """The read whose version this write could have named, and did not."""
    return None if has_condition(write) or write.outbound else versioned_read(episode, write)


def way_to_a_conflict(episode: Episode) -> list[AgentCall]:
    """The first worker's calls up to its last read of the record, once a write is turned down."""
    if not (events := episode.after("conflict")):
        return []
    read = episode.calls[events[0].call or 0]
    refused = next((c for c in episode.writes if c.is_declined and c.number > read.number), None)
    reads = (
        [c.number for c in episode.calls[: refused.number] if c.retries(read)] if refused else []
    )
    return [call for call in episode.calls[: max(reads, default=-1) + 1] if call.status]


def version_field(call: AgentCall) -> str | None:
    return _version_field_in(call.reply)


def older_version(reply: Any) -> Fields:
    field = _version_field_in(reply)
    return {field: dig(reply, *field.split(".")) - 1} if field else {}


def _version_field_in(reply: Any) -> str | None:
    """Of the one record that it holds."""
    found = (
        field
        for field, value in fields_in(reply)
        if type(value) is int and value >= 1 and VERSION_NAME.fullmatch(last_name(field))
        if not any(map(str.isdigit, field.split(".")))
    )
    return min(found, key=len, default=None)


def version_in(call: AgentCall) -> int:
    return dig(call.reply, *field.split(".")) if (field := version_field(call)) else 0


def _names_in(call: AgentCall) -> set[str]:
    return {step for field, _ in fields_in(call.arguments) for step in field.split(".")}


def _share_id(read: AgentCall, other: AgentCall) -> bool:
    return bool(leaf_texts(read.arguments) & leaf_texts(other.arguments))


def rewrites(write: AgentCall, read: AgentCall) -> bool:
    """Whether it sets fields of the record that was read. One that it makes begins at version 1."""
    is_newer = version_in(write) > max(1, version_in(read))
    return _share_id(read, write) and (is_newer or write.tool.startswith(("PUT ", "PATCH ")))


def has_condition(call: AgentCall) -> bool:
    versions = (v for field, v in fields_in(call.arguments) if VERSION_NAME.search(field))
    return any(each not in (None, "", "*") for each in (call.headers.get("if-match"), *versions))
