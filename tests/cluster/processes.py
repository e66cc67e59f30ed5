"""Starts the processes of Kalends for tests, by forking `fork_server.py` wherever that is faithful.

Set `FRESH_PROCESSES=1` to start a new interpreter for each instead, as a user does.
"""

import atexit
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

PYTHON = [sys.executable, "-P"]
START_EVENT = "tests.start_process"
"""The audit event that says a test is about to start a process. A quick run skips that test."""

_READ_AT_STARTUP = ("PYTHON", "LANG", "LC_", "TZ", "GRPC_", "ARROW_")
"""The prefixes of the variables that the interpreter and its libraries read only as they load."""
_FIRST_ENVIRONMENT = dict(os.environ)
_STARTING_SERVER = threading.Lock()


def start(command, *, stdin=None, stdout, stderr, env=None, cwd=None, start_new_session=False):
    """Starts a command as `subprocess.Popen` does. Its output must go to open files."""
    command, env = list(map(str, command)), dict(os.environ if env is None else env)
    launch = ForkedProcess if _can_fork(command, env) else subprocess.Popen
    with Path(os.devnull).open("rb") as nothing:
        return launch(
            command,
            stdin=nothing if stdin in (None, subprocess.DEVNULL) else stdin,
            stdout=stdout,
            stderr=stderr,
            env=env,
            cwd=cwd,
            start_new_session=start_new_session,
        )


def run(command, *, stdin_text, env, cwd, timeout_s):
    """Runs a command to its end, with pipes for its streams, and returns a `CompletedProcess`."""
    with ExitStack() as held:
        stdin, feeder = _pipe(held)
        shown, stdout = _pipe(held)
        complaints, stderr = _pipe(held)
        with stdin, stdout, stderr:
            process = start(command, stdin=stdin, stdout=stdout, stderr=stderr, env=env, cwd=cwd)
        threads = held.enter_context(ThreadPoolExecutor())
        held.callback(process.kill)
        threads.submit(_feed, feeder, stdin_text)
        outputs = [threads.submit(pipe.read) for pipe in (shown, complaints)]
        status = process.wait(timeout_s)
        return subprocess.CompletedProcess(command, status, *(each.result() for each in outputs))


class ForkedProcess:
    """A child of the fork server, with as much of `subprocess.Popen` as the tests use."""

    def __init__(self, args, *, stdin, stdout, stderr, env, cwd, start_new_session):
        sys.audit(START_EVENT, args)
        self.args, self.returncode = args, None
        self._reading = threading.Lock()
        request = {
            "command": args,
            "environment": env,
            "cwd": str(Path(cwd or ".").resolve()),
            "start_new_session": start_new_session,
        }
        with _STARTING_SERVER:
            self._server, control = _fork_server()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                descriptors = [each.fileno() for each in (theirs, stdin, stdout, stderr)]
                socket.send_fds(control, [b"."], descriptors)
            with suppress(ConnectionError):  # The read below says why.
                ours.sendall(f"{json.dumps(request)}\n".encode())
            # Unbuffered, so that `select` sees a status that came right behind the pid.
            self._replies = ours.makefile("rb", buffering=0)
        self.pid = self._read_number()

    def poll(self):
        with self._reading:
            if self.returncode is None and self._has_reply(timeout_s=0):
                self.returncode = self._read_number()
                self._replies.close()
        return self.returncode

    def wait(self, timeout=None):
        with suppress(ValueError):  # The connection is closed once the status has been read.
            self._has_reply(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired(self.args, timeout)
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _has_reply(self, timeout_s):
        poller = select.poll()
        poller.register(self._replies, select.POLLIN)
        return bool(poller.poll(None if timeout_s is None else timeout_s * 1_000))

    def _read_number(self):
        with suppress(ConnectionError):
            if line := self._replies.readline():
                return int(line)
        self._server.kill()
        raise AssertionError(f"The fork server failed:\n{self._server.stderr.read1().decode()}")


def _can_fork(command, env):
    """Says whether a fork would behave as a new interpreter. macOS's libraries forbid forking."""
    if sys.platform != "linux" or os.environ.get("FRESH_PROCESSES"):
        return False
    changed = {name for name, _ in env.items() ^ _FIRST_ENVIRONMENT.items()}
    return command[:2] == PYTHON and not any(name.startswith(_READ_AT_STARTUP) for name in changed)


@functools.cache
def _fork_server():
    """Starts this process's fork server, and returns it with its control socket."""
    ours, theirs = socket.socketpair()
    with theirs:
        # A copy keeps these streams' objects, which must not believe that they can seek.
        server = subprocess.Popen(
            [*PYTHON, Path(__file__).with_name("fork_server.py"), str(theirs.fileno())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_FIRST_ENVIRONMENT,
            pass_fds=[theirs.fileno()],
        )
    until_exit = ExitStack()
    until_exit.enter_context(ours)
    until_exit.enter_context(server)
    until_exit.callback(server.kill)
    atexit.register(until_exit.close)
    return server, ours


def _pipe(held):
    """Returns the reading and the writing end of a new pipe, as text files that `held` closes."""
    reading, writing = os.pipe()
    return held.enter_context(os.fdopen(reading)), held.enter_context(os.fdopen(writing, "w"))


def _feed(pipe, text):
    with suppress(BrokenPipeError), pipe:
        pipe.write(text)
