"""The shell as a person uses it, through a pseudo-terminal."""

import stat

import pytest

from tests.cli.pseudo_terminal import Terminal
from tests.cluster.harness import wait_for

UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"


@pytest.fixture
def shell(standalone, tmp_path):
    flags = ["--url", standalone.http, "--history", tmp_path / "history"]
    return lambda database="public": Terminal("shell", "--db", database, *flags)


def enter(terminal, keys, answer):
    terminal.expect_prompt()
    terminal.type(keys)
    terminal.expect(answer)


def test_a_session_keeps_its_database_and_settings_and_outlives_errors(shell, database):
    database.write("readings,site=a kilowatts=1.5 0")
    with shell() as terminal:
        enter(terminal, f"USE {database.name};\r", "Time: ")
        enter(terminal, "SET time_zone = 'Mars';\r", "Unknown time zone")
        enter(terminal, "SET time_zone = 'Asia/Tokyo';\r", "Time: ")
        enter(terminal, "SELECT time, ';'\rFROM readings\r;\r", "1970-01-01T09:00:00+09:00")
        enter(terminal, "SELECT 100 * kilo\t", "watts")
        terminal.type(" FROM rea\t")
        terminal.expect("dings")
        terminal.type(";\r")
        terminal.expect("150.0")
        enter(terminal, "\\d readings\r", "DOUBLE")
        terminal.expect_prompt()
        terminal.type(CTRL_D)
        assert terminal.wait() == 0


def test_ctrl_c_cancels_the_query_on_the_server_and_the_shell_goes_on(shell, database):
    database.write("\n".join(f"m v={n % 7}i {n}" for n in range(4_000)))
    listed = "SELECT id FROM system.queries WHERE query LIKE 'SELECT sum(a.v%'"
    with shell(database.name) as terminal:
        for _ in range(2):
            terminal.expect_prompt()
            terminal.type("SELECT sum(a.v * b.v * c.v * d.v) FROM m a, m b, m c, m d;\r")
            wait_for(lambda: database.sql(listed), "the query to start")
            terminal.type(CTRL_C)
            terminal.expect("Cancelled")
            wait_for(lambda: not database.sql(listed), "the query to end")
        enter(terminal, "SELECT 'never sent" + CTRL_C, "\n")
        enter(terminal, "SELECT count(*) + 1 FROM m;\r", "4001")


def test_history_outlasts_the_shell_and_holds_no_password(shell, tmp_path):
    with shell() as terminal:
        enter(terminal, "SELECT 6 * 7;\r", "(1 row)")
        enter(terminal, "alter user nobody\rpasword 'hunter2';\r", "SYNTAX")
        enter(terminal, "exit\r", "\n")
        assert terminal.wait() == 0
    history = tmp_path / "history"
    assert "hunter2" not in history.read_text()
    assert stat.S_IMODE(history.stat().st_mode) == 0o600
    with shell() as terminal:
        enter(terminal, "", "public>")
        terminal.type(UP + UP)
        terminal.expect("6 * 7")
