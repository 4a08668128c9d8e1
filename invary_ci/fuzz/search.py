"""The search of one provider: probe, confirm, shrink, group."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from msgspec import Struct, field

from invary_ci.calls.cassette import Interaction
from invary_ci.common.errors import Problem
from invary_ci.fuzz.features import (
    BASIC,
    COMMONPLACE,
    OUTPUTS,
    STREAMING,
    Features,
    blamed,
    features_of,
)
from invary_ci.fuzz.generated import Probes
from invary_ci.fuzz.probe import Probe
from invary_ci.fuzz.reductions import reductions, without
from invary_ci.fuzz.sampling import ERROR, UNSUPPORTED, CauseKind, Prober, ProbeSample, kind_of
from invary_ci.results.result import grouped


class Saved(Struct, frozen=True):
    file: str
    suite: str
    case: str


class Cause(Struct):
    """A failure that came back each time, at its smallest, and all the probes that it explains."""

    symptom: str
    probe: Probe
    check: str | None
    evidence: str
    is_smallest: bool  # or else shrinking ran out of calls
    origin: str  # the tool of the probe that it was shrunk from
    samples: list[list[Interaction]]
    signatures: list[Features]  # a probe that has all of one of these is bound to fail
    probes: int = 1
    saved: Saved | None = None

    @property
    def kind(self) -> CauseKind:
        return kind_of(self.symptom)

    @property
    def features(self) -> tuple[str, ...]:
        return blamed(features_of(self.probe))


class StrayFailure(Struct, frozen=True):
    """A failure that is no cause: it did not come back, or no call was left to see."""

    probe: Probe
    evidence: str


class Survey(Struct):
    probes: int = 0  # that were judged, those of shrinking aside
    unsent: int = 0  # of the opening
    causes: list[Cause] = []
    unsteady: list[StrayFailure] = []
    unconfirmed: list[StrayFailure] = []
    unjudged: Counter[Problem] = field(default_factory=Counter)  # probes, by the reason
    guesses: dict[str, list[StrayFailure]] = {}  # by check, one for each probe
    # By feature:
    passed: Counter[str] = field(default_factory=Counter)
    tried: set[str] = set()

    def causes_of(self, kind: CauseKind) -> list[Cause]:
        return [cause for cause in self.causes if cause.kind == kind]


_BATCH = 8  # of the further probes: few, so that each batch profits from what the last found
_RESERVE = 16  # calls, for a failure among the last probes
_SHRINK_CALLS = 14, 40  # for one failure: what it gets even in a crowd, and at most
_MOST_REDISCOVERIES = 2  # after which a cause explains whatever looks like it
_MOST_PASSED_OVER = 100  # probes in a row that hold nothing but known defects


def reserve(budget: int) -> int:
    return min(_RESERVE, budget // 4)


def _signature(probe: Probe) -> Features:
    return frozenset(blamed(features_of(probe))) - {BASIC}


class Search:
    """`keep` is given each cause at once, so that an interrupted search loses none."""

    def __init__(
        self, prober: Prober, probes: Probes, samples: int, keep: Callable[[Cause], None]
    ) -> None:
        self.survey = Survey()
        self._prober, self._client, self._samples, self._keep = prober, prober.client, samples, keep
        self._control, self._further = probes.control, probes.further
        self._opening = deque(probes.opening)
        self._surveyed: set[Probe] = set()
        self._passing: list[Features] = []
        self._nothing_works = False

    async def run(self) -> Survey:
        kept_back = reserve(self._client.left)
        control = await self._prober.once(self._control, patient=True)
        if control.problem:
            self._client.give_up(control.problem)
        batch = [] if control.problem else [self._control]
        while batch:
            await self._try(batch)
            batch = self._next_batch(self._client.left - kept_back)
        self.survey.unsent = sum(probe not in self._surveyed for probe in self._opening)
        for probe, sample in self._prober.first.items():
            self.survey.passed.update([BASIC, *features_of(probe)] if sample.passed else [])
        return self.survey

    def _next_batch(self, spare: int) -> list[Probe]:
        """Half of what is spare, so that its failures can be shrunk, and a loop has its turn."""
        if spare <= 0:
            return []
        size = max(1, spare // 2)
        opening = (self._opening.popleft() for _ in range(len(self._opening)))
        if batch := list(islice(self._fresh(opening), size)):
            return batch
        further = islice(self._further, 0 if self._nothing_works else _MOST_PASSED_OVER)
        return list(islice(self._fresh(further), min(size, _BATCH)))

    def _fresh(self, probes: Iterator[Probe]) -> Iterator[Probe]:
        """Those that can still tell something new."""
        for probe in filter(None, map(self._without_known_defects, probes)):
            if probe not in self._surveyed and self._prober.can_send(probe):
                self._surveyed.add(probe)
                yield probe

    def _without_known_defects(self, probe: Probe) -> Probe | None:
        self.survey.tried |= {BASIC, *features_of(probe)}
        rest: Probe | None = probe
        while rest and (signature := self._hiding(rest)):
            rest = without(rest, signature)
        return rest

    def _matching(self, probe: Probe, symptom: str | None) -> Iterator[tuple[Cause, Features]]:
        for cause in self.survey.causes:
            if symptom in (None, cause.symptom):
                yield from ((cause, s) for s in cause.signatures if s <= features_of(probe))

    def _is_telling(self, signature: Features) -> bool:
        """Where a probe with these features has passed, they are not the whole of the cause."""
        # A reply in JSON that passed says nothing of a call.
        alike = (each for each in self._passing if each & OUTPUTS <= signature)
        return not any(signature <= passing for passing in alike)

    def _explaining(self, probe: Probe, symptom: str | None = None) -> Cause | None:
        for cause, signature in self._matching(probe, symptom):
            if self._is_telling(signature) or len(cause.signatures) > _MOST_REDISCOVERIES:
                return cause
        return None

    def _hiding(self, probe: Probe) -> Features | None:
        """A known defect that would keep the probe from showing any other."""
        for cause, signature in self._matching(probe, None):
            # A flaw in every call, such as an empty id, cannot be avoided and need not hide any.
            is_everywhere = signature <= {STREAMING} and cause.kind == "broken"
            if signature and not is_everywhere and self._is_telling(signature):
                return signature
        return None

    async def _try(self, batch: list[Probe]) -> None:
        samples = await asyncio.gather(*(self._prober.once(p, patient=False) for p in batch))
        failed = []
        for probe, sample in zip(batch, samples, strict=True):
            self.survey.tried |= {BASIC, *features_of(probe)}
            self.survey.probes += sample.passed or bool(sample.symptoms)
            for check, own in grouped(sample.guesses, lambda guess: guess.check).items():
                self.survey.guesses.setdefault(check, []).append(
                    StrayFailure(probe, own[0].evidence)
                )
            if sample.passed:
                self._passing.append(features_of(probe))
            elif sample.symptoms:
                failed.append((probe, sample))
            elif sample.problem and sample.problem.kind != "budget" and not self._client.problem:
                self.survey.unjudged[sample.problem] += 1
        # The simplest first: their causes explain the others for free.
        failed.sort(key=lambda pair: (len(features_of(pair[0])), len(pair[0].key)))
        for at, (probe, sample) in enumerate(failed):
            waiting = {
                features_of(p) - {STREAMING} for p, _ in failed[at:] if not self._explaining(p)
            }
            for symptom in sample.symptoms:
                if cause := self._explaining(probe, symptom):
                    cause.probes += 1
                else:
                    await self._investigate(probe, sample, symptom, len(waiting) or 1)
            if self._hiding(probe):
                self._opening.append(probe)  # for whatever else it holds

    async def _investigate(
        self, probe: Probe, sample: ProbeSample, symptom: str, waiting: int
    ) -> None:
        sighting = StrayFailure(probe, sample.evidence(symptom))
        if symptom == ERROR and not await self._is_up():
            return None
        # A refusal is the server's verdict on the request, and not a sample of the model's.
        repeated = [sample] if symptom == UNSUPPORTED else await self._repeat(probe, symptom, 1)
        if not repeated:
            return self._let_go(sighting, symptom, repeated)
        fewest, most = _SHRINK_CALLS
        allowed = max(fewest, min(most, self._client.left // waiting))
        trail, is_smallest = await self._shrink(probe, symptom, allowed)
        if twin := self._twin(trail[-1], symptom):
            twin.signatures.append(_signature(trail[-1]))
            twin.probes += 1
            return None
        # One lucky failure can lead the shrinker astray, so larger probes of the trail stand by.
        for found in dict.fromkeys([*trail[:-3:-1], probe]):
            needed = self._samples if symptom != UNSUPPORTED else 1
            if repeated := await self._repeat(found, symptom, needed):
                return self._add(
                    found, symptom, repeated, is_smallest and found == trail[-1], probe
                )
        return self._let_go(sighting, symptom, repeated)

    async def _is_up(self) -> bool:
        control = await self._prober.again(self._control)
        if control.problem and control.problem.kind != "budget":
            self._client.give_up(control.problem)
        return not self._client.problem

    async def _repeat(self, probe: Probe, symptom: str, needed: int) -> list[ProbeSample] | None:
        """New samples, of which `needed` fail and at most one does not. None: no call is left."""
        samples: list[ProbeSample] = []
        while (failures := sum(symptom in sample.symptoms for sample in samples)) < needed:
            if len(samples) - failures > 1:
                return []
            samples.append(await self._prober.again(probe, patient=symptom != ERROR))
            if self._client.problem or (
                samples[-1].problem and samples[-1].problem.kind == "budget"
            ):
                return None
            if symptom == ERROR and samples[-1].passed:
                self._prober.first[probe] = samples[-1]
                return []
        return samples

    def _let_go(
        self, sighting: StrayFailure, symptom: str, repeated: list[ProbeSample] | None
    ) -> None:
        if repeated is None and (alike := next(self._matching(sighting.probe, symptom), None)):
            alike[0].probes += 1
        elif repeated is None:
            self.survey.unconfirmed.append(sighting)
        elif symptom != ERROR:  # a passing outage is no news
            self.survey.unsteady.append(sighting)

    async def _shrink(self, probe: Probe, symptom: str, allowed: int) -> tuple[list[Probe], bool]:
        """Ever smaller probes that fail alike, and whether the last is the smallest."""
        trail, failed_reductions = [probe], set[Hashable]()
        stop_at = max(self._client.left - allowed, (self._samples + 1) * (1 + probe.loop))
        while True:
            current = trail[-1]
            for reduction, smaller in reductions(current, self._prober.first[current].suspect):
                if (
                    reduction in failed_reductions
                    or smaller in trail
                    or not self._prober.can_send(smaller)
                ):
                    continue
                if not features_of(smaller) <= features_of(current):
                    continue
                if smaller not in self._prober.first and self._client.left <= stop_at:
                    return trail, False
                if symptom in (await self._prober.once(smaller, symptom != ERROR)).symptoms:
                    trail.append(smaller)
                    break
                failed_reductions.add(reduction)
            else:
                return trail, True

    def _twin(self, probe: Probe, symptom: str) -> Cause | None:
        """The known cause that a shrunk probe is another case of."""
        features = blamed(features_of(probe))
        for cause in self.survey.causes:
            if (cause.symptom, cause.features) == (symptom, features):
                return cause
        for cause, signature in self._matching(probe, symptom):
            if self._is_telling(signature) or signature - COMMONPLACE:
                return cause
        return None

    def _add(
        self,
        probe: Probe,
        symptom: str,
        samples: list[ProbeSample],
        is_smallest: bool,
        origin: Probe,
    ) -> None:
        finding = samples[-1].finding(symptom)
        cause = Cause(
            symptom=symptom,
            probe=probe,
            check=finding.check if finding else None,
            evidence=samples[-1].evidence(symptom),
            is_smallest=is_smallest,
            origin=origin.calls[0]["name"],
            samples=[sample.interactions for sample in samples if sample.interactions],
            signatures=[_signature(probe)],
        )
        self.survey.causes.append(cause)
        self._nothing_works |= probe == self._control
        if cause.kind == "broken":
            self._keep(cause)
