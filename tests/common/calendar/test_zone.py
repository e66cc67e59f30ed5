from datetime import datetime, timedelta
from importlib.resources import files
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from kalends.errors import SemanticError
from kalends_common.calendar import UTC, Calendar, Duration, Precision, Zone, tzdata_version
from kalends_common.calendar.zone import zone_names

DAY = 86_400
WALL_EPOCH = datetime.fromisoformat("1970-01-01")


def reference(name):
    with files("tzdata").joinpath(f"zoneinfo/{name}").open("rb") as file:
        return ZoneInfo.from_file(file)


def offsets(info, seconds):
    return [datetime.fromtimestamp(s, info).utcoffset().total_seconds() for s in seconds.tolist()]


def test_every_zone_has_the_offsets_that_zoneinfo_reads(rng):
    seconds = np.concatenate(
        [rng.integers(-4 * 10**9, 4 * 10**9, 60), rng.integers(0, 2 * 10**11, 30)]
    )
    for name in zone_names().values():
        rules, expected = Zone.named(name).rules, offsets(reference(name), seconds)
        assert rules.offsets_at(seconds).tolist() == expected, name
        assert [rules.offset_at(second) for second in seconds.tolist()] == expected, name


def test_every_zone_has_a_midnight_at_both_default_origins():
    for name in zone_names().values():
        calendar = Calendar(Zone.named(name), Precision.MS)
        for days, midnight in ((1, "1970-01-01T00:00:00"), (14, "1969-12-29T00:00:00")):
            origin = calendar.default_origin(Duration(days=days))
            assert calendar.format(origin).startswith(midnight), name


@pytest.mark.parametrize(
    "name",
    ["Europe/Dublin", "America/Nuuk", "Asia/Gaza", "Australia/Lord_Howe", "Pacific/Apia"],
)
@pytest.mark.parametrize("year", [2011, 2040, 2398, 2425, 9000])
def test_the_hours_around_a_clock_change_agree_with_zoneinfo(name, year):
    rules, info = Zone.named(name).rules, reference(name)
    days = (datetime.fromisoformat(f"{year}-01-01") - WALL_EPOCH).days + np.arange(366)
    for day in days[:-1][np.diff(offsets(info, days * DAY)) != 0]:
        seconds = np.arange((day - 1) * DAY, (day + 2) * DAY, 1_800)
        seconds = np.concatenate([seconds, seconds - 1])
        assert rules.offsets_at(seconds).tolist() == offsets(info, seconds)
        walls = [WALL_EPOCH + timedelta(seconds=second) for second in seconds.tolist()]
        expected = [wall.replace(tzinfo=info).timestamp() for wall in walls]
        assert rules.resolve_each(seconds).tolist() == expected
        assert [rules.resolve(second) for second in seconds.tolist()] == expected


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("europe/BERLIN", "Europe/Berlin"),
        ("z", "UTC"),
        ("-00:00", "UTC"),
        ("+0530", "+05:30"),
        ("-8", "-08:00"),
    ],
)
def test_a_zone_has_one_canonical_name(text, name):
    assert Zone.named(text).name == name
    assert {Zone.named(text)} == {Zone.named(name)}


def test_only_a_zone_that_is_always_at_zero_is_utc():
    assert UTC.is_utc
    assert Zone.named("Etc/UTC").is_utc
    assert not Zone.named("Europe/London").is_utc


@pytest.mark.parametrize("text", ["Europe/Berln", "berlin"])
def test_an_unknown_zone_suggests_the_nearest(text):
    with pytest.raises(SemanticError, match="Europe/Berlin"):
        Zone.named(text)


@pytest.mark.parametrize("text", ["", "Europe", "Europe/../UTC", "tzdata.zi", "+19:00", "+05:60"])
def test_a_name_that_is_not_listed_is_refused(text):
    with pytest.raises(SemanticError):
        Zone.named(text)


def test_the_version_is_that_of_the_rules():
    assert tzdata_version() in files("tzdata").joinpath("zoneinfo/tzdata.zi").read_text()[:40]
