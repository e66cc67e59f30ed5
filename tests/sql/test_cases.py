"""Every file in `cases/` holds on one node with each switch off in turn, and on a cluster.

A quick run plays each file on one node, and leaves all the switches on.
"""

from pathlib import Path

import pytest

from tests.cluster.harness import Cluster
from tests.sql.script import ALL_AT_ONCE, ALL_ON, EACH_SWITCH, Script

CASES = sorted((Path(__file__).parent / "cases").glob("*.test"))


@pytest.fixture(
    scope="module", params=["standalone", pytest.param("cluster", marks=pytest.mark.slow)]
)
def place(request, tmp_path_factory):
    """A frontend's HTTP address, and the settings that each query runs with there."""
    if request.param == "standalone":
        switches = ALL_ON if request.config.getoption("quick") else EACH_SWITCH
        yield request.getfixturevalue("standalone").http, switches
        return
    with Cluster(tmp_path_factory.mktemp("cluster"), datanodes=2) as cluster:
        yield cluster.node("frontend-1").http, ALL_AT_ONCE


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_each_step_holds(place, path):
    failures = Script(path, *place).play()
    assert not failures, "\n".join(failures)
