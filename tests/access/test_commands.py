"""`import`, `shell` and `tail`, on a cluster that has users."""

from tests.access.rig import account
from tests.cli.pseudo_terminal import Terminal
from tests.cluster.harness import run_kalends


def test_an_import_takes_the_rights_of_whoever_signs_in(admin):
    reader, writer = account(admin, "READ"), account(admin, "READ", "WRITE")
    command = ["import", "-", "--table", "meter", "--url", admin.http, "--db", admin.name]
    content = "time,site,kwh\n2024-01-01,b,2\n"
    refused = run_kalends(*command, stdin=content, KALENDS_TOKEN=reader.token)
    assert (refused.returncode, "FORBIDDEN" in refused.stderr) == (1, True)
    done = run_kalends(
        *command, "--user", writer.name, stdin=content, KALENDS_PASSWORD=writer.password
    )
    assert done.returncode == 0, done.stderr
    assert admin.sql("SELECT sum(kwh) FROM meter") == [[3]]


def test_the_shell_asks_for_a_password_once(admin, tmp_path):
    user = account(admin, "READ")
    flags = ["--url", admin.http, "--db", admin.name, "--history", tmp_path / "history"]
    with Terminal("shell", "--user", user.name, *flags) as terminal:
        terminal.expect(f"Password for {user.name}: ")
        terminal.type(f"{user.password}\r")
        terminal.expect_prompt()
        terminal.type(f"USE {admin.name}; SELECT kwh + 41 FROM meter;\r")
        terminal.expect("(1 row)")


def test_tail_follows_with_a_token_until_its_right_is_revoked(admin, monkeypatch):
    admin.sql("CREATE DYNAMIC TABLE total FRESHNESS 1s AS SELECT sum(kwh) AS kwh FROM meter")
    user = account(admin, "READ")
    monkeypatch.setenv("KALENDS_TOKEN", user.token)
    with Terminal("tail", "total", "--url", admin.http, "--db", admin.name) as terminal:
        terminal.expect("+I")
        admin.sql(f"REVOKE READ ON {admin.name} FROM {user.name}")
        terminal.expect("FORBIDDEN")
        assert terminal.wait() == 1
