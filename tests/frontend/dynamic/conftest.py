import uuid

import pytest

from tests.cluster.harness import Standalone


@pytest.fixture(scope="session")
def fine_node(tmp_path_factory):
    """Its slices are so small that a few dozen rows make a tree, and a fill comes in pieces."""
    with Standalone(tmp_path_factory.mktemp("fine"), "--slice-rows", "4") as node:
        yield node


@pytest.fixture
def fine_database(fine_node):
    name = f"test_{uuid.uuid4().hex[:12]}"
    fine_node.database().sql(f"CREATE DATABASE {name}")
    yield fine_node.database(name)
    fine_node.database().sql(f"DROP DATABASE {name}")
