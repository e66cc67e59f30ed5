"""The interpreter of catalog queries."""

import random
from contextlib import suppress

import duckdb
import pytest

from kalends import errors
from kalends_common.catalog.catalog import Database
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import STRING, TIMESTAMP, decimal
from kalends_common.limits import Limits
from kalends_frontend.api.postgres import catalog, commands, statement
from kalends_frontend.api.postgres.catalog import expressions
from kalends_frontend.execution import Cancellation
from tests.sql.mutations import mutated

HERE, THERE = Database("here", id=1), Database("There", id=2)
COLUMNS = (Column("time", TIMESTAMP), Column("site", STRING, True), Column("kwh", decimal(12, 3)))
TABLES = [
    Table("here", "meter", COLUMNS, shard_duration=1, id=1),
    Table("There", "sites", COLUMNS[1:2], shard_duration=1, id=2),
]
VIEW = catalog.View(HERE, [HERE, THERE], TABLES, "analyst", 7, {"search_path": "here"})

STANDARD = [
    """SELECT c.relname, count(*), max(a.attname) FROM pg_class c, pg_attribute a
       WHERE a.attrelid = c.oid GROUP BY 1 HAVING count(*) > 0 ORDER BY 2 DESC""",
    """SELECT c.relname, a.attname FROM pg_class c
       LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 2 ORDER BY 1""",
    """SELECT c.relname FROM pg_class c
       LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnotnull WHERE a.attnum IS NULL""",
    """SELECT attname, row_number() OVER (PARTITION BY attrelid ORDER BY attname DESC) AS n
       FROM pg_attribute ORDER BY attrelid, n LIMIT 3 OFFSET 1""",
    """SELECT relname, (SELECT string_agg(attname, ',' ORDER BY attnum DESC) FROM pg_attribute
       WHERE attrelid = c.oid) FROM pg_class c ORDER BY 1""",
    """WITH a(name) AS (SELECT attname FROM pg_attribute) SELECT name FROM a
       EXCEPT SELECT 'kwh' UNION SELECT relname FROM pg_class ORDER BY 1""",
    """SELECT DISTINCT attname, attnum IN (1, NULL), attnum NOT IN (SELECT relnatts FROM pg_class),
       CASE WHEN attname LIKE 's_t%' THEN nullif(attnum, 1) END
       FROM pg_attribute ORDER BY 1, 2, 4""",
    """SELECT relname, n FROM pg_class c, LATERAL (SELECT max(attnum) AS n FROM pg_attribute
       WHERE attrelid = c.oid) m WHERE EXISTS (SELECT 1 FROM pg_class o WHERE o.oid < c.oid)""",
    "SELECT count(*), min(relname) FROM pg_class WHERE false OR NULL",
]
POSTGRESQLS = [
    ("SELECT e.x, a.y FROM (SELECT * FROM pg_extension) e, pg_available_extensions() a", []),
    ("SELECT '\"There\".sites'::regclass, 'meter'::regclass::oid", [('"There".sites', 16_387)]),
    (
        "SELECT relname FROM pg_class WHERE relname OPERATOR(pg_catalog.~) 'et' COLLATE default",
        [("meter",)],
    ),
    (
        "SELECT relname FROM pg_class WHERE relname !~* '^M' AND oid = ANY('{16389,1}')",
        [("sites",)],
    ),
    (
        r"SELECT relname SIMILAR TO 'm(e|a)t%', 'a\b' LIKE 'a\b' ESCAPE '' FROM pg_class",
        [(True, True), (False, True)],
    ),
    (
        "SELECT ARRAY(SELECT nspname FROM pg_namespace), (current_schemas(true))[2]",
        [("{pg_catalog,here,There}", "here")],
    ),
    (
        "SELECT pg_catalog.format_type(1700, 786439), -7 / 2, E'a\\tb'",
        [("numeric(12,3)", -3, "a\tb")],
    ),
    (
        "SELECT novel(t.new_column)::new_type FROM pg_trigger t, pg_class WHERE tgrelid = oid",
        [],
    ),
]


def rows(text):
    select = catalog.parse(text, Limits())
    _, batches = catalog.prepare(text, select, [], VIEW, Cancellation())
    return list(zip(*(column.to_pylist() for column in next(batches).columns), strict=True))


@pytest.mark.parametrize("text", STANDARD)
def test_standard_sql_means_what_it_means_in_duckdb(text):
    with duckdb.connect() as judge:
        for name, columns in (
            ("pg_class", "oid INT, relname TEXT, relnatts INT"),
            ("pg_attribute", "attrelid INT, attname TEXT, attnum INT, attnotnull BOOL"),
        ):
            listed = [column.split()[0] for column in columns.split(",")]
            judge.execute(f"CREATE TABLE {name} ({columns})")
            for row in rows(f"SELECT {', '.join(listed)} FROM {name}"):
                judge.execute(f"INSERT INTO {name} VALUES {row}")
        assert rows(text) == judge.sql(text).fetchall() != []


@pytest.mark.parametrize(("text", "expected"), POSTGRESQLS)
def test_postgresqls_own_spellings_are_understood(text, expected):
    assert rows(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "SELECT user, version FROM meter",
        "SELECT 'pg_catalog.pg_class'",
        "SELECT * FROM pg_of_my_own JOIN pg_class ON true",
        "SELECT * FROM system.tables",
    ],
)
def test_other_queries_are_left_to_kalends(text):
    assert catalog.parse(text, Limits()) is None


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("SELECT pg_read_file('pyproject.toml')", errors.SemanticError),
        ("SELECT * FROM pg_class, read_csv('pyproject.toml')", errors.SemanticError),
        ("SELECT * FROM pg_catalog.pg_shadow", errors.NotFoundError),
        ("SELECT count(*) FROM pg_class, generate_series(1, 1000000000000)", errors.LimitError),
        ("SELECT version()" + "".join([" || user"] * 9_000), errors.LimitError),
        ("SELECT " + "replace(" * 9 + "user" + ", 'a', 'aaaaaaaaaa')" * 9, errors.LimitError),
    ],
    ids=lambda value: str(value)[:50],
)
def test_it_reaches_nothing_else_and_its_work_is_bounded(text, error, monkeypatch):
    monkeypatch.setattr(expressions, "MAX_STEPS", 200_000)
    with pytest.raises(error):
        rows(text)


@pytest.mark.slow
def test_fuzzed_queries_and_commands_are_answered_or_refused(monkeypatch):
    monkeypatch.setattr(expressions, "MAX_STEPS", 20_000)
    chance, answered = random.Random(0), 0
    texts = [*STANDARD, *(text for text, _ in POSTGRESQLS)]
    texts += ["BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL TIME ZONE -5; FETCH 2 IN c"]
    for _ in range(4_000):
        with suppress(errors.Error):
            for _, text in commands.split(mutated(chance, texts)):
                if statement.read(text, Limits()).catalog_query:
                    answered += bool(rows(text))
    assert answered > 100
