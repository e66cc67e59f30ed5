import sys

from tests.cluster.in_process import InProcessNode


def test_a_node_in_process_lets_go_of_its_folder_and_the_next_finds_its_rows(tmp_path):
    recursion_limit = sys.getrecursionlimit()
    with InProcessNode(tmp_path) as node:
        node.database().write("m v=7i 1")
    with InProcessNode(tmp_path) as node:
        assert node.database().sql("SELECT v FROM m") == [[7]]
    assert sys.getrecursionlimit() == recursion_limit
