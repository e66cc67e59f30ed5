"""Computes the windows that one step of a continuous query has chosen, and commits them.

The rows, their adjustments, the lookup rows that they keep and the checkpoint are one commit.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from kalends_common.calendar.ranges import Ranges, intersect, subtract, union
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.journals import EXACT_CHANGES
from kalends_frontend.commits import DerivedCommit, Replacement
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.engine import lookups
from kalends_frontend.derived.engine.expired_rows import DeletedCopies
from kalends_frontend.derived.triggers.checkpoints import QueryCheckpoint
from kalends_frontend.derived.triggers.progress import Progress
from kalends_frontend.derived.triggers.window_rows import WindowRows

_MAX_RAN_RANGES = 16_384
"""Past so many runs of windows that have run, the shortest are taken never to have."""


@dataclass(frozen=True)
class Batch:
    """What one step of a continuous query does."""

    checkpoint: QueryCheckpoint
    """The checkpoint to commit, but for what follows from the other fields."""
    afresh: Ranges = ()
    """The occurrences to compute whole, with today's lookup rows."""
    again: Sequence[Box] = ()
    """The occurrences and keys to compute with the lookup rows that they keep."""
    settled: Ranges = ()
    """The occurrences that need no repair afterwards, computed or not."""
    to_close: Ranges = ()
    """The times of the windows that are closed by this step."""
    to_reopen: Ranges = ()
    """The times of the closed windows that are reopened by this step."""
    deleted: DeletedCopies | None = None
    """What a DELETE does to the copies of expired rows, if the step is for one."""
    is_optional: bool = False
    """Whether the commit is made only if its checkpoint is worth noting."""

    def closed_after(self, progress: Progress) -> Ranges:
        """Returns the times of the windows that are closed once this is committed."""
        return subtract(union([*progress.closed, *self.to_close]), self.to_reopen)


def commit(progress: Progress, batch: Batch, *, is_waiting: bool) -> QueryCheckpoint | None:
    """Computes a batch and commits it. It returns the new checkpoint, or None if it made none.

    `is_waiting` says that the rest of a backfill waits for an upstream window to fall due.
    """
    step, closed = progress.step, batch.closed_after(progress)
    captured = lookups.widened(batch.afresh, batch.checkpoint.ran)
    checkpoint = _after(progress, batch, captured)
    is_unfinished = bool(checkpoint.backfill) and not is_waiting
    copies: Sequence[Replacement]
    if batch.deleted is None:
        copied, copies = progress.expired.copy(progress.needed_from(checkpoint))
        checkpoint = replace(checkpoint, copied=copied)
    else:
        copies = batch.deleted.replacements
        is_unfinished |= bool(batch.deleted.changes)  # No journal will tell the leader of them.
    if batch.is_optional and not (copies or _is_worth_noting(progress, checkpoint, is_unfinished)):
        return None
    change = DerivedCommit(
        step.table,
        chain(copies, _computed(progress, batch, checkpoint.last_run, captured)),
        checkpoint=checkpoint.encode(),
        expected_sequence=step.ledger.sequence,
        closed=closed if tuple(closed) != step.ledger.closed else None,
        is_unfinished=is_unfinished,
    )
    if not step.catalog.has_reached(ClusterVersion.DECLARED_KEYS):
        # A frontend of the first release learns from these which windows have run.
        written = progress.windows.replaced(batch.afresh, checkpoint.last_run)
        change = replace(change, windows=written, source_offsets=step.offsets)
    step.commit(change)
    return checkpoint


def _after(progress: Progress, batch: Batch, captured: Ranges) -> QueryCheckpoint:
    """Returns a batch's checkpoint, with its windows noted as run and as repaired."""
    before = batch.checkpoint
    unsettled = (Box(subtract(box.times, batch.settled), box.keys) for box in before.pending)
    pending = [box for box in unsettled if box.times]
    awaits_repair = any(intersect(box.times, progress.due) for box in pending)
    ran = _longest(union([*before.ran, *batch.afresh]))
    closed_runs = intersect(ran, progress.windows.holding(batch.closed_after(progress)))
    return replace(
        before,
        pending=pending,
        pending_rows=before.pending_rows if awaits_repair else 0,
        ran=ran,
        closed_runs=progress.windows.spans(closed_runs),
        computed_at=progress.closing.after_computing(before, subtract(batch.afresh, before.ran)),
        captured=progress.lookups.after_capture(captured),
    )


def _computed(
    progress: Progress, batch: Batch, last_run: int, captured: Ranges
) -> Iterator[Replacement]:
    """Computes a batch's changes to the target and to its kept lookup rows, one at a time."""
    rows = WindowRows(progress, last_run)
    if batch.to_reopen:
        yield from rows.reopenings(batch.to_reopen)
    yield from rows.replacements(Box(batch.afresh), keeps_lookups=False)
    for box in batch.again:
        yield from rows.replacements(box, keeps_lookups=True)
    yield from rows.removals()
    yield from progress.lookups.replacements(captured)


def _is_worth_noting(progress: Progress, checkpoint: QueryCheckpoint, is_unfinished: bool) -> bool:
    """Returns whether to commit a checkpoint with no rows.

    Changes to open windows are noted only seldom, before the journal merges them with others.
    """
    stored, ledger = progress.stored, progress.step.ledger
    lags = (
        each.changed_offset - stored.offsets.get(each.region_id, 0)
        for each in progress.step.journals
        if each.changes
    )
    return (
        max(lags, default=0) >= EXACT_CHANGES // 4
        or checkpoint.unapplied_late_rows != stored.unapplied_late_rows
        or checkpoint.revisions != stored.revisions
        or tuple(progress.closed) != ledger.closed
        or is_unfinished != ledger.is_unfinished
    )


def _longest(ran: Ranges) -> Ranges:
    if len(ran) <= _MAX_RAN_RANGES:
        return ran
    return sorted(sorted(ran, key=lambda each: each.first - each.last)[:_MAX_RAN_RANGES])
