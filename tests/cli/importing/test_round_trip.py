"""CSV that Kalends writes imports back to the same rows, and other files are tidied as ever."""

import csv
import io
import random
import re
import struct
from decimal import Decimal

import pyarrow as pa
import pytest

import kalends
from kalends_cli.importing.reading import input_file
from kalends_cli.terminal.results import ResultPrinter
from tests.access.rig import request
from tests.cluster.harness import run_kalends

PIECES = [
    *"''\",;|=+-@\uff1d1a#\\\xe9 \t\n\r\0\x0b\x1c\x85\xa0\u2028\ufeff",
    *("007", "1,5", "1.234", "2e3", "e\u0301", "NULL", "true", "12:30", "PM", "+49 30 123", "+I"),
    *("2024-01-31", "\r\n", "```"),
]
COLUMNS = """
    time TIMESTAMP, site STRING TAG, "=note" STRING, op STRING, code STRING, kwh DECIMAL(38, 9),
    price DECIMAL(5, 3), v DOUBLE, n BIGINT, u UBIGINT, ok BOOLEAN, seen TIMESTAMP
"""


def random_rows(rng, count):
    def text():
        return "".join(rng.choices(PIECES, k=rng.choice([0, 1, 1, 2, 3, 5])))

    def double():
        (value,) = struct.unpack("d", rng.randbytes(8))
        return rng.choice([value if value == value else 0.0, -0.0, 1.234, 1e3, float("-inf")])

    def instant():
        return rng.choice([rng.randint(-(2**62), 2**62), 1_729_990_800 * 10**9 - 1])

    def column(make, type_):
        return pa.array([make() if rng.random() < 0.9 else None for _ in range(count)], type_)

    instants = pa.timestamp("ns", "UTC")
    # An hour of these is one that Berlin's clocks showed twice.
    times = [1_729_983_600 * 10**9 + n * (97 * 10**9 + 1) for n in range(count)]
    return pa.table(
        {
            "time": pa.array(times, instants),
            **{name: column(text, pa.string()) for name in ("site", "=note", "op")},
            "code": column(lambda: rng.choice(["1,5", "007", "+49301234"]), pa.string()),
            "kwh": column(
                lambda: Decimal(f"{rng.randint(-(10**37), 10**37) >> rng.choice([0, 120])}e-9"),
                pa.decimal128(38, 9),
            ),
            "price": column(lambda: Decimal(rng.randint(1000, 9999)) / 1000, pa.decimal128(5, 3)),
            "v": column(double, pa.float64()),
            "n": column(lambda: rng.choice([-(2**63), 2**63 - 1, 0, -7]), pa.int64()),
            "u": column(lambda: rng.choice([2**64 - 1, 1]), pa.uint64()),
            "ok": column(lambda: rng.random() < 0.5, pa.bool_()),
            "seen": column(instant, instants),
        }
    )


def listed(rows):
    """Text tells -0.0 from 0.0, and integers keep nanoseconds."""
    columns = [c.cast(pa.int64()) if pa.types.is_timestamp(c.type) else c for c in rows.columns]
    return sorted(map(repr, zip(*(column.to_pylist() for column in columns), strict=True)))


@pytest.fixture
def client(standalone, database):
    with kalends.connect(standalone.grpc, database=database.name) as db:
        yield db


def over_http(database, query, options=""):
    reply = request(database.http, "POST", f"/sql?format=csv&db={database.name}{options}", query)
    assert reply.status == 200, reply.text
    return reply.text


@pytest.mark.parametrize("seed", range(2))
def test_random_rows_come_back_from_csv_as_they_were(seed, database, client, load, monkeypatch):
    if seed == 0:  # Quoted cells then run from one block into the next.
        monkeypatch.setattr(input_file, "BLOCK_CHARACTERS", 1_000)
    rows = random_rows(random.Random(seed), 60 if seed == 0 else 300)
    for name in ("original", "t"):
        database.sql(f"CREATE TABLE {name} ({COLUMNS})")
    client.write("original", rows)
    text = over_http(database, "SELECT * FROM original", "&time_zone=Europe/Berlin")
    load(text)
    assert listed(client.query("SELECT * FROM t")) == listed(rows)
    for row in csv.reader(io.StringIO(text.replace("\0", "0"), newline="")):
        assert not any(re.match(r"\s*(?:[=@\uff1d]|\+49 )", cell) for cell in row)


