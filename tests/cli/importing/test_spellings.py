"""Files as people and spreadsheets save them give the rows of the clean file."""

import itertools
import unicodedata
from datetime import datetime

import pyarrow as pa
import pytest

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.literals.numerals import SIMPLE_FORMS, NumberForm
from kalends_cli.importing.literals.shapes import classify

TIMES = [datetime.fromisoformat(t) for t in ("2024-01-13", "2024-02-01 10:15", "2024-02-02 23:30")]
SITES = ["Müller", "north", "south"]
NUMBERS = ["1234.25", "-0.5", "17"]
ROWS = [
    {"time": f"{time.isoformat()}Z", "site": site, "kwh": float(number)}
    for time, site, number in zip(TIMES, SITES, NUMBERS, strict=True)
]


def written(times=None, numbers=NUMBERS, delimiter=";", header=("at", "site", "kwh")):
    rows = [header, *zip(times or map(str, TIMES), SITES, numbers, strict=True)]
    return "".join(delimiter.join(row) + "\n" for row in rows)


CLEAN = written()


@pytest.mark.parametrize(
    "pattern",
    [
        "%d/%m/%Y %H:%M",
        "%-m/%-d/%Y %-I:%M:%S %p",
        "%-m/%-d/%y %-H:%M",
        "%d.%m.%Y %H:%M:%S,000",
        "%d.%m.%y, %H:%M",
        "%d-%m-%Y %H:%M",
        "%Y/%m/%d %H:%M",
        "%Y-%-m-%-d %-H:%M",
        "%-d %b %Y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %-d, %Y at %-I:%M\u202f%p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y%m%d%H%M",
        "%Y%m%dT%H%M%SZ",
    ],
)
def test_the_usual_dates_need_no_flag(read, pattern):
    assert read(written([time.strftime(pattern) for time in TIMES])) == ROWS


@pytest.mark.parametrize(
    ("text", "time_format", "expected"),
    [
        ("01.02.2024", None, "2024-02-01T00:00:00+01:00"),
        ("02/02/2024", None, "2024-02-02T00:00:00+01:00"),
        ("31.12.2024 24:00", None, "2025-01-01T00:00:00+01:00"),
        ("31.12.99 12:05 am", None, "1999-12-31T00:05:00+01:00"),
        ("13/01/2024 10:00:00 -0500", None, "2024-01-13T16:00:00+01:00"),
        ("01/02/2024", "month-first", "2024-01-02T00:00:00+01:00"),
        ("24/01/02", "year-first", "2024-01-02T00:00:00+01:00"),
        ("01/02/2024 10:30", "%d/%m/%Y", "2024-02-01T10:30:00+01:00"),
        ("01/02/2024 10h30", "MM/dd/yyyy HH'h'mm", "2024-01-02T10:30:00+01:00"),
        ("1/2/2024", "dd/mm/yyyy", "2024-02-01T00:00:00+01:00"),
        ("2024-02-01", "%Y-%d-%m", "2024-01-02T00:00:00+01:00"),
        ("2024-07", "%Y-%m", "2024-07-01T00:00:00+02:00"),
        ("2024010112", "%Y%m%d%H", "2024-01-01T12:00:00+01:00"),
        ("01022024", "%d%m%Y", "2024-02-01T00:00:00+01:00"),
        ("2024-01-01 10:00-05:00", "%F %R%z", "2024-01-01T16:00:00+01:00"),
        ("45305.4270833333", "excel", "2024-01-14T10:15:00+01:00"),
        ("45305,42708", "excel", "2024-01-14T10:15:00+01:00"),
    ],
)
def test_a_date_has_the_meaning_that_custom_or_the_flag_gives(read, text, time_format, expected):
    rows = read(f"at;v\n{text};1\n", "Europe/Berlin", time_format=time_format)
    assert rows == [{"time": expected, "v": 1}]


