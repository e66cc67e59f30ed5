"""A query's new body brings its sources and fields with it, or changes nothing."""

import pytest

from kalends.errors import (
    AlreadyExistsError,
    ForbiddenError,
    LimitError,
    NotFoundError,
    SemanticError,
    UnavailableError,
)
from kalends.v1.config_pb2 import RestoreRequest
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import Column
from kalends_common.catalog.scram import Verifier
from kalends_common.catalog.types import DOUBLE
from kalends_common.limits import Limits
from kalends_confignode.service import query_checks
from kalends_confignode.state import queries, restoring
from tests.confignode.commands import Log, definition, node, part, revising, table

VAT = Column("vat", DOUBLE)


@pytest.fixture
def log(log):
    """It has the query `bill`, from `raw` into `monthly`, and the table `prices`."""
    log.create_table(table("prices"))
    log.create_query(definition("bill"), into="monthly", first_index=9)
    return log


def request(log, *sources, fields=()):
    query = log.state.queries["public.bill"]
    source_ids = [log.table(*name.split(".")[::-1]).id for name in sources]
    return revising(query.definition.id, query.token, source_ids, fields)


def test_a_revision_extends_the_sources_the_holds_and_the_targets_columns(log):
    raw, prices, old = log.table("raw"), log.table("prices"), log.state.queries["public.bill"]
    log.apply(set_retention={"table_id": prices.id, "retention": {"ttl_days": 3}})
    log.apply(revise_query=request(log, "prices", "raw", fields=[VAT]))
    log.apply(revise_query=request(log, "prices"))
    query, target = log.state.queries["public.bill"], log.table("monthly")
    assert (query.token, query.next_index, query.definition) == (old.token, 9, old.definition)
    assert query.source_ids == target.source_ids == (raw.id, prices.id)
    bound = [revision.sources for revision in query.revisions]
    assert bound == [(prices.binding(), raw.binding()), (prices.binding(),)]
    assert (target.kind.revision, target.columns[-1]) == (2, VAT)
    last_columns = [each.columns[-1].name for each in log.state.tables.parts_of(target.id)]
    assert last_columns == [".vat", ".vat", "vat"]
    assert log.table("prices").held_from == MIN_TICKS

    with pytest.raises(SemanticError, match='Drop them first: "bill"'):
        log.apply(drop_table={"table_id": prices.id})
    log.drop_query("bill")
    assert log.table("prices").held_from is None
    log.apply(drop_table={"table_id": prices.id})


def test_a_refused_revision_changes_nothing(log):
    log.create_database("d")
    log.create_table(table("far", "d"))
    log.create_query(definition("year"), sources=["monthly"])
    of_another_token, of_a_dropped_table = request(log, "raw"), request(log, "prices")
    of_another_token.token += 1
    log.apply(drop_table={"table_id": log.table("prices").id})
    before = log.machine.snapshot()
    for message, error, words in [
        (request(log, "monthly", fields=[VAT]), SemanticError, "from itself"),
        (request(log, "raw", "year_out"), SemanticError, 'itself, through "year"'),
        (request(log, "raw", "d.far"), SemanticError, "own database"),
        (request(log, "raw", fields=[Column("v", DOUBLE)]), AlreadyExistsError, '"v"'),
        (of_another_token, NotFoundError, "has been dropped"),
        (of_a_dropped_table, UnavailableError, "changed"),
    ]:
        with pytest.raises(error, match=words):
            log.apply(revise_query=message)
        assert log.machine.snapshot() == before


def test_no_later_query_closes_a_cycle_through_a_revisions_source(log):
    log.apply(revise_query=request(log, "raw", "prices"))
    with pytest.raises(SemanticError, match='itself, through "bill"'):
        log.create_query(definition("back"), into="prices", sources=["monthly"])


def test_a_query_takes_only_so_many_revisions(log):
    for _ in range(queries.MAX_REVISIONS):
        log.apply(revise_query=request(log, "raw"))
    with pytest.raises(LimitError, match="100 times"):
        log.apply(revise_query=request(log, "raw"))


def test_a_revision_needs_the_rights_of_the_querys_present_owner(log):
    verifier = Verifier.of("x", iterations=4_096).spelled()
    for name in ("admin", "ana"):
        log.apply(change_user={"name": name, "create": {"verifier": verifier}})
    log.apply(revise_query=request(log, "prices"))
    log.apply(change_user={"name": "ana", "take_over": log.table("monthly").id})
    query = log.state.queries["public.bill"]
    assert (query.definition.username, len(query.revisions)) == ("ana", 1)
    with pytest.raises(ForbiddenError, match='"ana" lacks'):
        query_checks.check_revision(request(log, "raw"), query, log.state.catalog(), Limits())


def test_a_snapshot_and_a_backup_keep_revisions_and_parts(log):
    log.apply(revise_query=request(log, "raw", "prices", fields=[VAT]))
    log.add_parts("monthly", part(table("p"), PartRole.LAST_EXPIRED_ROWS, log.table("prices").id))
    log.create_query(definition("dropped"))
    log.drop_query("dropped")
    step = RestoreRequest(backup_id="b", saved=restoring.save(log.state))
    restored = Log(datanodes=())
    restored.register(node("data-1", Role.DATANODE))
    restored.apply(begin_restore=step)
    restored.apply(finish_restore=step)
    restored.machine.restore(restored.machine.snapshot())

    def shapes(state):
        return [(each.id, each.kind, each.columns) for each in state.tables.values()]

    assert dict(restored.state.queries) == dict(log.state.queries)
    assert shapes(restored.state) == shapes(log.state)