def test_the_command_writes_what_http_does_and_its_file_makes_a_new_table(
    database, client, tmp_path, capsysbinary
):
    phones = ["+49 30 123", "+49301234", "+49301235", "", None, "'+49 1", " 030\r\n123 "]
    times = pa.array(range(len(phones)), pa.timestamp("ns", "UTC"))
    rows = pa.table({"time": times, "phone": phones, "fax": ["+4930"] * len(phones)})
    amounts = [Decimal("123456789012.123456") + n for n in range(len(phones))]
    rows = rows.append_column("amount", pa.array(amounts, pa.decimal128(18, 6)))
    client.write("original", rows, ["phone"])
    query, path = "SELECT * FROM original ORDER BY time", tmp_path / "out.csv"
    flags = ["--url", database.http, "--db", database.name]
    ResultPrinter("csv").show(client.query(query).to_reader())
    path.write_bytes(capsysbinary.readouterr().out)
    assert path.read_bytes().decode() == over_http(database, query)
    assert run_kalends("import", path, "--table", "t", *flags).returncode == 0
    assert listed(client.query("SELECT time, phone, fax, amount FROM t")) == listed(rows)


def test_text_that_spells_numbers_keeps_its_spelling_in_a_new_table(database, client, load):
    times = pa.array(range(4), pa.timestamp("ns", "UTC"))
    rows = pa.table(
        {
            "time": times,
            "code": ["007", "1.50", "12", "13"],
            "version": ["1.10", "1.1", "2e3", "-.5"],
            "kwh": [1.5, 2.25, 1e300, -0.5],
        }
    )
    client.write("original", rows, ["code"])
    load(over_http(database, "SELECT * FROM original"))
    assert listed(client.query("SELECT time, code, version, kwh FROM t")) == listed(rows)


def test_a_lookup_table_and_unescaped_csv_come_back_too(database, client, load):
    rows = pa.table({"code": ["a;b", "c;d", "", "'=1", "=1", "7", "8", "9"]})
    for name in ("original", "t", "raw"):
        database.sql(f"CREATE TABLE {name} (code STRING TAG)")
    client.write("original", rows)
    load(over_http(database, "SELECT * FROM original"))
    raw = over_http(database, "SELECT * FROM original", "&escape_formulas=false")
    load(raw, "raw", escape_formulas=False)
    for name in ("t", "raw"):
        assert listed(client.query(f"SELECT * FROM {name}")) == listed(rows)


def test_a_changelogs_op_is_not_escaped_and_other_text_is(database, client, capsys):
    database.sql("CREATE TABLE grades (time TIMESTAMP, grade STRING TAG)")
    database.sql("INSERT INTO grades VALUES ('2024-01-01', '-D')")
    database.sql("CREATE DYNAMIC TABLE counts AS SELECT grade, count(*) n FROM grades GROUP BY 1")
    assert over_http(database, "SELECT op, grade FROM changes('counts')") == "op,grade\n+I,'-D\n"
    ResultPrinter("csv").follow(iter([next(client.subscribe("counts"))]))
    assert capsys.readouterr().out.splitlines()[1].startswith("+I,'-D,1,")
    assert over_http(database, "SELECT '=1' AS op") == "op\n'=1\n"


@pytest.mark.parametrize(
    "content",
    [
        'time,a,b,c\n2024-01-01 00:00,"x, y ","",\'=1\n',
        'time,a,b,c\r\n2024-01-01T00:00:00Z,"x, y ","",\'=1\r\n',
        '"time","a","b","c"\n"2024-01-01T00:00:00Z","x, y ","","\'=1"\n',
    ],
)
def test_a_file_that_kalends_did_not_write_is_tidied_and_keeps_its_apostrophes(content, read):
    assert read(content) == [{"time": "2024-01-01T00:00:00Z", "a": "x, y", "c": "'=1"}]
