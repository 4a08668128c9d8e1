from calendar import monthrange
from datetime import UTC, datetime, timedelta, timezone
from itertools import product
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from invary_ci.common.clock_readings import Period, readings_and_weekdays_in
from invary_ci.common.moving_dates import own_zones, went_with_clock

THEN = datetime(2027, 1, 29, 9, 21, 40, tzinfo=timezone(timedelta(hours=8)))


def run_at(moment):
    at = int(moment.timestamp())
    return Period(at - 2, at + 3, int(moment.utcoffset().total_seconds()))


def in_working_days(day, count):
    later = (day + timedelta(n) for n in range(1, 30))
    return [each for each in later if each.weekday() < 5][count - 1]


def in_a_month(day):
    first = (day.replace(day=1) + timedelta(32)).replace(day=1)
    return first.replace(day=min(day.day, monthrange(first.year, first.month)[1]))


@pytest.mark.parametrize(
    "written",
    [
        lambda now: f"{now:%F}",
        lambda now: f"{now + timedelta(30):%d/%m/%Y}",
        lambda now: f"{now - timedelta(90):%A, %B %d}",
        lambda now: f"{now.astimezone(UTC) + timedelta(1):%Y年%m月%d日}",
        lambda now: f"{now.astimezone(ZoneInfo('America/New_York')):%F %H:%M}",
        lambda now: (now + timedelta(hours=2)).isoformat(),
        lambda now: f"{now + timedelta(1):%d %b %Y} at 9:00 AM",
        lambda now: f"{now + timedelta(hours=1):%F %H}:00",
        lambda now: f"{now:%I:%M %p}",
        lambda now: f"{now:%Y%m%dT%H%M%S}",
        lambda now: now.ctime(),
        lambda now: str(int(now.timestamp() + 3600) * 1000),
        lambda now: str(int(now.replace(hour=0, minute=0, second=0).timestamp())),
        lambda now: f"{now + timedelta(7 - now.weekday()):%F}",
        lambda now: f"{in_working_days(now, 3):%F}",
        lambda now: f"{in_a_month(now):%F}",
        lambda now: f"{now.replace(day=1) - timedelta(1):%F}",
        lambda now: f"{now.year}-12-31",
        lambda now: f"{now:%A}",
        lambda now: now.astimezone(ZoneInfo("Europe/Paris")).isoformat(),
        lambda now: str(
            int((now.astimezone(ZoneInfo("Europe/Paris")) + timedelta(90)).timestamp())
        ),
        lambda now: f"{now.astimezone(UTC) + timedelta(3):%a}",
    ],
)
def test_a_date_that_goes_by_the_clock_may_be_read_on_any_day_and_anywhere(written):
    old = written(THEN)
    assert readings_and_weekdays_in(old) == [(0, len(old))]
    for hours, zone in product((0, 0.7, 15, 24, 75, 800, 4000, 8760), (8, 0, -8, 5.5)):
        now = (THEN + timedelta(hours=hours)).astimezone(timezone(timedelta(hours=zone)))
        if (new := written(now)) != old:
            assert went_with_clock(old, new, run_at(THEN), run_at(now)), (old, new)
            assert went_with_clock(new, old, run_at(now), run_at(THEN)), (new, old)


@pytest.mark.parametrize("days", [0, 10, 365])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2027-03-01", "2027-01-03"),
        ("2027-03-01", "2027-03-02"),
        ("2027-03-01", "2027-02-28"),
        ("01/03/2027", "03/01/2027"),
        ("2027-03-01", "01/03/2027"),
        ("March 1", "March 2"),
        ("2027-03-01 14:00", "2027-03-01 15:00"),
        ("2027-03-01 2:00 PM", "2027-03-01 2:00 AM"),
        ("1800000000", "1800000600"),
        ("9999-12-31", "2027-13-45"),
    ],
)
def test_a_date_that_moves_otherwise_has_changed(old, new, days):
    assert not went_with_clock(old, new, run_at(THEN), run_at(THEN + timedelta(days, 60)))


@pytest.mark.parametrize("days", [0, 3, 200])
@pytest.mark.parametrize("written", [datetime.isoformat, lambda at: str(int(at.timestamp()))])
def test_summer_time_does_not_excuse_an_expiry_that_is_an_hour_early(written, days):
    now, half = THEN + timedelta(days, 1234), timedelta(minutes=30)
    old, runs = written(THEN + half), (run_at(THEN), run_at(now))
    assert went_with_clock(old, written(now + half), *runs)
    assert not went_with_clock(old, written(now - half), *runs)


@pytest.mark.parametrize("hours", [1, 7, 14, 24 * 3 + 3])
@pytest.mark.parametrize("zone", [8, 0])
def test_a_day_late_has_changed_unless_the_code_may_have_its_own_day(hours, zone):
    first = THEN - timedelta(4)
    now = (first + timedelta(hours=hours)).astimezone(timezone(timedelta(hours=zone)))
    old, due, late = (f"{day + timedelta(n):%F}" for day, n in ((first, 30), (now, 30), (now, 31)))
    then = replace(run_at(first), own_zones=())
    assert old == due or went_with_clock(old, due, then, run_at(now))
    assert not went_with_clock(old, late, then, run_at(now))
    assert went_with_clock(old, late, run_at(first), run_at(now))


@pytest.mark.parametrize(
    ("own", "today"),
    [
        ("America/New_York", lambda now: now.astimezone(ZoneInfo("America/New_York"))),
        (5, lambda now: now.astimezone(UTC) - timedelta(hours=5)),
        (3, lambda now: now + timedelta(hours=3)),
    ],
)
def test_a_zone_that_is_spelt_out_excuses_only_its_own_day(own, today):
    then = replace(run_at(THEN), own_zones=(own,))
    for hours in (*range(1, 24), *range(24 * 182, 24 * 183)):
        now = THEN + timedelta(hours=hours)
        old, due = (f"{today(each) + timedelta(30):%F}" for each in (THEN, now))
        assert old == due or went_with_clock(old, due, then, run_at(now))
    assert not went_with_clock("2027-03-01", "2027-03-02", then, run_at(THEN + timedelta(hours=1)))


@pytest.mark.parametrize(
    ("code", "zones"),
    [
        ("from datetime import timezone\ndatetime.now(timezone.utc) + timedelta(days=3)", ()),
        ("ask('We answer within 24 hours.')", ()),
        ("from zoneinfo import ZoneInfo\nnow(ZoneInfo('Asia/Shanghai'))", ("Asia/Shanghai",)),
        ("toLocaleDateString('en', {timeZone: 'Europe/Paris'})", ("Europe/Paris",)),
        ("time.time() + 3600, timedelta(hours=48), '09:00:00+00:00'", (1,)),
        ("new Date(Date.now() + 1000 * 60 * 60 * 8)", (8,)),
        ("time.time() + offset * 60 * 60", None),
        ("time.time() + 5.5 * 3600", None),
        ("timedelta(hours=5, minutes=30)", None),
        ("timedelta(hours=OFFSET)", None),
        ("datetime.now(ZoneInfo(user.zone))", None),
        ("toLocaleDateString('en', {timeZone: zone})", None),
        ("days = 2 if now.hour >= 14 else 1", None),
    ],
)
def test_code_has_its_own_day_if_it_names_a_zone_or_counts_hours(tmp_path, code, zones):
    for folder, text in (("src", code), ("node_modules", "Europe/Rome")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "due").write_text(text)
    assert own_zones(tmp_path) == zones
