import pytest

from tests.cluster.harness import new_database
from tests.cluster.in_process import InProcessNode


@pytest.fixture(scope="module")
def fine_node(tmp_path_factory):
    """A node with slices so small that a few dozen rows make a tree, and a fill comes in pieces."""
    with InProcessNode(tmp_path_factory.mktemp("fine"), slice_rows=4) as node:
        yield node


@pytest.fixture
def fine_database(fine_node):
    with new_database(fine_node) as database:
        yield database
