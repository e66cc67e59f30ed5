import pytest

from tests.cluster.harness import Standalone
from tests.sql.derived_model import FLAGS, Model


@pytest.mark.slow
def test_every_derived_table_and_its_changelog_equal_its_query(tmp_path):
    with Standalone(tmp_path, *FLAGS) as node:
        Model(node, seed=0).play(rounds=3, crash_every=2)
