import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from kalends.errors import DataError
from kalends_cli.importing.keys import grouping
from kalends_cli.importing.reading import input_file

BERLIN = "Europe/Berlin"
AUTUMNS = {
    BERLIN: ["2023-10-29T01:00Z", "2024-10-27T01:00Z"],
    "America/Havana": ["2024-11-03T05:00Z"],
    "Australia/Lord_Howe": ["2024-04-06T15:00Z"],
}


def local(instant, zone):
    return instant.astimezone(ZoneInfo(zone)).strftime("%d.%m.%Y %H:%M")


@pytest.mark.parametrize("zone", AUTUMNS)
@pytest.mark.parametrize("by_series", [False, True], ids=["by time", "by series"])
@pytest.mark.parametrize("newest_first", [False, True], ids=["oldest first", "newest first"])
def test_each_series_passes_twice_in_the_files_order(
    read, zone, by_series, newest_first, monkeypatch
):
    monkeypatch.setattr(input_file, "BLOCK_CHARACTERS", 500)
    monkeypatch.setattr(grouping, "PARTITION_BYTES", 300)
    rows = [
        (datetime.fromisoformat(change) + timedelta(minutes=minutes), site)
        for change in AUTUMNS[zone]
        for site, step in (("a", 15), ("b", 30))
        for minutes in range(-120, 121, step)
    ]
    rows.sort(key=lambda row: row[::-1] if by_series else row, reverse=newest_first)
    lines = [f"{local(instant, zone)},{site},{instant.timestamp()}" for instant, site in rows]
    stored = read("\n".join(["at,site,truth", *lines]), zone, time="at", tags=["site"])
    assert len(stored) == len(rows)
    for row in stored:
        assert datetime.fromisoformat(row["time"]).timestamp() == row["truth"]


def test_the_end_of_an_interval_is_placed_as_its_start_is(read):
    edges = [datetime(2024, 10, 26, 23, tzinfo=UTC) + timedelta(hours=n) for n in range(5)]
    lines = [f"{local(edges[n], BERLIN)},{local(edges[n + 1], BERLIN)}" for n in range(4)]
    rows = read("\n".join(["from,to", *lines]), BERLIN, time="from")
    assert [row["to"] for row in rows] == edges[1:]


def test_the_flag_settles_only_what_order_does_not(read):
    content = "at,site,v\n2024-10-27 02:30,a,1\n2024-10-27 02:30,b,2\n2024-10-27 02:30,a,3\n"
    with pytest.raises(
        DataError, match=r"Line 3 has the local time 2024-10-27T02:30:00, .*--ambig"
    ):
        read(content, BERLIN)
    for choice, offset in (("earlier", "+02:00"), ("later", "+01:00")):
        offsets = {row["v"]: row["time"][-6:] for row in read(content, BERLIN, ambiguous=choice)}
        assert offsets == {1: "+02:00", 2: offset, 3: "+01:00"}


def test_an_order_that_shows_no_two_passes_is_refused(read):
    shuffled = [f"{hour:02}:00" for hour in (2, *range(24))]
    random.Random(1).shuffle(shuffled)
    for clocks in (["02:00", "02:00", "02:30", "02:30"], ["02:00"] * 3, shuffled):
        lines = [f"2024-10-27 {clock},{n}" for n, clock in enumerate(clocks)]
        with pytest.raises(DataError, match="--ambiguous"):
            read("\n".join(["at,v", *lines]), BERLIN)
