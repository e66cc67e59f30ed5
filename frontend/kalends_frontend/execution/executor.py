"""Turns a plan into a stream of batches, and chooses where each of its operators runs."""

import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

import pyarrow as pa

from kalends_common import engine
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import size_of
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Expression, Ref
from kalends_frontend.execution.buckets import assign_buckets, fill
from kalends_frontend.execution.engine_sql import to_sql
from kalends_frontend.execution.filters import QueryFilters
from kalends_frontend.execution.finishing import FinishingStage
from kalends_frontend.execution.result import ResultColumn
from kalends_frontend.execution.scanner import Scanner, TableSizes
from kalends_frontend.execution.spool import Spool
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Changes, NamedQuery, Plan, Query, schema_of
from kalends_frontend.planner import narrow, narrow_scan, optimise
from kalends_frontend.settings import Switches

_BATCH_ROWS = 65_536
_MANY_SERIES = 1_000
_SERIES_TOLERANCE_DIVISOR = 20
"""A count of keys is about that of a table's series if they differ by a twentieth or less."""
_FINISHING_DIVISOR = 64
"""Rows are finished in Arrow only if they take at most `memory_bytes` divided by this."""
_SMALL_FINISH_DIVISOR = 8
"""Divides the most bytes that may be finished in Arrow, to give the most that need no permit.

Permits come from `_LARGE_FINISHES`.
"""
_LARGE_FINISHES = threading.BoundedSemaphore(4)
"""Permits to finish a large input in Arrow.

A query that gets none uses the engine. They are few, since the engine's memory limit does not cover
rows that are held for Arrow.
"""
_SPOOL_DIVISOR = 64
"""A join's build side, or a query of WITH, spills past `memory_bytes` divided by this."""
_NO_SIZES = TableSizes()


class PreparedQuery:
    """A planned query, with all that is the same each time that it runs."""

    def __init__(self, query: Query) -> None:
        self.query = query
        self.refs = tuple(column.ref for column in query.columns)
        self.columns = tuple(ResultColumn(each.name, each.ref.type) for each in query.columns)
        self.named: dict[NamedQuery, Plan] = {
            op.named: op.query for op in plans.operators(query.plan) if isinstance(op, plans.With)
        }
        """The plan of each WITH query."""
        self.stage_of = functools.cache(FinishingStage.of)


