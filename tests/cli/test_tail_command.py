import json
import subprocess

import pytest

from tests.cli.pseudo_terminal import Terminal
from tests.cluster.harness import KALENDS, TIMEOUT_S
from tests.frontend.test_changelogs import changes, read, start


@pytest.fixture
def tail(standalone, database):
    start(database)
    read(database, (1, "a", 5))
    return ["tail", "daily", "--url", standalone.http, "--db", database.name]


def test_a_terminal_shows_each_change_as_it_comes_until_ctrl_c(tail, database):
    with Terminal(*tail) as terminal:
        terminal.expect("+I  2024-01-01T00:00:00Z")
        read(database, (1, "a", 77))
        terminal.expect("+U")
        terminal.type("\x03")
        assert terminal.wait() == 0


def test_a_pipe_gets_an_object_a_line_from_a_cursor_until_it_is_closed(tail, database):
    [[*_, cursor]] = changes(database)
    command = [*KALENDS, *tail, "--format", "json", "--mode", "upsert", "--since", cursor]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            read(database, (1, "a", 6))
            row = json.loads(process.stdout.readline())
            assert (row["op"], row["site"], row["kwh"]) == ("+U", "a", 6)
            process.stdout.close()
            read(database, (1, "a", 7))
            assert (process.wait(TIMEOUT_S), process.stderr.read()) == (0, b"")
        finally:
            process.kill()
