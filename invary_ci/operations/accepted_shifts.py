"""The other behaviour that one baseline has taken in since another, in words."""

from collections.abc import Iterator

from invary_ci.gate.baseline import Baseline, Key
from invary_ci.gate.suite_behaviour import shifts_between
from invary_ci.gate.traits import differences
from invary_ci.report.behaviour import causes_among, sentence
from invary_ci.report.blocks import Code, Line
from invary_ci.results.behaviour import ONLY_TOLD
from invary_ci.results.result import grouped, title_of_key

_LEVEL = 0.01  # it only lists


def accepted_shifts(suite: str, old: Baseline, new: Baseline) -> Iterator[tuple[Key | None, Line]]:
    """Each with its result, unless it is across the suite."""
    pairs = [(old.entries[key], entry) for key, entry in new.entries.items() if key in old.entries]
    for provider, own in grouped(pairs, lambda pair: pair[1].provider).items():
        broad = [each for each in shifts_between(own, _LEVEL) if each.trait not in ONLY_TOLD]
        for shift in causes_among(broad):
            yield None, [Code(f"{suite} @ {provider}"), ": ", *sentence(shift)]
        for before, now in (pair for pair in own if pair[0].traits != pair[1].traits):
            title = Code(title_of_key((suite, *now.key)))
            if now.traits.only and not before.traits.only:
                yield now.key, [title, ": Its behaviour is no longer stored."]
            elif before.input == now.input and before.traits.is_like(now.traits):
                found = differences(before.traits, now.traits)
                shifts = (s for s in causes_among([*broad, *found]) if s.trait not in ONLY_TOLD)
                for shift in [each for each in shifts if not each.cases][:1]:
                    yield now.key, [title, ": ", *sentence(shift)]
