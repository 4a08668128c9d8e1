"""What a backend's reply shows of a write, where no world says how to read it."""

import copy
import re
from collections.abc import Collection
from typing import Any, Literal

from msgspec.structs import replace

from invary_ci.agents.checks.episode import AgentCall
from invary_ci.agents.checks.fields import (
    KEY_NAME,
    VERSION_NAME,
    Fields,
    fields_in,
    holder_of,
    is_prose,
    is_random,
    last_name,
    quantities_in,
    substance_of,
)
from invary_ci.agents.checks.wording import REMOVING, words_of
from invary_ci.agents.sandbox.service import ToolReply
from invary_ci.agents.suite.learnt_tools import deed_of, is_collection, is_graphql
from invary_ci.agents.suite.world import receipt_field
from invary_ci.proxy.messages import HttpResponse
from invary_ci.wire.values import as_text, leaves, loads, mapping

ID_KEY = re.compile(r"(?:^|[_-])(?:id|uuid|receipt|ref|reference|token|confirmation)$|[a-z]I[dD]$")
TRACE_KEY = re.compile(r"(?i)^(?:x-)?(?:request|trace|correlation|span)[_-]?id$")
TIME_KEY = re.compile(r"_at$|[a-z]At$|^(?:created|updated|timestamp|time|ts|now)$")
_BOOKKEEPING = re.compile(r"(?i)version|revision|^rev$|etag|took|elapsed|duration|_ms$|attempt")
_ACKNOWLEDGEMENT = re.compile(r"(?i)^(?:status|state|result|message|msg|detail|code|body|type)$")
FAILED = {"error", "failed", "failure", "declined", "rejected", "denied"}
_SESSION = re.compile(
    r"(?i)^(?:(?:access|auth|session|id|bearer)_?)?token$|^jwt$|^session(?:_?id)?$"
)
_CREDENTIAL = re.compile(r"(?i)password|secret|api_?key|grant_type|refresh_?token|^user_?name$")
_SETTING = {"set", "update", "upsert", "cancel", "close", "mark", "assign", "approve", "confirm"}
_SETTING |= {*REMOVING, "release", "resolve", "enable", "disable", "lock", "unlock"}
_NEVER_RUN = -32602  # in JSON-RPC. After a server's own codes, a write may have landed

Repeat = Literal["again", "once", "unknown"]  # how often the backend has now done the write


def payload_of(body: Any) -> Any:
    """Without the envelopes of GraphQL, RPC and the like."""
    while isinstance(body, dict):
        inner = [key for key in ("data", "result") if isinstance(body.get(key), dict | list)]
        inner += [key for key, value in body.items() if isinstance(value, dict) and len(body) == 1]
        if not inner or ("id" in body and "jsonrpc" not in body and len(body) > 3):
            break
        body = body[inner[0]]
    return body


def reports_failure(body: Any) -> bool:
    return any(
        bool(said.get("error") or said.get("errors") or said.get("userErrors"))
        or any(said.get(key) is False for key in ("ok", "success"))
        for said in (mapping(body), mapping(payload_of(body)))
    )


def was_declined(body: Any) -> bool:
    return reports_failure(body) or as_text(mapping(payload_of(body)).get("status")) in FAILED


def refusal_of(request: bytes) -> dict[str, Any]:
    """The body with which a service that always answers 200 turns this request down."""
    sent, message = mapping(loads(request.decode(errors="replace"))), "the call was refused"
    if "jsonrpc" in sent:
        error = {"code": _NEVER_RUN, "message": message}
        return {"jsonrpc": sent["jsonrpc"], "id": sent.get("id"), "error": error}
    if is_graphql(sent):
        return {"data": None, "errors": [{"message": message, "extensions": {"code": "FORBIDDEN"}}]}
    return {"ok": False, "success": False, "error": message}


def edited_reply(answer: ToolReply, values: Fields, without: Collection[str] = ()) -> ToolReply:
    body = copy.deepcopy(answer.body)
    for field, value in values.items():
        holder_of(field, body)[field.rpartition(".")[2]] = value
    for field in without:
        holder_of(field, body).pop(field.rpartition(".")[2], None)
    return replace(answer, body=body, is_edited=True)


def older_reply(answer: ToolReply, values: Fields) -> ToolReply:
    """With the given values, and another ETag."""
    original = answer.original
    if tag := _headers(answer).get("etag"):
        older, is_counted = re.subn(
            r'(?<!\w\w)[1-9]\d{0,8}(?="?$)', lambda n: str(int(n[0]) - 1), tag
        )
        older = older if is_counted else re.sub(r'(?="?$)', "0", tag, count=1)
        original = replace(original, headers=original.headers | {"etag": older})
    return replace(edited_reply(answer, values), original=original)


def receipt_in(call: AgentCall, answer: ToolReply) -> str | None:
    """An id that the call did not give. The outermost comes first, and then the likeliest."""
    given = {
        as_text(value)
        for field, value in fields_in(call.arguments)
        if isinstance(value, str) or ID_KEY.search(last_name(field))
    }
    ids = {
        field: as_text(value)
        for field, value in fields_in(payload_of(answer.body))
        if ID_KEY.search(last_name(field)) and type(value) in (str, int) and value != ""
        if not (TRACE_KEY.search(last_name(field)) or KEY_NAME.search(last_name(field)))
        if as_text(value) not in {*given, call.key} and field.count(".") < 2
    }
    likeliest = receipt_field(ids, " ".join(deed_of(call.tool)), call.arguments)
    if field := likeliest or min(ids, key=lambda each: each.count("."), default=None):
        return ids[field]
    place = place_of(answer)
    return place if place and place not in given else None


