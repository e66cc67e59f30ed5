"""Damaged files are imported or refused, and nothing else. `FUZZ_SEEDS=N` tries more of them."""

import io
import os
import random
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.parquet
import pytest
import typer

from kalends import errors
from kalends_cli.importing.literals import dates
from kalends_cli.importing.literals.time_format import TimeFormat
from kalends_cli.importing.reading import input_file
from kalends_common.calendar import Precision
from kalends_common.catalog import types

SEEDS = range(int(os.environ.get("FUZZ_SEEDS", "50")))


def parquet():
    file = io.BytesIO()
    times = pa.array([0, 10**15, -1], pa.timestamp("us"))
    pyarrow.parquet.write_table(pa.table({"at": times, "s": ["a", "", None], "v": [1.5] * 3}), file)
    return file.getvalue()


SAMPLES = {
    "csv": [
        b'time,site,v\n2024-10-27 02:30,"a,""b",1.5\n2024-10-27T02:30:00.5,"c\nd",-2e3\n'
        b"2024-03-31 02:30,,\n",
        "Title;;\nTag;Zeit;Zähler;kWh\n27.10.2024;02:30;07;1.004,5\n27.10.2024;24:00;07;(2)\n".encode(),
        b"at\tto\tv\n1704067200.5\t1/13/24 1:00 PM\ttrue\n1704067201\t13 Jan 2024\tn/a\n",
        b"time|v\n45305.42|1 000\n20240131|$5\n",
    ],
    "line protocol": [b'm,a=b\\ c v=1.5,s="x\ny\\"",n=1i 1704067200\n# c\nm u=1u,ok=t\nn v=2 -5\n'],
    "parquet": [parquet()],
}
SPLINTERS = [
    *(bytes([byte]) for byte in b'"\n\r,;\t| .:-+/\\=()eTZ0129#\0\xff'),
    *(
        text.encode()
        for text in ("\ufeff", "é", "\u0301", "\u0663", "\u212a", "\u2028", "\x1c", "time")
    ),
    *(b"9" * count for count in (4, 19, 45, 400)),
    *(b"1e999", b"nan", b"0000", b"1677-09-21 00:12:43", b"2262-04-11 23:47:17", b'""', b"\n\n"),
]
OPTIONS = [
    {"skip_bad_rows": True},
    {"skip_bad_rows": True, "on_duplicate": "last", "ambiguous": "later"},
    {"precision": "ns"},
    {"precision": "s"},
    {"time_format": "excel"},
    {"time_format": "%d.%m.%Y"},
    {"decimal": "comma", "null": ["n/a"]},
    {"header_line": 2},
    {"tags": ["v"]},
    {"time": "at"},
    *({"types": {"v": type_}} for type_ in (types.decimal(5, 2), types.TIMESTAMP, types.BOOLEAN)),
]


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([0, 1, 1, 2, 5])):
        start = rng.randrange(len(data) + 1)
        elsewhere = data[rng.randrange(len(data) + 1) :][: rng.randrange(40)]
        new = rng.choice([b"", elsewhere, *rng.choices(SPLINTERS, k=4)])
        data[start : start + rng.choice([0, 1, len(new), 12])] = new
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("kind", SAMPLES)
def test_a_damaged_file_is_imported_or_refused(kind, read, monkeypatch):
    outcomes = set()
    for seed in SEEDS:
        rng = random.Random(seed)
        content = damaged(rng.choice(SAMPLES[kind]), rng)
        choices = OPTIONS[:4] if kind == "line protocol" else OPTIONS
        options = {k: v for each in rng.sample(choices, rng.randint(0, 2)) for k, v in each.items()}
        monkeypatch.setattr(input_file, "BLOCK_CHARACTERS", rng.choice([40, 4_000]))
        try:
            read(content, "Europe/Berlin", None if kind == "line protocol" else "t", **options)
            outcomes.add("imported")
        except (errors.DataError, errors.SemanticError, errors.LimitError, typer.BadParameter):
            outcomes.add("refused")
        except Exception as error:
            error.add_note(f"Seed {seed}: {content!r}, {options}")
            raise
    assert outcomes == {"imported", "refused"}


@pytest.mark.parametrize(
    "pattern", ["%d/%m/%Y %H:%M:%S", "%m-%d-%Y %I:%M:%S %p", "%d %b %Y %H:%M", "%Y-%m-%d %H:%M:%S"]
)
def test_a_damaged_date_is_refused_or_read_as_strptime_reads_it(pattern):
    rng, start = random.Random(pattern), datetime(1970, 1, 1, tzinfo=UTC)
    times = (start + timedelta(seconds=rng.randrange(4 * 10**9)) for _ in range(25 * len(SEEDS)))
    whole = [time.strftime(pattern) for time in times]
    texts = [damaged(text.encode(), rng).decode(errors="replace") for text in whole]
    order = TimeFormat.parse(pattern).order
    clock = dates.read(pa.array(texts), Precision.MS, order, None)
    for text, before, ticks, failed in zip(texts, whole, clock.ticks, clock.failed, strict=True):
        assert not (failed and text == before)
        try:
            expected = datetime.strptime(text + "Z", f"{pattern}%z")
        except ValueError:
            continue
        assert failed or start + timedelta(milliseconds=int(ticks)) == expected, text


def test_a_damaged_time_format_is_refused_or_usable():
    outcomes = set()
    for seed in SEEDS:
        rng = random.Random(seed)
        text = damaged(rng.choice([b"%d/%m/%Y %T%z", b"dd.MM.yy'T'hh:mm a"]), rng)
        try:
            pattern = TimeFormat.parse(os.fsdecode(text)).pattern
        except errors.SemanticError:
            outcomes.add("refused")
        else:
            texts = pa.array(["13/01/2024 10:00:00Z", "13.01.24T01:00 pm"])
            outcomes.add(dates.read(texts, Precision.NS, None, pattern).failed.all())
    assert outcomes == {"refused", True, False}
