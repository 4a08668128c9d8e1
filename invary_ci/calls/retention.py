"""What a cassette holds after a run: the new calls, and the old ones that are still of use."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from invary_ci.calls.cassette import Cassette, Interaction, RecordedSample, SampleKey, Slot


def retained(
    old: Cassette,
    fresh: Mapping[Slot, Interaction],
    used: Mapping[int, Interaction],
    current: Collection[str] | None,
) -> Cassette:
    """`used` are the replayed calls, by identity. `current` are the variants whose other calls are
    still of use; None after a run that was cut short, which cannot tell and so drops nothing.
    """
    kept, requests = list(old.interactions), dict(old.former_requests)
    refilled = [each for each in old.own_calls if each.slot in fresh]
    if current is not None:
        # A variant recorded again in a place that it had filled has a new request.
        unchanged = set(current) - {each.slot.variant for each in refilled}
        kept = [each for each in kept if id(each) in used or each.slot.variant in unchanged]
        requests = {name: each for name, each in requests.items() if name in unchanged}
    # A renamed variant, or a parallel call, may still replay what stands in a refilled slot.
    replaced = set(map(id, refilled)) - used.keys()
    calls = [*(each for each in kept if id(each) not in replaced), *fresh.values()]
    return Cassette(calls, requests, old.samples)


def retained_samples(
    kept: Cassette, fresh: Iterable[Slot], notes: Mapping[SampleKey, Mapping[str, Any]]
) -> dict[SampleKey, RecordedSample]:
    """A sample with a new call has only what this run noted. Of any other, the notes only fill in
    what was not known, or else recording one sample would make another's failure the known outcome.
    """
    renewed, blank = {slot.sample_key for slot in fresh}, RecordedSample()
    samples = {}
    for key in _sample_keys(kept):
        old = blank if key in renewed else kept.samples.get(key, blank)
        noted = notes.get(key, {}).items()
        samples[key] = replace(
            old, **{n: v for n, v in noted if getattr(old, n) == getattr(blank, n)}
        )
    return {key: sample for key, sample in samples.items() if sample != blank}


def in_order(interactions: Iterable[Interaction], variants: Iterable[str]) -> list[Interaction]:
    order = {variant: at for at, variant in enumerate(variants)}

    def place(each: Interaction) -> tuple[int, bool, int, int]:
        slot = each.slot
        return order.get(slot.variant, -1), each.is_former, slot.sample, slot.turn

    return sorted(interactions, key=place)


def shrunk_variants(old: Cassette, new: Cassette) -> dict[str, tuple[int, int]]:
    """Each with its samples before and now."""
    before, now = (Counter(variant for variant, _ in _sample_keys(each)) for each in (old, new))
    return {name: (before[name], n) for name, n in now.items() if before[name] > n}


def _sample_keys(cassette: Cassette) -> set[SampleKey]:
    return {each.slot.sample_key for each in cassette.own_calls}
