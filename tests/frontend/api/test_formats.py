import csv
import io
import json
import math
import random
from decimal import Decimal

import pyarrow as pa
import pytest

from kalends import ipc
from kalends.errors import LimitError
from kalends_common.calendar import Calendar, Precision, Zone
from kalends_common.catalog import types
from kalends_common.limits import MIB, Limits
from kalends_frontend.api.formats import results
from kalends_frontend.execution.result import Result, ResultColumn

BERLIN = Calendar(Zone.named("Europe/Berlin"), Precision.MS)
VALUES = {
    types.NULL: [None],
    types.BOOLEAN: [True, False],
    types.BIGINT: [0, -(2**63)],
    types.UBIGINT: [2**64 - 1],
    types.DOUBLE: [1.0, -0.0, 0.1, 1e300, 5e-324, math.nan, math.inf, -math.inf],
    types.decimal(12, 3): [Decimal("0.000"), Decimal("-743.100")],
    types.decimal(38, 9): [Decimal("0e-9"), Decimal("-1e-9"), Decimal("12.500000000")],
    types.STRING: ["", "plain", "Zürich", 'a "b", c', "\\", "two\nlines", "\0\r\t"],
    types.TIMESTAMP: [0, -1, 1_719_792_000_500],
}


def result(columns, batches):
    return Result(BERLIN, tuple(ResultColumn(*column) for column in columns), iter(batches))


def random_result(seed):
    """A result in sliced batches, and its rows."""
    rng = random.Random(seed)
    kinds = rng.choices(list(VALUES), k=rng.randint(2, 5))
    rows = [[rng.choice([None, *VALUES[k]]) for k in kinds] for _ in range(rng.randrange(12))]
    arrays = [pa.array([row[n] for row in rows], kind.arrow) for n, kind in enumerate(kinds)]
    batch, cut = pa.record_batch(arrays, ["c"] * len(kinds)), rng.randint(0, len(rows))
    return result([('a,"b"', kind) for kind in kinds], [batch[:cut], batch[cut:]]), kinds, rows


def in_json(value, kind):
    """What a JSON parser should read a value as."""
    if value is not None and kind == types.TIMESTAMP:
        return BERLIN.format(value)
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    return f"{value:f}" if isinstance(value, Decimal) else value


def test_json_holds_each_value_as_the_manual_spells_it():
    for seed in range(150):
        given, kinds, rows = random_result(seed)
        document = json.loads(results.as_json(given, Limits()))
        assert document["columns"] == [{"name": 'a,"b"', "type": str(kind)} for kind in kinds]
        assert repr(document["rows"]) == repr([list(map(in_json, row, kinds)) for row in rows])


def test_csv_reads_back_as_the_same_cells():
    def in_csv(value, kind):
        cell = in_json(value, kind)
        return "" if cell is None else cell if isinstance(cell, str) else json.dumps(cell)

    for seed in range(150):
        given, kinds, rows = random_result(seed)
        text = b"".join(results.as_csv(given, escape_formulas=False)).decode()
        header, *cells = csv.reader(io.StringIO(text, newline=""))
        assert header == ['a,"b"'] * len(kinds)
        assert cells == [list(map(in_csv, row, kinds)) for row in rows]


def test_csv_keeps_a_spreadsheet_from_running_text_and_leaves_numbers_alone():
    runs = [
        "=1+1",
        "+A1",
        "-2+3",
        "@SUM(A1)",
        " =1",
        "\t=1",
        "\r=1",
        "\uff1d1",
        '=HYPERLINK("a,b")',
    ]
    spelled = {text: "'" + text for text in runs}
    spelled |= {"a;=1": "a;'=1", "a\n-b": "a\n'-b", "'=1": "''=1", "+I": "'+I"}
    spelled |= {text: text for text in ("-5", "+1.5e3", "a=b", "a-b;c", "'a")}
    batch = pa.record_batch({"s": list(spelled), "n": [-1] * len(spelled)})
    given = result([("=name", types.STRING), ("n", types.BIGINT)], [batch])
    rows = list(csv.reader(io.StringIO(b"".join(results.as_csv(given)).decode(), newline="")))
    assert rows == [["'=name", "n"], *([text, "-1"] for text in spelled.values())]


def test_csv_tells_an_empty_string_from_null():
    given = result([("s", types.STRING)], [pa.record_batch({"s": ["", None]})])
    assert b"".join(results.as_csv(given)) == b's\n""\n\n'


def test_arrow_timestamps_carry_the_precision_and_the_session_zone():
    given = result([("t", types.TIMESTAMP)], [pa.record_batch({"t": [5, None, 6]})[1:]])
    table = ipc.decode(b"".join(results.as_arrow_stream(given)))
    assert table == pa.table({"t": pa.array([None, 6], pa.timestamp("ms", "Europe/Berlin"))})


def test_a_large_batch_is_sent_in_pieces_that_any_grpc_client_accepts():
    given = result([("s", types.STRING)], [pa.record_batch({"s": ["x" * MIB] * 9})])
    batches = list(results.arrow_batches(given))
    assert sum(map(len, batches)) == 9
    assert max(len(ipc.encode(batch)) for batch in batches) < 4 * MIB


def test_json_stops_reading_once_it_is_past_its_limit():
    def ones(count):
        return result([("v", types.BIGINT)], [pa.record_batch({"v": [1]})] * count)

    assert json.loads(results.as_json(ones(3), Limits(max_json_rows=3)))["rows"] == [[1]] * 3
    given = ones(10)
    with pytest.raises(LimitError, match="max_json_rows"):
        results.as_json(given, Limits(max_json_rows=3))
    assert len(list(given.batches)) == 6
