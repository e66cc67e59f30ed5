from dataclasses import replace

import pytest

from tests.access.rig import ADMIN_PASSWORD, administrator, unique
from tests.cluster.harness import Cluster


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A cluster with two frontends, whose administrator came from the environment."""
    cluster = Cluster(tmp_path_factory.mktemp("guarded"), frontends=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KALENDS_ADMIN_PASSWORD", ADMIN_PASSWORD)
        patch.setenv("KALENDS_LOG_LEVEL", "debug")
        with cluster:
            patch.undo()
            yield cluster


@pytest.fixture
def admin(guarded):
    """The administrator, in a new database that has the table `meter`."""
    anywhere, name = administrator(guarded.node("frontend-1").http), unique("db")
    anywhere.sql(f"CREATE DATABASE {name} WITH (regions = 1)")
    database = replace(anywhere, name=name)
    database.write("meter,site=a kwh=1 1000000000")
    yield database
    anywhere.sql(f"DROP DATABASE IF EXISTS {name}")
