"""The threads around the scheduler's core."""

import threading
from types import SimpleNamespace

from kalends.errors import UnavailableError
from kalends.v1.frontend_pb2 import RunProgress, Standing
from kalends_confignode.cluster.frontends import FrontendDirectory
from kalends_confignode.scheduler.poller import Poller
from kalends_confignode.scheduler.refresh_task import TableChange
from tests.confignode.nodes import Cluster, Frontend, eventually, request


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


def test_the_status_shows_a_wait_as_no_error_and_what_the_last_repair_reported(
    tmp_path, monkeypatch
):
    def run_occurrence(*_):
        yield RunProgress(waits_until_ns=2**62)
        raise UnavailableError("An upstream window is not due yet.")

    def keep_up(*_):
        yield RunProgress(standing=Standing(unapplied_late_rows=3, closed_until=0))

    def poll(_, catalog, up):
        return [TableChange(table_id, 1) for table_id in catalog.tables]

    monkeypatch.setattr(Frontend, "RunOccurrence", run_occurrence)
    monkeypatch.setattr(Frontend, "KeepUp", keep_up)
    monkeypatch.setattr(Poller, "poll", poll)
    with Cluster(tmp_path) as cluster:
        cluster.furnish().create(request("q", "1s"))
        eventually(lambda: cluster.status("q").state == "waiting")
        eventually(lambda: cluster.status("q").HasField("closed_until"))
        status = cluster.status("q")
        assert (status.last_error, status.unapplied_late_rows) == ("", 3)
        samples = [each for family in cluster.leader().node.metrics() for each in family.samples]
        metrics = {sample.name: sample.value for sample in samples}
        assert metrics["kalends_cq_unapplied_late_rows"] == 3
        assert metrics["kalends_cq_failures_total"] == metrics["kalends_cq_lag_seconds"] == 0
