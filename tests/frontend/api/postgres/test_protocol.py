"""Messages that drivers seldom send, and ones that none should."""

import random
import struct
from contextlib import suppress

import pytest

from kalends import errors
from kalends_frontend.api.postgres.protocol import messages, parameters, wire_types
from tests.cluster.harness import wait_for
from tests.frontend.api.postgres.clients import (
    SYNC,
    Wire,
    bind,
    execute,
    message,
    parse,
    report,
    startup,
)

FIVE = "SELECT * FROM (VALUES (1), (2), (3), (4), (5)) v"
SAMPLES = [
    message(b"Q", "SELECT n FROM t; SHOW timezone"),
    parse("SELECT $1, n FROM t WHERE n < $2", 25, 0, name="s"),
    bind(b"x", b"7", portal="p", statement="s"),
    parse("SELECT $1 = ANY($2), $3", 20, 1016, 1700),
    bind(
        bytes(8),
        struct.pack("!6iq", 1, 0, 20, 1, 1, 8, 0),
        struct.pack("!5h", 1, 0, 0, 2, 7),
        is_binary=True,
    ),
    *(message(kind, b"S", "s") for kind in (b"D", b"C")),
    *(message(kind, b"P", "p") for kind in (b"D", b"C")),
    execute("p", 1),
    execute(),
    message(b"H"),
]


@pytest.fixture
def wire(standalone, database, db):
    with Wire(standalone.pg) as wire:
        wire.ask(startup(user="analyst", database=database.name))
        yield wire


def results(pgconn):
    """Yields libpq's pending results. Its `describe_prepared` would keep the GIL from the node."""

    def has_arrived():
        pgconn.consume_input()
        return not pgconn.is_busy()

    while wait_for(has_arrived, "a result") and (result := pgconn.get_result()):
        yield result


def mutated(chance, data):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randint(0, len(data))
        new = chance.choice([b"", b"\0", b"\xff", b"\x7f\xff", b"\1", chance.randbytes(1)])
        data[at : at + chance.choice([0, 1, len(new), len(new), 4])] = new
    return bytes(data)


def test_a_portal_gives_as_many_rows_as_asked_and_ends_with_its_transaction(wire):
    steps = [parse(FIVE), bind(portal="p"), *[execute("p", 2)] * 4, SYNC]
    assert wire.kinds(*steps) == "12DDsDDsDCCZ"
    assert wire.states(execute("p"), SYNC) == ["34000"]
    wire.ask(message(b"Q", "BEGIN"))
    assert wire.kinds(parse(FIVE), bind(portal="p"), execute("p", 4), SYNC) == "12DDDDsZ"
    assert wire.kinds(execute("p"), SYNC) == "DCZ"


def test_describing_runs_nothing_and_a_write_runs_once(wire, db):
    describe = [message(b"D", b"S", ""), bind(b"2024-01-01", b"7"), message(b"D", b"P", "")]
    steps = [parse("INSERT INTO t (time, n) VALUES ($1, $2)"), *describe]
    assert wire.kinds(*steps, SYNC) == "1tn2nZ"
    assert db.execute("SELECT count(*) FROM t").fetchone() == (0,)
    db.execute("CREATE TABLE log (n BIGINT)")
    wire.ask(parse("INSERT INTO log VALUES (1)"), bind(), execute(), execute(), SYNC)
    assert db.execute("SELECT count(*) FROM log").fetchone() == (1,)


@pytest.mark.parametrize(
    ("text", "parameter_oids", "column_oids"),
    [
        ("SELECT n + $1 FROM t WHERE time > $2 AND site = $3 LIMIT $4", [20, 1184, 25, 20], [20]),
        ("SELECT $1, $2::double FROM t WHERE n = ANY($3)", [25, 701, 1016], [25, 701]),
        ("SELECT avg(n) FROM t WHERE time > now() - $1 GROUP BY TIME($2)", [1186, 25], [1184, 701]),
        ("SELECT date_trunc($1, time) FROM t", [25], [1184]),
        ("SELECT relname, relnatts FROM pg_class WHERE relname = $1", [25], [25, 20]),
        ("EXPLAIN ANALYZE SELECT 1 // 0", [], [25]),
        ("SHOW TABLES", [], [25]),
        ("SHOW CREATE TABLE t", [], [25]),
        ("SHOW timezone", [], [25]),
        ("SELECT n INTO copy FROM t", [], []),
    ],
)
def test_a_statement_is_described_before_it_has_values(db, text, parameter_oids, column_oids):
    db.pgconn.prepare(b"s", text.encode())
    db.pgconn.send_describe_prepared(b"s")
    (described,) = results(db.pgconn)
    assert not described.error_message
    assert list(map(described.param_type, range(described.nparams))) == parameter_oids
    assert list(map(described.ftype, range(described.nfields))) == column_oids
    assert db.execute("SHOW TABLES").fetchall() == [("t",)]


