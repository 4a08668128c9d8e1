"""What else changed on the night that a fall began."""

from collections.abc import Iterator, Sequence
from statistics import median

from invary_ci.base.text import clip
from invary_ci.nights.history import History
from invary_ci.nights.night import Row
from invary_ci.results.result import ResultKey

_USUAL_NIGHTS = 7
# A fall is dated by its first failure, which may come some nights after its cause.
_LEAD_NIGHTS = 2
_MEASURES = (  # a row's field, in words, and the factor that counts as a change
    ("latency_ms", "a reply takes {:,.0f} ms, was {:,.0f}", 1.5),
    ("input_tokens", "a sample has {:,.0f} tokens in, was {:,.0f}", 1.05),
    ("output_tokens", "a sample has {:,.0f} tokens out, was {:,.0f}", 1.3),
)


def at_provider(history: History, provider: str, since: str) -> list[str]:
    runs = [run for run in history.runs if provider in run.served]
    earlier = sorted({run.night for run in runs if run.night < since})
    start = (earlier[1:][-_LEAD_NIGHTS:] or [since])[0]
    found = []
    for field, what in (("models", "served model"), ("fingerprints", "fingerprint")):
        seen = [(run.night, getattr(run.served[provider], field)) for run in runs]
        old = {name for night, names in seen if night < start for name in names}
        new = ((n, name) for n, names in seen if n >= start for name in names if name not in old)
        if old and (first := next(new, None)):
            found.append(f"the {what} became `{_quoted(first[1])}` on {first[0]}")
    return found + [
        f"the model was swapped on {night}"
        for night, watched in history.watched.get(provider, {}).items()
        if watched.swap and night >= start
    ]


def at_result(history: History, key: ResultKey, since: str) -> list[str]:
    rows = history.rows.get(key, [])
    before = [row for row in rows if row.night < since][-_USUAL_NIGHTS:]
    after = [row for row in rows if row.night >= since]
    own = list(_in_rows(before, after)) if before and after else []
    return at_provider(history, key[3], since) + own


def _in_rows(before: Sequence[Row], after: Sequence[Row]) -> Iterator[str]:
    lead = [*before[-_LEAD_NIGHTS - 1 :], after[0]]
    if edited := next((r for r in lead if r.series.request != lead[0].series.request), None):
        yield f"the request was edited by {edited.night}"
    for field, words, factor in _MEASURES:
        old, new = ([getattr(row, field) for row in rows] for rows in (before, after))
        was, now = median(old), median(new)
        is_unusual = not min(old) <= now <= max(old)
        if is_unusual and max(was, now) > factor * min(was, now) and abs(now - was) > _floor(field):
            yield words.format(now, was)


def _floor(field: str) -> int:
    return 100 if field == "latency_ms" else 1


def _quoted(name: str) -> str:
    return clip(name.replace("`", "'"), 80)
