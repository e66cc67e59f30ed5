"""Takes a checkpoint: pins the sources, computes what has changed in them, and commits it.

A commit names the checkpoint that it follows, so of two refreshes at once only one takes effect.
"""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace

from kalends.errors import NotFoundError, UnavailableError
from kalends.v1 import dynamic_pb2
from kalends_common.access.principal import Principal
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.catalog.users import Right
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.journals import JournalExcerpt, read_journals
from kalends_common.derived.ledger import Offsets
from kalends_frontend import commits
from kalends_frontend.commits import DerivedCommit
from kalends_frontend.derived.dynamic.body import Body
from kalends_frontend.derived.dynamic.checkpoint import Checkpoint
from kalends_frontend.derived.dynamic.step import Step
from kalends_frontend.runtime.request import Request
from kalends_frontend.settings import Settings

_MAX_SUPERSEDED = 20


def refresh(request: Request, table: Table) -> None:
    """Returns once the table reflects every change that its sources had acknowledged before."""
    assert table.dynamic is not None
    settings = Settings(table.database, principal=Principal.creator(table.dynamic.creator))
    refresher = _Refresher(replace(request, settings=settings, parameters=()), table)
    if not any(request.cluster.with_catalog(refresher.attempt) for _ in range(_MAX_SUPERSEDED)):
        raise UnavailableError(
            f"Other refreshes of {names.quote(table.name)} keep committing first. Try again."
        )
    if not table.dynamic.is_filled:
        change = dynamic_pb2.DynamicTableRequest(table_id=table.id)
        request.cluster.change(lambda stub: stub.PublishDynamicTable, change)


class _Refresher:
    def __init__(self, request: Request, table: Table) -> None:
        self._request, self._table = request, table
        self._goal: Offsets | None = None
        """What the sources had reached at the first try."""
        self._seen_sequence = 0

    def attempt(self, catalog: Catalog) -> bool:
        """False if another refresh came between."""
        cluster, table = self._request.cluster, catalog.tables.get(self._table.id)
        if table is None or table.dynamic is None:
            name = names.quote(self._table.name)
            raise NotFoundError(f"The dynamic table {name} has been dropped.")
        sources = [catalog.tables[id_] for id_ in table.source_ids]
        part = catalog.tables.get(table.dynamic.states_id)
        with closing(self._request.execution(catalog)) as execution:
            taken_ns = time.time_ns()
            pin_id = execution.pin([*sources, table, *filter(None, [part])])
            ledger = cluster.read_ledger(catalog, table, pin_id)
            last = Checkpoint.decode(ledger.checkpoint)
            journals = read_journals(
                cluster.member.channels,
                catalog,
                sources,
                last.offsets if ledger.sequence else None,
                pin_id=pin_id,
                with_series=True,
            )
            offsets = {journal.region_id: journal.offset for journal in journals}
            was_seen, self._seen_sequence = self._seen_sequence == ledger.sequence, ledger.sequence
            has_receded = bool(ledger.sequence) and _has_expiry_receded(last, journals)
            has_expired = has_receded or _has_expired(last, journals)
            if self._goal is None:
                self._goal = offsets
            elif not was_seen and last.covers(self._goal) and not has_expired:
                return True
            # Regions are not pinned at one instant, so the checkpoint may be newer than a snapshot.
            # If it was there before these were taken, a source has gone back, as in a restore.
            is_ahead = not Checkpoint(offsets).covers(last.offsets)
            if is_ahead and not was_seen:
                return False
            is_fill = is_ahead or not ledger.sequence or last.source_ids != table.source_ids
            if has_receded:
                is_fill, last = True, replace(last, expired_before=MIN_TICKS)
            orders_ties = catalog.has_reached(ClusterVersion.DECLARED_KEYS)
            if orders_ties and not (is_fill or last.orders_ties):
                is_fill = Body.stored(self._request.context(catalog), table).picks_rows
            is_written = any(journal.changes for journal in journals)
            if not (is_fill or is_written or has_expired):
                return True
            context = self._request.context(catalog)
            context.principal.check(catalog, Right.WRITE, context.database)
            step = Step(execution, Body.stored(context, table), table, journals)
            planned = step.fill(last if ledger.sequence else None) if is_fill else step.after(last)
            if planned is None:
                return True
            checkpoint, replacements = planned
            checkpoint = replace(
                checkpoint,
                offsets=offsets,
                source_ids=table.source_ids,
                taken_ns=taken_ns,
                orders_ties=orders_ties,
                hidden_before=_hidden_before(journals),
            )
            change = DerivedCommit(
                table,
                replacements,
                checkpoint=checkpoint.encode(),
                expected_sequence=ledger.sequence,
            )
            return commits.commit(cluster, catalog, change, execution.scanner.cancellation)


def _has_expired(last: Checkpoint, journals: Sequence[JournalExcerpt]) -> bool:
    return any(
        each.hidden_before > last.earliest.get(each.table_id, MAX_TICKS) for each in journals
    )


def _has_expiry_receded(last: Checkpoint, journals: Sequence[JournalExcerpt]) -> bool:
    """Whether a watermark has fallen, after a longer ttl or because a clock had been ahead."""
    hidden_before = _hidden_before(journals)
    return any(
        each.reopened_offset > last.offsets.get(each.region_id, 0)
        or hidden_before[each.table_id] < last.hidden_before.get(each.table_id, MIN_TICKS)
        for each in journals
    )


def _hidden_before(journals: Sequence[JournalExcerpt]) -> dict[int, int]:
    """By table id."""
    latest: dict[int, int] = {}
    for each in journals:
        latest[each.table_id] = max(each.hidden_before, latest.get(each.table_id, MIN_TICKS))
    return latest
