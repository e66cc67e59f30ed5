"""Hidden parts follow their owners, and a target's history outlives its query."""

from dataclasses import replace

import pytest

from kalends.errors import NotFoundError, SemanticError
from kalends_common.calendar import MIN_TICKS, Duration, Precision
from kalends_common.catalog import changelog
from kalends_common.catalog.kinds import BaseTable, DynamicTable, Key, PartRole
from kalends_common.catalog.schema import TIME, Column, Retention
from kalends_common.catalog.types import DOUBLE, STRING, TIMESTAMP
from kalends_common.catalog.versions import ClusterVersion
from tests.confignode.commands import DAY, HOUR, Log, definition, instant, part, table

SITE = Column("site", STRING, is_tag=True)
BY_SITE = (Column(TIME, TIMESTAMP), SITE, Column("v", DOUBLE))
NOTE = Column("note", STRING)


def by_site(name):
    return replace(table(name, columns=BY_SITE), shard_key=("site",))


def parts_of(log, name):
    return log.state.tables.parts_of(log.table(name).id)


def ids(tables):
    return [each.id for each in tables]


def create_dynamic_table(log, draft):
    kind = DynamicTable("", "UTC", "", (log.table("raw").binding(),), (), Key.NONE, True, "", 5)
    creation = {"table": replace(draft, kind=kind).to_proto(), "states": table("s").to_proto()}
    log.apply(create_dynamic_table=creation)


def set_ttl(log, name, days):
    log.apply(set_retention={"table_id": log.table(name).id, "retention": {"ttl_days": days}})


def test_the_lasting_parts_gain_each_column_that_their_table_gains(log):
    log.create_query(definition("bill"), into="monthly")
    log.apply(add_columns={"table_id": log.table("monthly").id, "columns": [NOTE.to_proto()]})
    log.drop_query("bill")
    log.apply(add_columns={"table_id": log.table("monthly").id, "columns": [SITE.to_proto()]})
    changes, adjustments, restated = parts_of(log, "monthly")
    for each in (changes, adjustments):
        assert each.columns[-2:] == (Column(".note", STRING), Column(".site", STRING))
    assert restated.columns[-2:] == (NOTE, SITE)


def test_only_the_restated_rows_have_their_targets_ttl(log):
    log.create_query(definition("bill"), into="monthly")
    set_ttl(log, "monthly", 3)
    ttls = [each.retention.ttl for each in parts_of(log, "monthly")]
    assert ttls == [Duration(), Duration(), Duration(days=3)]


def test_a_new_query_goes_on_with_the_parts_that_a_dropped_one_left(log):
    log.create_query(definition("bill"), into="monthly")
    log.add_parts("monthly", part(table("p"), PartRole.PERIODS))
    lasting, changelog_id = ids(parts_of(log, "monthly")), log.table("monthly").changelog_id
    log.add_parts("monthly", part(table("l"), PartRole.LOOKUP_ROWS))
    log.drop_query("bill")
    assert log.table("monthly").kind == BaseTable(changelog_id)
    left = [(each.id, each.writer, each.writer_token) for each in parts_of(log, "monthly")]
    assert left == [(id_, "", 0) for id_ in lasting]

    log.machine.restore(log.machine.snapshot())
    query = log.create_query(definition("again"), into="monthly")
    taken = [(each.id, each.writer, each.writer_token) for each in parts_of(log, "monthly")]
    assert taken == [(id_, "again", query.token) for id_ in lasting]
    assert log.table("monthly").changelog_id == changelog_id


def test_parts_are_dropped_with_their_table_or_database_and_never_alone(log):
    before = set(log.state.tables)
    log.create_database("d")
    log.create_table(table("raw", "d"))
    log.create_query(definition("bill", database="d"))
    log.apply(drop_query={"cq_id": "d.bill"})
    log.apply(drop_database={"name": "d"})
    log.create_query(definition("bill"), into="monthly")
    log.drop_query("bill")
    with pytest.raises(SemanticError, match='hidden part of "monthly"'):
        log.apply(drop_table={"table_id": log.table("monthly").changelog_id})
    log.apply(drop_table={"table_id": log.table("monthly").id})
    assert set(log.state.tables) == before


def test_adding_parts_changes_no_other_table_and_a_repeat_changes_nothing(log):
    log.create_query(definition("bill"), into="monthly")
    target, before = log.table("monthly"), dict(log.state.tables)
    draft = replace(by_site("other"), retention=Retention(Duration(days=1)))
    asked = part(draft, PartRole.LOOKUP_ROWS, log.table("raw").id)
    log.add_parts("monthly", asked)
    added = log.state.catalog().part(target, PartRole.LOOKUP_ROWS, log.table("raw").id)
    assert dict(log.state.tables) == before | {added.id: added}
    assert (added.home_region, added.shard_key) == (target.home_region, ("site",))
    assert (added.retention, added.writer_token) == (Retention(), target.writer_token)

    log.add_parts("monthly", asked)
    assert log.state.version == added.version
    log.add_parts("monthly", replace(asked, columns=(NOTE, *BY_SITE)))
    assert log.state.tables[added.id].columns == (*BY_SITE, NOTE)


