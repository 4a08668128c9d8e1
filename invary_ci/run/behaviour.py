"""What one result's behaviour is held to, and its samples' traits."""

from invary_ci.checks.check import CHECKS
from invary_ci.checks.replies.answers import NO_CALL
from invary_ci.gate.baseline import Entry
from invary_ci.gate.traits import Reading
from invary_ci.results.behaviour import GUESS, Held
from invary_ci.run.job import Job
from invary_ci.run.suite import Case, Variant
from invary_ci.run.traits import read_traits
from invary_ci.trace import Judgement


class Behaviour:
    def __init__(self, case: Case, variant: Variant, job: Job, proposed: Entry | None) -> None:
        self._case, self._variant, self._job = case, variant, job
        entry = job.entry(variant.name)
        own = proposed if proposed and self._is_alike(proposed) else None
        base = entry if entry and self._is_alike(entry) else None
        # The one whose traits hold, and the base's if a change has accepted others. A change may
        # accept what it likes, since its review lists that.
        self.entries: tuple[Entry | None, Entry | None] = base, None
        if own and not own.traits.only:
            is_other = base and base.recorded.traits != own.recorded.traits
            self.entries = own, base if is_other else None
        self.held = self._held_by(self.entries[0]) if self.entries[0] else Held()
        is_on = case.held_to == "called" and job.check_settings.uses_built_in("still_calls")
        self._holds_a_call = is_on and entry is base
        self._readings: dict[int, Reading] = {}  # by the identity of a trace

    def _is_alike(self, entry: Entry) -> bool:
        """Another input may rightly get anything."""
        variant = self._variant
        return entry.may_be_of(variant.given.digest) and entry.conditions == variant.conditions

    def _held_by(self, entry: Entry) -> Held:
        case, left = self._case, list(self._case.judged_by_rules())
        left += [f"{GUESS} {check}" for check in CHECKS if check not in entry.checks]
        # A new `expect` says itself which calls are right now.
        is_edited = entry.own_expect != case.expect_digest
        is_free = case.held_to == "called" and "still_calls" in self._job.check_settings.off
        traits = frozenset(filter(entry.traits.has_read, case.hold | {GUESS}))
        return Held(traits, (*left, *["calls"] * (is_edited or is_free)))

    def reading(self, judgement: Judgement) -> Reading:
        if (known := id(judgement.trace)) not in self._readings:
            self._readings[known] = read_traits(judgement, self._job)
        return self._readings[known]

    def made_call(self, judgement: Judgement) -> bool | None:
        """For `still_calls`. None where the case is not held to that."""
        is_held = self._holds_a_call and not judgement.trace.error
        return judgement.answer != NO_CALL if is_held else None
