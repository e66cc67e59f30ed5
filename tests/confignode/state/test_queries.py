import pytest

from kalends.errors import (
    AlreadyExistsError,
    IncompatibleError,
    NotFoundError,
    SemanticError,
    UnavailableError,
)
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.versions import ClusterVersion
from kalends_confignode.state.progress import Advance, AdvanceResult
from tests.confignode.commands import Log, definition, node, table


def advance(query, expected, target):
    return Advance(query.definition.id, query.token, expected, target, succeeded_ns=42)


def refused(log, kind, match, creation):
    before = log.machine.snapshot()
    with pytest.raises(kind, match=match):
        log.apply(create_query=creation)
    assert log.machine.snapshot() == before


def test_create_makes_a_missing_target_in_one_region_and_names_its_writer(log):
    query = log.create_query(definition("bill"), into="monthly", first_index=7)
    target = log.table("monthly")
    assert (target.id, target.writer, target.writer_token) == (query.target_id, "bill", query.token)
    assert target.home_region is not None
    assert (target.version, query.next_index) == (log.state.version, 7)


def test_at_version_1_an_existing_target_stays_in_place_until_its_copy_takes_over():
    log = Log(cluster_version=ClusterVersion.FIRST)
    old = log.create_table(table("monthly"))
    log.create_query(definition("year"), sources=["monthly"])
    query = log.create_query(definition("bill"), into="monthly")
    assert (query.target_id, log.table("monthly").home_region) == (old.id, None)
    (copy,) = log.state.catalog().parts_of(old)

    log.apply(adopt_target={"copy_id": copy.id})
    new = log.table("monthly")
    assert (new.id, new.home_region, new.writer_token) == (copy.id, copy.home_region, query.token)
    assert [part.id for part in log.state.catalog().parts_of(new)] == [new.changelog_id]
    assert old.id not in log.state.tables
    assert log.state.queries["public.bill"].target_id == new.id
    assert log.state.queries["public.year"].source_ids == (new.id,)
    assert log.table("year_out").source_ids == (new.id,)

    before = log.machine.snapshot()
    log.apply(adopt_target={"copy_id": copy.id})
    assert log.machine.snapshot() == before


def test_at_version_1_a_drop_discards_an_unfinished_copy():
    log = Log(cluster_version=ClusterVersion.FIRST)
    old = log.create_table(table("monthly"))
    log.create_query(definition("bill"), into="monthly")
    (copy,) = log.state.catalog().parts_of(old)
    log.drop_query("bill")
    with pytest.raises(NotFoundError):
        log.apply(adopt_target={"copy_id": copy.id})
    assert log.table("monthly").id == old.id


def test_rows_are_held_from_the_step_that_gives_a_table_both_a_ttl_and_a_query(log):
    def raise_hold(raw, held_from):
        hold = {"table_id": raw.id, "table_version": raw.version, "held_from": held_from}
        log.apply(raise_hold=hold)
        return log.table("raw").held_from

    log.create_query(definition("day"))
    assert log.table("raw").held_from is None
    log.apply(set_retention={"table_id": log.table("raw").id, "retention": {"ttl_days": 3}})
    assert log.table("raw").held_from == MIN_TICKS
    assert raise_hold(log.table("raw"), 5) == 5

    decided_on = log.table("raw")
    log.create_query(definition("month"))
    assert raise_hold(decided_on, 9) == MIN_TICKS
    log.drop_query("day")
    assert log.table("raw").held_from == MIN_TICKS
    log.drop_query("month")
    assert log.table("raw").held_from is None


def test_drop_leaves_an_ordinary_table_of_a_new_version(log):
    log.create_query(definition("bill"), into="monthly")
    before = log.table("monthly")
    log.drop_query("bill")
    after = log.table("monthly")
    assert (after.writer, after.writer_token, after.version) == ("", 0, before.version + 1)
    log.apply(drop_table={"table_id": after.id})
    with pytest.raises(NotFoundError, match="bill"):
        log.drop_query("bill")


def test_a_name_and_a_target_each_belong_to_one_query(log):
    racing = log.creation(definition("racing"), into="monthly")
    log.create_query(definition("bill"), into="monthly")
    refused(log, AlreadyExistsError, "bill", log.creation(definition("bill"), into="other"))
    refused(log, SemanticError, "monthly.*bill", log.creation(definition("q"), into="monthly"))
    refused(log, SemanticError, "monthly.*bill", racing)


def test_no_table_comes_to_derive_from_itself(log):
    log.create_table(table("other"))
    log.create_query(definition("day"))
    log.create_query(definition("month"), sources=["day_out"])
    refused(log, SemanticError, "raw.* itself", log.creation(definition("q"), into="raw"))
    joining = log.creation(definition("q"), into="raw", sources=["other", "month_out"])
    refused(log, SemanticError, 'through "day", "month"', joining)