def test_parts_are_refused_to_a_dropped_query_and_for_a_table_that_is_no_source(log):
    query = log.create_query(definition("bill"), into="monthly")
    periods = part(table("p"), PartRole.PERIODS)
    stranger = part(table("p"), PartRole.LOOKUP_ROWS, log.create_table(table("other")).id)
    before = log.machine.snapshot()
    with pytest.raises(SemanticError, match="does not read"):
        log.add_parts("monthly", periods, stranger)
    assert log.machine.snapshot() == before
    log.drop_query("bill")
    log.create_query(definition("bill"), into="monthly")
    request = {"table_id": query.target_id, "token": query.token, "parts": [periods.to_proto()]}
    with pytest.raises(NotFoundError, match="has been dropped"):
        log.apply(add_parts=request)


@pytest.mark.parametrize("version", ClusterVersion)
def test_a_new_derived_table_with_a_shard_key_is_spread_from_version_2(version):
    log = Log(cluster_version=version)
    creation = log.creation(definition("bill"))
    creation.target.CopyFrom(by_site("monthly").to_proto())
    log.apply(create_query=creation)
    create_dynamic_table(log, by_site("totals"))
    for name in ("monthly", "totals"):
        (home,) = {each.home_region for each in (log.table(name), *parts_of(log, name))}
        assert (home is None) == (version >= ClusterVersion.DECLARED_KEYS)


def test_a_target_that_exists_keeps_its_id_and_its_regions(log):
    old = log.create_table(table("monthly"))
    log.create_query(definition("bill"), into="monthly")
    changes, *_ = parts = parts_of(log, "monthly")
    assert (log.table("monthly").id, log.table("monthly").changelog_id) == (old.id, changes.id)
    assert [each.home_region for each in (log.table("monthly"), *parts)] == [None] * 4
    assert not changelog.starts_empty(changes)


def test_at_version_1_a_target_has_only_a_changelog_which_goes_with_its_query():
    log = Log(cluster_version=ClusterVersion.FIRST)
    log.create_query(definition("bill"), into="monthly")
    before = parts_of(log, "monthly")
    assert ids(before) == [log.table("monthly").changelog_id]
    log.apply(add_columns={"table_id": log.table("monthly").id, "columns": [NOTE.to_proto()]})
    assert parts_of(log, "monthly") == before
    log.drop_query("bill")
    assert (log.table("monthly").kind, parts_of(log, "monthly")) == (BaseTable(), [])


def test_the_rise_completes_every_target_and_leaves_a_half_adopted_one_spread():
    log = Log(cluster_version=ClusterVersion.FIRST)
    log.create_query(definition("bill"), into="monthly")
    log.apply(add_columns={"table_id": log.table("monthly").id, "columns": [NOTE.to_proto()]})
    monthly, spread = log.table("monthly"), log.create_table(table("spread"))
    log.create_query(definition("adopting"), into="spread")
    (copy,) = parts_of(log, "spread")

    log.apply(format=2, raise_cluster_version={"catalog_version": log.state.version})
    assert log.table("monthly") == monthly
    assert ".note" in log.state.tables[monthly.changelog_id].by_name
    assert (log.table("spread").id, log.table("spread").home_region) == (spread.id, None)
    assert copy.id not in log.state.tables
    assert len(parts_of(log, "monthly")) == len(parts_of(log, "spread")) == 3
    for copy_id in (copy.id, log.table("spread").changelog_id):
        with pytest.raises(NotFoundError):
            log.apply(adopt_target={"copy_id": copy_id})


@pytest.mark.parametrize("has_ttl_first", [True, False])
def test_a_source_is_held_for_a_dynamic_table_while_that_copies_its_expired_rows(
    log, has_ttl_first
):
    create_dynamic_table(log, table("totals"))
    if has_ttl_first:
        set_ttl(log, "raw", 3)
    assert log.table("raw").held_from is None
    log.add_parts("totals", part(table("p"), PartRole.LAST_EXPIRED_ROWS, log.table("raw").id))
    if not has_ttl_first:
        set_ttl(log, "raw", 3)
    assert log.table("raw").held_from == MIN_TICKS
    log.create_query(definition("bill"))
    log.drop_query("bill")
    assert log.table("raw").held_from == MIN_TICKS
    log.apply(drop_dynamic_table={"table_id": log.table("totals").id})
    assert log.table("raw").held_from is None


def test_a_hold_moves_by_less_than_a_step_only_while_a_longer_ttl_stills_the_watermark(log):
    calendar, now = log.state.databases["public"].calendar, instant("2024-06-01T00:00:00Z")
    retention = Retention(Duration(ticks=32 * DAY), expired_before=now - 16 * DAY)
    assert retention.hold_step(Precision.NS) == DAY

    def moves(held_from, needed_from):
        held = replace(table("raw"), retention=retention, held_from=held_from)
        return held.should_move_hold(needed_from, calendar, now)

    assert moves(now - 16 * DAY - HOUR, now - 16 * DAY)
    assert not moves(now - 16 * DAY, now - 16 * DAY)
    assert not moves(now - 2 * HOUR, now - HOUR)
    # A write has lowered the watermark to the ttl's cutoff, so it follows the clock again.
    assert not moves(now - 32 * DAY - HOUR, now - 32 * DAY)
    assert moves(now - 33 * DAY, now - 32 * DAY)
    assert moves(now - 16 * DAY, now - 32 * DAY)
