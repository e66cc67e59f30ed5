import random
from dataclasses import replace
from decimal import Decimal

import pytest

from kalends.errors import LimitError, SemanticError
from kalends_common.calendar import UTC, Calendar, Precision
from kalends_common.catalog import types
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.tables import Tables
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines.binding import TimeContext
from kalends_frontend.ingest.lines.parsing import parse
from kalends_frontend.ingest.lines.writer import plan_writes
from kalends_frontend.ingest.schema import evolution

TIME = Column("time", types.TIMESTAMP)
ARRIVAL_NS = 1_700_000_000_123_456_789


def table(*columns, name="m", **options):
    return Table("d", name, columns, 1, id=len(name), **options)


def bind(text, *tables, unit_ns=1, precision=Precision.NS, limits=None):
    """The grown tables by name, each one's rows, the refusals and the warnings."""
    database, limits = Database("d", precision), limits or Limits()
    catalog = Catalog(
        databases={"d": database}, tables=Tables(replace(t, id=n) for n, t in enumerate(tables, 1))
    )
    body = text if isinstance(text, bytes) else text.encode()
    parts, refusals = parse(body, limits)
    clock = TimeContext(Calendar(UTC, precision), unit_ns, ARRIVAL_NS)
    grown, stored, warnings = {}, {}, []
    for each in plan_writes(parts, catalog, database, clock, limits, refusals):
        if len(rows := each.rows):
            grown[each.table.name] = evolution.with_columns(each.table, each.added)
            columns = {name: values.take(rows.series) for name, values in rows.tags.items()}
            columns |= rows.fields
            for name, values in columns.items():
                assert values.type == grown[each.table.name].by_name[name].type.arrow
            stored[each.table.name] = [
                {"time": time} | {n: c[row].as_py() for n, c in columns.items() if c[row].is_valid}
                for row, time in enumerate(rows.time.tolist())
            ]
            warnings += each.warnings
    return grown, stored, refusals, warnings


def random_line(rng):
    values = ["1", "2.5", "3i", "-3i", "4u", "t", '"x"', '"2024-01-01"', "NaN", "9e99", "1x"]
    names = ["a", "A", "b", "c", "d", "e", "f", "g", "H", "h", "Time"]
    tags = [f",{rng.choice(names)}={rng.choice('12x')}" for _ in range(rng.randrange(3))]
    fields = [f"{rng.choice(names)}={rng.choice(values)}" for _ in range(rng.randint(1, 2))]
    time = rng.choice([" 1", " 2", " 3", "", " x"])
    return f"{rng.choice(['m', 'M', 'new', 'NEW'])}{''.join(tags)} {','.join(fields)}{time}"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(30))
def test_a_request_does_what_its_lines_would_do_one_at_a_time(seed):
    rng = random.Random(seed)
    start = table(
        TIME,
        Column("b", types.BIGINT, is_tag=True),
        Column("c", types.decimal(4, 0)),
        Column("d", types.TIMESTAMP),
    )
    lines = [random_line(rng) for _ in range(60)]
    tables, expected, bad = {"m": start}, {}, []
    for number, line in enumerate(lines, 1):
        grown, stored, refusals, _ = bind(line, *tables.values())
        tables |= {name: replace(each, id=len(name)) for name, each in grown.items()}
        bad += [number] * refusals.count
        for name, rows in stored.items():
            expected.setdefault(name, []).extend(rows)

    grown, stored, refusals, _ = bind("\n".join(lines), start)
    assert stored == expected
    assert {n: t.columns for n, t in grown.items()} == {n: tables[n].columns for n in expected}
    assert (refusals.count, [line for line, _ in refusals.first]) == (len(bad), bad[:20])


def test_new_columns_get_the_types_that_their_values_are_written_in():
    grown, stored, _, _ = bind('m,site=007 f=1,i=-4i,u=18446744073709551615u,b=F,s="1" 5')
    assert {c.name: (str(c.type), c.is_tag) for c in grown["m"].columns} == {
        "time": ("TIMESTAMP", False),
        "site": ("STRING", True),
        "f": ("DOUBLE", False),
        "i": ("BIGINT", False),
        "u": ("UBIGINT", False),
        "b": ("BOOLEAN", False),
        "s": ("STRING", False),
    }
    row = {"time": 5, "site": "007", "f": 1.0, "i": -4, "u": 2**64 - 1, "b": False, "s": "1"}
    assert stored == {"m": [row]}


def test_a_bad_line_creates_no_table_or_column_and_settles_no_type():
    grown, stored, refusals, _ = bind('other v=NaN\nM,t=1 v="x",w=1 bad\nm v=1i 1')
    assert {name: each.columns for name, each in grown.items()} == {
        "m": (TIME, Column("v", types.BIGINT))
    }
    assert (stored, refusals.count) == ({"m": [{"time": 1, "v": 1}]}, 2)


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        (types.DOUBLE, "2i", 2.0),
        (types.DOUBLE, "9007199254740993i", None),
        (types.DOUBLE, "1e999", None),
        (types.DOUBLE, "inf", None),
        (types.DOUBLE, '"1"', None),
        (types.BIGINT, "9007199254740993", 9007199254740993),
        (types.BIGINT, "1e3", 1000),
        (types.BIGINT, "1.5", None),
        (types.BIGINT, "0x1fi", None),
        (types.BIGINT, "9223372036854775808u", None),
        (types.BIGINT, "9223372036854775808i", None),
        (types.UBIGINT, "-1i", None),
        (types.decimal(20, 3), "12345678901234567.891", Decimal("12345678901234567.891")),
        (types.decimal(4, 3), "10i", None),
        (types.STRING, "1i", None),
        (types.BOOLEAN, "1", None),
        (types.BOOLEAN, "tRue", None),
        (types.TIMESTAMP, '"1970-01-01T00:00:01Z"', 10**9),
    ],
)
def test_a_value_is_stored_in_a_column_of_another_type_only_if_it_fits(kind, written, expected):
    _, stored, refusals, _ = bind(f"m v={written} 1", table(TIME, Column("v", kind)))
    assert stored == ({} if expected is None else {"m": [{"time": 1, "v": expected}]})
    assert all(f"v={written} " in cause for _, cause in refusals.first)


