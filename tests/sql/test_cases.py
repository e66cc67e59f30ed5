"""Every file in `cases/` holds on one process and on a cluster."""

from pathlib import Path

import pytest

from tests.cluster.harness import Cluster
from tests.sql.script import ALL_AT_ONCE, EACH_SWITCH, Script

CASES = sorted((Path(__file__).parent / "cases").glob("*.test"))


@pytest.fixture(scope="module", params=["standalone", "cluster"])
def place(request, tmp_path_factory):
    if request.param == "standalone":
        yield request.getfixturevalue("standalone").http, EACH_SWITCH
        return
    with Cluster(tmp_path_factory.mktemp("cluster"), datanodes=2) as cluster:
        yield cluster.node("frontend-1").http, ALL_AT_ONCE


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_each_step_holds(place, path):
    failures = Script(path, *place).play()
    assert not failures, "\n".join(failures)