@pytest.mark.parametrize("time_format", ["%d/%m", "%Q", "dd/MM/yyyy/dd", "iso", ""])
def test_a_bad_time_format_is_refused_with_examples(read, time_format):
    with pytest.raises(SemanticError, match="day-first"):
        read(CLEAN, time_format=time_format)


def test_one_late_date_or_another_column_tells_the_day_from_the_month(read, small_blocks):
    days = "".join(f"01/{day:02}/2024,{day}\n" for day in range(1, 14))
    assert read(f"at,v\n{days}")[1]["time"] == "2024-01-02T00:00:00Z"
    (row,) = read("from,to\n01/02/2024,29/02/2024\n", time="from")
    assert row["time"] == "2024-02-01T00:00:00Z"


def test_a_date_is_joined_to_its_time_of_day(read):
    times = [time.strftime("%d.%m.%Y;%H:%M") for time in TIMES]
    assert read(written(times, header=("Date", "Time", "site", "kwh"))) == ROWS
    rows = read("day,from,to\n2024-01-01,23:45,24:00\n", time="day,to")
    assert rows == [{"time": "2024-01-02T00:00:00Z", "from": "23:45"}]


@pytest.mark.parametrize(
    "numbers",
    [
        ["1234,25", "-0,5", "17"],
        ["1.234,25", "-,5", "17,0"],
        ["1,234.25", "(0.5)", "+17"],
        ["1\xa0234,25", "\u22120,5", "17"],
        ["1'234.25", "0.5-", "17."],
        ["1.23425E+03", "-5e-1", "1.7E+01"],
        ["1,23425E+03", "-5,00E-01", "17"],
    ],
    ids=" ".join,
)
def test_the_usual_numbers_need_no_flag(read, numbers):
    assert read(written(numbers=numbers)) == ROWS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("time,v\n2024-01-01,1.234", 1.234),
        ("time;v\n2024-01-01;1,234", 1.234),
        ("time;v;w\n2024-01-01;1.234;0,5", 1234),
        ("time\tv\tw\n2024-01-01\t1.234\t0.5", 1.234),
        ('time,v,w\n2024-01-01,"1,234",0.5', 1234),
        ("time;v\n2024-01-01;1.234\n2024-01-02;1.234.567", 1234),
        ("time;v\n2024-01-01;12,34,567.5", 1234567.5),
        ("time;v\n2024-01-01;192.168.100.200", "192.168.100.200"),
    ],
)
def test_three_digits_are_a_fraction_or_thousands_as_the_file_shows(read, content, expected):
    assert repr(read(content)[0]["v"]) == repr(expected)


LAYOUTS = {
    "details": "Exported;2024-03-01;\nMeter;4711;\n\n" + CLEAN,
    "details as wide as the rows": "Customer;Acme;Ltd\n\n" + CLEAN,
    "comments": "# Exported: 2019-07-15\n# Source: a, b\n" + CLEAN,
    "groups above the names": "Details;;Values\n" + CLEAN,
    "groups above every name": "Details;Place;Values\n" + written(header=("Time", "site", "kwh")),
    "InfluxDB's annotations": "#group;false;true\n#datatype;dateTime;string\n#default;;\n" + CLEAN,
    "a code fence": f"```csv\n{CLEAN}```\n",
    "a line for the separator": "sep=;\n" + CLEAN,
    "padded quotes": "".join(
        f' "{line.replace(";", chr(34) + " ; " + chr(34))}" \n' for line in CLEAN.splitlines()
    ),
    "spaces after separators": written(delimiter=", "),
    "bars": written(delimiter="|"),
    "rows of separators": CLEAN + ";;\n;;\n",
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "UTF-16, big end first": ("\ufeff" + CLEAN).encode("utf-16-be"),
}


@pytest.mark.parametrize("content", LAYOUTS.values(), ids=LAYOUTS)
def test_the_header_and_rows_are_found_in_any_layout(read, content):
    assert read(content) == ROWS


