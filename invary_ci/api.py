"""The Python API. It has values of its own, so that the inner ones stay free to change."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.calls.captures.reading import CapturedReply
from invary_ci.calls.modes import MODES
from invary_ci.checks.finding import Finding
from invary_ci.common.documents import load_document
from invary_ci.common.errors import InvaryError, suggest
from invary_ci.common.node import Node, node_of
from invary_ci.kinds.loader import load_suites
from invary_ci.operations.check import check_captured
from invary_ci.project.config import find_root, load_project
from invary_ci.project.invariants import read_check_settings
from invary_ci.report.blocks import plain
from invary_ci.report.failures import evidence_of
from invary_ci.report.json_report import render_json
from invary_ci.report.junit import render_junit
from invary_ci.report.markdown import render_markdown
from invary_ci.report.outline import notices
from invary_ci.report.page import render_run_page
from invary_ci.report.terminal import render_terminal
from invary_ci.results import report as model
from invary_ci.run import loop
from invary_ci.run.job import Options
from invary_ci.wire.response import read_response
from invary_ci.wire.saved import as_stream, chunk_group, read_saved

FilePath = str | os.PathLike[str]
Status = Literal["pass", "fail", "inconclusive"]
_RENDERERS: dict[str, Callable[[model.Report], str]] = {
    "json": render_json,
    "junit": render_junit,
    "markdown": render_markdown,
    "html": render_run_page,
}


class Checked(Struct, frozen=True):
    """What `check_response` returns. It is true only for a pass, and as text says what failed."""

    status: Status
    findings: tuple[Finding, ...]
    _words: str
    guesses: tuple[Finding, ...] = ()  # about prose, which fail nothing here

    def __bool__(self) -> bool:
        return self.status == "pass"

    def __str__(self) -> str:
        return self._words or self.status

    def __repr__(self) -> str:
        return f"Checked(status={self.status!r}, findings={self.findings!r})"


class Result(Struct, frozen=True):
    """One variant of a case at one provider. Its fields are those of the JSON report."""

    suite: str
    case: str
    variant: str
    provider: str
    status: Status
    passed: int
    samples: int
    change: Literal["regressed", "changed", "suspect", "fixed", "known", "new", "unchanged"] | None
    silent_breaker: bool
    file: str
    line: int
    findings: tuple[Finding, ...]
    guesses: tuple[Finding, ...]


class Report(Struct, frozen=True):
    """What `run_suites` returns. It is true only for a pass, and has `warnings` and `render()`.

    As text, it is what the command prints.
    """

    verdict: Status
    exit_code: int
    results: tuple[Result, ...]
    _whole: model.Report

    @property
    def warnings(self) -> tuple[str, ...]:
        """Such as what has a baseline and was not run."""
        return tuple(notices(self._whole))

    def render(self, format: Literal["json", "junit", "markdown", "html"]) -> str:
        return _RENDERERS[format](self._whole)

    def __bool__(self) -> bool:
        return self.verdict == "pass"

    def __repr__(self) -> str:
        return f"Report(verdict={self.verdict!r}, exit_code={self.exit_code})"

    def __str__(self) -> str:
        return render_terminal(self._whole, width=120, colour=False)


def check_response(
    response: object,
    tools: Iterable[object] | Mapping[str, Any] | FilePath | None = None,
    *,
    request: Mapping[str, Any] | FilePath | None = None,
    invariants: Mapping[str, Any] | FilePath | None = None,
) -> Checked:
    """Judges a response, message or call: an SDK's object, a dict, raw text, or a stream's chunks.

    `tools` is what `invary check --schema` takes, as a value or a path. `request` is the body that
    was sent: the response is held to its tools, `response_format` and limits. Raises InvaryError
    where the tools or the invariants are broken, or the response is none.
    """
    declared = _document(tools, "tools")
    captured = _captured(response)
    if sent := _document(request, "request"):
        if not sent.is_mapping:
            raise sent.mismatch("a request's body", "Give the mapping that was sent.")
        captured = replace(captured, request=sent.data())
    check_settings = read_check_settings(_document(invariants, "invariants"))
    (result,) = check_captured([captured], "response", declared, check_settings).results
    words = "\n".join(plain(line) for line in evidence_of(result))
    return Checked(result.status, result.findings, words, result.guesses)


def run_suites(
    *suites: FilePath,
    root: FilePath | None = None,
    mode: Literal["replay", "live", "record", "missing"] = "replay",
    providers: Sequence[str] = (),
    cases: Sequence[str] = (),
    samples: int | None = None,
    concurrency: int | None = None,
    max_calls: int | None = None,
    fail_on: Literal["any", "regression", "never"] = "regression",
) -> Report:
    """Does what `invary run` does, and prints nothing. Raises InvaryError for a bad file."""
    for value, known in ((mode, MODES), (fail_on, ("any", "regression", "never"))):
        if value not in known:
            raise InvaryError(f"`{value}` is not a known value", suggest(str(value), known))
    if any(count is not None and count < 1 for count in (samples, concurrency)):
        raise InvaryError("`samples` and `concurrency` must be at least 1", "Or leave them out.")
    project = load_project(Path(root).absolute() if root else find_root(Path.cwd()))
    options = Options(
        mode=mode,
        providers=_names(providers),
        cases=_names(cases),
        samples=samples,
        concurrency=concurrency,
        max_calls=max_calls,
        fail_on=fail_on,
    )
    whole = loop.run_suites(project, load_suites(project, [os.fspath(s) for s in suites]), options)
    names = Result.__struct_fields__
    results = (Result(**{name: getattr(r, name) for name in names}) for r in whole.results)
    return Report(whole.verdict, whole.exit_code, tuple(results), whole)


def _names(given: Sequence[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


def _document(given: object, name: str) -> Node | None:
    if isinstance(given, str | os.PathLike):
        return load_document(Path(given), os.fspath(given))
    return None if given is None else node_of(_json_value(given), name, 0)


def _json_value(value: Any) -> Any:
    if hasattr(value, "model_dump"):  # the SDKs' objects, as they came: valid or not
        return value.model_dump(mode="json", exclude_unset=True, by_alias=True, warnings=False)
    if isinstance(value, Mapping):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return [_json_value(item) for item in value]
    return value


def _captured(response: object) -> CapturedReply:
    value = _json_value(response)
    if isinstance(value, list) and any(chunk_group(item) is not None for item in value):
        # An SDK ends the iteration alike at [DONE] and at a cut, so only a finish reason counts.
        value = as_stream(value)
    if isinstance(value, str):
        value = value.encode(errors="surrogatepass")
    if isinstance(value, list) and value:
        value = {"tool_calls": value}
    reply = read_response(200, value) if isinstance(value, bytes) else read_saved(value)
    if reply is None:
        remedy = "Give a response, an assistant message, a tool call, or a stream's chunks."
        raise InvaryError("the response holds nothing to judge", remedy)
    return CapturedReply(reply)