def place_of(answer: ToolReply) -> str:
    return _headers(answer).get("location", "").rstrip("/").rpartition("/")[2]


def chosen_id(call: AgentCall, answer: ToolReply) -> str | None:
    """The id that the call gave to a record, if the reply holds that record as it was sent."""
    record, name = mapping(payload_of(answer.body)), call.arguments.get("id")
    kept = [field for field, value in call.arguments.items() if record.get(field) == value]
    return name if isinstance(name, str) and "id" in kept and len(kept) > 1 else None


def changes_nothing(call: AgentCall, answer: ToolReply) -> bool:
    """Whether it is the reply to a login or to a search."""
    payload = payload_of(answer.body)
    has_session = any(map(_SESSION.search, mapping(payload))) or "set-cookie" in _headers(answer)
    if has_session and any(map(_CREDENTIAL.search, call.arguments)):
        return True
    if "token" in mapping(payload) or "access_token" in mapping(payload):
        return not ({"id", "status"} & mapping(payload).keys() or quantities_in(call.arguments))
    if _only_names_its_reply(call, payload) and not receipt_in(call, answer):
        return True
    lists = (mapping(payload).get(key) for key in ("results", "hits", "matches"))
    is_listing = isinstance(payload, list) or any(isinstance(each, list) for each in lists)
    is_batch = any(isinstance(each, list) for each in call.arguments.values())
    return is_listing and answer.status == 200 and not (call.key or is_batch)


def _only_names_its_reply(call: AgentCall, payload: Any) -> bool:
    """As booking.notes does: it sends only an id, and gets `notes` that it did not send."""
    operation, given = call.tool.split()[2:], [*leaves(call.arguments)]
    if not operation or call.key or len(given) > 1 or quantities_in(call.arguments):
        return False
    asked = [v for key, v in mapping(payload).items() if words_of(key) == deed_of(call.tool)]
    return any(
        type(each) in (list, int, float) and each not in given for each in asked
    ) and not any(is_prose(*each) for each in fields_in(call.arguments))


def may_be_a_read(call: AgentCall, answer: ToolReply) -> bool:
    """It has no key and made no record, and its reply holds data and not only a yes."""
    is_plain_post = call.tool.startswith("POST ") and answer.status == 200 and not call.key
    is_plain_post &= _SETTING.isdisjoint(deed_of(call.tool)[:1])
    return is_plain_post and not receipt_in(call, answer) and bool(own_data(call, answer.body))


def own_data(call: AgentCall, body: Any) -> Fields:
    """What the backend has added to the call's own values, beyond saying that it was done."""
    given = set(map(as_text, leaves(call.arguments)))
    return {
        field: value
        for field, value in _lasting(body).items()
        if value is not None and not isinstance(value, bool) and as_text(value) not in given
        if not _ACKNOWLEDGEMENT.search(last_name(field))
    }


def is_same_record(body: Any, earlier: Any) -> bool:
    return _lasting(body) == _lasting(earlier)


def only_repeats(body: Any, earlier: Any) -> bool:
    """It may add a mark, such as `"replayed": true`."""
    now, before = _lasting(body), _lasting(earlier)
    return all(f in now and (now[f] == v or isinstance(v, bool)) for f, v in before.items())


def judge_repeat(call: AgentCall, answer: ToolReply, first: AgentCall, first_body: Any) -> Repeat:
    """Of a write that came before."""
    receipts = {receipt_in(call, answer), receipt_in(first, ToolReply(200, first_body))}
    if len(receipts - {None}) > 1 and not call.tool.startswith(("PUT ", "PATCH ", "DELETE ")):
        return "again"
    now, before = _lasting(answer.body), _lasting(first_body)
    marks = [{f for f, value in each.items() if value is True} for each in (now, before)]
    if marks[0] != marks[1]:  # as with `"duplicate": true`
        return "once"
    figures = [re.findall(r"\d+", as_text(list(each.values()))) for each in (now, before)]
    has_grown = any(re.search(r"(?:^|\.)\d", field) for field in now.keys() - before.keys())
    if has_grown or (now.keys() == before.keys() and figures[0] != figures[1]):
        return "again"
    if now != before or (call.key and call.key == first.key) or call.tool.startswith("PATCH "):
        return "once"
    content, record = substance_of(call.arguments), mapping(payload_of(answer.body))
    if "id" in content and record.get("id") == content["id"]:
        return "once"
    versions = [
        [value for field, value in fields_in(payload_of(body)) if VERSION_NAME.search(field)]
        for body in (answer.body, first_body)
    ]
    is_its_record = any(last_name(f) == "id" and v in content.values() for f, v in now.items())
    if is_its_record and not call.outbound and versions[0] == versions[1] != []:
        return "once"  # a second change would have given it another version
    words = deed_of(call.tool)
    is_on_a_record = "{" in call.tool and not is_collection("".join(words))
    sets_state = not _SETTING.isdisjoint(words[:1]) or (
        is_on_a_record and not (call.outbound or quantities_in(call.arguments))
    )
    # A key may go by any name.
    may_be_keyed = any(is_random(v) and "id" not in words_of(f) for f, v in content.items())
    is_unsure = (sets_state and answer.status != 201) or may_be_a_read(call, answer)
    return "unknown" if is_unsure or may_be_keyed else "again"


def _lasting(body: Any) -> Fields:
    """Without what differs in each reply, whatever was written."""
    return {
        field: value
        for field, value in fields_in(payload_of(body))
        if not any(each.search(last_name(field)) for each in (TRACE_KEY, TIME_KEY, _BOOKKEEPING))
    }


def _headers(answer: ToolReply) -> dict[str, str]:
    return answer.original.headers if isinstance(answer.original, HttpResponse) else {}