def test_windows_1252_is_noticed_however_late_it_shows(read, small_blocks):
    days = "".join(f"2024-01-{day:02},a\n" for day in range(1, 29))
    assert read(f"at,site\n{days}2024-02-01,€ü\n".encode("windows-1252"))[-1]["site"] == "€ü"


@pytest.mark.parametrize(
    ("content", "remedy"),
    [
        ("MPAN,period,kwh\n1200023305967,2024-01,1", '"MPAN" and "period".*--time-format'),
        ("Kunde,Tag,kwh\n1234567890,31 Mär 2024,1", '"Kunde" and "Tag"'),
        ("a,Start,kwh\n1234567890,45322.5,1", '"a" and "Start"'),
        ("Installed,Read at,kwh\n2020-01-01,1704067200,1", '"Installed" and "Read at"'),
        ("meter,tariff\n1234567890,night", "may be ids.*--time"),
        ("time,kwh\n1.70407E+12,1", "lost digits.*--precision"),
        ("time\tkwh\n31.01.2024\t1.234\n01.02.2024\t987", "1234 or 1.234.*--decimal"),
        ("Time (UTC),kwh\n2024-01-01 00:00,1", "says UTC.*Europe/Berlin.*--tz"),
        ("Date,Time GMT+1,kwh\n2024-07-01,00:00,1", r"says GMT\+1.*--tz"),
        ("time,offset,kwh\n2024-01-01 00:00,-05:00,1", "says -05:00.*--tz"),
        ("time,Time zone,kwh\n2024-01-01 00:00,Asia/Tokyo,1", "says Asia/Tokyo.*--tz"),
    ],
)
def test_a_reading_that_the_file_itself_puts_in_doubt_is_refused(read, content, remedy):
    with pytest.raises(DataError, match=remedy):
        read(content, "Europe/Berlin")


@pytest.mark.parametrize(
    ("content", "tz", "options", "expected"),
    [
        ("when,site,uptime\n1704067200,a,5", "UTC", {}, "2024-01-01T00:00:00Z"),
        ("MPAN,day\n1200023305967,2024-01-01", "UTC", {}, "2024-01-01T00:00:00Z"),
        ("time\n1.7040672e+09", "UTC", {}, "2024-01-01T00:00:00Z"),
        ("time\n1.7E+09", "UTC", {"precision": "s"}, "2023-11-14T22:13:20Z"),
        ("time_utc\n2024-01-01", "UTC", {}, "2024-01-01T00:00:00Z"),
        ("time_utc\n2024-01-01T00:00Z", "Asia/Tokyo", {}, "2024-01-01T09:00:00+09:00"),
        ("time_utc\n1704067200", "Asia/Tokyo", {}, "2024-01-01T09:00:00+09:00"),
        ("Time (CET)\n2024-07-01", "+01:00", {"has_zone": True}, "2024-07-01T00:00:00+01:00"),
        ("time,zone\n2024-01-01,north", "Asia/Tokyo", {}, "2024-01-01T00:00:00+09:00"),
    ],
)
def test_where_nothing_is_in_doubt_the_clock_is_read(read, content, tz, options, expected):
    assert read(content, tz, **options)[0]["time"] == expected


@pytest.mark.parametrize("id_", ["+4912", "12-", "(7)", "1 234", "89490200001234567890"])
def test_a_tag_that_a_number_would_spell_otherwise_stays_text(read, id_):
    assert read(f"time,id\n2024-01-01,{id_}", tags=["id"])[0]["id"] == id_


def test_simple_numbers_have_the_same_forms_by_the_quick_expressions():
    wholes, fractions = (
        ("0", "7", "123", "1234", "9" * 19),
        ("", ".5", ",5", ".250", ",250", ",0001"),
    )
    texts = pa.array(map("".join, itertools.product(("", "-"), wholes, fractions)))
    quick, full = (
        {form: list(positions) for form, positions in classify(forms, texts)}
        for forms in (SIMPLE_FORMS, NumberForm)
    )
    assert quick == full