def test_rows_are_never_sent_under_a_description_that_no_longer_holds(wire, db):
    wire.ask(parse("SELECT * FROM t", name="s"), message(b"D", b"S", "s"), SYNC)
    db.execute("ALTER TABLE t ADD COLUMN x DOUBLE; INSERT INTO t (time) VALUES (now())")
    assert wire.states(bind(statement="s"), execute(), SYNC) == ["0A000"]


def test_after_an_error_messages_are_skipped_until_sync(wire):
    assert wire.kinds(parse("SELECT $1"), bind(), execute(), parse(FIVE), SYNC) == "1EZ"
    assert wire.kinds(parse(""), bind(), message(b"D", b"P", ""), execute(), SYNC) == "12nIZ"
    assert wire.states(parse("SELECT 1; SELECT 2"), SYNC) == ["42601"]
    assert wire.states(message(b"Q", b"SELECT '\xff'\0")) == ["22021"]
    assert wire.states(parse("SELECT $1", 20), bind(b"seven"), SYNC) == ["22P02"]
    assert wire.states(message(b"Q", " " * (5 << 20))) == ["54000"]
    assert wire.kinds(message(b"Q", FIVE)) == "TDDDDDCZ"


def test_a_later_protocol_is_met_with_3_0_and_no_database_means_the_default(standalone):
    with Wire(standalone.pg) as wire:
        first, *_ = wire.ask(startup(3 << 16 | 2, user="analyst", **{"_pq_.new": "on"}))
        assert first == ("v", struct.pack("!ii", 3 << 16, 1) + b"_pq_.new\0")
        assert wire.ask(message(b"Q", "SELECT current_database()"))[1][1].endswith(b"public")


@pytest.mark.parametrize(
    ("opening", "state"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", "08P01"),
        (startup(2 << 16), "0A000"),
        (startup(user="analyst", database="missing"), "3D000"),
        (startup(user="analyst", options="-x"), "22023"),
    ],
)
def test_a_bad_opening_is_told_why_and_closed(standalone, opening, state):
    with Wire(standalone.pg) as wire:
        kind, body = wire.ask(opening)[-1]
    assert (kind, report(body)["S"], report(body)["C"]) == ("E", "FATAL", state)


def test_fuzzed_bytes_are_read_or_refused():
    chance, read = random.Random(0), 0
    oids = [0, 9, *wire_types.BY_OID, *wire_types.BY_ARRAY_OID]
    values = [b"1", b"-1.5e3", b"2024-01-01", b"{1,2}", *(bytes(n) for n in (2, 4, 8, 12, 16))]
    values += messages.message(b"B", SAMPLES[4][5:]).values
    for _ in range(8_000):
        sample = chance.choice(SAMPLES)
        with suppress(errors.Error):
            read += bool(messages.message(sample[:1], mutated(chance, sample[5:])))
        with suppress(errors.Error):
            messages.opening(mutated(chance, startup(user="a", options="-c a=b")[4:]))
        with suppress(errors.Error):
            data = mutated(chance, chance.choice(values))
            parameters.decode(1, chance.choice(oids), data, chance.random() < 0.7)
    assert 400 < read < 7_600


def test_fuzzed_conversations_never_give_an_internal_error(wire):
    chance, states = random.Random(0), set()
    for _ in range(200):
        sent = [each for each in SAMPLES[1:] if chance.random() < 0.7]
        at = chance.randrange(len(sent))
        sent[at] = message(sent[at][:1], mutated(chance, sent[at][5:]))
        states.update(wire.states(*sent, SYNC))
        states.update(wire.states(message(b"Q", "DEALLOCATE ALL")))
    assert "XX000" not in states
    assert len(states) > 4
    assert wire.kinds(message(b"Q", FIVE)) == "TDDDDDCZ"
