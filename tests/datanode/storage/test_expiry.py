"""What the clock may hide and destroy. Moving it while the rig is stopped makes a gap."""

from dataclasses import replace

import pytest

from kalends.errors import DataError
from kalends.v1.datanode_pb2 import Fingerprint
from kalends_common.calendar import MIN_TICKS, Duration
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog.kinds import HiddenPart, PartRole
from kalends_common.catalog.schema import Retention
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.clock import SteadyClock
from kalends_common.rpc import StaleCatalogError
from tests.datanode.rig import METER, REGION, REGIONS, ROLLUP, TOKEN, Call, Rig, write_request
from tests.datanode.test_derived import journal

HOUR_MS = 3_600_000
DAY_MS = 24 * HOUR_MS
START_MS = 1_000 * DAY_MS
BETWEEN = pytest.mark.parametrize("between", [Rig.settle, Rig.flush, Rig.restart, Rig.compact])


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    rig.now_ms = START_MS
    with rig:
        yield rig


def at(days, kwh=1):
    return (START_MS + days * DAY_MS, "a", kwh)


def set_ttl(rig, table, days, **changes):
    """As ALTER TABLE does."""
    old = table.retention
    reached = max(old.expired_before, rig.now_ms - old.ttl.ticks) if old.ttl else old.expired_before
    return rig.alter(table, retention=Retention(Duration(ticks=days * DAY_MS), reached), **changes)


def restart_at(rig, now_ms):
    rig.stop()
    rig.now_ms = now_ms
    rig.start()


def run_for(rig, hours):
    rig.settle()
    for _ in range(hours):
        rig.now_ms += HOUR_MS
        rig.settle()


def stored_rows(rig):
    rig.compact()
    return sum(file.entry.rows for file in rig.contents().files.all)


def test_the_steady_clock_follows_the_wall_clock_back_and_never_in_a_jump_ahead():
    now = {"wall": 5_000, "running": 7}
    clock = SteadyClock(lambda: now["wall"], lambda: now["running"])
    readings = []
    for wall_step in (10, 10**9, 10 - 10**9, -500, 10):
        now["wall"] += wall_step
        now["running"] += 10
        readings.append(clock())
    assert readings == [5_010, 5_020, 5_020, 4_520, 4_530]


def test_a_write_with_an_expired_row_is_refused_in_every_region_unless_it_is_a_repeat(rig):
    table = set_ttl(rig, METER, 10)
    rig.now_ms += 2 * DAY_MS
    request = write_request(table, dict(zip(REGIONS, [[at(0)], [at(-9)]], strict=True)))
    with pytest.raises(DataError, match="ttl"):
        rig.service.Write(request, Call())
    assert rig.rows(table) == []
    rig.write([at(-8)], table, request_id="just in time")
    rig.now_ms += 1
    rig.write([at(-8)], table, request_id="just in time")


@BETWEEN
@pytest.mark.parametrize("days", [0, 11, 100])
def test_a_longer_ttl_takes_old_rows_again_and_revives_none(rig, between, days):
    rig.write([(at(-10)[0] - 2, "a", 100), at(-1)])
    between(rig)
    table = set_ttl(rig, set_ttl(rig, METER, 10), days)
    between(rig)
    again = (at(-10)[0] - 1, "a", 2)
    rig.write([again], table)
    between(rig)
    rig.restart()
    assert rig.rows(table) == [again, at(-1)]
    assert journal(rig, table).expired_before == again[0]


def test_rows_that_expired_while_the_node_was_down_stay_gone_under_a_longer_ttl(rig):
    table = set_ttl(rig, METER, 10)
    rig.write([at(-9), at(0)], table)
    rig.stop()
    rig.now_ms += 2 * DAY_MS
    table = set_ttl(rig, table, 0)
    rig.start()
    assert rig.rows(table) == [at(0)]
    run_for(rig, 25)
    rig.write([at(-20)], table)
    assert rig.rows(table) == [at(-20), at(0)]


def test_a_write_under_a_longer_ttl_waits_until_no_query_needs_the_held_rows(rig):
    rig.write([at(-20), at(0)])
    table = set_ttl(rig, set_ttl(rig, METER, 10, held_from=at(-30)[0]), 0)
    rig.compact()
    assert (rig.rows(table), sorted(rig.scan(table, reads_held=True))) == (
        [at(0)],
        [at(-20), at(0)],
    )
    with pytest.raises(StaleCatalogError, match="continuous query"):
        rig.write([at(-15)], table)
    assert sorted(rig.scan(table, reads_held=True)) == [at(-20), at(0)]
    table = rig.alter(table, held_from=at(-10)[0])
    rig.write([at(-15)], table)
    assert sorted(rig.scan(table, reads_held=True)) == [at(-15), at(0)]
    assert journal(rig, table).purged_before == at(-20)[0] + 1


def test_a_hold_of_less_than_one_step_keeps_its_rows_from_a_write_under_a_longer_ttl(rig):
    just_expired = (at(-10)[0] - 1, "a", 1)
    rig.write([just_expired, at(0)])
    table = set_ttl(rig, set_ttl(rig, METER, 10, held_from=just_expired[0]), 0)
    with pytest.raises(StaleCatalogError, match="has yet to read them"):
        rig.write([at(-15)], table)
    assert sorted(rig.scan(table, reads_held=True)) == [just_expired, at(0)]


