"""Computes some windows of a continuous query, as the changes that a commit makes to its target."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from kalends.errors import DataError
from kalends_common.calendar.ranges import Ranges, TimeRange, contain, intersect, subtract
from kalends_common.catalog.schema import TIME
from kalends_common.columnar.arrays import as_array
from kalends_common.writes.rows import Rows
from kalends_frontend.commits import Effect, Replacement
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.continuous import ContinuousBody
from kalends_frontend.derived.engine.lookups import VersionsDifferError
from kalends_frontend.derived.engine.pieces import CutNeededError, Pieces
from kalends_frontend.derived.engine.sources import RowsLostError, Sources
from kalends_frontend.derived.reach.windows import count_of, first_few, indexes_of
from kalends_frontend.derived.triggers.periods import Periods
from kalends_frontend.derived.triggers.progress import Progress
from kalends_frontend.ingest import query_output
from kalends_frontend.plan.nodes import Plan, Scan


class WindowRows:
    """The windows that one step computes. Each box here has occurrences for its times."""

    def __init__(self, progress: Progress, last_run: int) -> None:
        """`last_run` is the last occurrence that will have run once the step has committed."""
        self._progress, self._step, self._windows = progress, progress.step, progress.windows
        self._last_run = last_run
        self._periods = Periods(progress.step, progress.closed)

    def replacements(self, box: Box, *, keeps_lookups: bool) -> Iterator[Replacement]:
        """Yields the changes that compute a box, with the windows' lookup rows or with today's."""
        for occurrences, body in self._progress.by_body(box.times):
            pieces = self._pieces(body, keeps_lookups=keeps_lookups)
            plans_run: list[Plan] = []
            only_kept = body.padded_lookups_behind(box.keys) if keeps_lookups else None
            plan_for = partial(self._plan_for, body, plans_run, only_kept)
            for together in self._apart(body, occurrences):
                if not (times := body.times_of(together, self._last_run)):
                    continue
                for piece, values in pieces.computed(Box(times, box.keys), plan_for):
                    self._progress.lookups.note_joined(plans_run[-1], body.join_keys)
                    plans_run.clear()
                    yield from self._stored(body, piece, values)

    def removals(self) -> Iterator[Replacement]:
        """Yields the changes that must follow all the step's `replacements`."""
        return self._periods.removals()

    def reopenings(self, times: Ranges) -> Iterator[Replacement]:
        """Yields the changes that apply the adjustments of the windows at these times."""
        body = self._progress.bodies[0].body
        if body.is_anchored:
            yield from self._periods.reopenings(body, times)
        else:
            yield Replacement(self._step.table, None, times, effect=Effect.REOPEN)

    def piece_count(self, box: Box) -> float:
        """Returns about how many pieces it takes to compute a box."""
        return sum(
            self._pieces(body, keeps_lookups=False).count(
                Box(body.all_times_of(occurrences), box.keys)
            )
            for occurrences, body in self._progress.by_body(box.times)
        )

    def lacking_rows(self, box: Box) -> Ranges:
        """Returns the occurrences in a box that would need an expired row which is not held."""
        if all(each.latest is None for each in self._progress.checkpoint.copied.values()):
            return []
        found: list[TimeRange] = []
        for occurrences, body in self._progress.by_body(box.times):
            found += self._lacking(body, Box(occurrences, box.keys))
        return found

    def _lacking(self, body: ContinuousBody, box: Box) -> Ranges:
        sources = self._progress.any_sources(body, checks_losses=True)
        try:
            body.restricted(Box(body.all_times_of(box.times), box.keys), sources)
        except RowsLostError as lost:
            count = count_of(box.times)
            if lost.affects_all or count == 1:
                return box.times
            earlier = first_few(box.times, count // 2)
            halves = (Box(earlier, box.keys), Box(subtract(box.times, earlier), box.keys))
            return [each for half in halves for each in self._lacking(body, half)]
        return []

    def _pieces(self, body: ContinuousBody, *, keeps_lookups: bool) -> Pieces:
        sources = Sources(self._step, body, self._progress.expired)
        if keeps_lookups:
            sources = self._progress.any_sources(body)
        return Pieces(self._step, body, sources, body.stored_times)

    def _apart(self, body: ContinuousBody, occurrences: Ranges) -> Iterator[Ranges]:
        """Yields the occurrences in sets that one query can compute."""
        if not body.computes_overlaps_apart:
            yield occurrences
            return
        indexes = indexes_of(occurrences)
        starts, ends = self._windows.schedule.windows(indexes)
        # Each window ends before the one so many places later begins.
        stride = int((starts.searchsorted(ends) - np.arange(len(indexes))).max(initial=1))
        for first in range(min(stride, len(indexes))):
            yield [TimeRange(index, index) for index in indexes[first::stride].tolist()]

    def _plan_for(
        self, body: ContinuousBody, plans_run: list[Plan], only_kept: set[Scan] | None, piece: Box
    ) -> Plan:
        """Restricts a body to a piece. See `KeptLookups.rows`; None is for today's lookup rows."""
        progress, lookups = self._progress, None
        if only_kept is not None:
            occurrences = body.writers_of(piece.times, self._last_run)
            lookups = partial(
                progress.lookups.rows,
                occurrences=occurrences,
                join_keys=body.join_keys,
                only_kept=only_kept,
            )
        sources = Sources(self._step, body, progress.expired, lookups)
        try:
            plans_run.append(body.restricted(piece, sources))
        except VersionsDifferError as differ:
            raise CutNeededError([self._windows.start(each) for each in differ.edges]) from None
        return plans_run[-1]

    def _stored(self, body: ContinuousBody, piece: Box, values: pa.Table) -> Iterator[Replacement]:
        """Turns a piece's result into changes to the target, which are adjustments if closed."""
        target, closed = self._step.table, self._progress.closed
        columns, windows = self._converted(body, values)
        times = piece.times
        if windows is not None and not body.is_anchored:
            times = self._windows.replaced(body.occurrences_of(piece.times), self._last_run)
            is_kept = self._are_kept(body, columns[TIME], windows)
            columns = {name: each.filter(is_kept) for name, each in columns.items()}
        rows = query_output.checked_rows(self._step.context, target, columns, unique=True)
        if windows is not None and body.is_anchored:
            yield from self._periods.replacements(body, piece, rows, windows)
            return
        for effect, own in (
            (Effect.REPLACE, subtract(times, closed)),
            (Effect.ADJUST, intersect(times, closed)),
        ):
            if own:
                yield Replacement(
                    target, _within(rows, own, times), own, piece.series, effect=effect
                )

    def _converted(
        self, body: ContinuousBody, values: pa.Table
    ) -> tuple[dict[str, pa.Array], pa.Array | None]:
        """Returns the target's columns and each row's window, without rows that are all NULL."""
        target = self._step.table
        context = self._step.context.nested(calendar=body.calendar)
        outputs = pa.table(
            [values[each.ref.name] for each in body.outputs],
            names=[*map(str, range(len(body.outputs)))],
        )
        targets = query_output.target_columns(target, body.outputs)
        columns = query_output.convert(context, body.outputs, outputs, targets)
        windows = None if body.window is None else as_array(values[body.window.name])
        fields = [columns[field.name] for field in target.fields if field.name in columns]
        if fields and all(each.null_count for each in fields):
            has_value = np.logical_or.reduce([np.asarray(each.is_valid()) for each in fields])
            columns = {name: each.filter(has_value) for name, each in columns.items()}
            windows = None if windows is None else windows.filter(has_value)
        return columns, windows

    def _are_kept(self, body: ContinuousBody, times: pa.Array, windows: pa.Array) -> np.ndarray:
        """Returns which rows stand, since no later window that overlaps theirs writes them."""
        if times.null_count:
            raise DataError("The body gave a row whose time is NULL. Leave such rows out.")
        instants, starts = times.to_numpy(), windows.to_numpy()
        if not len(starts):
            return np.empty(0, np.bool_)
        schedule = self._windows.schedule
        distinct, owners = np.unique(starts, return_inverse=True)
        indexes = np.array([schedule.starts.last_up_to(start) for start in distinct.tolist()])
        ends = schedule.ends.at_each(indexes)
        is_outside = (instants < starts) | (instants >= ends[owners])
        if is_outside.any():
            at = int(is_outside.argmax())
            edges = (instants[at], starts[at], ends[owners[at]])
            row, start, end = (body.calendar.format(int(each)) for each in edges)
            raise DataError(
                f"The body gave a row at {row}, outside its window [{start}, {end}). "
                "Let time be the bucket's start, or leave it out."
            )
        following = np.where(indexes < self._last_run, schedule.starts.at_each(indexes + 1), ends)
        is_kept: np.ndarray = instants < following[owners]
        return is_kept


def _within(rows: Rows, times: Ranges, all_times: Ranges) -> Rows:
    """Returns the rows at some of the times at which they all lie."""
    if list(times) == list(all_times):
        return rows
    return rows.take(np.flatnonzero(contain(times, rows.time)))
