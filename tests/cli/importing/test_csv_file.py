import random

import pytest

from kalends.errors import DataError
from kalends_cli.importing.reading import csv_file
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_cli.importing.reading.csv_header import CsvHeader, find_header
from kalends_cli.importing.reading.input_file import TextBlock

PIECES = [
    "a",
    "1.5",
    "",
    " ",
    " b ",
    "é",
    "\xa0",
    '"x"',
    '"x,;""y"',
    '""',
    ' "z"',
    '"',
    'a"b',
    "\\",
]


def plainly(columns):
    return [
        (column.as_text().values.take(column.positions).to_pylist(), column.lines.tolist())
        for column in columns
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("delimiter", "is_kalends_csv"), [*((d, False) for d in ",;\t|"), (",", True)]
)
def test_arrow_cuts_a_block_as_the_plain_reader_does_or_declines_it(delimiter, is_kalends_csv):
    rng, taken = random.Random(delimiter), 0
    header = CsvHeader(delimiter, ["a", "b", "c"], 1, 1, False, is_kalends_csv)
    for _ in range(800):
        widths = rng.choices([0, 1, 2, 3, 4], [2, 1, 1, 20, 1], k=rng.randint(1, 4))
        text = "".join(delimiter.join(rng.choices(PIECES, k=width)) + "\n" for width in widths)
        block = TextBlock(rng.randint(2, 99), text)
        if fast := csv_file.read_with_arrow(block, header):
            taken += 1
            plain, _ = csv_file.read_by_record(block, header, BadRows(skip=False), is_last=True)
            assert plainly(fast) == plainly(plain), text
    assert taken > 100


def cut(blocks):
    return list(csv_file.read_blocks(iter(blocks), find_header(blocks[0]), BadRows(skip=False)))


def test_a_quoted_cell_may_run_from_one_block_into_the_next():
    blocks = [
        TextBlock(1, 'a,b\n1,"x\n'),
        TextBlock(3, "y\n"),
        TextBlock(4, 'z"\n2,w\n'),
        TextBlock(6, "3,v\n"),
    ]
    found = [plainly(block)[1] for block in cut(blocks)]
    assert found == [(["x\ny\nz", "w"], [2, 5]), (["v"], [6])]


def test_a_quote_that_never_closes_is_refused_by_the_line_that_opens_it():
    blocks = [TextBlock(1, 'a,b\n1,2\n3,"x\n'), TextBlock(4, "5,6\n")]
    with pytest.raises(DataError, match="Line 3 has a quoted cell"):
        cut(blocks)
