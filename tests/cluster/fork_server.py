"""A process that imports Kalends once, and then forks a copy of itself for each command.

Importing takes a node over a second of CPU, and the tests start hundreds. A forked copy is a real
process all the same: it has its own pid, arguments, environment and streams, it takes signals, and
it exits through the interpreter's usual shutdown. `processes.py` is this server's client.

All the copies share one hash seed. A test that nodes agree whatever their seeds must start new
interpreters.

A request is one byte on the control socket, with four descriptors: a connection, and the command's
three standard streams. On that connection the client sends a line of JSON. It gets back a line with
the command's pid, and later a line with its exit status.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys
import time

from kalends_cli import main
from kalends_cli.node import process

PACKAGES = ["kalends_cli", "kalends_confignode", "kalends_datanode", "kalends_frontend"]
DESCRIPTORS_PER_REQUEST = 4


def preload():
    """Imports every module that a command could need."""
    let_the_clock_be_replaced()
    main.trim_imports()
    process.configure_allocator()
    for package in map(importlib.import_module, PACKAGES):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            if not module.name.endswith("__main__"):
                importlib.import_module(module.name)
    gc.freeze()  # A collection in a copy would otherwise write to every shared page.


def let_the_clock_be_replaced():
    """Makes a module that keeps a reference to `time.time` follow a later replacement of it.

    A node with a faulty clock replaces it before Kalends is imported, unless the node is forked.
    """
    true_time = time.time

    def wall_clock():
        return true_time() if time.time is wall_clock else time.time()

    time.time = wall_clock


def serve(control):
    """Forks for each request. Returns that request in the copy, and exits when the client does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # After Ctrl-C, tests must still stop their nodes.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the monitors.
    while True:
        _, descriptors, _, _ = socket.recv_fds(control, 1, DESCRIPTORS_PER_REQUEST)
        if not descriptors:
            os._exit(0)
        if os.fork() == 0:
            control.close()
            return fork_and_monitor(*descriptors)
        for descriptor in descriptors:
            os.close(descriptor)


def fork_and_monitor(connection_descriptor, *streams):
    """Forks the command's process, and returns in it. The parent stays to report its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with socket.socket(fileno=connection_descriptor) as connection, connection.makefile() as lines:
        request = json.loads(lines.readline())
        pid = os.fork()
        for number, stream in enumerate(streams):
            if pid == 0:
                os.dup2(stream, number)
            os.close(stream)
        if pid == 0:
            return request
        try:
            connection.sendall(b"%d\n" % pid)
            _, status = os.waitpid(pid, 0)
            connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
        finally:
            os._exit(0)


def run(command, environment, cwd, start_new_session):
    """Does what `python -P` does with a module, a line of code or a script."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if start_new_session:
        os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.orig_argv = command
    match command[2:]:
        case ["-m", module, *arguments]:
            sys.argv = [module, *arguments]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case ["-c", code, *arguments]:
            sys.argv = ["-c", *arguments]
            exec(code, {"__name__": "__main__"})
        case [script, *arguments]:
            sys.argv = [script, *arguments]
            runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    preload()
    run(**serve(socket.socket(fileno=int(sys.argv[1]))))