def test_a_hold_has_no_cap_while_a_part_copies_the_last_expired_rows(rig):
    rig.write([at(-400), at(0)])
    kind = HiddenPart(ROLLUP.id, "hourly", 1, PartRole.LAST_EXPIRED_ROWS, METER.id)
    rig.alter(replace(METER, id=9), kind=kind)
    table = set_ttl(rig, METER, 200, held_from=MIN_TICKS)
    rig.compact()
    rig.restart()
    assert rig.rows(table) == [at(0)]
    assert sorted(rig.scan(table, reads_held=True)) == [at(-400), at(0)]
    rig.alter(table, held_from=at(-200)[0])
    assert stored_rows(rig) == 1


def test_restated_rows_take_old_times_again_under_a_longer_ttl(rig):
    part = rig.alter(ROLLUP, kind=HiddenPart(METER.id, "hourly", TOKEN, PartRole.RESTATED_ROWS))
    rig.replace(ALL_TIME, [at(0)], table=part)
    part = set_ttl(rig, set_ttl(rig, part, 10), 0)
    rig.replace(ALL_TIME, [at(-20), at(0)], table=part)
    assert rig.rows(part) == [at(-20), at(0)]


def test_after_a_gap_rows_are_hidden_at_once_and_destroyed_after_a_day_of_running(rig):
    table = set_ttl(rig, METER, 10)
    rig.write([at(0)], table)
    restart_at(rig, at(365)[0])
    assert rig.rows(table) == []
    run_for(rig, 12)
    restart_at(rig, rig.now_ms + DAY_MS)
    run_for(rig, 11)
    assert stored_rows(rig) == 1
    run_for(rig, 2)
    assert stored_rows(rig) == 0


@BETWEEN
def test_rows_that_a_wrong_clock_hid_return_when_it_is_put_right(rig, between):
    table = set_ttl(rig, METER, 10)
    rig.write([at(0)], table)
    restart_at(rig, at(365)[0])
    rig.write([at(365)], table)
    table = set_ttl(rig, table, 20)
    run_for(rig, 2)
    between(rig)
    assert rig.rows(table) == [at(365)]
    restart_at(rig, at(1)[0])
    rig.write([at(1)], table)
    rig.now_ms = at(15)[0]
    assert rig.rows(table) == [at(0), at(1), at(365)]


def test_a_clock_that_was_wrong_for_days_blocks_no_write_once_it_is_put_right(rig):
    table = set_ttl(rig, METER, 10)
    rig.write([at(0)], table)
    restart_at(rig, at(365)[0])
    run_for(rig, 25)
    restart_at(rig, at(2)[0])
    rig.write([at(2)], table)
    assert rig.rows(table) == [at(2)]


def test_a_watermark_from_before_the_cluster_version_rose_is_healed_once_it_has(rig):
    def follow(version):
        rig.follow(replace(rig.catalog, version=rig.catalog.version + 1, cluster_version=version))

    table = set_ttl(rig, METER, 10)
    follow(ClusterVersion.FIRST)
    rig.write([at(0)], table)
    rig.now_ms = at(365)[0]
    assert rig.rows(table) == []
    restart_at(rig, at(1)[0])
    with pytest.raises(DataError, match="ttl"):
        rig.write([at(1)], table)
    follow(ClusterVersion.DECLARED_KEYS)
    assert rig.rows(table) == [at(0)]
    rig.write([at(1)], table)
    rig.restart()
    assert rig.rows(table) == [at(0), at(1)]


def test_a_derived_table_leaves_out_expired_rows_but_none_that_only_the_clock_speaks_against(rig):
    table = set_ttl(rig, ROLLUP, 10)
    rig.replace([(0, at(0)[0])], [at(-20), at(0)], table=table)
    restart_at(rig, at(365)[0])
    rig.replace([(0, at(1)[0])], [at(-20), at(0), at(1)], table=table)
    restart_at(rig, at(1)[0])
    assert rig.rows(table) == [at(0), at(1)]
    table = set_ttl(rig, table, 30)
    rig.replace([(0, at(1)[0])], [at(-20), at(0), at(1)], table=table)
    assert rig.rows(table) == [at(-20), at(0), at(1)]


@BETWEEN
def test_a_request_id_outlasts_a_gap_and_refuses_other_rows_in_any_region(rig, between):
    def write(rows, checksum, region=REGION):
        request = write_request(METER, {region: rows}, "the-id")
        request.fingerprint.CopyFrom(Fingerprint(checksum=checksum))
        rig.service.Write(request, Call())

    write([at(0)], 1)
    between(rig)
    restart_at(rig, at(365)[0])
    write([at(1)], 1)
    for region in REGIONS:
        with pytest.raises(DataError, match="the-id"):
            write([at(2)], 2, region)
    assert rig.rows() == [at(0)]
    rig.now_ms += HOUR_MS
    write([at(2)], 2)
    assert rig.rows() == [at(0), at(2)]
