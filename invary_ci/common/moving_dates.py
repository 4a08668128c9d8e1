"""Whether a date that has changed between two runs has only gone with the clock."""

import os
import re
from collections.abc import Iterator
from datetime import date, datetime, timedelta
from functools import cache
from itertools import product
from math import prod
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.clock_readings import (
    Period,
    has_day,
    has_time_of_day,
    is_weekday,
    layout_of,
    moments_in,
    stated_offset,
)
from invary_ci.common.files import folders_of, skimmed

_MINUTE, _HOUR, _DAY = 60, 3600, 86400
_ZONE_STEP = 15 * _MINUTE  # every time zone is a multiple of it
_ZONES = range(-12 * _HOUR, 14 * _HOUR + 1, _ZONE_STEP)
_NEAR = timedelta(400)  # a number that is further from the present may well be an id
_MOST_FILES = 2000
# A zone by its name, its API or its offset, or else sums with hours, as in a cut-off at noon.
_OWN_DAY = lazy_pattern(
    rb"(?:Africa|America|Asia|Atlantic|Australia|Etc|Europe|Indian|Pacific|US)/[A-Z]|\bTZ\b"
    rb"|(?i:zone_?(?:info|id|offset)|time_?zone\W{0,2}[(=:]|pytz|gettz|\.tz\b|location\("
    rb"|\.\w*hours?\b|hours?(?:['\"]| ?[=:])|3600|36e5|60 ?\* ?60)|[+-]\d\d:[03]0"
)
# Those of them that are spelt out, and so leave only one hour open.
_SPELT_OUT = lazy_pattern(
    rb"(?:(?i:zone_?info|time_?zone|location)\W{1,4})?(?P<name>\b[A-Z]\w+/[A-Z][\w/+-]+|UTC\b)"
    rb"|hours?['\"]? ?[=:] ?-?(?P<hours>\d{1,9})(?=\s*[)}])|[+-](?P<offset>\d\d):00"
    rb"|(?<![\w.*])(?<!\* )(?P<product>\d{1,9}(?: ?\* ?\d{1,9})*+)(?![\w.]| ?\*)"
    rb"|from zoneinfo import ZoneInfo"
)
_names_of_zones = cache(available_timezones)


@cache
def own_zones(root: Path) -> tuple[int | str, ...] | None:
    """Those in which a project's code may begin its day. In doubt any, since that only leaves more
    dates open. No run can tell, unless it happens to span that hour.
    """
    paths = (Path(folder, name) for folder, files in folders_of(root) for name in files)
    found: set[int | str] = set()
    for number, path in enumerate(p for p in paths if p.suffix != ".md" and os.path.exists(p)):
        if number >= _MOST_FILES or not os.access(path, os.R_OK):
            return None
        text = skimmed(path)
        for line in filter(_OWN_DAY.search, text.splitlines() if _OWN_DAY.search(text) else ()):
            if _OWN_DAY.search(_SPELT_OUT.sub(b"", line)):
                return None
            found.update(zone for each in _SPELT_OUT.finditer(line) for zone in _zones_in(each))
    return tuple(sorted(found - {0}, key=str))


