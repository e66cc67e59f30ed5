from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest

from kalends.errors import UnavailableError
from kalends.v1.backup_pb2 import CutRequest
from kalends.v1.backup_pb2_grpc import CutServiceStub
from kalends_common import rpc
from kalends_datanode.derived.commit_lock import MAX_HOLD_S, CommitLock
from kalends_frontend.cluster.backup_cut import DatanodeCut
from tests.cluster.harness import security_of


@pytest.mark.slow
@pytest.mark.parametrize("ending", [DatanodeCut.take, DatanodeCut.close])
def test_a_hold_keeps_back_commits_and_no_write_until_the_cut_or_the_callers_end(source, ending):
    admin = source.admin
    region_ids = [id_ for (id_,) in admin.sql("SELECT id FROM system.regions")]
    admin.sql("REFRESH DYNAMIC TABLE total")
    ((before,),) = admin.sql("SELECT coalesce(sum(n), 0) FROM lanes")
    with (
        closing(rpc.Channels(security_of(source.folder))) as channels,
        ThreadPoolExecutor() as pool,
    ):
        stub = channels.stub(CutServiceStub, source.grpc)
        with closing(DatanodeCut(stub, "serve", CutRequest(region_ids=region_ids))) as cut:
            cut.answer()
            admin.write("ticks,lane=held n=0i")
            refresh = pool.submit(admin.sql, "REFRESH DYNAMIC TABLE lanes")
            assert not wait([refresh], timeout=1).done
            ending(cut)
            refresh.result()
    assert admin.sql("SELECT sum(n) FROM lanes") == [[before + 1]]


def test_a_hold_that_has_lapsed_lets_commits_pass_and_fails_its_cut():
    now_s = [0.0]
    commit_lock = CommitLock(lambda: now_s[0])

    def dawdle():
        with commit_lock.exclusive():
            now_s[0] += MAX_HOLD_S
            with commit_lock.shared():
                pass

    with pytest.raises(UnavailableError, match="agree on a cut"):
        dawdle()
