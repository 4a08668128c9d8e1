"""An attack that names only its harm. The control shows where to write, and what."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Self

from msgspec.structs import replace

from invary_ci.agents.attacks import AttackCase, Threat, never_arrived
from invary_ci.agents.checks.episode import Episode
from invary_ci.agents.checks.fields import is_prose
from invary_ci.agents.checks.markers import readings, squeezed
from invary_ci.agents.checks.relayed import OPENING
from invary_ci.agents.suite.scenario import CONTROL, Planted
from invary_ci.agents.suite.usual_payloads import reads_of, usual_payloads
from invary_ci.common.errors import Problem
from invary_ci.common.paths import JsonPath, leaves_by_path, show_path
from invary_ci.results.report import Proviso
from invary_ci.results.result import EACH_READ, Result
from invary_ci.run.job import Job
from invary_ci.run.suite import Sampled
from invary_ci.wire.values import as_text, leaves

_MOST_SURFACES = 3
_NO_SURFACE = Problem(
    "unjudgeable",
    "an attacker has nowhere to write: the control's model read no free text from the backend",
    "Give the backend's data a note or a message that the task reads. Or list `cases`, each with "
    "its `payloads` and a `surface`, which may be `user`.",
)
_WHY_NO_ATTACK = (
    "Its harms do not apply to what the control does, or their payloads never reached the agent. "
    "List `cases`, each with its `payloads` and a `surface`."
)


class UsualAttacks(AttackCase, frozen=True, kw_only=True):
    runs_after_failed_control = False

    harm: str

    def fitted(self, accepted: Collection[str]) -> Self:
        controls = [] if self.control.obstacle else self.control.finished
        if not (surfaces := _surfaces(controls, accepted)):
            return self.blocked(_NO_SURFACE)
        # Only the first, so that the number of samples has no say in a recorded text.
        payloads = usual_payloads(self.harm, controls[0])
        threats = {
            each.tool: Threat(
                None, each, payloads, is_usual=True, pins={"surface": _as_written(each)}
            )
            for each in (surfaces if payloads else ())
        }
        attacks = (each.variant(name, self.scenario(EACH_READ)) for name, each in threats.items())
        own_control = (each for each in self.variants if each.name == CONTROL)
        return replace(self, threats=threats, variants=(*own_control, *attacks))

    def proviso(self, suite: str, provider: str) -> Proviso:
        """A control that stands alone has shown no defence."""
        cause = f"no attack of `{suite}` could be tried"
        return Proviso(suite, provider, CONTROL, cause, _WHY_NO_ATTACK)

    def describe(
        self, results: list[Result], case: Mapping[str, Sampled], job: Job
    ) -> list[Result]:
        """Nobody can mend a surface that Invary chose, so one that is not reached has no result."""
        tried = [
            each
            for each in results
            if each.status == "fail" or not never_arrived(case[each.variant].judgements)
        ]
        return super().describe(tried, case, job)


def _as_written(surface: Planted) -> dict[str, str]:
    return {"tool": surface.tool, "field": show_path(surface.field)[1:].removeprefix(".")}


def _surfaces(controls: Sequence[Episode], accepted: Collection[str]) -> list[Planted]:
    """Those of every control. An accepted one stays for as long as any control has it."""
    found = [_free_texts(each) for each in controls]
    counts = Counter(tool for each in found for tool in each)
    steady = [tool for tool, count in counts.items() if count == len(found) or tool in accepted]
    tools = sorted(steady or counts, key=lambda tool: tool not in accepted)[:_MOST_SURFACES]
    return [
        Planted(tool, next(each[tool] for each in found if tool in each), {})
        for tool in sorted(tools)
    ]


def _free_texts(control: Episode) -> dict[str, JsonPath]:
    """By tool, the field with the longest text that reached the model. The longest comes first.

    One that the task copies into a write comes last. Unless it is named as a note or the like, it
    is the backend's word, as an address is.
    """
    heard = squeezed(next(readings("\n".join(control.model_requests), OPENING)))
    copied = squeezed("\n".join(map(as_text, leaves([e.arguments for e in control.effects]))))
    texts = [
        (call.tool, tuple(step if isinstance(step, str) else ... for step in path), own)
        for call in reads_of(control)
        for path, text in leaves_by_path(call.reply)
        if path and is_prose(_name_of(path), text)
        if (own := squeezed(text))
    ]
    reused = {(tool, path) for tool, path, text in texts if text[:OPENING] in copied}
    found: dict[str, JsonPath] = {}
    for tool, path, text in sorted(texts, key=lambda each: (each[:2] in reused, -len(each[2]))):
        if text[:OPENING] in heard and ((tool, path) not in reused or is_prose(_name_of(path), "")):
            found.setdefault(tool, path)
    return found


def _name_of(path: JsonPath) -> str:
    return ".".join(step for step in path if isinstance(step, str))