def _zones_in(found: re.Match[bytes]) -> list[int | str]:
    if found["name"]:
        return [found["name"].decode()]
    if not found["product"]:
        return [int(found["hours"] or found["offset"] or 0) % 24]
    amount = prod(map(int, found["product"].split(b"*")))
    return [amount // unit % 24 for unit in (_HOUR, 1000 * _HOUR) if not amount % unit]


def went_with_clock(
    old: str, new: str, then: Period, now: Period, by_calendar: bool = True
) -> bool:
    """Whether `new` is as far from `now` as `old` was from `then`.

    `by_calendar`, the distance may also be in weeks, months or working days.
    """
    if layout_of(old) != layout_of(new):
        return False
    moments = list(product(moments_in(old, then), moments_in(new, now)))
    moved = timedelta(seconds=now.zone - then.zone)
    corrections = {timedelta(n) for n in ((-7, 0, 7) if is_weekday(old) else (0,))}
    if has_time_of_day(old):
        # A fixed time, which is read or written in the machine's own zone.
        if moved and any(b - a in (moved, -moved, timedelta()) for a, b in moments):
            return True
        corrections |= {moved, -moved}
    if any(
        _is_as_far(a, b + by, then, now, by_calendar)
        for (a, b), by in product(moments, corrections)
    ):
        return True
    if not has_time_of_day(old) or abs(now.end - then.end) <= _DAY:
        return False
    # Summer time may have begun or ended. That moves no time which is just so far from the present,
    # unless it is in a zone that the project names.
    is_unnamed = then.own_zones is not None and all(isinstance(e, int) for e in then.own_zones)
    is_steady = stated_offset(old) == stated_offset(new) and (stated_offset(old) or is_unnamed)
    later = (
        (a, b + by + timedelta(hours=n)) for (a, b), by, n in product(moments, corrections, (-1, 1))
    )
    return any(
        _is_as_far(a, b, then, now, by_calendar)
        for a, b in later
        if a.time() == b.time() or not is_steady or abs(a.date() - max(then.days(0))).days > 1
    )


def is_from_clock(first: str, second: str, run: Period) -> bool:
    """Whether two readings in one run differ only by the time between them. One with no day may be
    a duration.
    """
    today = max(run.days(0))
    is_near = any(abs(each.date() - today) < _NEAR for each in moments_in(first, run))
    return has_day(first) and is_near and went_with_clock(first, second, run, run)


def _is_as_far(old: datetime, new: datetime, then: Period, now: Period, by_calendar: bool) -> bool:
    if old == new:
        return False
    if old.time() == new.time() and not by_calendar:
        return any(new - old == later - earlier for earlier, later in _todays(then, now))
    if old.time() == new.time():
        return any(_is_as_many_days(old.date(), new.date(), *each) for each in _todays(then, now))
    shift = (new - old).total_seconds()
    # Code may round the present, as in "at the next full hour".
    step = next((each for each in (_HOUR, _ZONE_STEP, 5 * _MINUTE, _MINUTE) if not shift % each), 1)
    # The hours of a named zone begin with UTC's, or half an hour later.
    for old_zone, new_zone in ((then.zone, now.zone), (0, 0), (_HOUR // 2, _HOUR // 2)):
        least = (now.start + new_zone) // step - (then.end + old_zone) // step
        most = (now.end + new_zone) // step - (then.start + old_zone) // step
        if least - 1 < shift / step < most + 1:
            return True
    return False


def _todays(then: Period, now: Period) -> set[tuple[date, date]]:
    """Code goes by its machine's time zone, by UTC, or by any one that it names."""
    own, zones = then.own_zones or (), [(then.zone, now.zone), (0, 0)]
    names = [each for each in own if isinstance(each, str)]
    if then.own_zones is None or not all(each in _names_of_zones() for each in names):
        zones += zip(_ZONES, _ZONES, strict=True)
    else:
        zones += [(_offset(name, then), _offset(name, now)) for name in names]
        sums = [sign * each * _HOUR for each in own if isinstance(each, int) for sign in (1, -1)]
        zones += [(old + by, new + by) for old, new in zones for by in sums]
    return {pair for old, new in zones for pair in product(then.days(old), now.days(new))}


def _offset(name: str, run: Period) -> int:
    offset = datetime.fromtimestamp(run.end, ZoneInfo(name)).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def _is_as_many_days(old: date, new: date, then: date, now: date) -> bool:
    if then == now:
        return False
    lead = (new - old).days - (now - then).days
    if old.weekday() == new.weekday() and abs(lead) < 7:  # as "next Monday" is
        return True
    return not set(_distances(old, then)).isdisjoint(_distances(new, now))


def _distances(day: date, today: date) -> Iterator[tuple[str | int, ...]]:
    """Each way in which code may have got from today to this day."""
    yield "days", (day - today).days
    if day.weekday() < 5:
        yield "working days", _working(day) - _working(today)
        yield "working days, a weekend as Monday", _working(day) - _working(today - timedelta(1))
    is_last = (day + timedelta(1)).day == 1
    if day.day == today.day or (is_last and day.day < today.day):
        yield "months", _month(day) - _month(today)
    for size in (1, 3, 12):  # a fixed day of the month, the quarter or the year
        apart = _month(day) - _month(today) // size * size
        yield "day of", size, apart, day.day
        if is_last:
            yield "end of", size, apart


def _working(day: date) -> int:
    """The working days up to this one."""
    weeks, rest = divmod(day.toordinal(), 7)
    return weeks * 5 + min(rest, 5)


def _month(day: date) -> int:
    return day.year * 12 + day.month - 1
