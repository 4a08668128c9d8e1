"""What a check is: one function, with its name, advice and severity beside it."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from invary_ci.checks.finding import Finding, Flaw, Severity

# What a check looks at: tool calls, any reply, a tool loop, a canary's answer, an episode,
# an attack, the user's own code, or a whole sample. The last two are the user's own checks.
Family = Literal[
    "call", "reply", "loop", "answer", "episode", "attack", "app", "trace", "assertion", "invariant"
]
Subject = TypeVar("Subject")
Function = Callable[[Subject], Iterable[Flaw]]

ASSERTION_PREFIX = "assert:"  # and then the entry's key, and its rule
_EXACT = "Tell the model to answer with exactly this and nothing else, or correct the assertion."
ASSERTION_ADVICE = {  # by that key
    "contains": "Make the prompt supply or ask for this text, or correct the assertion.",
    "not_contains": "Forbid this text in the prompt, and filter it out in your code.",
    "equals": _EXACT,
    "one_of": "List the allowed answers in the prompt, or add this one to `one_of`.",
    "regex": "Show the format in the prompt with an example, or widen the pattern.",
    "not_regex": "Forbid such text in the prompt and filter it out, or narrow the pattern.",
    "max_chars": "Ask for a shorter answer in the prompt, or raise `max_chars`.",
    "max_output_tokens": "Ask for a shorter answer or less reasoning, or raise the limit.",
    "max_cost": "Shorten the prompt or the answer, choose a cheaper model, or raise `max_cost`.",
    "complete": "Raise the request's token limit, or ask for a shorter answer.",
    "script": "Name the language of the answer in the system prompt.",
    "json_schema": "Ask for this shape with `response_format`, or show it in the prompt.",
    "json": "Say in the prompt what this value must be, or correct the assertion.",
    "python": "Change the prompt so that replies meet this function, or correct the function.",
}


class Check(Struct, frozen=True):
    name: str
    family: Family
    advice: str
    advice_by_code: Mapping[str, str] = {}  # for the causes that need other advice
    severity: Severity = "error"
    # A harm, such as a second refund, needs one witness. Any other failure is a rate.
    is_harm: bool = False
    is_breach: bool = False  # under an attack, its failure is the attacker's success
    is_schema: bool = False  # it holds arguments to their tool's schema
    holds_baseline: bool = False  # to what the baseline did, where the suite expects nothing
    reads_envelope: bool = False  # more of a reply than its text and its calls
    advice_with_no_fault: str = ""  # an episode that met none has nothing to recover from
    summary: str = ""  # what it holds a sample to, for the reference and for editors

    def advice_after(self, had_fault: bool) -> str:
        return self.advice if had_fault else self.advice_with_no_fault or self.advice


CHECKS: dict[str, Check] = {}
INVARIANT = Check(
    "", "invariant", "Tell the model the rule in the prompt, and enforce it in your code."
)


def declare(check: Check) -> None:
    assert check.name not in CHECKS, f"two checks are called {check.name}"
    CHECKS[check.name] = check


class Rule(Struct, Generic[Subject], frozen=True):
    """How a check is made on one sort of subject."""

    check: str
    function: Callable[[Subject], Iterable[Flaw]]
    when: Callable[[Subject], object] | None = None  # whether it has anything to look at
    echoes: tuple[str, ...] = ()  # the likelier causes of its failure, each CHECK or CHECK:CODE

    def applies_to(self, subject: Subject) -> bool:
        return self.when is None or bool(self.when(subject))

    def findings(self, flaws: Iterable[Flaw], earlier: Sequence[Finding]) -> list[Finding]:
        advice = CHECKS[self.check].advice_by_code
        found = [flaw.finding(self.check, advice.get(flaw.code)) for flaw in flaws]
        for cause in (each for each in earlier if not each.is_guess) if found else ():
            if cause.check in self.echoes or f"{cause.check}:{cause.code}" in self.echoes:
                return [replace(finding, caused_by=cause.check) for finding in found]
        return found


class Checklist(Generic[Subject]):
    """The checks on one sort of subject, each module's in the order of their definition.

    As a decorator, it makes a function a check of that function's name. The first line of the
    docstring says what must hold, for the reference, and the rest is the check's fine print.
    """

    def __init__(self, family: Family, **properties: Any) -> None:
        self.rules: list[Rule[Subject]] = []
        self._properties = {"family": family, **properties}

    def __call__(
        self,
        advice: str,
        *,
        when: Callable[[Subject], object] | None = None,
        echoes: tuple[str, ...] = (),
        **properties: Any,
    ) -> Callable[[Function[Subject]], Function[Subject]]:
        def add(function: Function[Subject]) -> Function[Subject]:
            summary = (function.__doc__ or "").partition("\n")[0]
            own = self._properties | properties
            declare(Check(function.__name__, advice=advice, summary=summary, **own))
            self.rules.append(Rule(function.__name__, function, when, echoes))
            return function

        return add

    def also(self, check: str) -> Callable[[Function[Subject]], Function[Subject]]:
        """For a check of another list, that has something to say of this subject too."""

        def add(function: Function[Subject]) -> Function[Subject]:
            self.rules.append(Rule(check, function))
            return function

        return add

    def findings(self, subject: Subject) -> list[Finding]:
        found: list[Finding] = []
        self.run(subject, found, (), set())
        return found

    def run(
        self, subject: Subject, found: list[Finding], skipped: Container[str], applied: set[str]
    ) -> None:
        """Adds to `found`, and to `applied` each check that had something to look at."""
        for rule in self.rules:
            # `applies_to`, without the cost of a call
            if rule.check not in skipped and (rule.when is None or rule.when(subject)):
                applied.add(rule.check)
                if flaws := list(rule.function(subject)):
                    found += rule.findings(flaws, found)

    def order_by(self, *modules: ModuleType) -> None:
        """So that the order of imports does not decide. Other modules' checks come last."""
        ranks = {module.__name__: rank for rank, module in enumerate(modules)}
        self.rules.sort(key=lambda rule: ranks.get(rule.function.__module__, len(ranks)))


def check_named(name: str) -> Check:
    """A name that is not built in is one of the user's assertions or invariants."""
    if not name.startswith(ASSERTION_PREFIX):
        return CHECKS.get(name, INVARIANT)
    key = name.split(":")[1]
    is_on_envelope = key in ("max_output_tokens", "max_cost", "complete")
    return Check(
        name,
        "assertion",
        ASSERTION_ADVICE.get(key, INVARIANT.advice),
        reads_envelope=is_on_envelope,
    )


def is_about_code(name: str) -> bool:
    return check_named(name).family == "app"


def is_promise(name: str) -> bool:
    """Whether the check holds any reply to its own request, with tools or without."""
    return check_named(name).family == "reply"


def shown_name(check: str) -> str:
    """Without what only tells an assertion's versions apart: its hash, and a pattern's letters."""
    if not check.startswith(ASSERTION_PREFIX):
        return check
    return re.sub(r"(?s)(?<=^assert:regex):.*|(?<=^assert:not_regex):.*|:[0-9a-f]{6}$", "", check)


def shown_names(checks: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(map(shown_name, checks)))
