"""A forked process is what a new interpreter would be, in each way that other tests rely on."""

import os
import signal
import subprocess

import pytest

from tests.cluster import processes
from tests.cluster.harness import TIMEOUT_S

ECHO = """
import atexit, os, sys
atexit.register(print, "at exit", file=sys.stderr)
print(sys.argv[1:], os.environ["GIVEN"], os.getcwd(), len(sys.stdin.read()))
sys.exit(3)
"""


def run_python(code, *arguments, stdin="", cwd=None, **environment):
    command = [*processes.PYTHON, "-c", code, *arguments]
    env = os.environ | environment
    return processes.run(command, stdin_text=stdin, env=env, cwd=cwd, timeout_s=TIMEOUT_S)


def test_a_process_has_its_own_arguments_environment_folder_streams_and_exit(tmp_path):
    done = run_python(ECHO, "a b", stdin="x" * 1_000_000, cwd=tmp_path, GIVEN="yes")
    assert done.stdout == f"['a b'] yes {tmp_path.resolve()} 1000000\n"
    assert (done.returncode, done.stderr) == (3, "at exit\n")


def test_a_running_process_is_polled_without_waiting_and_its_signal_is_its_status(tmp_path):
    command = [*processes.PYTHON, "-c", "import signal; signal.pause()"]
    with (tmp_path / "log").open("wb") as log:
        process = processes.start(command, stdout=log, stderr=log)
    try:
        assert process.poll() is None
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0)
    finally:
        process.kill()
    assert process.wait(TIMEOUT_S) == process.wait() == -signal.SIGKILL


def test_a_variable_that_python_reads_at_startup_takes_effect():
    done = run_python("import sys; print(sys.flags.optimize)", PYTHONOPTIMIZE="2")
    assert done.stdout == "2\n"
