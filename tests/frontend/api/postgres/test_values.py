"""Values on their way in and out, as text and in binary, with psycopg as the judge."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import psycopg
import pyarrow as pa
import pytest
from psycopg.types.numeric import DecimalBinaryDumper, NumericBinaryLoader

from kalends_common.calendar import Calendar, Precision, Zone
from kalends_common.catalog import types
from kalends_frontend.api.postgres.protocol import wire_types
from kalends_frontend.api.postgres.protocol.rows import data_rows
from kalends_frontend.sql import array_literals

INSTANT = datetime(2024, 10, 27, 1, 30, 0, 123_456, UTC)
VALUES = [
    *(None, True, False, 0, -7, 2**31, -(2**63), 1.5, 1e-300, -math.inf),
    *(Decimal("-12345.678"), Decimal("0.000000001"), Decimal("0.000"), Decimal(10**30), 2**64 - 1),
    *("", "é \"'\\ \n", INSTANT, datetime(1850, 1, 1, tzinfo=UTC)),
]


@pytest.mark.parametrize("mark", ["%t", "%b"])
@pytest.mark.parametrize("binary", [False, True])
def test_a_value_comes_back_as_it_went(db, mark, binary):
    db.execute("SET TIME ZONE 'Asia/Kolkata'")
    query = "SELECT " + ", ".join([mark] * (len(VALUES) + 1))
    *others, nan = db.execute(query, [*VALUES, math.nan], binary=binary).fetchone()
    assert others == VALUES
    assert math.isnan(nan)


@pytest.mark.parametrize("binary", [False, True])
def test_every_type_can_be_null_beside_a_value(db, binary):
    db.execute(
        "CREATE TABLE u (k INT TAG, a BOOL, b UBIGINT, c DOUBLE, d DECIMAL(9,2), e TIMESTAMP)"
    )
    db.execute("INSERT INTO u (k) VALUES (0)")
    db.execute("INSERT INTO u VALUES (1, true, 1, 1, 1, '1969-12-31 23:59:59.9999999')")
    cursor = db.execute("SELECT * FROM u ORDER BY k", binary=binary)
    last = datetime(1969, 12, 31, 23, 59, 59, 999_999, UTC)
    assert cursor.fetchall() == [(0, *[None] * 5), (1, True, 1, 1, 1, last)]
    assert (cursor.description[4].precision, cursor.description[4].scale) == (9, 2)


@pytest.mark.parametrize("mark", ["%t", "%b"])
def test_dates_and_naive_times_are_local_and_intervals_and_lists_work(db, mark):
    berlin = ZoneInfo("Europe/Berlin")
    db.execute("SET TIME ZONE 'Europe/Berlin'")
    assert db.info.timezone == berlin
    noon = datetime(2024, 7, 1, 12, tzinfo=berlin)
    given = [noon.replace(tzinfo=None), date(2024, 7, 1), noon, timedelta(days=-1, hours=2)]
    assert db.execute(f"SELECT {mark}, {mark}, {mark} + {mark}", given).fetchone() == (
        noon,
        noon.replace(hour=0),
        noon - timedelta(hours=22),
    )
    db.execute("INSERT INTO t VALUES (%s, 'a\"b', 1), (%s, 'NULL', 2), (%s, 'c', 3)", [noon] * 3)
    query = f"SELECT n FROM t WHERE site = ANY({mark}) AND n = ANY({mark}) AND time = ANY({mark})"
    assert db.execute(query, [['a"b', "c", None], [*range(3_000)][3:], [noon]]).fetchall() == [(3,)]
    assert db.execute(query, [['a"b', "NULL"], [1], [noon]]).fetchall() == [(1,)]
    assert db.execute(query, [[], [], []]).fetchall() == []


def test_values_that_the_client_writes_into_the_text_are_read(db):
    given = ["back\\slash's", INSTANT, INSTANT, timedelta(hours=1), 2, [1, 2]]
    row = psycopg.ClientCursor(db).execute("SELECT %s, %s, %s + %s, %s = ANY(%s)", given).fetchone()
    assert row == ("back\\slash's", INSTANT, INSTANT + timedelta(hours=1), True)


def test_years_outside_the_era_are_spelled_as_postgresql_spells_them(standalone, database, db):
    db.execute(f"CREATE DATABASE {database.name}_ms WITH (precision = 'ms')")
    with psycopg.connect(db.info.dsn, dbname=f"{database.name}_ms") as coarse:
        query = b"SELECT t::timestamp FROM (VALUES ('0000-01-02'), ('+12000-01-02')) v(t)"
        result = coarse.pgconn.exec_(query)
    db.execute(f"DROP DATABASE {database.name}_ms")
    assert result.get_value(0, 0) == b"0001-01-02 00:00:00+00 BC"
    assert result.get_value(1, 0) == b"12000-01-02 00:00:00+00"


def test_binary_numerics_agree_with_psycopgs():
    chance = random.Random(0)
    dumper, loader = DecimalBinaryDumper(Decimal), NumericBinaryLoader(0)
    for _ in range(2_000):
        digits = "".join(chance.choices("0000123456789", k=chance.randint(1, 38)))
        value = Decimal(f"{chance.choice('+-')}{digits}e-{chance.randint(0, 38)}")
        type_ = types.decimal(38, -value.as_tuple().exponent)
        batch = pa.record_batch([pa.array([value], type_.arrow)], ["n"])
        cell = data_rows(batch, [type_], [True], Calendar(Zone.named("UTC"), Precision.US))[
            len(b"D....nn....") :
        ]
        assert format(loader.load(cell), "f").lstrip("-") == format(value, "f").lstrip("-")
        assert loader.load(cell) == value
        assert wire_types.unpack_numeric(bytes(dumper.dump(value))) == value


def test_a_list_reads_back_as_it_was_written():
    chance, pieces = random.Random(0), ["a", " ", ",", '"', "\\", "{", "}", "null", "NULL", "\n"]
    for _ in range(2_000):
        texts = ["".join(chance.choices(pieces, k=chance.randint(0, 3))) for _ in range(3)]
        listed = chance.sample([None, *texts], chance.randint(0, 4))
        assert array_literals.parse(array_literals.render(listed)) == listed


def test_a_commit_time_that_a_client_has_read_serves_as_the_instant_of_as_of(db):
    db.execute("CREATE DYNAMIC TABLE total AS SELECT count(*) AS n FROM t")
    for site in "ab":
        db.execute("INSERT INTO t VALUES (now(), %s, 1)", [site])
        db.execute("REFRESH DYNAMIC TABLE total")
    query = "SELECT n FROM total FOR SYSTEM_TIME AS OF %s"
    commits = db.execute("SELECT n, committed_at FROM changes('total') WHERE op LIKE '+%'")
    for n, instant in commits.fetchall():
        assert db.execute(query, [instant], prepare=True).fetchall() == [(n,)]
    assert n == 2
