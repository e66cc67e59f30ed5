"""The kernel that writes rows equals its plain twin, byte for byte, on seeded random batches."""

import math
import random
import struct
from decimal import Decimal
from itertools import product

import numpy as np
import pyarrow as pa
import pytest

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, UTC, Calendar, Precision, Zone
from kalends_common.catalog import types
from kalends_common.catalog.types import Kind
from kalends_common.columnar.arrays import binary_buffers
from kalends_common.kernels import row_text
from kalends_frontend.api.formats import cells, csv_text
from kalends_frontend.api.postgres.protocol.rows import data_rows
from tests.frontend.api import plain_rows

SEEDS = range(120)
ZONES = ("UTC", "Europe/Berlin", "Europe/London", "America/St_Johns", "Africa/Monrovia", "-18:00")
SIMPLE_TYPES = (types.NULL, types.BOOLEAN, types.BIGINT, types.UBIGINT, types.DOUBLE, types.STRING)
LETTERS = [*map(chr, range(128)), *'"\\ü€\u2028\U0001f600']
IN_MS = Calendar(UTC, Precision.MS)


def integer(rng, least, most):
    """One of any length, and often an extreme or beside a power of two or ten."""
    size = rng.choice(
        [rng.getrandbits(rng.randrange(130)), 10 ** rng.randrange(39), 2 ** rng.randrange(127)]
    )
    size = size * 10 ** rng.choice([0, 0, 4, 9]) + rng.choice([-1, 0, 0, 1])
    if size > 4 * most:
        size >>= rng.randrange(size.bit_length() - most.bit_length(), size.bit_length())
    return max(least, min(most, rng.choice([-1, 1]) * size))


def value(rng, type_, calendar, is_near):
    match type_.kind:
        case Kind.BOOLEAN:
            return rng.random() < 0.5
        case Kind.BIGINT:
            return integer(rng, -(2**63), 2**63 - 1)
        case Kind.UBIGINT:
            return abs(integer(rng, 1 - 2**64, 2**64 - 1))
        case Kind.DOUBLE:
            short = float(f"{rng.randrange(-99, 100)}e{rng.randrange(-9, 20)}")
            special = rng.choice([0.0, -0.0, 5e-324, math.nan, math.inf, -math.inf])
            return rng.choice([short, special, rng.random(), *struct.unpack("d", rng.randbytes(8))])
        case Kind.DECIMAL:
            most = 10**type_.digits - 1
            return Decimal(f"{integer(rng, -most, most)}e-{type_.scale}")
        case Kind.STRING:
            return "".join(rng.choices(LETTERS, k=rng.randrange(6)))
        case Kind.TIMESTAMP:
            per_second = calendar.precision.ticks_per_second
            whole = rng.randrange(-(10**11), 3 * 10**11) // rng.choice([1, 100]) * per_second
            ticks = rng.choice(
                [whole, whole + 10 ** rng.randrange(9), integer(rng, MIN_TICKS, MAX_TICKS)]
            )
            # The binary format holds only so many years.
            reach = min(MAX_TICKS, 10**12 * per_second) if is_near else MAX_TICKS
            return max(-reach, min(reach, ticks))
    return None


