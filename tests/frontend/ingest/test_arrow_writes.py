import random
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from kalends import ipc
from kalends.errors import DataError, LimitError, SemanticError
from kalends_common.calendar import Calendar, Precision, Zone
from kalends_common.catalog import types
from kalends_common.catalog.schema import Column, Table
from kalends_common.limits import KIB, Limits
from kalends_common.writes.rows import Rows
from kalends_frontend.ingest.arrow import reading
from kalends_frontend.ingest.arrow.writer import bind

BERLIN = Calendar(Zone.named("Europe/Berlin"), Precision.MS)
NEW = Table("d", "m", (), 1)
TIME = Column("time", types.TIMESTAMP)
HOUR = 3_600_000


def existing(*columns):
    return Table("d", "m", columns, 1, id=1)


def bound(data, table=NEW, tags=()):
    return bind(reading.read(ipc.encode(pa.table(data)), Limits()), tags, table, BERLIN)


def encoded(indices, dictionary):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), dictionary)


LONG = "longer than a view holds"


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        (pa.array([-1, None], pa.int8()), "BIGINT", [-1, None]),
        (pa.array([2**32 - 1], pa.uint32()), "BIGINT", [2**32 - 1]),
        (pa.array([2**64 - 1], pa.uint64()), "UBIGINT", [2**64 - 1]),
        (pa.array(np.array([0.5], np.float16)), "DOUBLE", [0.5]),
        (pa.array([0.25], pa.float32()), "DOUBLE", [0.25]),
        (pa.array([Decimal("1.50")], pa.decimal32(5, 2)), "DECIMAL(5,2)", [Decimal("1.50")]),
        (pa.array([Decimal("1.50")], pa.decimal256(70, 2)), "DECIMAL(38,2)", [Decimal("1.50")]),
        (pa.array(["é"], pa.large_string()), "STRING", ["é"]),
        (pa.array([LONG, None], pa.string_view()), "STRING", [LONG, None]),
        (encoded([1, None, 0], pa.array(["a", "b"])), "STRING", ["b", None, "a"]),
        (encoded([1, None], pa.array(["a", LONG], pa.string_view())), "STRING", [LONG, None]),
        (encoded([0], pa.array([7], pa.int16())), "BIGINT", [7]),
        (pa.chunked_array([[True], [], [False]]), "BOOLEAN", [True, False]),
        (pa.array([None], pa.float64()), "DOUBLE", [None]),
        (pa.array([date(1970, 1, 2)]), "TIMESTAMP", [23 * HOUR]),
        (pa.array([3_600, None], pa.timestamp("s")), "TIMESTAMP", [0, None]),
        (pa.array([-(10**6)], pa.timestamp("ns", "Asia/Tokyo")), "TIMESTAMP", [-1]),
    ],
)
def test_a_new_column_takes_the_type_that_holds_its_values(values, kind, expected):
    found = bound({"v": values})
    assert [str(column.type) for column in found.added] == [kind]
    assert found.values["v"].type == found.added[0].type.arrow
    assert found.values["v"].to_pylist() == expected


@pytest.mark.parametrize("seed", range(20))
def test_dictionary_encoded_tags_give_the_series_that_their_values_spell(seed):
    chance = random.Random(seed)
    count = chance.choice([0, 1, 2, 60])

    def tag():
        entries = chance.choices(["", "a", "b", "é", *[None] * (seed % 2)], k=chance.randint(1, 5))
        places = [*range(len(entries)), *[None] * chance.randrange(2)]
        values = encoded(chance.choices(places, k=count), pa.array(entries, pa.string()))
        return chance.choice([values, values, values.dictionary_decode()])

    tags = {name: tag() for name in "abc"[: chance.randint(1, 3)]}
    found = bound({"time": pa.array(range(count), pa.timestamp("ms")), **tags}, tags=list(tags))
    table = existing(*found.added)
    rows = Rows.from_columns(table, found.values)
    written = list(zip(*(values.to_pylist() for values in tags.values()), strict=True))
    series = list(zip(*(rows.tags[name].to_pylist() for name in tags), strict=True))
    assert {values.type for values in rows.tags.values()} == {pa.string()}
    assert [series[number] for number in rows.series] == written
    assert len(series) == len(set(written))


def test_local_times_are_resolved_in_the_session_zone():
    def ticks(*parts):
        return int(datetime(*parts, tzinfo=UTC).timestamp()) * 1_000

    texts = pa.array(["2024-10-27 02:30:00", "2024-03-31 02:30:00"])
    expected = [ticks(2024, 10, 27, 0, 30), ticks(2024, 3, 31, 1, 30)]
    for times in (texts, texts.cast(pa.timestamp("us"))):
        assert bound({"Time": times}).values["time"].to_pylist() == expected


