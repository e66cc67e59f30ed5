"""The fixtures that any test may use, the order of the files, and the rule of a quick run."""

import gc
import sys
import threading

import pytest

from tests.cluster.harness import new_database
from tests.cluster.in_process import InProcessNode
from tests.cluster.processes import START_EVENT


@pytest.fixture(scope="module")
def standalone(tmp_path_factory):
    """A node with all three roles, in this process, for the tests of one file."""
    with InProcessNode(tmp_path_factory.mktemp("standalone")) as node:
        yield node


@pytest.fixture
def database(standalone):
    """A new database on `standalone`. `.sql(text)` gives rows, and `.reply(text)` the answer."""
    with new_database(standalone) as database:
        yield database


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="Leave out the tests that are marked slow, and skip each one that starts a process.",
    )


def pytest_collection_modifyitems(config, items):
    """Puts the files that have slow tests first, and leaves those tests out of a quick run.

    Workers take files in this order, so none is left alone with a long file at the end.
    """
    slow = [item for item in items if item.get_closest_marker("slow")]
    slow_files = {item.path for item in slow}
    items.sort(key=lambda item: item.path not in slow_files)
    if config.getoption("quick"):
        config.hook.pytest_deselected(items=slow)
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
    """Spares every later garbage collection a walk over the modules and the collected tests."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _no_processes_in_a_quick_run(pytestconfig):
    """Skips a test at the moment that it would start a process, so that none needs a marker."""

    def skip_on_start(event, arguments):
        # Kalends itself leaves a shell beside each scratch folder, which costs nothing.
        is_start = event == START_EVENT or (
            event == "subprocess.Popen" and arguments[0] != "/bin/sh"
        )
        if is_start and threading.current_thread() is threading.main_thread():
            pytest.skip("It starts a process, so it is left to make test.")

    if pytestconfig.getoption("quick"):
        sys.addaudithook(skip_on_start)