def test_a_decimal_is_rounded_half_away_from_zero_with_a_warning():
    existing = table(TIME, Column("v", types.decimal(5, 2)))
    _, stored, _, warnings = bind("m v=-1.005 1\nm v=2.50 2\nm v=1.001 bad", existing)
    assert [row["v"] for row in stored["m"]] == [Decimal("-1.01"), Decimal("2.50")]
    assert [warning[:14] for warning in warnings] == ['1 value of "v"']


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("m,v=1 w=1", 'the field "v"'),
        ("m site=1", 'the tag "site"'),
        ("m TIME=1", "clock"),
        ("m v=1,v=2", "twice"),
        ("m new=1,new=2i", "twice"),
        ("m v=1 1.5", "whole number"),
        (b'm s="\xff"', "UTF-8"),
    ],
)
def test_a_line_that_does_not_suit_its_table_is_refused_with_its_cause(line, cause):
    fields = [Column(name, types.DOUBLE) for name in ("v", "ab", "AB")]
    _, stored, refusals, _ = bind(line, table(TIME, Column("site", types.STRING, True), *fields))
    assert not stored
    assert cause in refusals.first[0][1]


@pytest.mark.parametrize(
    ("time", "unit_ns", "precision", "expected"),
    [
        ("-60", 10**9, Precision.NS, -60 * 10**9),
        ("99999999999999", 10**9, Precision.NS, None),
        ("99999999999999", 10**9, Precision.MS, 99999999999999000),
        ("-9223372036854775808", 1, Precision.NS, -(2**63)),
        ("-3000000", 1, Precision.MS, -3),
        ("3000001", 1, Precision.MS, None),
        ("", 10**9, Precision.US, ARRIVAL_NS // 1_000),
        *((f"1700000000{'0' * n}", None, Precision.MS, 1700000000000) for n in (0, 3, 6, 9)),
    ],
)
def test_a_time_is_stored_exactly_or_refused(time, unit_ns, precision, expected):
    _, stored, _, _ = bind(f"m v=1 {time}", unit_ns=unit_ns, precision=precision)
    assert [row["time"] for row in stored.get("m", [])] == [expected] * (expected is not None)


def test_a_lookup_table_takes_only_lines_without_a_time():
    sites = table(Column("site", types.STRING, True), Column("v", types.DOUBLE))
    _, stored, refusals, _ = bind("m,site=a v=1\nm,site=b v=2 5", sites)
    assert stored == {"m": [{"time": 0, "site": "a", "v": 1.0}]}
    assert "has no time" in refusals.first[0][1]


def test_the_target_of_a_continuous_query_takes_no_lines():
    with pytest.raises(SemanticError, match="monthly"):
        bind("m v=1", table(TIME, kind=QueryTarget("monthly")))


@pytest.mark.parametrize(
    ("limit", "most", "line"),
    [
        ("max_string_bytes", 4, 'm s="1234"'),
        ("max_string_bytes", 4, "m,t=1234 v=1"),
        ("max_name_bytes", 5, "m abcde=1"),
        ("max_name_bytes", 5, "abcde v=1"),
        ("max_columns", 3, "m,t=1 v=1"),
        ("max_name_bytes", 5, "m,abcde=1 v=1"),
        ("max_columns", 4, "m v=1,a=1,b=1"),
    ],
)
def test_a_line_past_a_limit_is_bad_and_the_rest_are_stored(limit, most, line):
    lines = f"m v=1 1\n{line}\nm v=2 2"
    assert bind(lines, limits=Limits(**{limit: most}))[2].count == 0
    grown, stored, refusals, _ = bind(lines, limits=Limits(**{limit: most - 1}))
    assert stored == {"m": [{"time": 1, "v": 1}, {"time": 2, "v": 2}]}
    assert list(grown["m"].by_name) == ["time", "v"]
    ((number, cause),) = refusals.first
    assert number == 2
    assert f"{limit} = {most - 1}" in cause


def test_the_last_columns_go_to_the_first_lines_that_fit():
    lines = "m a=1 1\nm b=1,c=1,d=1 2\nm a=2,c=2 3\nm e=1 4\nm,f=1 a=1 5\nm b=3 6\nm e=2,c=3 7"
    grown, stored, refusals, _ = bind(lines, limits=Limits(max_columns=4))
    assert list(grown["m"].by_name) == ["time", "a", "c", "e"]
    assert [row["time"] for row in stored["m"]] == [1, 3, 4, 7]
    assert [number for number, _ in refusals.first] == [2, 5, 6]


def test_the_cells_of_all_tables_count_together():
    lines = "m a=1\nm b=1\nn a=1"
    assert bind(lines, limits=Limits(max_write_cells=8))[1]
    with pytest.raises(LimitError, match="max_write_cells"):
        bind(lines, limits=Limits(max_write_cells=7))
