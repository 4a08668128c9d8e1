"""The part of a reply that a canary compares."""

import hashlib
import json
from typing import Any, Literal

import regex
from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.finding import Flaw, Span
from invary_ci.checks.patterns import TIME_LIMIT
from invary_ci.checks.replies.expectation import ExpectedCall, MadeCall, calls_in, unmet_expectation
from invary_ci.checks.replies.markup import without_thoughts
from invary_ci.checks.replies.strict_json import parse_arguments
from invary_ci.common.paths import JsonPath, select, show_path
from invary_ci.common.text import quoted
from invary_ci.common.walks import with_each_string
from invary_ci.wire.reply import Choice
from invary_ci.wire.values import loads

NO_CALL = "no call"
_LONGEST = 120


class AnswerRule(Struct, frozen=True):
    source: Literal["text", "call", "tool", "regex", "json"] = "text"
    pattern: str = ""
    path: JsonPath = ()
    ignore_case: bool = False

    def answer(self, choice: Choice) -> str | Flaw:
        """Raises TimeoutError where the pattern takes too long."""
        found = self._find(choice)
        if isinstance(found, Flaw) and choice.cut_off:
            return found.at_token_limit()
        return found if isinstance(found, Flaw) else self.comparable(found)

    def comparable(self, text: str) -> str:
        """Short enough for a baseline, and equal only where the whole answers are."""
        text = text.strip().casefold() if self.ignore_case else text.strip()
        if len(text) <= _LONGEST:
            return text
        digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:10]
        return f"{text[: _LONGEST - 12]}…#{digest}"

    def meets(self, choice: Choice, expected: tuple[ExpectedCall, ...]) -> bool:
        wanted = [
            ExpectedCall(call.name, self._folded(call.arguments), call.exact) for call in expected
        ]
        made = [MadeCall(call.name, self._folded(call.arguments)) for call in calls_in(choice)]
        return not any(unmet_expectation(wanted, made, choice.text))

    def _folded(self, value: Any) -> Any:
        return with_each_string(value, str.casefold) if self.ignore_case else value

    def _find(self, choice: Choice) -> str | Flaw:
        text = without_thoughts(choice.text).strip()
        if choice.rejection:
            return Flaw(f"the provider withheld the call: {choice.rejection}", "withheld")
        if self.source in ("call", "tool") and (choice.calls or text):
            return tool_names(choice) if self.source == "tool" else _shown_calls(choice)
        if not text:
            return Flaw("the reply holds no text", "empty")
        if self.source == "regex":
            flags = regex.IGNORECASE if self.ignore_case else 0
            match = regex.search(self.pattern, text, flags, timeout=TIME_LIMIT)
            found = match and next((g for g in match.groups() if g is not None), match[0])
            return found or Flaw(
                f"/{self.pattern}/ finds nothing in {quoted(text)}", "no_match", Span.of(text)
            )
        if self.source == "json":
            return self._field(text)
        return text

    def _field(self, text: str) -> str | Flaw:
        if (value := loads(text)) is None:
            return Flaw(f"the reply is not JSON: {quoted(text)}", "not_json", Span.of(text))
        found = [item for _, item in select(value, self.path)]
        if not found:
            return Flaw(
                f"{show_path(self.path)} is absent from {quoted(value)}", "absent", Span.of(text)
            )
        field = found if ... in self.path else found[0]
        return field if isinstance(field, str) else canonical(field)


def tool_names(choice: Choice) -> str:
    return ", ".join(sorted(call.name or "" for call in choice.calls)) or NO_CALL


def canonical(value: Any) -> str:
    """One spelling for equal JSON values: sorted keys, and 1 for 1.0."""
    plain = json.loads(json.dumps(value), parse_float=_plain_number)
    return json.dumps(plain, ensure_ascii=False, sort_keys=True)


def _plain_number(text: str) -> float:
    return int(value) if (value := float(text)).is_integer() else value


def _shown_calls(choice: Choice) -> str | Flaw:
    for call in choice.calls:
        if isinstance(flaw := parse_arguments(call.arguments or "{}"), Flaw):
            return replace(flaw, evidence=f"{call.name}: {flaw.evidence}")
    calls = calls_in(choice)
    return ", ".join(sorted(f"{c.name}({canonical(c.arguments)})" for c in calls)) or NO_CALL
