"""Turns a plan into a stream of batches."""

import functools
import itertools
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack

import pyarrow as pa

from kalends_common import engine
from kalends_common.catalog.schema import Table
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Ref
from kalends_frontend.execution.buckets import assign_buckets, fill
from kalends_frontend.execution.engine_sql import to_sql
from kalends_frontend.execution.filters import QueryFilters
from kalends_frontend.execution.finishing import FinishingStage
from kalends_frontend.execution.scanner import Scanner, TableSizes
from kalends_frontend.execution.spool import Spool
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Changes, NamedQuery, Plan, Query
from kalends_frontend.planner import narrow, optimise
from kalends_frontend.settings import Switches

_BATCH_ROWS = 65_536
_MANY_SERIES = 1_000
_FINISHING_SHARE = 64
_SMALL_FINISH_SHARE = 8
_LARGE_FINISHES = threading.BoundedSemaphore(4)
"""The engine's limit does not cover rows held for Arrow, so only a few queries may hold many."""
_SPOOL_SHARE = 64
"""A join's build side, or a query of WITH, goes to a file past this fraction of the memory."""


class Execution:
    """One try at a statement, in which every query sees the same snapshots."""

    def __init__(
        self,
        scanner: Scanner,
        filters: QueryFilters,
        switches: Switches,
        limits: Limits,
        read_changes: Callable[[Changes], Iterable[pa.RecordBatch]],
    ) -> None:
        self.scanner, self.filters = scanner, filters
        self.switches, self._limits = switches, limits
        self._read_changes = read_changes
        self.sizes = TableSizes()
        """Of the pinned tables."""
        self._filter_ids = itertools.count(1)
        self._named: dict[NamedQuery, Plan | Spool] = {}
        """Each query of WITH in the latest stream: its plan or, once it is mentioned, its rows."""

    def plan(self, bound: Query) -> Query:
        return self.narrowed(self.optimised(bound))

    def optimised(self, bound: Query) -> Query:
        """The steps of planning whose result a cache may keep."""
        scanner, scans = self.scanner, plans.scans(bound.plan)
        if len(scans) > 1 and not scanner.pin_id:
            self.pin({scan.table.id: scan.table for scan in scans}.values())
        return optimise(bound, self.switches, self.sizes.rows, self._filter_ids)

    def narrowed(self, optimised: Query) -> Query:
        """The last step of planning."""
        return narrow(optimised, self.switches, self.scanner.catalog)

    def pin(self, tables: Collection[Table]) -> str:
        """Takes the snapshots that every later scan reads, and gives their id."""
        self.sizes = self.scanner.pin(tables)
        return self.scanner.pin_id

    def close(self) -> None:
        self.scanner.cancellation.cancel()

    def stream(self, query: Query) -> Iterator[pa.RecordBatch]:
        """The scans have begun when this returns; the rest is computed as it is read."""
        operators = plans.operators(query.plan)
        self._named = {op.named: op.query for op in operators if isinstance(op, plans.With)}
        return self._select(query.plan, [column.ref for column in query.columns])

    def table(self, query: Query) -> pa.Table:
        return self.gather(self.stream(query), [column.ref for column in query.columns])

    def gather(self, batches: Iterable[pa.RecordBatch], columns: Sequence[Ref]) -> pa.Table:
        """All the rows at once, which must fit in one query's share of memory."""
        kept, size = [], 0
        for batch in batches:
            kept.append(batch)
            size += batch.nbytes
            what = "Four times the size of the rows that the statement must hold at once"
            self._limits.check("memory_bytes", 4 * size, what, "Run it on shorter ranges of time")
        return pa.Table.from_batches(kept, _schema(*columns))

    def _select(self, plan: Plan, columns: Sequence[Ref]) -> Iterator[pa.RecordBatch]:
        while isinstance(plan, plans.With):
            plan = plan.input
        batches = self._natively(plan)
        if batches is not None:
            schema = _schema(*columns)
            return (pa.record_batch([b[r.name] for r in columns], schema=schema) for b in batches)
        if self.switches.enable_finishing and (finish := FinishingStage.of(plan)):
            rows = self._select(finish.input, plans.outputs(finish.input))
            return self._finished(plan, columns, finish, self._cancellable(rows))
        return self._in_engine(plan, columns, lambda node: self._select(node, plans.outputs(node)))

    def _finished(
        self,
        plan: Plan,
        columns: Sequence[Ref],
        finish: FinishingStage,
        rows: Iterator[pa.RecordBatch],
    ) -> Iterator[pa.RecordBatch]:
        held: deque[pa.RecordBatch] = deque()
        found = None
        with ExitStack() as turn:
            if self._hold_all(rows, held, turn):
                schema = _schema(*plans.outputs(finish.input))
                found = finish.run(pa.Table.from_batches(held, schema), columns)
        if found is not None:
            held.clear()
            yield from pa.table(found, schema=_schema(*columns)).to_batches(_BATCH_ROWS)
            return
        # Each batch is let go as the engine takes it, since the result may be read for long.
        taken = (held.popleft() for _ in range(len(held)))
        yield from self._in_engine(plan, columns, lambda _: itertools.chain(taken, rows))

    def _hold_all(
        self, rows: Iterator[pa.RecordBatch], held: deque[pa.RecordBatch], turn: ExitStack
    ) -> bool:
        """Moves rows into `held`, and says whether all fitted. Many need a turn, kept in `turn`."""
        size, room, has_turn = 0, self._limits.memory_bytes // _FINISHING_SHARE, False
        for batch in rows:
            held.append(batch)
            size += batch.get_total_buffer_size()
            if size > room:
                return False
            if size > room // _SMALL_FINISH_SHARE and not has_turn:
                if not (has_turn := _LARGE_FINISHES.acquire(blocking=False)):
                    return False
                turn.callback(_LARGE_FINISHES.release)
        return True

    def _in_engine(
        self, plan: Plan, columns: Sequence[Ref], read: Callable[[Plan], Iterable[pa.RecordBatch]]
    ) -> Iterator[pa.RecordBatch]:
        inputs: dict[str, tuple[pa.Schema, Iterable[pa.RecordBatch]]] = {}

        def named(node: Plan, rows: Iterable[pa.RecordBatch]) -> str:
            # An interrupt is lost on an engine that has yet to start, so reading checks too.
            name = f"input{len(inputs)}"
            inputs[name] = (_schema(*plans.outputs(node)), self._cancellable(rows))
            return name

        sql = to_sql(
            plan,
            columns,
            input_of=lambda node: named(node, read(node)),
            build_of=lambda join: named(join.right, self._build(join)),
        )
        cursor = engine.EngineCursor()
        self.scanner.cancellation.on_cancel(cursor.interrupt)
        return self._cancellable(cursor.run(sql, inputs, _schema(*columns)))

    def _natively(self, plan: Plan) -> Iterable[pa.RecordBatch] | None:
        """The rows of an operator that needs no engine, with its columns under their names."""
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
                return [fill(plan, rows, self._limits)]
        return None

    def _mentioned(self, mention: plans.Mention) -> Iterator[pa.RecordBatch]:
        rows = self._named[mention.named]
        if not isinstance(rows, Spool):
            rows = self._named[mention.named] = self._spooled(rows)
        theirs, own = [r.name for r in mention.columns.values()], [r.name for r in mention.outputs]
        return (batch.select(theirs).rename_columns(own) for batch in rows)

    def _spooled(self, plan: Plan) -> Spool:
        rows = self._cancellable(self._select(plan, plans.outputs(plan)))
        return Spool(rows, self._limits.memory_bytes // _SPOOL_SHARE)

    def _scan(self, scan: plans.Scan) -> Iterator[pa.RecordBatch]:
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
        return itertools.chain(batches, self._release_filters(scan))

    def _release_filters(self, scan: plans.Scan) -> Iterator[pa.RecordBatch]:
        """Runs when it is read, and gives no rows."""
        for placeholder in scan.fragment.dynamic_filters:
            self.filters.release(placeholder.id)
        yield from ()

    def _build(self, join: plans.Join) -> Spool:
        """The right input's rows, after its keys have been sent to the scans in the left."""
        spool = self._spooled(join.right)
        scans = {f.id: s for s in plans.scans(join.left) for f in s.fragment.dynamic_filters}
        for key in join.build_keys:
            if (scan := scans.get(key.filter_id)) is None:
                continue
            if self._is_futile(scan, spool.rows):
                self.scanner.withheld_filters.add(key.filter_id)
            else:
                columns = (
                    (dict(zip(b.schema.names, b.columns, strict=True)), len(b)) for b in spool
                )
                self.filters.publish_keys(
                    key.filter_id,
                    self.scanner.datanodes(scan),
                    (engine.evaluate(key.value, *each) for each in columns),
                    key.value.type,
                    keeps_null=key.keeps_null,
                )
        return spool

    def _is_futile(self, scan: plans.Scan, keys: int) -> bool:
        """A build side with a row for about each of many series most likely holds them all.

        If it does not, a scan that ships only partial states loses little by going unfiltered.
        """
        series = self.sizes.series[scan.table.id]
        is_alike = series >= _MANY_SERIES and abs(keys - series) <= series // 20
        return is_alike and scan.fragment.aggregation is not None

    def _cancellable(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        with self.scanner.cancellation:
            for batch in batches:
                yield batch
                self.scanner.cancellation.check()


@functools.lru_cache(maxsize=256)
def _schema(*columns: Ref) -> pa.Schema:
    return pa.schema([(ref.name, ref.type.arrow) for ref in columns])
