"""From a captured request and its reply to a contract case, and where it can be, a cassette."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.captures.reading import CapturedReply
from invary_ci.calls.cassette import Cassette, Interaction, Slot, time_stamp
from invary_ci.calls.cassette_file import write_cassette
from invary_ci.calls.secrets import Secrets
from invary_ci.checks.invariants import CheckSettings
from invary_ci.checks.replies.contract import Contract
from invary_ci.checks.replies.judge import judge_reply
from invary_ci.common.documents import parse_document
from invary_ci.common.errors import InvaryError
from invary_ci.common.files import read_text
from invary_ci.common.names import check_name
from invary_ci.common.node import Node, node_of
from invary_ci.common.records import UNKNOWN
from invary_ci.common.redaction import MARK, REDACTED
from invary_ci.kinds.contract import ContractCase
from invary_ci.kinds.loader import read_suite
from invary_ci.project.config import Project
from invary_ci.project.discovery import suite_files
from invary_ci.project.providers import READY_PRESETS
from invary_ci.project.tools import Tools, read_tools
from invary_ci.project.writing import with_cases, write_suite, yaml_text
from invary_ci.run.job import Options
from invary_ci.run.plan import make_plan
from invary_ci.run.suite import Suite
from invary_ci.wire.captured import CapturedRequest
from invary_ci.wire.chat_form import NoChatForm
from invary_ci.wire.formats import FORMATS, format_of_request, read_request
from invary_ci.wire.response import created_at, read_response
from invary_ci.wire.values import loads, mapping
from invary_ci.wire.wire_format import WireFormat

_LOOKS_LIKE_A_KEY = re.compile(r"\bsk-[\w-]{20,}|\bBearer [\w.-]{20,}|\bAIza[\w-]{35}")
_WORDS = (re.compile(r"[\w-]{8,}"), re.compile(r"[\w.~+/%-]{8,}=*"))


class Imported(Struct, frozen=True):
    file: str
    added: list[str]
    replayable: dict[str, list[str]]  # for each case, the providers that got its cassette
    unrecorded: frozenset[str]  # the cases that some provider has none for
    known: int  # requests that the suite has already
    passed_over: dict[str, int]  # by the reason
    redacted: int  # calls that repeated a key or a cookie


class _Importable(Struct, frozen=True):
    captured: CapturedReply
    wire: WireFormat
    request: CapturedRequest


def import_captured(
    project: Project,
    replies: Sequence[CapturedReply],
    file: str,
    suite_name: str,
    case_name: str | None,
    providers: Sequence[str],
    pin_arguments: bool,
    secrets: frozenset[str] = frozenset(),
) -> Imported:
    usable: list[_Importable] = []
    passed_over: Counter[str] = Counter()
    redacted = 0
    for captured in replies:
        clean = _without_secrets(captured, secrets, project)
        try:
            usable.append(_importable(clean))
            redacted += clean is not captured
        except NoChatForm as reason:
            passed_over[str(reason)] += 1
    if not usable:
        remedy = 'Give a recording, {"request": …, "response": …} records, or add --request.'
        if any(captured.request for captured in replies):
            remedy = "`invary check` can still judge its replies. Write the case by hand."
        cause = f"holds no request that can be a case: {'; '.join(passed_over)}"
        raise InvaryError(cause, remedy, file)
    check_name(suite_name, Node("", "--suite", 0), "suite")
    existing = [path for path in suite_files(project.root / "suites") if path.stem == suite_name]
    path = existing[0] if existing else project.root / "suites" / f"{suite_name}.yaml"
    name = path.relative_to(project.root).as_posix()
    text = read_text(path, name) if existing else ""
    old = read_suite(project, path, parse_document(text, name)) if existing else None
    if old and not isinstance(next(iter(old.cases), None), ContractCase):
        raise InvaryError("is no contract suite", "Name another with --suite.", name)
    taken = {case.name for case in old.cases} if old else set()
    named: dict[str, _Importable] = {}
    for importable in usable:
        name_of_case = _name(importable.request)
        # Of a call that was retried, the try that was answered.
        if name_of_case not in named or named[name_of_case].captured.reply.problem:
            named[name_of_case] = importable
    if case_name:
        if len(named) > 1 or case_name in taken:
            cause = (
                f"holds {len(named)} requests" if len(named) > 1 else f"has `{case_name}` already"
            )
            raise InvaryError(cause, "Leave out --case.", file if len(named) > 1 else name)
        named = {case_name: next(iter(named.values()))}
    new = {key: each for key, each in named.items() if key not in taken}
    cases = {key: _case(each, file, pin_arguments) for key, each in new.items()}
    if old and "tools" in parse_document(text, name).entries():
        cases = {key: case | {"tools": case.get("tools", [])} for key, case in cases.items()}
    replayable: dict[str, list[str]] = {}
    unrecorded: frozenset[str] = frozenset()
    if cases:
        if old:
            text = with_cases(text, name, yaml_text(cases))
        else:
            head = {"kind": "contract", "providers": _providers(project, providers, usable, file)}
            text = yaml_text({**head, "samples": 1, "cases": cases})
        if _LOOKS_LIKE_A_KEY.search(json.dumps(cases)):
            raise InvaryError(
                "holds what looks like a key", "Take it out of the request first.", file
            )
        suite = read_suite(project, path, parse_document(text, name))
        write_suite(path, text)
        replayable, unrecorded = _write_cassettes(project, suite, new)
    known = len(usable) - len(new)
    return Imported(name, list(cases), replayable, unrecorded, known, dict(passed_over), redacted)


def _without_secrets(
    captured: CapturedReply, all_secrets: frozenset[str], project: Project
) -> CapturedReply:
    """Its own in any spelling, and those of the file's other calls where they stand as a word."""
    sent = json.dumps(captured.request)
    text = f"{sent} {captured.body.decode(errors='replace')}".replace("\\n", " ")
    words = {word.rstrip(".") for pattern in _WORDS for word in pattern.findall(text)}
    model = read_request(captured.request or {}).model
    secrets = Secrets(project.root)
    secrets.add_unnamed((captured.secrets | (all_secrets & words)) - {model})
    request, body = secrets.redact(sent), secrets.redact_body(captured.body)
    if (request, body) == (sent, captured.body):
        return captured
    # The case will hold the marks themselves, so no replay may fill them.
    request = MARK.sub(REDACTED, request)
    body = MARK.sub(REDACTED, body.decode("latin-1")).encode("latin-1")
    reply = captured.reply if body == captured.body else read_response(200, body)
    return replace(captured, request=loads(request), body=body, reply=reply)


