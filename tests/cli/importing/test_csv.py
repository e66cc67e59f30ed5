import gzip

import pytest

from kalends.errors import DataError, SemanticError
from kalends_common.catalog import types

CLEAN = "Date,Zähler,kwh\n2024-01-01 10:00,0042,1.5\n2024-01-02 10:00,0043,\n2024-01-03,0042,-2e3\n"
ROWS = [
    ["2024-01-01T10:00:00Z", "0042", 1.5],
    ["2024-01-02T10:00:00Z", "0043", None],
    ["2024-01-03T00:00:00Z", "0042", -2000.0],
]
DAYS = "time,v\n" + "".join(f"2024-01-{day:02},{day}\n" for day in range(1, 29))


def column_types(database):
    return {c["name"]: c["type"] for c in database.reply("SELECT * FROM t")["columns"]}


def test_a_file_gives_the_same_rows_however_it_was_saved(load, database):
    spellings = {
        "clean": CLEAN,
        "gzip": gzip.compress(CLEAN.encode()),
        "bom_crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "cr_unterminated": CLEAN.replace("\n", "\r").rstrip(),
        "semicolons": CLEAN.replace(",", ";"),
        "tabs_utf16": CLEAN.replace(",", "\t").encode("utf-16"),
        "windows_1252": CLEAN.encode("windows-1252"),
        "padded": CLEAN.replace(",", " , "),
        "quoted": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"\n',
        "empty_rows": "\n" + CLEAN.replace("\n", "\n\n,,\n \n"),
        "titled": "Readings for January,,\n\n" + CLEAN,
        "trailing_commas": CLEAN.replace("\n", ",\n"),
    }
    for name, content in spellings.items():
        load(content, name)
        assert database.sql(f"SELECT * FROM {name} ORDER BY time") == ROWS, name


def test_types_and_tags_are_inferred_from_the_whole_file(load, database, small_blocks):
    rows = [f"2024-01-{day:02},a,north,{day},{day},true,2024-02-01," for day in range(1, 20)]
    rows += [rows[0], "2024-01-20,b,south,20,0.5,FALSE,2024-02-02,"]
    said = load("\n".join(["at,site,zone,n,v,ok,due,unused", *rows]), time="AT")
    assert column_types(database) == {
        "time": "TIMESTAMP",
        "site": "STRING",
        "zone": "STRING",
        "n": "BIGINT",
        "v": "DOUBLE",
        "ok": "BOOLEAN",
        "due": "TIMESTAMP",
    }
    assert "Read 21 rows and stored 20; 1 repeated" in said
    assert "The tags are site, zone. A correction" in said
    assert database.sql("SELECT count(*) FROM t") == [[20]]


def test_a_decimal_is_read_by_its_digits_and_rounding_is_reported(load, database):
    said = load(
        "time,kwh\n2024-01-01,12345678901234567.891\n2024-01-02,0.0005\n",
        types={"KWH": types.decimal(20, 3)},
    )
    assert database.sql("SELECT kwh FROM t ORDER BY time") == [["12345678901234567.891"], ["0.001"]]
    assert "rounded" in said


def test_an_existing_tables_types_and_tags_rule(load, database):
    database.sql("CREATE TABLE t (time TIMESTAMP, meter STRING TAG, kwh DECIMAL(9,2), n BIGINT)")
    load("Time,METER,kWh,n,note\n2024-01-01,7,1,2.0,x\n2024-01-01,8,2.5,3,y\n")
    load("Time,METER,note\n2024-01-01,7,z\n")
    rows = database.sql("SELECT meter, kwh, n, note FROM t ORDER BY meter")
    assert rows == [["7", "1.00", 2, "z"], ["8", "2.50", 3, "y"]]
    with pytest.raises(SemanticError, match=r"DECIMAL\(9,2\) in the table"):
        load("time,kwh\n2024-01-01,1\n", types={"kwh": types.DOUBLE})


def test_a_lookup_table_takes_a_file_without_times(load, database):
    database.sql("CREATE TABLE t (site STRING TAG, tariff DOUBLE)")
    load("site,tariff\na,0.3\nb,0.4\n")
    assert database.sql("SELECT * FROM t ORDER BY site") == [["a", 0.3], ["b", 0.4]]


def test_epoch_numbers_are_exact_in_every_unit(load, database):
    for number, (text, precision, expected) in enumerate(
        [
            ("1704067200", None, "2024-01-01T00:00:00Z"),
            ("1704067200.123456789", None, "2024-01-01T00:00:00.123456789Z"),
            ("1704067200123", None, "2024-01-01T00:00:00.123Z"),
            ("1704067200123456789", None, "2024-01-01T00:00:00.123456789Z"),
            ("-1500", "ms", "1969-12-31T23:59:58.5Z"),
        ]
    ):
        load(f"time,v\n{text},1\n", f"t{number}", precision=precision)
        assert database.sql(f"SELECT time FROM t{number}") == [[expected]]


def test_times_without_an_offset_are_local_and_a_skipped_one_is_reported(load, database):
    content = "time,v\n2024-03-31 02:30,1\n2024-07-01,2\n2024-10-27T02:30:00+01:00,3\n"
    assert "Line 2 has a time that the clocks" in load(content, tz="Europe/Berlin")
    assert database.sql("SELECT time FROM t ORDER BY time") == [
        ["2024-03-31T01:30:00Z"],
        ["2024-06-30T22:00:00Z"],
        ["2024-10-27T01:30:00Z"],
    ]


