"""What `accept` and `refresh` may each make of a baseline's entry."""

from msgspec.structs import asdict, replace

from invary_ci.base.stats import Counts, fisher_below
from invary_ci.gate.baseline import Batch, Entry

_DIFFERS = 0.1


def accepted_entry(old: Entry | None, new: Entry, is_worse: bool) -> Entry:
    """Counts that rest on more samples are kept, unless the new ones differ from them."""
    if old and old.recorded.replies == new.replies:
        new = replace(new, accepted=old.accepted)
    if old is None or is_worse or old.samples <= new.samples or not _says_the_same(old, new):
        return new
    stronger = replace(old.batch, replies="", taken=0)
    return replace(new, **asdict(stronger), recording=new.batch)


def refreshed_entry(old: Entry | None, new: Entry, improved: bool) -> Entry:
    """It learns to know the new recording. No count is lowered, and no reference answer changed."""
    if old is None:
        return new
    old = replace(old, accepted=old.acceptance)
    served = {"models": new.models, "fingerprints": new.fingerprints}
    if improved and not _is_lower_anywhere(new, old):
        reason = old.reason if new.status == "fail" else None
        return replace(old, **asdict(new.batch), **served, reason=reason, recording=None)
    return replace(old, **served, replies="", taken=0, recording=new.batch)


def _says_the_same(old: Entry, new: Entry) -> bool:
    # Failures that are kept excuse others, and may do so only for what was asked then.
    asked = not old.counts.failed or all(
        a in ("", b) for a, b in ((old.input, new.input), (old.expect, new.expect))
    )
    alike = (old.status, old.answer, old.conditions, old.harms, old.failed.keys()) == (
        (new.status, new.answer, new.conditions, new.harms, new.failed.keys())
    )
    pairs = list(zip(_rates(old, old), _rates(new, old), strict=True))
    if not (asked and alike) or any(bool(a.passed) != bool(b.passed) for a, b in pairs):
        return False
    return all(min(fisher_below(a, b), fisher_below(b, a)) > _DIFFERS for a, b in pairs)


def _is_lower_anywhere(new: Batch, old: Batch) -> bool:
    pairs = zip(_rates(new, new), _rates(old, new), strict=True)
    return new.samples < old.samples or any(now.is_below(before) for now, before in pairs)


def _rates(batch: Batch, checks_of: Batch) -> list[Counts]:
    checks = (batch.samples - batch.failed.get(check, 0) for check in checks_of.failed)

    return [Counts(passed, batch.samples) for passed in (batch.passed, batch.called, *checks)]
