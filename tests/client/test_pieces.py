import pyarrow as pa
import pytest

import kalends
from kalends import ipc, pieces

ROWS = {"site": ["a", None], "v": [None, 2]}


@pytest.mark.parametrize(
    "data",
    [
        ROWS,
        [{"site": "a"}, {"v": 2}],
        pa.record_batch(ROWS),
        pa.table(ROWS).to_reader(max_chunksize=1),
    ],
    ids=lambda data: type(data).__name__,
)
def test_anything_that_arrow_reads_becomes_one_piece_if_it_is_small(data):
    assert [piece.to_pydict() for piece in pieces.pieces(data)] == [ROWS]


def test_no_rows_still_give_a_piece_with_their_columns():
    (piece,) = pieces.pieces(pa.table(ROWS)[:0])
    assert (piece.column_names, piece.num_rows) == (["site", "v"], 0)


@pytest.mark.parametrize("data", [7, "text", {"v": [1, "a"]}, {"a": [1], "b": []}])
def test_what_is_not_a_table_is_a_data_error(data):
    with pytest.raises(kalends.DataError, match="as a table"):
        list(pieces.pieces(data))


@pytest.mark.parametrize(
    "kind", [pa.string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())]
)
def test_a_piece_carries_only_its_own_bytes(monkeypatch, kind):
    monkeypatch.setattr(pieces, "MAX_BYTES", 20_000)
    texts = [f"{number:0100}" for number in range(1_000)]
    found = list(pieces.pieces(pa.table({"s": pa.array(texts, kind)})))
    assert max(len(ipc.encode(piece)) for piece in found) < 21_000
    assert pa.concat_tables(found)["s"].to_pylist() == texts
