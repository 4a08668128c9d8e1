"""Dates and times in a text, and whether one of them could have been read from the clock now."""

import re
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from functools import cache, cached_property, lru_cache

from invary_ci.common.caching import lazy_pattern
from invary_ci.common.records import Record

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_HAN_DIGITS, _HAN_WEEKDAYS = "〇一二三四五六七八九", "一二三四五六日"

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?"
    r"|Sep(?:t|tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_WEEKDAY = (
    r"(?:Mon(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Fri(?:day)?|Sat(?:urday)?"
    r"|Sun(?:day)?|(?:星期|周|週|礼拜)[一二三四五六日天])"
)
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_CLOCK = (
    r"(?:[上下]午 ?)?\d\d?(?::\d\d(?::\d\d(?:[.,]\d+)?)?|[点时時]\d\d?分(?:\d\d?秒)?)"
    r"(?: ?[AaPp][Mm])?(?:Z|[+-]\d\d:?\d\d)?"
)
_DATES = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}",
    rf"{_MONTH}\.? +{_DAY}(?:,? \d{{4}})?",
    rf"{_DAY}(?: of | |-){_MONTH}(?:,?[ -]\d{{4}})?",
    r"(?:\d{4} ?年 ?)?\d\d? ?月 ?\d\d? ?[日号]",
    rf"(?:[{_HAN_DIGITS}零]{{4}}年)?[{_HAN_DIGITS}十]{{1,2}}月[{_HAN_DIGITS}十]{{1,3}}[日号]",
)
_WEEKDAY_AFTER = rf"(?: ?[(（]{_WEEKDAY}[)）]|[,，]? ?{_WEEKDAY})"
_OF_MACHINES = (
    rf"{_WEEKDAY} {_MONTH} +\d\d? \d\d:\d\d:\d\d \d{{4}}",  # as C's `ctime` writes it
    r"20\d\d[01]\d[0-3]\d(?:[T_-]?\d{6}Z?)?",
    r"(?:1[6-9]|2[01])\d{8}(?:\d{3}){0,3}(?:\.\d+)?",  # since 1970
)
_READING = (
    rf"(?<![A-Za-z0-9])(?:{'|'.join(_OF_MACHINES)}"
    rf"|(?:{_WEEKDAY}[,，]? ?(?:the )?)?(?:{'|'.join(_DATES)})"
    rf"(?:{_WEEKDAY_AFTER})?(?:(?:T|,? (?:at )?)?{_CLOCK})?(?:{_WEEKDAY_AFTER})?"
    rf"|{_CLOCK}|(?:(?<=oday is )|(?<=今天是)){_WEEKDAY})(?:(?<![A-Za-z0-9])|(?![A-Za-z0-9]))"
)
_LONE_WEEKDAY = lazy_pattern(rf"(?<![A-Za-z]){_WEEKDAY}(?![A-Za-z])")
_EPOCH = r"\d{10}(?:\d{3}){0,3}(?:\.\d+)?"
_DAY_SECONDS = 86400
_STARTED = time.time()
_1970 = datetime(1970, 1, 1)


class Period(Record, frozen=True):
    """When a run took place, in seconds since 1970."""

    start: int
    end: int
    zone: int  # of its machine, in seconds east of UTC
    # Beside that zone and UTC, those in which its code may begin a day: by name, or in hours that
    # it adds or takes away. None: any.
    own_zones: tuple[int | str, ...] | None = None

    def days(self, zone: int) -> set[date]:
        return {(_1970 + timedelta(seconds=at + zone)).date() for at in (self.start, self.end)}


