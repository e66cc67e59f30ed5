"""The threads around the scheduler's core."""

import threading
from types import SimpleNamespace

from kalends_confignode.cluster.frontends import FrontendDirectory
from tests.confignode.nodes import Cluster, eventually, request


class EndlessCall:
    """What gRPC sometimes makes of a call whose peer has just stopped: not even cancel ends it."""

    def __init__(self):
        self.is_read, self.is_released = threading.Event(), threading.Event()

    def __iter__(self):
        self.is_read.set()
        self.is_released.wait()
        return iter(())

    def cancel(self):
        return False


def test_a_config_node_stops_though_the_call_of_a_run_never_ends(tmp_path, monkeypatch):
    call = EndlessCall()
    stub = SimpleNamespace(RunOccurrence=lambda _: call, KeepUp=lambda _: call)
    monkeypatch.setattr(FrontendDirectory, "live", lambda _: {"frontend-1": stub})
    with Cluster(tmp_path) as cluster:
        cluster.callback(call.is_released.set)
        cluster.furnish().create(request("q", "1s"))
        eventually(lambda: cluster.status("q").state in ("running", "late"))
        assert call.is_read.wait(30)
        stopping = threading.Thread(target=cluster.configs["config-1"].stop)
        stopping.start()
        stopping.join(30)
        assert not stopping.is_alive()
