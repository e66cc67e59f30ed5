"""Other people's programs that tests drive. `.ci/install` fetches them all.

A test that needs a missing one is skipped, so that `make test` needs only Python. CI sets
`REQUIRE_PROGRAMS`, which makes that a failure.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.cluster.processes import START_EVENT

_FROM_CONDA = Path(sys.prefix) / "tools" / "bin"


def program(name):
    """Returns the path of a program that the test is about to start."""
    sys.audit(START_EVENT, name)
    return shutil.which(name, path=_FROM_CONDA) or shutil.which(name) or _missing(name)


def installed_file(path):
    """Returns the path of a file that a system package installs, such as a driver."""
    return Path(path) if Path(path).exists() else _missing(path)


def _missing(what):
    give_up = pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip
    give_up(f"{what} is not installed. Run .ci/install.")
