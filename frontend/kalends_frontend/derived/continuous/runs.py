"""Runs occurrences of a continuous query: a scheduled one, a range of them, or the dirty ones.

All three go batch by batch: survey, choose, compute, commit. No window that has lost rows to expiry
is computed again.
"""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple, TypeAlias

from kalends.errors import LimitError, UnavailableError
from kalends_common.calendar.ranges import TimeRange, clip
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.users import Right
from kalends_common.derived.journals import EXACT_CHANGES
from kalends_frontend.derived.continuous import extents
from kalends_frontend.derived.continuous.batch import Batch
from kalends_frontend.derived.continuous.computing import Computation
from kalends_frontend.derived.continuous.dirt import FIRST_INDEX
from kalends_frontend.derived.continuous.stored import StoredQuery
from kalends_frontend.derived.continuous.survey import Survey
from kalends_frontend.execution import Execution
from kalends_frontend.runtime.request import Request

_MAX_WINDOWS_AT_ONCE = 16_384
_MAX_STRETCHES_AT_ONCE = 256
_MAX_OUTDATED = 10

_Choose: TypeAlias = Callable[[Survey, int, int], tuple[Batch | None, int | None]]
"""From a survey, a first index and a most of windows: a batch, and where the next one begins."""


def run_scheduled(request: Request, query: StoredQuery, index: int, window: TimeRange) -> None:
    def choose(survey: Survey, first: int, most: int) -> tuple[Batch | None, None]:
        if index < min(survey.dirt.frontier, survey.first_held):
            return None, None
        only = [TimeRange(index, index)]
        return Batch(survey, only, only, given=window), None

    _run(request, query, choose)


def run_in_order(request: Request, query: StoredQuery, occurrences: range) -> None:
    def choose(survey: Survey, first: int, most: int) -> tuple[Batch | None, int | None]:
        first = max(first, occurrences.start, survey.first_held)
        if (stop := min(first + most, occurrences.stop)) <= first:
            return None, None
        stretch = [TimeRange(first, stop - 1)]
        batch = Batch(survey, stretch, stretch, last_wanted=occurrences.stop - 1)
        return batch, stop if stop < occurrences.stop else None

    _run(request, query, choose)


def repair(
    request: Request, query: StoredQuery, report: Callable[[Survey], None] = lambda _: None
) -> Survey:
    """Repairs every change acknowledged before the call. `report` hears of each batch's survey."""

    def choose(survey: Survey, first: int, most: int) -> tuple[Batch | None, int | None]:
        report(survey)
        if survey.dirt.due(first):
            return _dirty_batch(request, survey, first, most)
        # Changes to open windows are only noted, and seldom: before the journal blurs them.
        lag = max(len(journal.changes) for journal in survey.journals)
        return Batch(survey) if lag >= EXACT_CHANGES // 4 else None, None

    return _run(request, query, choose)


def note_changes(request: Request, query: StoredQuery) -> None:
    """Makes the dirt so far independent of the journals, and repairs none of it."""
    _run(request, query, lambda survey, first, most: (Batch(survey), None))


def _dirty_batch(
    request: Request, survey: Survey, first: int, most: int
) -> tuple[Batch, int | None]:
    stretches: list[TimeRange] = []
    following, is_bucketwise = None, survey.body.is_bucketwise
    for dirty in survey.dirt.due(max(first, survey.first_held)):
        if not most or len(stretches) == _MAX_STRETCHES_AT_ONCE:
            following = dirty.first
            break
        # An empty window costs such a body nothing, and gives no row.
        takes_all = is_bucketwise and dirty.last - dirty.first < most
        start = dirty.first if takes_all else _first_in_use(request, survey, dirty)
        if start <= dirty.last:
            stop = min(start + most, dirty.last + 1)
            stretches.append(TimeRange(start, stop - 1))
            most -= stop - start
            if stop <= dirty.last:
                following = stop
                break
    stop = survey.dirt.frontier if following is None else following
    return Batch(survey, stretches, [TimeRange(first, stop - 1)]), following


def _first_in_use(request: Request, survey: Survey, dirty: TimeRange) -> int:
    """Skips windows that have never run and hold no row, in the source or in the target.

    A change to a joined table in 1970 dirties a great many of those.
    """
    schedule, target = survey.schedule, survey.target
    start, first_end = schedule.window(dirty.first)
    end = schedule.window(dirty.last)[1]
    if ran := clip(survey.ledger.windows.ranges, TimeRange(start, end - 1)):
        end = ran[0].first
    context = request.context(survey.catalog)
    with closing(request.execution(survey.catalog)) as execution:
        execution.scanner.reads_held = True
        for table in (survey.catalog.tables[target.source_ids[0]], target):
            if end >= first_end:
                found = extents.first_time(execution, context, table, TimeRange(start, end - 1))
                end = end if found is None else found
    return max(dirty.first, schedule.ends.last_up_to(end) + 1)


class _Attempt(NamedTuple):
    """The outcome of computing and committing one batch."""

    after: Survey | None
    """The survey after the commit, or None if the batch failed."""
    size: int
    following: int | None
    """The occurrence at which the next batch begins, or None if there is no more to do."""


def _run(request: Request, query: StoredQuery, choose: _Choose) -> Survey:
    """A batch that is too large, or is overtaken while it is computed, is halved."""
    first, most, outdated = FIRST_INDEX, _MAX_WINDOWS_AT_ONCE, 0
    while True:
        attempt = partial(_attempt, request, query, choose, first, most)
        after, count, following = request.cluster.with_catalog(attempt)
        if after is None:
            most = max(1, count // 2)
            if count <= 1:
                outdated += 1
            if outdated == _MAX_OUTDATED:
                raise UnavailableError("Newer runs keep replacing these windows first. Try again.")
        elif following is None:
            return after
        else:
            first, most, outdated = following, min(most + 1 + most // 4, _MAX_WINDOWS_AT_ONCE), 0


def _attempt(
    request: Request, query: StoredQuery, choose: _Choose, first: int, most: int, catalog: Catalog
) -> _Attempt:
    request.cancellation.check()
    survey = Survey.take(request.cluster, query, query.body(request.context(catalog)))
    batch, following = choose(survey, first, most)
    if batch is None:
        return _Attempt(survey, 0, None)
    with closing(request.execution(catalog)) as execution:
        try:
            return _Attempt(_compute_and_commit(request, execution, batch), len(batch), following)
        except LimitError:
            if len(batch) <= 1:
                raise
            return _Attempt(None, len(batch), None)


def _compute_and_commit(request: Request, execution: Execution, batch: Batch) -> Survey | None:
    survey, body, rows = batch.survey, batch.survey.body, None
    if batch.stretches:
        request.principal.check(survey.catalog, Right.WRITE, body.context.database)
        execution.scanner.reads_held = batch.reads_held
        rows = Computation(execution, body, survey.target).rows(batch.windows(survey.dirt.frontier))
    return batch.commit(execution, rows)
