import pyarrow as pa

from kalends_frontend.execution.spool import Spool


def test_readers_of_a_spilled_spool_do_not_disturb_each_other():
    batches = [pa.record_batch({"n": [n, None], "text": ["a" * n, "b"]}) for n in range(20)]
    spool = Spool(iter(batches), max_memory_bytes=100)
    assert list(zip(spool, spool, strict=True)) == list(zip(batches, batches, strict=True))