def test_a_numeric_id_is_refused_as_a_field_and_accepted_as_a_tag(load, database):
    content = "time,meter,kwh\n2024-01-01,7,1\n\n2024-01-01,8,2\n"
    with pytest.raises(DataError, match=r"Line 2 and line 4 have the same key.*--tags"):
        load(content)
    load(content, tags=["meter"])
    assert database.sql("SELECT meter, kwh FROM t ORDER BY meter") == [[7, 1], [8, 2]]


REFUSALS = [
    (DAYS + "2024-02-30,1\n", "Line 30.*no such date"),
    (DAYS + ",1\n", "Line 30.*time is missing"),
    (DAYS + "2024-02-01,n/a\n", "Line 30.*'n/a' is not a BIGINT.*--null"),
    (DAYS + "2024-02-01,99999999999999999999\n", "Line 30.*does not fit a BIGINT"),
    (DAYS + '2024-02-01,1.5\n2024-02-02,"1,5"\n', "Line 31.*--decimal"),
    (DAYS + "2024-02-01,1,5\n", "Line 30 has 3 cells"),
    (DAYS + "2024-02-01\n", "Line 30 has 1 cell"),
    (DAYS + "2024-01-01,2\n", "Line 2 and line 30"),
    (DAYS + "2024-10-27 02:30,1\n", "Line 30.*--ambiguous"),
    (DAYS + "2024-03-31 02:30,1\n2024-03-31 03:30,1\n", "Line 30 and line 31.*--tz"),
    (DAYS + "2024-02-01,\0\n", "Line 30 holds bytes that are not text"),
    (gzip.compress(DAYS.encode())[:-9], "cut short"),
    ('time,v\n2024-01-01,"1,234"\n', "Line 2.*may mean 1234 or 1.234.*--decimal"),
    ("time;v\n2024-01-01;1.234\n", "may mean 1234"),
    ("time,v\n2024-01-01,$5\n", "Line 2.*symbol"),
    ("day,id\n01/02/2024,1704067200\n", "Line 2.*'01/02/2024'"),
    ("time,v\n2024010112,1\n", "Line 2.*--precision"),
    ("time,v\n1704067200,1\n1704067200000,2\n", "Line 3.*--precision"),
    ("day,from,to\n2024-01-01,10:00,11:00\n", "--time 'day,from'"),
    ("day,v,took\n2024-01-01,1,01:30\n", "--time 'day,took'"),
    ("time,v\n13/01/2024,1\n01/14/2024,2\n", "Line 2.*line 3.*--time-format"),
    ("time,v\n13/01/24,1\n", "day-first or --time-format year-first"),
    ("time,v\n45304.5,1\n", "--time-format excel"),
    ("time,v\n01.01.2024 00:00-00:15,1\n", "may be a span"),
    ("time,v\nUTC,kWh\n2024-01-01,1\n", "Line 2.*'UTC' is not a time"),
    (DAYS + "Total,406\n", "(?s)Line 30.*'Total'.*--skip-bad-rows"),
    ("time,part\n2024-01-01,45-67-89\n", "part=STRING"),
    (DAYS + "2024-02-01,\uff11\n", "Line 30.*is not a BIGINT"),
    (b"PK\x03\x04", "workbook"),
    ("start,end,v\n2024-01-01,2024-01-02,1\n", "--time"),
    ("site,v\na,1\n", "No column holds times"),
    ("2024-01-01,1\n2024-01-02,2\n", "header holds values"),
    ("time,v,V\n2024-01-01,1,2\n", "more than once"),
    ("time,v\n", "no row"),
    ("", "empty"),
]


def test_a_file_that_could_be_misread_is_refused_whole(load, database, small_blocks):
    for content, complaint in REFUSALS:
        with pytest.raises(DataError, match=complaint):
            load(content, tz="Europe/Berlin")
    assert database.sql("SHOW TABLES") == []


def test_the_last_row_of_a_key_wins_whole_when_asked(load, database, small_blocks):
    rows = [f"2024-01-0{1 + n % 2},{n},{n if n < 18 else ''}" for n in range(20)]
    said = load("\n".join(["time,v,w", *rows]), on_duplicate="last")
    assert "Read 20 rows and stored 2; 18 repeated" in said
    assert database.sql("SELECT v, w FROM t ORDER BY time") == [[18, None], [19, None]]


def test_bad_rows_are_set_aside_as_a_file_that_can_be_imported(
    load, database, tmp_path, small_blocks
):
    bad = ['2024-02-30,1,"two\nlines"\n', "2024-02-01,x,\n", "2024-02-02\n", '2024-02-03,1,"a\n']
    good = [f'2024-01-{day:02},{day},"a\nb"\n' for day in range(1, 13)]
    rows = [*good[:3], bad[0], *good[3:8], *bad[1:3], *good[8:], bad[3], "2024-01-13,13,\n"]
    for name in ("input.bad.csv", "input.bad-2.csv"):
        said = load("".join(["Title\ntime,v,note\n", *rows]), tags=[], skip_bad_rows=True)
        assert (tmp_path / name).read_text() == "".join(["time,v,note\n", *bad])
    assert "Read 17 rows and stored 13" in said
    assert 'Line 9, column "time"' in said
    assert database.sql("SELECT count(*), sum(v) FROM t") == [[13, 91]]
    with pytest.raises(DataError, match="Every row is bad"):
        load("time,v\n2024-02-30,1\n", skip_bad_rows=True)