def _importable(captured: CapturedReply) -> _Importable:
    request = mapping(captured.request)
    wire = format_of_request(request, FORMATS[captured.reply.wire])
    return _Importable(captured, wire, CapturedRequest.of(request, wire))


def _name(request: CapturedRequest) -> str:
    """Readable, and the same whenever this request is imported again."""
    words = re.findall(r"\w+", request.question.lower())
    return f"{'-'.join(words[:5])[:32].strip('-') or 'case'}-{request.digest[:6]}"


def _case(importable: _Importable, file: str, pin_arguments: bool) -> dict[str, Any]:
    captured, request = importable.captured, importable.request
    tools = read_tools(node_of(request.tools, file, captured.line).items(), recorded=True)
    case: dict[str, Any] = {"messages": request.messages}
    if request.is_only_a_question:
        case = {"input": request.question}
    if tools.definitions and (expect := _expectation(captured, tools, pin_arguments)) is not None:
        case["expect"] = expect
    case |= {"stream": True} if captured.streamed else {}
    case |= {"params": request.params} if request.params else {}
    return case | ({"tools": tools.definitions} if tools.definitions else {})


def _expectation(captured: CapturedReply, tools: Tools, pin_arguments: bool) -> Any:
    """What the model did, as far as that was right; a fault is never made the expectation."""
    reply = captured.reply
    if reply.problem or not reply.choices:
        return None
    is_clean = not judge_reply(reply, Contract(tools.schemas), CheckSettings()).findings
    calls: list[dict[str, Any]] = []
    for call in reply.choices[0].calls:
        arguments = loads(call.arguments or "") if pin_arguments and is_clean else None
        if call.name in tools.schemas:
            calls.append({"call": call.name, **({"args": arguments} if arguments else {})})
    if not calls:
        return {"call": None} if is_clean and not reply.choices[0].cut_off else None
    return calls[0] if len(calls) == 1 else calls


def _providers(
    project: Project, named: Sequence[str], replies: Sequence[_Importable], file: str
) -> list[str]:
    models = [importable.request.model for importable in replies]
    known = {name: preset.model for name, preset in READY_PRESETS.items()}
    known |= {name: provider.model for name, provider in project.providers.items()}
    chosen = (
        list(named)
        or [n for n, model in known.items() if model in models]
        or list(project.providers)
    )
    if not chosen:
        presets = ", ".join(READY_PRESETS)
        remedy = f"Name one with --provider ({presets}), or add yours to invary.yaml."
        raise InvaryError(f"no provider has the model `{next(iter(models))}`", remedy, file)
    return chosen


def _write_cassettes(
    project: Project, suite: Suite, replies: dict[str, _Importable]
) -> tuple[dict[str, list[str]], frozenset[str]]:
    """Only for a provider that would be sent the very request that was captured."""
    plan = make_plan(project, [suite], Options(baselines={}))
    written: dict[str, list[str]] = {}
    for task in plan.tasks:
        importable = replies.get(task.case.name)
        if importable is None or not _can_replay(importable, task.provider.format):
            continue
        captured, wire, wanted = importable.captured, importable.wire, importable.request
        for variant in task.case.variants:
            request = variant.given.at(task.provider).request
            if request and wanted.asks_as(CapturedRequest.of(json.loads(request), wire)):
                content_type = wire.stream_type if captured.streamed else "application/json"
                facts = (200, content_type, captured.body, time_stamp(created_at(captured.body)), 0)
                interaction = Interaction(
                    Slot(variant.name, 0), task.provider.url, request, *facts, headers=UNKNOWN
                )
                write_cassette(plan.cassettes / task.cassette, Cassette([interaction]))
                written.setdefault(task.case.name, []).append(task.provider.name)
    lacking = (t for t in plan.tasks if t.provider.name not in written.get(t.case.name, ()))
    return written, frozenset(task.case.name for task in lacking)


def _can_replay(importable: _Importable, wire: WireFormat) -> bool:
    captured = importable.captured
    if wire is not importable.wire or wire.loses_in_chat_form(mapping(captured.request)):
        return False
    if any(fault.cause == "bytes" for fault in captured.reply.client_faults):
        return False  # the log may have done that, and a replay would blame the provider
    text = captured.body.decode(errors="replace")
    return bool(text and not captured.reply.problem and not _LOOKS_LIKE_A_KEY.search(text))