def random_batch(seed, is_near=False):
    """A batch that is a slice of a larger one, with its types, its calendar and its rows."""
    rng = random.Random(seed)
    calendar = Calendar(Zone.named(rng.choice(ZONES)), rng.choice(list(Precision)))
    digits = rng.choice([38, rng.randint(1, 38)])
    choices = [*SIMPLE_TYPES, *[types.TIMESTAMP, types.decimal(digits, rng.randint(0, digits))] * 2]
    kinds = rng.choices(choices, k=rng.randint(1, 5))
    # The first is large enough to be written without the GIL.
    count, skipped = rng.randint(1, 40) if seed else 4_200, rng.randrange(11)
    columns = [
        [
            None if rng.random() < share else value(rng, kind, calendar, is_near)
            for _ in range(skipped + count)
        ]
        for kind, share in zip(kinds, rng.choices([0, 0, 0.3, 0.9], k=len(kinds)), strict=True)
    ]
    if seed % 3 == 1:  # Neighbouring rows then share values.
        columns = [[column[row // 3] for row in range(len(column))] for column in columns]
    arrays = [pa.array(column, kind.arrow) for column, kind in zip(columns, kinds, strict=True)]
    batch = pa.record_batch(arrays, ["c"] * len(kinds))[skipped:]
    return batch, kinds, calendar, list(zip(*columns, strict=True))[skipped:]


def test_json_is_its_twins():
    for seed in SEEDS:
        batch, kinds, calendar, rows = random_batch(seed)
        columns = [
            cells.json_column(*each, calendar) for each in zip(batch.columns, kinds, strict=True)
        ]
        plain = [
            [plain_rows.in_json(*each, calendar) for each in zip(row, kinds, strict=True)]
            for row in rows
        ]
        assert cells.json_rows(columns).tobytes().decode() == "".join(
            f"[{','.join(row)}]," for row in plain
        )
        lines = ("{" + ",".join(f'"c":{cell}' for cell in row) + "}\n" for row in plain)
        assert cells.json_lines([b'"c"'] * len(kinds), columns).tobytes().decode() == "".join(lines)


def test_plain_text_is_its_twins_in_lines_and_in_cells():
    for seed in SEEDS:
        batch, kinds, calendar, rows = random_batch(seed)
        typed = list(zip(batch.columns, kinds, strict=True))
        plain = [
            tuple(
                "" if v is None else plain_rows.text(v, k, calendar)
                for v, k in zip(row, kinds, strict=True)
            )
            for row in rows
        ]
        lines = cells.csv_rows([cells.text_column(*each, calendar) for each in typed])
        assert lines.tobytes().decode() == "".join(",".join(row) + "\n" for row in plain)
        assert (
            list(zip(*(cells.text_cells(*each, calendar, "") for each in typed), strict=True))
            == plain
        )


@pytest.mark.parametrize("is_binary", [False, True])
def test_data_rows_are_their_twins(is_binary):
    spell = plain_rows.postgres_binary if is_binary else plain_rows.postgres_text
    for seed in SEEDS:
        batch, kinds, calendar, rows = random_batch(seed, is_near=is_binary)
        plain = (
            [None if v is None else spell(v, k, calendar) for v, k in zip(row, kinds, strict=True)]
            for row in rows
        )
        written = data_rows(batch, kinds, [is_binary] * len(kinds), calendar)
        assert written == b"".join(map(plain_rows.data_row, plain))


def test_every_day_of_400_years_has_numpys_date():
    days = np.arange(np.datetime64("1800-01-01"), np.datetime64("2200-01-02"))
    written = IN_MS.format_column(days.astype("M8[ms]").view(np.int64))
    assert written.to_pylist() == [f"{day}T00:00:00Z" for day in days.astype(str).tolist()]


def test_the_longest_value_of_each_spelling_fits_what_is_allocated_for_it():
    least, words = np.array([-(2**63)]), np.array([0, 2**63], np.uint64)
    offsets = np.array([-86_399])
    columns = [
        row_text.Integers(least),
        row_text.Floats(np.array([-math.inf]), b"[null]", is_quoted=True),
        row_text.JsonStrings(*binary_buffers(pa.array(["\0\1"]))),
        *(
            kind(words, scale, True)
            for kind in (row_text.Decimals, row_text.Numerics)
            for scale in range(39)
        ),
        *(
            kind(least + 1, digits, offsets, True)
            for kind in (row_text.Timestamps, row_text.PostgresTimestamps)
            for digits in (3, 6, 9)
        ),
    ]
    assert all(len(row_text.cells(column)[1]) <= column.max_bytes for column in columns)


def test_whatever_lies_under_a_null_is_neither_written_nor_refused():
    garbage = pa.array([MAX_TICKS, 5]).buffers()[1]
    ticks = pa.Array.from_buffers(pa.int64(), 2, [pa.py_buffer(b"\2"), garbage])
    for spell, is_binary in ((plain_rows.postgres_text, False), (plain_rows.postgres_binary, True)):
        written = data_rows(pa.record_batch({"t": ticks}), [types.TIMESTAMP], [is_binary], IN_MS)
        cell = spell(5, types.TIMESTAMP, IN_MS)
        assert written == plain_rows.data_row([None]) + plain_rows.data_row([cell])
    with pytest.raises(OutOfRangeError, match="too distant"):
        data_rows(pa.record_batch({"t": [MAX_TICKS]}), [types.TIMESTAMP], [True], IN_MS)


@pytest.mark.parametrize("type_", [types.BIGINT, types.DOUBLE, types.TIMESTAMP])
def test_a_buffer_need_not_be_aligned(type_):
    aligned = pa.array([1, -20], type_.arrow)
    moved = pa.py_buffer(b"\0" + aligned.buffers()[1].to_pybytes())[1:]
    values = pa.Array.from_buffers(type_.arrow, 2, [None, moved])
    assert cells.text_cells(values, type_, IN_MS, "") == cells.text_cells(aligned, type_, IN_MS, "")


def test_a_column_of_a_narrower_arrow_type_is_read_as_its_sql_type():
    assert cells.text_cells(pa.array([1, None, -2], pa.int8()), types.BIGINT, IN_MS, "-") == [
        "1",
        "-",
        "-2",
    ]


@pytest.mark.parametrize("offsets", [[], [0, 4], [-1, 2], [0, 3, 1, 3]])
def test_offsets_that_do_not_fit_their_bytes_are_refused(offsets):
    with pytest.raises(ValueError, match="do not fit"):
        row_text.Texts(np.array(offsets, np.int32), b"abc")


def test_buffers_that_are_too_short_for_their_rows_are_refused():
    column = row_text.Integers(np.arange(5_000))
    with pytest.raises(ValueError, match="should have 5001"):
        row_text.data_rows([column], 5_001)
    with pytest.raises(ValueError, match="too short"):
        column.set_validity(bytes(625), 1)
    with pytest.raises(ValueError, match="too short"):
        row_text.Booleans(b"\0", 0, 9, b"f", b"t")
    with pytest.raises(ValueError, match="2 offsets for 3"):
        row_text.Timestamps(np.arange(3), 3, np.arange(2))
    with pytest.raises(ValueError, match="shorter than its column"):
        row_text.Floats(np.zeros(2), b"[0.0,")


def test_no_word_is_one_that_csv_would_quote_or_escape():
    letters = "aeE_01.+-=@' ,;\"\t\n\0\x7f\xa0\u0301"
    texts = ["".join(each) for size in range(4) for each in product(letters, repeat=size)]
    offsets, data = binary_buffers(pa.array(texts))
    words = [t for n, t in enumerate(texts) if row_text.Texts(offsets[n : n + 2], data).are_words()]
    assert {"a", "a_1", "a=1", "a a", "101", "1a"} <= set(words)
    # The empty string is no word, so the whole column is put to the patterns.
    spelled = csv_text.spelled(pa.array([*words, ""]), escape_formulas=True)
    assert spelled.to_pylist() == [*words, '""']
