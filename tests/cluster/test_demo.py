import os
import re
import shlex
import signal
import subprocess

import pytest

from tests.cluster.harness import KALENDS, is_alive, run_kalends, wait_for


@pytest.fixture
def demo(tmp_path):
    """The demo, with `tmp_path` as its place for temporary files, and its six nodes' pids."""
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    def pids():
        assert process.poll() is None, process.communicate()
        texts = [path.read_text() for path in tmp_path.glob("*/*.pid")]
        return len(texts) == 6 and all(texts) and list(map(int, texts))

    with subprocess.Popen([*KALENDS, "demo"], env=environment, **pipes) as process:
        try:
            yield process, wait_for(pids, "the demo's nodes")
        finally:
            process.terminate()


def test_the_demo_shows_rollups_a_repair_and_an_adjustment_and_leaves_nothing(demo, tmp_path):
    process, pids = demo
    shown, complaints = process.communicate()
    assert (process.returncode, complaints) == (0, "")
    assert len(re.findall(r"^\S+:\d\d\+0[12]:00 +\d+ +\d+\.\d{3}$", shown, re.MULTILINE)) == 4
    assert re.search(r"^2024-03-01T00:00:00\+01:00 +bakery +743 ", shown, re.MULTILINE)
    assert re.search(r"^2024-10-01T00:00:00\+02:00 +bakery +745 ", shown, re.MULTILINE)
    march = re.findall(r"^([+-]U) +2024-03-01\S+ +bakery +(\d+) ", shown, re.MULTILINE)
    assert march == [("-U", "743"), ("+U", "744")]
    assert "corrected by 100.000 kWh" in shown
    (repaired,) = re.findall(r"^\+U .* (\S+)$", shown, re.MULTILINE)
    assert f"March stays at {repaired} kWh" in shown
    assert re.search(r"^2024-03-01T00:00:00\+01:00 +bakery +1 +25\.000$", shown, re.MULTILINE)
    assert not any(map(is_alive, pids))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=lambda number: number.name)
def test_an_interrupted_demo_leaves_no_process_or_file(demo, number, tmp_path):
    process, pids = demo
    process.send_signal(number)
    assert "interrupted" in process.communicate()[1]
    assert process.returncode == 1
    assert not any(map(is_alive, pids))
    assert not list(tmp_path.iterdir())


def test_the_commands_that_a_kept_demo_suggests_work(tmp_path):
    shown = run_kalends("demo", "--keep", TMPDIR=str(tmp_path)).stdout
    (folder,) = tmp_path.iterdir()
    try:
        commands = re.findall(r"^  kalends (.*?)(?: &&.*)?$", shown, re.MULTILINE)
        done = [run_kalends(*shlex.split(command)) for command in commands]
    finally:
        run_kalends("cluster", "down", "--dir", folder)
    assert [each.returncode for each in done] == [0] * 4
    assert re.search(r"^2024-03-31T00:00:00\+01:00 +23 ", done[0].stdout, re.MULTILINE)
