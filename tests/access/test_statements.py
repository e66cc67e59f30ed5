"""What each statement and system table asks of a user."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from kalends.errors import (
    AlreadyExistsError,
    CancelledError,
    Error,
    ForbiddenError,
    NotFoundError,
    SemanticError,
    UnauthenticatedError,
)
from kalends_common.catalog.scram import Verifier
from tests.access.rig import ADMIN_PASSWORD, account, basic, unique
from tests.cluster.harness import Database, wait_for

ROLLUP = "BEGIN SELECT count(kwh) AS n INTO {} FROM meter GROUP BY({}) END"
GRANTS = ("READ", "WRITE", "READ, WRITE", "ADMIN")
READERS, WRITERS = ("READ", "READ, WRITE", "ADMIN"), ("WRITE", "READ, WRITE", "ADMIN")
BOTH, MANAGERS, NOBODY = ("READ, WRITE", "ADMIN"), ("ADMIN",), ()

# In an order in which each can succeed. {own} is a name that only this user's statements use.
ALLOWED = {
    "SELECT * FROM meter": READERS,
    "SELECT 1 WHERE EXISTS (SELECT 1 FROM meter)": READERS,
    "EXPLAIN SELECT * FROM meter": READERS,
    "SHOW TABLES": READERS,
    "DESCRIBE meter": READERS,
    "SHOW CREATE TABLE meter": READERS,
    "SHOW CQS": READERS,
    "SELECT * FROM system.files": READERS,
    "SELECT * FROM cq_schedule('monthly', 0, 1)": READERS,
    "INSERT INTO meter (time, kwh) VALUES ('2024-01-01', 1)": WRITERS,
    "CREATE TABLE t_{own} (v BIGINT)": WRITERS,
    "ALTER TABLE meter ADD COLUMN c_{own} BIGINT": WRITERS,
    "INSERT INTO meter (time, site) SELECT time, site FROM meter": BOTH,
    "SELECT time, site, kwh INTO copy_{own} FROM meter": BOTH,
    "DELETE FROM meter WHERE site = 'none'": BOTH,
    f"CREATE CQ q_{{own}} {ROLLUP.format('r_{own}', '1mo')}": BOTH,
    "REFRESH CQ monthly FROM '2024-01-01' TO '2024-02-01'": BOTH,
    "EXPLAIN CQ monthly": READERS,
    "SELECT * FROM live('months')": READERS,
    "SELECT * FROM adjustments('months')": READERS,
    "SELECT * FROM months FOR SYSTEM_TIME AS OF now()": READERS,
    "CLOSE CQ q_{own} UNTIL '2020-01-01'": BOTH,
    "CLOSE CQ monthly UNTIL '2020-01-01'": MANAGERS,
    "REOPEN CQ monthly FROM '2020-01-01'": MANAGERS,
    f"ALTER CQ monthly FROM '2200-01-01' {ROLLUP.format('months', '1mo')}": MANAGERS,
    "DROP CQ q_{own}": BOTH,
    "DROP CQ monthly": MANAGERS,
    "SELECT * FROM changes('total')": READERS,
    "SHOW DYNAMIC TABLES": READERS,
    "EXPLAIN DYNAMIC TABLE total": READERS,
    "CREATE DYNAMIC TABLE d_{own} AS SELECT count(*) AS n FROM meter": BOTH,
    "REFRESH DYNAMIC TABLE total": BOTH,
    "DROP DYNAMIC TABLE d_{own}": BOTH,
    "DROP DYNAMIC TABLE total": MANAGERS,
    "ALTER TABLE meter SET (ttl = NULL)": MANAGERS,
    "FLUSH": MANAGERS,
    "COMPACT meter": MANAGERS,
    "DROP TABLE meter": MANAGERS,
    "GRANT READ ON {db} TO {own}": MANAGERS,
    "REVOKE READ ON {db} FROM {own}": MANAGERS,
    "GRANT READ ON * TO {own}": NOBODY,
    "GRANT READ ON public TO {own}": NOBODY,
    "CREATE DATABASE d_{own}": NOBODY,
    "CREATE DATABASE IF NOT EXISTS d_{own}": NOBODY,
    "CREATE DATABASE IF NOT EXISTS {db}": GRANTS,
    "CREATE USER u_{own}": NOBODY,
    "ALTER USER admin PASSWORD 'mine now'": NOBODY,
    "CREATE TOKEN FOR admin": NOBODY,
    "DROP USER {own}": NOBODY,
    "SHOW NODES": NOBODY,
    "RETIRE NODE nowhere": NOBODY,
    "REMOVE NODE nowhere": NOBODY,
    "DROP DATABASE {db}": MANAGERS,
}


def is_allowed(db, statement):
    try:
        db.sql(statement)
    except ForbiddenError:
        return False
    return True


def test_each_statement_needs_just_its_rights(admin):
    admin.sql(f"CREATE CQ monthly {ROLLUP.format('months', '1mo')}")
    admin.sql("CREATE DYNAMIC TABLE total AS SELECT sum(kwh) AS kwh FROM meter")
    accounts = {grant: account(admin, grant) for grant in GRANTS}
    stranger = account(admin)
    for statement, allowed in ALLOWED.items():
        for db in (stranger.db, replace(stranger.db, name="public")):
            assert not is_allowed(db, statement.format(own=stranger.name, db=admin.name)), statement
        for grant, user in accounts.items():
            text = statement.format(own=user.name, db=admin.name)
            assert is_allowed(user.db, text) == (grant in allowed), (grant, statement)


def test_a_cached_plan_and_a_name_in_another_database_are_checked_too(admin):
    user, query = account(admin, "READ ON public"), f"SELECT kwh FROM {admin.name}.meter"
    outside = replace(user.db, name="public")
    assert replace(admin, name="public").sql(query) == [[1]]
    assert not is_allowed(outside, query)
    admin.sql(f"GRANT READ ON {admin.name} TO {user.name}")
    assert outside.sql(query) == [[1]]
    assert not is_allowed(outside, f"SELECT kwh INTO {admin.name}.copy FROM {admin.name}.meter")
    assert not is_allowed(outside, f"DROP TABLE {admin.name}.meter")


def test_a_change_holds_on_every_frontend_once_it_is_acknowledged(admin, guarded):
    user = account(admin, "READ")
    elsewhere = replace(user.db, http=guarded.node("frontend-2").http)
    assert elsewhere.sql("SELECT kwh FROM meter") == [[1]]
    admin.sql(f"REVOKE READ ON {admin.name} FROM {user.name}")
    assert not is_allowed(elsewhere, "SELECT kwh FROM meter")
    admin.sql(f"ALTER USER {user.name} PASSWORD 'another'")
    with pytest.raises(UnauthenticatedError):
        elsewhere.sql("SELECT 1")
    renewed = replace(elsewhere, name="public", authorization=basic(user.name, "another"))
    assert renewed.sql("SELECT 1") == [[1]]
    admin.sql(f"DROP USER {user.name}")
    for db in (renewed, user.with_token):
        with pytest.raises(UnauthenticatedError):
            db.sql("SELECT 1")


def test_a_database_without_rights_looks_like_one_that_does_not_exist(admin):
    db, near = replace(account(admin).db, name="public"), admin.name[:-1]
    with pytest.raises(ForbiddenError) as there:
        db.sql(f"SELECT * FROM {admin.name}.meter")
    with pytest.raises(ForbiddenError) as missing:
        db.sql(f"SELECT * FROM {near}.meter")
    assert there.value.message.replace(admin.name, near) == missing.value.message


def test_no_system_table_shows_what_a_user_may_not_see(admin):
    admin.sql(f"CREATE CQ monthly {ROLLUP.format('months', '1mo')}")
    admin.sql("FLUSH")
    other, user = account(admin, "READ"), account(admin, "READ ON public")
    db = replace(user.db, name="public")
    with pytest.raises(NotFoundError) as listing:
        db.sql("SELECT * FROM system.nothing")
    tables = re.findall(r"\w+\.\w+", listing.value.message.partition("Use")[2])
    assert {"system.tables", "system.tokens", "information_schema.columns"} < set(tables)
    for table in tables:
        if is_allowed(db, f"SELECT * FROM {table}"):
            shown = str(db.sql(f"SELECT * FROM {table}"))
            assert not any(name in shown for name in (admin.name, other.name, "monthly")), table
    assert db.sql("SHOW DATABASES") == [["public"]]
    assert db.sql("SHOW USERS") == [[user.name, False, True, 1]]
    assert db.sql("SHOW GRANTS") == [[user.name, "public", "READ"]]
    assert other.db.sql("SELECT name FROM system.tables ORDER BY 1") == [["meter"], ["months"]]


def test_a_user_sees_and_kills_only_their_own_queries(admin):
    owner, other = account(admin, "READ"), account(admin, "ADMIN")
    admin.write("\n".join(f"big v={n} {n}" for n in range(2_000)))
    slow = "SELECT sum(a.v * b.v * c.v * d.v) FROM big a, big b, big c, big d"
    listed = "SELECT id, user FROM system.queries WHERE query LIKE 'SELECT sum(a.v%'"
    with ThreadPoolExecutor(1) as threads:
        running = threads.submit(owner.db.sql, slow, query_timeout="60s")
        ((id_, user),) = wait_for(lambda: admin.sql(listed), "the query to be listed")
        assert user == owner.name
        assert other.db.sql(listed) == []
        with pytest.raises(NotFoundError):
            other.db.sql(f"KILL QUERY '{id_}'")
        owner.db.sql(f"KILL QUERY '{id_}'")
        with pytest.raises(CancelledError, match="KILL"):
            running.result()


def test_a_continuous_query_runs_with_its_creators_rights(admin):
    user = account(admin, "READ, WRITE")
    user.db.sql(f"CREATE CQ q {ROLLUP.format('seconds', '1s')}")

    def last_error():
        return admin.sql("SELECT last_error FROM system.continuous_queries")[0][0] or ""

    for right in ("READ", "WRITE"):
        admin.sql(f"REVOKE {right} ON {admin.name} FROM {user.name}")
        wait_for(lambda: f"lacks {right}" in last_error(), "a run to be refused")  # noqa: B023
        admin.sql(f"GRANT {right} ON {admin.name} TO {user.name}")
    wait_for(lambda: not last_error(), "a run to succeed")


def test_a_dynamic_table_is_refreshed_with_its_creators_rights(admin):
    user = account(admin, "READ, WRITE")
    user.db.sql("CREATE DYNAMIC TABLE total AS SELECT sum(kwh) AS kwh FROM meter")
    for right in ("READ", "WRITE"):
        admin.sql(f"REVOKE {right} ON {admin.name} FROM {user.name}")
        admin.write("meter,site=b kwh=1")
        with pytest.raises(ForbiddenError, match=f"{user.name}. lacks {right}"):
            admin.sql("REFRESH DYNAMIC TABLE total")
        admin.sql(f"GRANT {right} ON {admin.name} TO {user.name}")
    admin.sql("REFRESH DYNAMIC TABLE total")
    assert admin.sql("SELECT kwh FROM total") == [[3]]


def test_users_manage_their_own_credentials_but_not_with_a_token(admin):
    user = account(admin, "READ")
    for statement in (f"CREATE TOKEN FOR {user.name}", f"ALTER USER {user.name} PASSWORD 'x'"):
        assert not is_allowed(user.with_token, statement)
    ((second,),) = user.db.sql(f"CREATE TOKEN FOR {user.name}")
    (first_id, *_), _ = user.db.sql("SHOW TOKENS")
    assert not is_allowed(account(admin, "ADMIN").db, f"DROP TOKEN '{first_id}'")
    user.db.sql(f"DROP TOKEN '{first_id}'")
    with pytest.raises(UnauthenticatedError):
        user.with_token.sql("SELECT 1")
    assert replace(user.db, authorization=f"Bearer {second}").sql("SELECT 1") == [[1]]
    admin.sql(f"DROP TOKEN '{second}'")
    assert user.db.sql("SHOW TOKENS") == []


def test_a_database_made_again_under_its_name_inherits_no_grant(admin):
    user = account(admin, "ADMIN")
    admin.sql(f"DROP DATABASE {admin.name}")
    admin.sql(f"CREATE DATABASE {admin.name}")
    assert not is_allowed(user.db, "SHOW TABLES")
    assert replace(user.db, name="public").sql("SHOW GRANTS") == []


def test_a_password_may_be_given_as_its_verifier(admin):
    name, verifier = unique("user"), Verifier.of("plain", iterations=4_096).spelled()
    admin.sql(f"CREATE USER {name} WITH PASSWORD '{verifier}';")
    assert Database(admin.http, "public", basic(name, "plain")).sql("SELECT 1") == [[1]]
    with pytest.raises(UnauthenticatedError):
        Database(admin.http, "public", basic(name, verifier)).sql("SELECT 1")


def test_a_revoke_that_leaves_the_right_says_so(admin):
    user = account(admin, "READ", "READ ON *")
    (warning,) = admin.reply(f"REVOKE READ ON DATABASE {admin.name} FROM {user.name}")["warnings"]
    assert "still has READ" in warning


@pytest.mark.parametrize(
    ("statement", "kind", "words"),
    [
        ("DROP USER admin", SemanticError, "only administrator"),
        ("REVOKE ADMIN ON * FROM admin", SemanticError, "only administrator"),
        ("CREATE USER ADMIN", AlreadyExistsError, '"admin" exists'),
        ('CREATE USER "a:b"', SemanticError, "colon"),
        ("CREATE USER a PASSWORD ''", SemanticError, "column 24"),
        ("CREATE USER a PASSWORD $1", SemanticError, "must be a string"),
        ("CREATE USER a PASSWORD 'SCRAM-SHA-256$1:x'", SemanticError, "verifier"),
        ("GRANT READ ON nowhere TO admin", NotFoundError, "no database"),
        ("GRANT READ ON public TO nobody", NotFoundError, "no user"),
        ("DROP TOKEN 'none'", NotFoundError, "SHOW TOKENS"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(statement, kind, words, admin):
    with pytest.raises(kind, match=words):
        admin.sql(statement)


def test_no_secret_reaches_an_error_a_file_or_a_command_line(admin, guarded):
    user, password = account(admin, "READ"), unique("hidden")
    for statement in (
        f"CREATE USER a PASSWORD {password}",
        f'CREATE USER a PASSWORD "{password}"',
        f"CREATE USER a '{password}'",
        f"CREATE USER a PASSWORD 'it'{password}'s'",
        f"ALTER USER nobody PASSWORD '{password}'",
        f"CREATE USER {user.name} PASSWORD '{password}'",
        f"DROP TOKEN {password}",
        f"DROP TOKEN '{password}'",
    ):
        with pytest.raises(Error) as refusal:
            admin.sql(statement)
        assert password not in refusal.value.message
    with pytest.raises(UnauthenticatedError) as refusal:
        replace(admin, authorization=basic(password, password)).sql("SELECT 1")
    assert password not in refusal.value.message
    listing = f"SELECT query FROM system.queries -- ALTER USER a PASSWORD '{password}'"
    assert password not in str(admin.sql(listing))

    secret_file = guarded.folder / "cluster.secret"
    assert secret_file.stat().st_mode & 0o077 == 0
    secrets = [password, user.password, user.token, ADMIN_PASSWORD, secret_file.read_text().strip()]
    files = [path for path in guarded.folder.rglob("*") if path.is_file() and path != secret_file]
    assert {"frontend-1.log", "cluster.json", "journal"} < {path.name for path in files}
    for path in files:
        with suppress(FileNotFoundError):
            held = path.read_bytes()
            assert not any(secret.encode() in held for secret in secrets), path


OWNERS = "SELECT q.owner, d.owner FROM system.continuous_queries q, system.dynamic_tables d"


def with_rollups(admin):
    """A user who owns the continuous query `q` and the dynamic table `total`."""
    user = account(admin, "READ, WRITE")
    user.db.sql("CREATE CQ q BEGIN SELECT count(kwh) AS n INTO seconds FROM meter GROUP BY(1s) END")
    user.db.sql("CREATE DYNAMIC TABLE total AS SELECT sum(kwh) AS kwh FROM meter")
    return user


def test_a_user_is_dropped_only_once_their_rollups_are_given_away_and_those_go_on(admin):
    user, heir = with_rollups(admin), account(admin, "READ, WRITE")
    named = f'continuous query "q" in "{admin.name}", dynamic table "total" in "{admin.name}"'
    with pytest.raises(SemanticError, match=named):
        admin.sql(f"DROP USER IF EXISTS {user.name}")
    assert admin.sql(OWNERS) == [[user.name, user.name]]

    def last_error():
        return admin.sql("SELECT last_error FROM system.continuous_queries")[0][0]

    admin.sql(f"REVOKE READ ON {admin.name} FROM {user.name}")
    wait_for(last_error, "a run to be refused")
    admin.sql(f"ALTER CONTINUOUS QUERY q OWNER TO {heir.name}")
    with pytest.raises(SemanticError, match=r'user: dynamic table "total"'):
        admin.sql(f"DROP USER {user.name}")
    admin.sql(f"ALTER DYNAMIC TABLE total OWNER TO {heir.name}")
    admin.sql(f"DROP USER {user.name}")

    assert admin.sql(OWNERS) == [[heir.name, heir.name]]
    wait_for(lambda: not last_error(), "a run to succeed")
    admin.write("meter,site=b kwh=2")
    admin.sql("REFRESH DYNAMIC TABLE total")
    assert admin.sql("SELECT kwh FROM total") == [[3]]
    heir.db.sql("DROP CQ q")
    heir.db.sql("DROP DYNAMIC TABLE total")
    admin.sql(f"DROP USER {heir.name}")


def test_only_an_administrator_of_the_cluster_puts_anothers_rights_to_work(admin):
    user, manager, reader = with_rollups(admin), account(admin, "ADMIN"), account(admin, "READ")
    for what in ("CQ q", "DYNAMIC TABLE total"):
        for db, to in ((user.db, "admin"), (user.db, user.name), (manager.db, "admin")):
            with pytest.raises(ForbiddenError, match="lacks ADMIN"):
                db.sql(f"ALTER {what} OWNER TO {to}")
        with pytest.raises(ForbiddenError, match=f"{reader.name}. lacks WRITE"):
            admin.sql(f"ALTER {what} OWNER TO {reader.name}")
        with pytest.raises(NotFoundError, match="no user"):
            admin.sql(f"ALTER {what} OWNER TO nobody")
        with pytest.raises(ForbiddenError):
            replace(manager.db, name="public").sql(f"ALTER {what} OWNER TO {manager.name}")
        manager.db.sql(f"ALTER {what} OWNER TO {manager.name}")
    assert admin.sql(OWNERS) == [[manager.name, manager.name]]