def test_a_body_checked_against_tables_that_have_since_changed_is_refused(log):
    log.create_table(table("gone"))
    reads_dropped = log.creation(definition("a"), sources=["gone"])
    writes_dropped = log.creation(definition("b"), into="gone")
    writes_made = log.creation(definition("c"), into="made")
    log.apply(drop_table={"table_id": log.table("gone").id})
    log.create_table(table("made"))
    for creation in (reads_dropped, writes_dropped, writes_made):
        refused(log, UnavailableError, "changed", creation)


def test_a_query_cannot_read_another_database(log):
    log.create_database("d")
    creation = log.creation(definition("q"))
    creation.source_ids.append(log.create_table(table("sites", "d")).id)
    refused(log, SemanticError, "own database", creation)


def test_a_table_in_use_cannot_be_dropped_and_every_dependant_is_named(log):
    log.create_query(definition("day"))
    log.create_query(definition("month"), sources=["day_out"])
    log.create_query(definition("year"), sources=["raw", "day_out"])
    with pytest.raises(SemanticError, match='"day", "month", "year"'):
        log.apply(drop_table={"table_id": log.table("day_out").id})


def test_a_name_is_found_in_any_letter_case_in_its_own_database_only(log):
    log.create_database("Public")
    log.create_table(table("raw", "Public"))
    log.create_query(definition("bill", database="Public"))
    wanted = [log.create_query(definition(name)) for name in ("Bill", "bill")]
    log.create_query(definition("bill.2"))
    assert log.state.queries.of_database("public", "BILL") == wanted


def test_advance_has_five_results_and_only_one_changes_anything(log):
    query = log.create_query(definition("q"), first_index=5)
    version, before = log.state.version, log.machine.snapshot()
    assert log.advance(Advance("public.none", query.token, 5, 6, 0)) is AdvanceResult.MISSING
    assert log.advance(Advance("public.q", query.token + 1, 5, 6, 0)) is AdvanceResult.FENCED
    assert log.advance(advance(query, 4, 5)) is AdvanceResult.STALE
    assert log.advance(advance(query, 6, 7)) is AdvanceResult.INCONSISTENT
    assert log.machine.snapshot() == before
    assert log.advance(advance(query, 5, 9)) is AdvanceResult.ADVANCED
    stored = log.state.queries["public.q"]
    assert (stored.next_index, stored.last_success_ns, log.state.version) == (9, 42, version)


def test_a_dropped_querys_late_commit_cannot_move_its_successor(log):
    old = log.create_query(definition("q"))
    log.drop_query("q")
    new = log.create_query(definition("q"))
    assert new.token > old.token
    assert log.advance(advance(old, 0, 1)) is AdvanceResult.FENCED
    assert log.state.queries["public.q"].next_index == 0


@pytest.mark.parametrize("role", [Role.FRONTEND, Role.CONFIGNODE, Role.STANDALONE])
def test_the_barrier_holds_for_a_node_that_registers_after_the_command_was_made(log, role):
    creation = log.creation(definition("q"))
    log.register(node("old", role, encoding=0))
    refused(log, IncompatibleError, "REMOVE NODE old", creation)
    log.apply(remove_node={"name": "old"})
    log.apply(create_query=creation)
    assert "public.q" in log.state.queries


def test_the_barrier_holds_for_a_raft_member_that_never_registered(log):
    log.members |= {"config-2"}
    refused(log, IncompatibleError, "REMOVE NODE config-2", log.creation(definition("q")))


def test_an_older_reader_is_kept_out_while_a_calendar_query_lives(log):
    old = node("old", Role.FRONTEND, encoding=0)
    log.create_query(definition("fixed", "1h"))
    log.create_query(definition("monthly"))
    with pytest.raises(IncompatibleError, match=r"old reads duration encoding 0.*monthly"):
        log.register(old)
    log.register(node("old-data", Role.DATANODE, encoding=0))
    log.drop_query("monthly")
    log.register(old)
    log.create_query(definition("fixed too", "30d"))
    assert {"old", "old-data"} <= set(log.state.nodes)


def test_calendar_days_wait_for_the_last_reader_and_keep_it_out_through_a_snapshot(log):
    old, daily = node("old", Role.CONFIGNODE, encoding=1), definition("daily", "1cd", "1mo1cw")
    log.register(old)
    log.create_query(definition("monthly"))
    refused(log, IncompatibleError, "encoding 2, and the node old", log.creation(daily))
    log.register(node("old", Role.CONFIGNODE, encoding=2))
    log.create_query(daily)
    log.machine.restore(log.machine.snapshot())
    assert log.state.queries["public.daily"].definition == daily
    with pytest.raises(IncompatibleError, match=r"old reads duration encoding 1.*daily"):
        log.register(old)
