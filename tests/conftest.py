"""Fixtures that run Kalends as its users do: as a real process, reached over loopback."""

import uuid

import pytest

from tests.cluster.harness import Standalone


@pytest.fixture(scope="session")
def standalone(tmp_path_factory):
    """One `kalends serve` for all of a worker's tests, with `.http` and `.grpc` as host:port."""
    with Standalone(tmp_path_factory.mktemp("standalone")) as node:
        yield node


@pytest.fixture
def database(standalone):
    """A fresh database on it. `.sql(text, **settings)` gives rows; `.reply` the whole answer."""
    name = f"test_{uuid.uuid4().hex[:12]}"
    standalone.database().sql(f"CREATE DATABASE {name}")
    yield standalone.database(name)
    standalone.database().sql(f"DROP DATABASE IF EXISTS {name}")