class Execution:
    """One attempt at a statement, which plans and runs its queries.

    Once `pin` has been called, as it is for a plan with several scans, every query sees the same
    snapshots.
    """

    def __init__(
        self,
        scanner: Scanner,
        filters: QueryFilters,
        switches: Switches,
        limits: Limits,
        read_changes: Callable[[Changes], Iterable[pa.RecordBatch]],
        scan_later_changes: Callable[[Scanner, plans.Scan], Iterator[pa.RecordBatch]],
    ) -> None:
        self.scanner, self.filters = scanner, filters
        self.switches, self._limits = switches, limits
        self._read_changes, self._scan_later_changes = read_changes, scan_later_changes
        self.sizes = _NO_SIZES
        """The sizes of the pinned tables. It is empty until `pin` is called."""
        self._filter_ids = itertools.count(1)
        self._named: dict[NamedQuery, Plan | Spool] = {}
        """Each WITH query of the latest `stream` call: its plan or, once read, its rows."""
        self._stage_of: Callable[[Plan], FinishingStage | None] = FinishingStage.of
        self._narrowed: dict[plans.Scan, plans.Scan] = {}
        """The scan to run in place of each that was given to `narrow`."""

    def plan(self, bound: Query) -> Query:
        """Returns a bound query with every rule of the planner applied."""
        return self.narrowed(self.optimised(bound))

    def optimised(self, bound: Query) -> Query:
        """Applies all the planner's rules but `narrow_scans`, for a plan that may be cached.

        If the query reads several tables or logs, it first pins them, unless `pin` has been called.
        """
        tables = [scan.table for scan in plans.scans(bound.plan)]
        views = [each.view for each in plans.operators(bound.plan) if isinstance(each, Changes)]
        if len(tables) + len(views) > 1 and not self.scanner.pin_id:
            tables += (table for view in views for table in (view.log, view.table))
            self.pin({table.id: table for table in tables}.values())
        return optimise(bound, self.switches, self.sizes.rows, self._filter_ids)

    def narrowed(self, optimised: Query) -> Query:
        """Applies the planner's last rule, which prunes each scan by the values of its literals."""
        return narrow(optimised, self.switches, self.scanner.catalog)

    def narrow(self, scan: plans.Scan, row_condition: Expression) -> None:
        """Has a scan of an optimised query run with this row condition, and pruned by it.

        Unlike `narrowed`, this leaves the query as it is, so that it need be prepared only once.
        """
        self._narrowed[scan] = narrow_scan(scan, row_condition, self.switches, self.scanner.catalog)

    def pin(self, tables: Collection[Table]) -> str:
        """Takes the snapshots that every later scan reads, and returns their id."""
        self.sizes = self.scanner.pin(tables)
        return self.scanner.pin_id

    def close(self) -> None:
        """Ends the attempt's scans and filters, and frees what it holds."""
        self.scanner.cancellation.cancel()

    def stream(self, query: Query) -> Iterator[pa.RecordBatch]:
        """Returns a planned query's rows. Its scans begin now, and the rest runs as it is read."""
        return self.run(PreparedQuery(query))

    def run(self, prepared: PreparedQuery) -> Iterator[pa.RecordBatch]:
        """Does what `stream` does, for a query that is prepared already."""
        self._named, self._stage_of = {**prepared.named}, prepared.stage_of
        return self._select(prepared.query.plan, prepared.refs)

    def table(self, query: Query) -> pa.Table:
        """Runs a planned query, and returns all its rows at once."""
        return self.gather(self.stream(query), [column.ref for column in query.columns])

    def gather(self, batches: Iterable[pa.RecordBatch], columns: Sequence[Ref]) -> pa.Table:
        """Collects batches into a table, and raises if they pass a quarter of `memory_bytes`."""
        kept, size = [], 0
        for batch in batches:
            kept.append(batch)
            size += batch.nbytes
            what = "Four times the size of the rows that the statement must hold at once"
            self._limits.check("memory_bytes", 4 * size, what, "Run it on shorter ranges of time")
        return pa.Table.from_batches(kept, schema_of(tuple(columns)))

    def _select(self, plan: Plan, columns: tuple[Ref, ...]) -> Iterator[pa.RecordBatch]:
        """Returns some columns of an operator's rows.

        A leaf, a `Bucket` or a `Fill` runs directly. Any other operator runs in Arrow if it has a
        `FinishingStage`, and otherwise in the engine.
        """
        while isinstance(plan, plans.With):
            plan = plan.input
        if self.switches.enable_finishing and (stage := self._stage_of(plan)):
            return self._finished(plan, columns, stage, self._select(stage.input, stage.inputs))
        if isinstance(plan, plans.Scan) and columns == plan.outputs:
            return self._scan(plan)
        batches = self._without_engine(plan)
        if batches is not None:
            schema = schema_of(columns)
            return (pa.record_batch([b[r.name] for r in columns], schema=schema) for b in batches)
        return self._in_engine(plan, columns, lambda node: self._select(node, plans.outputs(node)))

    def _finished(
        self,
        plan: Plan,
        columns: tuple[Ref, ...],
        stage: FinishingStage,
        rows: Iterator[pa.RecordBatch],
    ) -> Iterator[pa.RecordBatch]:
        """Runs a finishing stage on `rows`, or falls back to the engine with the same rows."""
        buffered: deque[pa.RecordBatch] = deque()
        found = self._finish_in_arrow(stage, rows, buffered, columns)
        if found is not None:
            buffered.clear()
            whole = pa.RecordBatch.from_arrays(found, schema=schema_of(columns))
            for start in range(0, whole.num_rows, _BATCH_ROWS):
                yield whole if whole.num_rows <= _BATCH_ROWS else whole.slice(start, _BATCH_ROWS)
            return
        # Each batch is let go as the engine takes it, since the result may be read for long.
        taken = (buffered.popleft() for _ in range(len(buffered)))
        yield from self._in_engine(plan, columns, lambda _: itertools.chain(taken, rows))

    def _finish_in_arrow(
        self,
        stage: FinishingStage,
        rows: Iterator[pa.RecordBatch],
        buffered: deque[pa.RecordBatch],
        columns: tuple[Ref, ...],
    ) -> list[pa.Array] | None:
        """Moves rows into `buffered`, and returns the stage's output, or None if it declines.

        It also returns None, with rows left to read, if they are too large to finish in Arrow, or
        if they need a permit from `_LARGE_FINISHES` and none is free.
        """
        size, max_bytes, has_permit = 0, self._limits.memory_bytes // _FINISHING_DIVISOR, False
        cancellation = self.scanner.cancellation
        try:
            with cancellation:
                for batch in rows:
                    buffered.append(batch)
                    cancellation.check()
                    size += size_of(batch)
                    if size > max_bytes:
                        return None
                    if size > max_bytes // _SMALL_FINISH_DIVISOR and not has_permit:
                        has_permit = _LARGE_FINISHES.acquire(blocking=False)
                        if not has_permit:
                            return None
            return stage.run(buffered, columns)
        finally:
            if has_permit:
                _LARGE_FINISHES.release()

    def _in_engine(
        self, plan: Plan, columns: tuple[Ref, ...], read: Callable[[Plan], Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        """Runs the plan in DuckDB, which takes the rows of the operators it lacks from `read`."""
        inputs: dict[str, tuple[pa.Schema, Iterable[pa.RecordBatch]]] = {}

        def named(node: Plan, rows: Iterable[pa.RecordBatch]) -> str:
            # An interrupt is lost on an engine that has yet to start, so reading checks too.
            name = f"input{len(inputs)}"
            inputs[name] = (schema_of(plans.outputs(node)), self._cancellable(rows))
            return name

        sql = to_sql(
            plan,
            columns,
            input_of=lambda node: named(node, read(node)),
            build_of=lambda join: named(join.right, self._build(join)),
        )
        cursor = engine.EngineCursor()
        self.scanner.cancellation.on_cancel(cursor.interrupt)
        return self._cancellable(cursor.run(sql, inputs, schema_of(columns)))

    def _without_engine(self, plan: Plan) -> Iterable[pa.RecordBatch] | None:
        """Returns the rows of an operator that the engine does not run, or None for any other."""
        match plan:
            case plans.Scan():
                return self._scan(plan)
            case Changes(refs):
                return (b.rename_columns([r.name for r in refs]) for b in self._read_changes(plan))
            case plans.Mention():
                return self._mentioned(plan)
            case plans.Values(refs, rows):
                batches: list[pa.RecordBatch]
                batches = rows.rename_columns([ref.name for ref in refs]).to_batches(_BATCH_ROWS)
                return batches
            case plans.Bucket():
                return assign_buckets(plan, self._select(plan.input, plans.outputs(plan.input)))
            case plans.Fill():
                refs = plans.outputs(plan)
                rows = self.gather(self._select(plan.input, refs), refs)
                return list(fill(plan, rows, self._limits))
        return None

    def _mentioned(self, mention: plans.Mention) -> Iterator[pa.RecordBatch]:
        rows = self._named[mention.named]
        if not isinstance(rows, Spool):
            rows = self._named[mention.named] = self._spooled(rows)
        spooled_names = [ref.name for ref in mention.columns.values()]
        output_names = [ref.name for ref in mention.outputs]
        return (batch.select(spooled_names).rename_columns(output_names) for batch in rows)

    def _spooled(self, plan: Plan) -> Spool:
        rows = self._cancellable(self._select(plan, plans.outputs(plan)))
        return Spool(rows, self._limits.memory_bytes // _SPOOL_DIVISOR)

    def _scan(self, scan: plans.Scan) -> Iterator[pa.RecordBatch]:
        scan = self._narrowed.get(scan, scan)
        if scan.committed_after_ns is not None:
            return self._scan_later_changes(self.scanner, scan)
        batches = self.scanner.open(scan)
        if (threshold := scan.threshold) is not None and isinstance(threshold.key.value, Ref):
            batches = self.filters.follow_threshold(
                threshold.filter_id,
                self.scanner.datanodes(scan),
                batches,
                scan.outputs.index(threshold.key.value),
                threshold.key.value.type,
                threshold.rows,
                descending=threshold.key.descending,
                nulls_first=threshold.key.nulls_first,
            )
        if scan.fragment.dynamic_filters:
            return itertools.chain(batches, self._release_filters(scan))
        return batches

    def _release_filters(self, scan: plans.Scan) -> Iterator[pa.RecordBatch]:
        """An iterator of no rows that, when it is read, ends the scan's dynamic filters.

        Chained after the scan's rows, it ends them as soon as the scan is done.
        """
        for placeholder in scan.fragment.dynamic_filters:
            self.filters.release(placeholder.id)
        yield from ()

    def _build(self, join: plans.Join) -> Spool:
        """Computes and returns a join's right input, and sends its keys as dynamic filters.

        They go to the scans in the left input, unless `_would_keep_all` expects them to drop
        nothing.
        """
        spool = self._spooled(join.right)
        scans = {f.id: s for s in plans.scans(join.left) for f in s.fragment.dynamic_filters}
        for key in join.build_keys:
            if (scan := scans.get(key.filter_id)) is None:
                continue
            if self._would_keep_all(scan, spool.rows):
                self.scanner.withheld_filters.add(key.filter_id)
            else:
                self.filters.publish_keys(
                    key.filter_id,
                    self.scanner.datanodes(self._narrowed.get(scan, scan)),
                    (_evaluate(key.value, batch) for batch in spool),
                    key.value.type,
                    keeps_null=key.keeps_null,
                )
        return spool

    def _would_keep_all(self, scan: plans.Scan, keys: int) -> bool:
        """Returns whether to withhold a join's filter, as likely to keep every series of the scan.

        That is so if the scan aggregates, its table has at least 1,000 series, and `keys`, the rows
        of the join's right input, is within 5% of that count. If the guess is wrong, little is
        lost, since such a scan ships only partial states.
        """
        series = self.sizes.series[scan.table.id]
        has_key_per_series = (
            series >= _MANY_SERIES and abs(keys - series) <= series // _SERIES_TOLERANCE_DIVISOR
        )
        return has_key_per_series and scan.fragment.aggregation is not None

    def _cancellable(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with self.scanner.cancellation:
            for batch in batches:
                yield batch
                self.scanner.cancellation.check()


def _evaluate(expression: Expression, batch: pa.RecordBatch) -> pa.Array:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    return engine.evaluate(expression, columns, len(batch))