class Clock:
    """A program may read it at any moment of the run, in any time zone."""

    def __init__(self, now: float | None = None) -> None:
        self._now = time.time() if now is None else now
        self._started = _STARTED if now is None else now
        self._shown: dict[str, bool] = {}

    @cached_property
    def _days(self) -> list[date]:
        first = datetime.fromtimestamp(self._started, UTC) - timedelta(hours=12)
        last = datetime.fromtimestamp(self._now, UTC) + timedelta(hours=14)
        days = range((last.date() - first.date()).days + 1)
        return [first.date() + timedelta(n) for n in days]

    @property
    def period(self) -> Period:
        return Period(int(self._started), int(self._now), time.localtime().tm_gmtoff)

    def shows(self, value: str) -> bool:
        if value not in self._shown:
            self._shown[value] = self._could_show(value)
        return self._shown[value]

    def _could_show(self, value: str) -> bool:
        if re.fullmatch(_EPOCH, value):
            return abs(int(value[:10]) - self._now) < _DAY_SECONDS
        clock = re.search(_CLOCK, value)
        rest = re.sub(_CLOCK, " ", value)
        if re.search(r"\w", rest):
            return any(day in _days_in(rest, day) for day in self._days)
        if clock is None:
            return False
        # Time zones differ by whole and half hours, so only the minutes tell anything.
        minute = int(re.findall(r"\d+", clock[0])[1])
        first, last = int(self._started // 60) - 1, int(self._now // 60)
        return (minute - first) % 30 <= last - first


def readings_in(text: str) -> list[tuple[int, int]]:
    return [match.span() for match in _reading().finditer(text)]


def readings_and_weekdays_in(text: str) -> list[tuple[int, int]]:
    places = readings_in(text)
    days = (each.span() for each in _LONE_WEEKDAY.finditer(text))
    return sorted(places + [day for day in days if not any(a <= day[0] < b for a, b in places)])


def is_weekday(value: str) -> bool:
    return bool(_LONE_WEEKDAY.fullmatch(value))


def end_of_reading(text: str, start: int) -> int | None:
    match = _reading().match(text, start)
    return match.end() if match else None


@lru_cache(maxsize=1024)
def layout_of(value: str) -> str:
    """What stays the same in a reading from one day, or one machine, to the next."""
    value = re.sub(r"(?<=:\d\d)(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?|(?<=\d{10})\.\d+", "", value)
    value = re.sub(rf"{_WEEKDAY}|[A-Za-z]+|[上下]午", "a", value)
    return re.sub(rf" *[\d{_HAN_DIGITS}零十]+", "9", value)


def reads_alike(old: str, new: str) -> bool:
    """Whether what parsed the one reading gets the right time from the other."""
    if re.fullmatch(_EPOCH, old):  # in the same unit
        return len(old.partition(".")[0]) == len(new.partition(".")[0])
    return bool(stated_offset(new) or not stated_offset(old))


def has_day(value: str) -> bool:
    return bool(re.search(r"\w", re.sub(_CLOCK, " ", value)))


def has_time_of_day(value: str) -> bool:
    return bool(re.search(rf"{_CLOCK}|\d{{10}}|\d{{8}}[T_-]\d{{6}}", value))


def stated_offset(value: str) -> str | None:
    """From UTC, as a sign and digits. None if a reading has none."""
    found = re.search(r"(?<=\d:\d\d)[\d:.,]*(Z|[+-]\d\d:?\d\d)", value)
    if re.fullmatch(_EPOCH, value) or (found and found[1] == "Z"):
        return "+0000"
    return found[1].replace(":", "") if found else None


@lru_cache(maxsize=1024)
def moments_in(value: str, run: Period) -> list[datetime]:
    """All that a reading may mean, as it is written. What it leaves out is near the run."""
    if re.fullmatch(_EPOCH, value):
        return [_1970 + timedelta(seconds=float(f"{value[:10]}.{value[10:].replace('.', '')}"))]
    value = re.sub(r"^(\d{8})[T_-]?(\d\d)(\d\d)(\d\d)Z?$", r"\1 \2:\3:\4", value)
    since_midnight = timedelta()
    if clock := re.search(_CLOCK, value):
        unzoned = re.sub(r"[+-].*", "", clock[0]).replace(",", ".")
        hour, minute, second, *_ = *map(float, re.findall(r"[\d.]+", unzoned)), 0
        if half := re.search(r"(?i)(am|上午)|pm|下午", unzoned):
            hour = hour % 12 + (0 if half[1] else 12)
        since_midnight = timedelta(hours=hour, minutes=minute, seconds=second)
    days = _days_in(re.sub(_CLOCK, " ", value), max(run.days(run.zone)))
    return [datetime(day.year, day.month, day.day) + since_midnight for day in days]


@cache
def _reading() -> re.Pattern[str]:
    return re.compile(_READING)


def _days_in(text: str, near: date) -> list[date]:
    if not re.search(r"\w", text):
        return [near + timedelta(n) for n in (-1, 0, 1)]
    if is_weekday(text.strip()):
        said, around = text.lower().replace("天", "日"), (near + timedelta(n) for n in range(-3, 4))
        return [
            d
            for d in around
            if _WEEKDAYS[d.weekday()] in said or _HAN_WEEKDAYS[d.weekday()] in said
        ]
    text = re.sub(r"^(\d{4})(\d\d)(\d\d).*", r"\1 \2 \3", text)
    text = re.sub(_WEEKDAY, " ", text).replace("零", "〇")
    numbers = [_number(each) for each in re.findall(rf"\d+|[{_HAN_DIGITS}十]+", text)]
    if month := re.search(_MONTH, text):
        numbers = [*numbers[1:], _MONTHS.index(month[0][:3].lower()) + 1, *numbers[:1]]
    match numbers:
        case [m, d]:
            meant = [(near.year + n, m, d) for n in (-1, 0, 1)]
        case [a, b, c]:
            meant = [(a, b, c), (c, a, b), (c, b, a)]
        case _:
            meant = []
    days = []
    for each in meant:
        with suppress(ValueError):
            days.append(date(*each))
    return [day for day in days if 1000 < day.year < 9999]  # others are placeholders


def _number(text: str) -> int:
    digits = text.translate({ord(han): str(n) for n, han in enumerate(_HAN_DIGITS)})
    tens, has_ten, ones = digits.partition("十")
    if not has_ten:
        return int(digits)
    return int(tens or 1) * 10 + int(ones.replace("十", "") or 0)
