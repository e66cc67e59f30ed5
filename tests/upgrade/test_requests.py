"""Until the cluster version rises, a frontend sends only what the first release can read."""

import pytest

from kalends_common.writes.rows import Rows
from tests.cluster.in_process import InProcessNode


@pytest.mark.parametrize("version", [1, 2])
def test_rows_are_sent_compressed_only_from_version_2(tmp_path, monkeypatch, version):
    """A datanode decodes a request first. What it decodes later may come from its log."""
    are_compressed, decode = [], Rows.from_proto

    def noting(message):
        are_compressed.append(bool(message.values_bytes))
        return decode(message)

    monkeypatch.setattr(Rows, "from_proto", noting)
    with InProcessNode(tmp_path, max_cluster_version=version) as node:
        database = node.database()
        database.write("m,site=a v=1 0")
        assert are_compressed[0] == (version == 2)
        are_compressed.clear()
        database.sql("CREATE DYNAMIC TABLE d AS SELECT site, sum(v) AS v FROM m GROUP BY site")
        assert are_compressed[0] == (version == 2)
        assert database.sql("SELECT site, v FROM d") == [["a", 1]]