def test_a_float_enters_a_decimal_by_its_shortest_digits_and_warns_if_rounded():
    table = existing(Column("v", types.decimal(6, 2)))
    for kind in (pa.float32(), pa.float64()):
        found = bound({"V": pa.array([2.675, -0.005, 0.1], kind)}, table)
        assert found.values["v"].to_pylist() == list(map(Decimal, ["2.68", "-0.01", "0.10"]))
        assert [warning[:15] for warning in found.warnings] == ['2 values of "v"']
    assert not bound({"v": ["1234.56", "1e2"]}, table).warnings


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (types.BIGINT, pa.array([1.0, None, 1.5])),
        (types.BIGINT, pa.array(["1", None, "one"])),
        (types.UBIGINT, pa.array([1, None, -1])),
        (types.DOUBLE, pa.array([1, None, 2**53 + 1])),
        (types.DOUBLE, pa.array([None, None, True])),
        (types.decimal(3, 1), pa.array([99.94, None, 99.95])),
        (types.BOOLEAN, pa.array(["TRUE", None, "maybe"])),
        (types.STRING, pa.array([None, None, 1.5])),
        (types.TIMESTAMP, pa.array(["2024-01-01", None, "2024-02-30"])),
        (types.TIMESTAMP, pa.array([1_000, None, 1_001], pa.timestamp("us"))),
        (types.TIMESTAMP, pa.array([1, None, 2**62], pa.timestamp("s"))),
        (types.TIMESTAMP, pa.array([None, None, 1_700_000_000])),
    ],
)
def test_a_value_that_does_not_fit_is_refused_by_column_and_row(kind, values):
    with pytest.raises(DataError, match=r'row 3, .* does not fit "v"'):
        bound({"v": values}, existing(Column("v", kind)))


def test_a_column_of_untyped_nulls_is_created_only_as_a_tag():
    found = bound({"v": [1], "empty": [None], "site": [None]}, tags=["SITE"])
    assert found.added == [Column("v", types.BIGINT), Column("site", types.STRING, True)]


@pytest.mark.parametrize(
    ("data", "table", "tags", "error", "words"),
    [
        ({"v": [1]}, existing(TIME), (), DataError, 'no column "time"'),
        ({"time": ["2024-01-01", None]}, NEW, (), DataError, "row 2"),
        ({"time": ["2024-01-01"]}, existing(Column("v", types.BIGINT)), (), DataError, "no time"),
        ({"v": [1], "V": [2]}, existing(Column("v", types.BIGINT)), (), DataError, "twice"),
        ({"v": [[1]]}, NEW, (), DataError, "list"),
        ({}, NEW, (), DataError, "no column"),
        ({"site": ["a"]}, NEW, ["sight"], SemanticError, '"sight"'),
        ({"v": [1]}, existing(Column("v", types.BIGINT)), ["v"], SemanticError, "not a tag"),
    ],
)
def test_rows_that_do_not_suit_their_table_are_refused(data, table, tags, error, words):
    with pytest.raises(error, match=words):
        bound(data, table, tags)


def test_a_clock_under_another_name_warns_that_the_table_is_a_lookup_table():
    assert "lookup table" in bound({"timestamp": [date(2024, 1, 1)]}).warnings[0]


def compressed(table):
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd")
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write(table)
    return sink.getvalue().to_pybytes()


def test_a_compressed_stream_is_read():
    table = pa.table({"v": [1, 2], "s": pa.array(["a", "a"]).dictionary_encode()})
    columns = reading.read(compressed(table), Limits())
    assert [values.to_pylist() for _, values in columns] == [[1, 2], ["a", "a"]]


def test_a_second_stream_in_a_request_is_refused_and_not_dropped():
    with pytest.raises(DataError, match="follow the end"):
        reading.read(ipc.encode(pa.table({"v": [1]})) * 2, Limits())


def repeated_views(text, count):
    _, view, data = pa.array([text], pa.string_view()).buffers()
    views = pa.py_buffer(view.to_pybytes()[:16] * count)
    return pa.Array.from_buffers(pa.string_view(), count, [None, views, data])


@pytest.mark.parametrize(
    ("encode", "values", "limit"),
    [
        (ipc.encode, np.zeros(9_000), "max_write_bytes"),
        (compressed, np.zeros(9_000), "max_write_bytes"),
        (compressed, encoded([0], pa.array(["a", "x" * 70_000])), "max_write_bytes"),
        (ipc.encode, encoded([0] * 100, pa.array(["x" * KIB])), "max_write_bytes"),
        (ipc.encode, repeated_views("x" * KIB, 100), "max_write_bytes"),
        (ipc.encode, pa.nulls(10_001), "max_write_cells"),
        (ipc.encode, ["", "x" * (KIB + 1)], "row 2 .* max_string_bytes"),
    ],
)
def test_a_small_stream_that_would_grow_past_a_limit_is_refused(encode, values, limit):
    limits = Limits(max_write_bytes=64 * KIB, max_write_cells=10_000, max_string_bytes=KIB)
    with pytest.raises(LimitError, match=limit):
        reading.read(encode(pa.table({"v": values})), limits)


@pytest.mark.parametrize("encode", [ipc.encode, compressed])
def test_a_damaged_stream_is_read_or_refused_and_never_trusted(encode):
    table = pa.table(
        {
            "time": pa.array([1, 2], pa.timestamp("s", "UTC")),
            "site": pa.array(["a", None]).dictionary_encode(),
            "note": pa.array([LONG, ""], pa.string_view()),
            "kwh": [Decimal("1.5"), None],
            "on": [True, False],
        }
    )
    stream, refused = encode(table), 0
    for seed in range(1_500):
        rng, damaged = random.Random(seed), bytearray(stream)
        for _ in range(rng.randint(1, 3)):
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 255, rng.randrange(256)])
        cut = bytes(damaged[: rng.choice([None, None, rng.randrange(len(damaged))])])
        try:
            found = bind(reading.read(cut, Limits()), (), NEW, BERLIN)
        except (DataError, LimitError, SemanticError):
            refused += 1
        else:
            pa.table(found.values).validate(full=True)
    assert 0 < refused < 1_500
