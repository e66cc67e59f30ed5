"""Files that hold users' rows are closed to other accounts, and temporary ones end with a kill."""

import os
import subprocess
import sys
from contextlib import suppress

import psutil

from kalends_cli.shell.history import open_history
from tests.cluster.harness import KALENDS, run_kalends, wait_for

# Sorts more than the engine may hold, and stops with the first rows of the answer in hand.
SPILLING = """
import sys, pyarrow as pa
from kalends_common import engine
engine.limit_memory(100 << 20)
sql = "SELECT repeat('x', 200) || range AS k FROM range(700000) ORDER BY hash(range)"
batches = engine.EngineCursor().run(sql, {}, pa.schema({"k": pa.string()}))
print(len(next(batches)), flush=True)
sys.stdin.read()
"""


def start(command, temporary, cwd=None):
    environment = os.environ | {"TMPDIR": str(temporary)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, env=environment, cwd=cwd, umask=0o022, **pipes)


def files_in(folder):
    return [name for _, _, names in os.walk(folder) for name in names]


def is_private(path):
    return not path.stat().st_mode & 0o077


def test_a_spill_is_private_and_ends_with_a_kill(tmp_path):
    with start([sys.executable, "-c", SPILLING], tmp_path) as process:
        assert process.stdout.readline()
        assert files_in(tmp_path)
        assert all(map(is_private, tmp_path.iterdir()))
        process.kill()
    wait_for(lambda: not list(tmp_path.iterdir()), "the spill to go")


def test_what_an_import_left_in_a_power_cut_goes_with_the_next_one(standalone, database, tmp_path):
    temporary = tmp_path / "temporary"
    temporary.mkdir()
    flags = ["import", "-", "--url", standalone.http, "--db", database.name, "--table", "t"]
    with start([*KALENDS, *flags], temporary) as cut:
        wait_for(lambda: files_in(temporary), "the copy of standard input")
        for process in [*psutil.Process(cut.pid).children(), cut]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    rows = "time,v\n2024-01-01,1\nnever,2\n2024-01-03,3\n"
    done = run_kalends(*flags, "--skip-bad-rows", stdin=rows, cwd=tmp_path, TMPDIR=str(temporary))
    assert not list(temporary.iterdir()), done.stderr
    assert is_private(tmp_path / "stdin.bad.csv")


def test_a_folder_in_use_is_not_taken_for_abandoned(tmp_path, monkeypatch):
    from kalends_common.files.scratch import scratch_folder

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with scratch_folder("a") as first, scratch_folder("b"):
        assert first.is_dir()


def test_a_kill_removes_its_own_folder_and_no_other_whatever_the_path_holds(tmp_path):
    here = tmp_path / "-a $(echo c) 'b\"\n"
    kept = [here / "kalends-my-notes.scratch", tmp_path / "-a"]
    for folder in kept:
        folder.mkdir(parents=True)
    holding = (
        "from kalends_common.files.scratch import scratch_folder\n"
        "with scratch_folder('a'): input('made\\n')"
    )
    with start([sys.executable, "-c", holding], ".", cwd=here) as process:
        assert process.stdout.readline()
        assert len(list(here.iterdir())) == 2
        process.kill()
    wait_for(lambda: len(list(here.iterdir())) < 2, "the folder to go", 30)
    assert set(tmp_path.rglob("*")) == {here, *kept}


def test_a_machine_without_a_shell_still_has_scratch_folders(tmp_path, monkeypatch):
    from kalends_common.files.scratch import scratch_folder

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("kalends_common.files.scratch._SHELL", str(tmp_path / "missing"))
    with scratch_folder("a") as folder:
        assert is_private(folder)
    assert not folder.exists()


def test_the_shells_history_is_made_private_and_keeps_no_token(tmp_path):
    path = tmp_path / "history"
    path.touch(0o644)
    history = open_history(path)
    history.append_string("SELECT 1;")
    history.append_string(f"DROP TOKEN 'kalends_{'a' * 12}_{'b' * 48}';")
    assert "SELECT 1" in path.read_text()
    assert "bbbb" not in path.read_text()
    assert is_private(path)
