"""What a file puts in doubt is refused or warned of, and the flag that is named settles it."""

from datetime import date, datetime, timedelta

import pytest

from kalends.errors import DataError
from kalends_cli.importing.checking import tabular
from kalends_common.catalog.types import STRING


@pytest.fixture(autouse=True)
def _in_june_2025(monkeypatch):
    class Fixed(datetime):
        @classmethod
        def now(cls, tz):
            return datetime(2025, 6, 1, tzinfo=tz)

    monkeypatch.setattr(tabular, "datetime", Fixed)


def hours(rows):
    return [row["time"][11:16] for row in rows]


def daily(header, cells):
    return header + "".join(f"\n2024-01-{day:02};{cell}" for day, cell in enumerate(cells, 1))


@pytest.mark.parametrize(
    ("header", "day", "options"),
    [
        ("Date,Time,AM/PM,v", "2024-01-31,", {}),
        ("at,half,v", "1/31/2024 ", {}),
        ("at,half,v", "1/31/2024 ", {"time": "at"}),
        ("at,half,v", "1/31/2024 ", {"time_format": "%m/%d/%Y %I:%M %p"}),
    ],
)
def test_a_column_of_am_and_pm_completes_the_time(read, header, day, options):
    cells = ["12:15,AM,1", "1:00,am,2", "12:15,PM,3", "1:00,p.m.,4"]
    rows = read("\n".join([header, *(day + cell for cell in cells)]), **options)
    assert hours(rows) == ["00:15", "01:00", "12:15", "13:00"]
    assert rows[3] == {"time": "2024-01-31T13:00:00Z", "v": 4}


def test_am_and_pm_away_from_the_time_need_a_flag(read):
    content = "day,at,v,half\n2024-01-31,1:00,1,PM"
    with pytest.raises(DataError, match=r"--time 'day,at,half'.*--types 'half=STRING'"):
        read(content)
    assert hours(read(content, time="day,at,half")) == ["13:00"]
    assert hours(read(content, types={"half": STRING})) == ["01:00"]


@pytest.mark.parametrize("clock", [" 13:00", "T01:00Z", " 01:00+01:00", " 1:00 PM", ""])
def test_am_and_pm_are_a_tag_where_the_time_needs_neither(read, clock):
    assert read(f"at,shift\n2024-01-31{clock},PM")[0]["shift"] == "PM"


@pytest.mark.parametrize(
    ("dates", "reason", "first"),
    [
        ("24.01.31", "reach 2031", "2024-01-31"),
        (" ".join(f"24.01.{day:02}" for day in range(1, 21)), "from 2001 to 2020", "2024-01-01"),
        ("23.11.20 23.12.18 24.01.19 24.02.21", "out of order", "2023-11-20"),
    ],
)
def test_dotted_dates_that_fit_better_with_the_year_first_are_refused(
    read, small_blocks, dates, reason, first
):
    content = "at;site\n" + "".join(f"{day} 10:00;somewhere far away\n" for day in dates.split())
    with pytest.raises(DataError, match=f"Line 2.*{reason}.*--time-format year-first"):
        read(content)
    assert read(content, time_format="year-first")[0]["time"][:10] == first


@pytest.mark.parametrize(
    "days",
    [
        [date(2024, 1, 24)],
        [date(2023, 12, 1) + timedelta(days) for days in range(55)],
        [date(2024, 2, 20) - timedelta(days) for days in range(15)],
        [date(2024, 1, 1 + 7 * n % 20) for n in range(20)],
        [date(year, 12, 31) for year in range(2005, 2025)],
        [date(2026, 1, 1)],
    ],
    ids=["one", "daily", "backwards", "shuffled", "yearly", "next year"],
)
def test_other_dotted_dates_have_the_day_first(read, days):
    rows = read("at;v\n" + "".join(f"{day:%d.%m.%y};1\n" for day in days))
    assert [row["time"][:10] for row in rows] == sorted(map(str, days))


@pytest.mark.parametrize("number", ["1.234", "1,234"])
def test_a_few_points_elsewhere_do_not_outweigh_semicolons(read, number):
    content = daily("time;v;version", [f"{number};2.{n % 2}" for n in range(20)])
    with pytest.raises(DataError, match=r"1234 or 1\.234.*--decimal"):
        read(content)
    row = read(content, decimal="comma", types={"version": STRING})[0]
    assert (row["v"], row["version"]) == (1234 if "." in number else 1.234, "2.0")


def test_many_points_elsewhere_do(read, small_blocks):
    assert read(daily("time;v;w", [f"1.234;0.{n}" for n in range(10)]))[0]["v"] == 1.234


@pytest.mark.parametrize("word", ["missing", "Ausfall"])
def test_numbers_among_a_word_for_none_do_not_become_a_key(read, word):
    content = daily("time;v", [word, word, "1,5"])
    with pytest.raises(DataError, match=f"Line 2.*'{word}'.*--null"):
        read(content)
    assert [row["v"] for row in read(content, null=[word])] == [None, None, 1.5]


@pytest.mark.parametrize("cell", ["1.5 kWh", "-3,5°C", "0.25 m3"])
def test_numbers_with_units_do_not_become_a_key(read, cell):
    content = daily("time;v", [cell])
    with pytest.raises(DataError, match=r"Line 2.*unit.*key.*--types 'v=STRING'"):
        read(content)
    assert read(content, types={"v": STRING})[0]["v"] == read(content, tags=["v"])[0]["v"] == cell


@pytest.mark.parametrize(
    ("cells", "options", "warning"),
    [
        (["off", "off", "7"], {}, "--null"),
        (["missing"], {}, "--null"),
        (["230 V"], {}, "--types"),
        (["1.5 kWh"], {"tags": []}, "--types"),
        (["north", "south", "east", "7"], {}, None),
        (["10.0.0.1"], {}, None),
        (["007", "008"], {}, None),
    ],
)
def test_text_that_is_less_surely_numbers_is_stored_with_a_warning(
    read, capsys, cells, options, warning
):
    assert [row["v"] for row in read(daily("time;v", cells), **options)] == cells
    said = capsys.readouterr().err
    assert warning in said if warning else "--" not in said
