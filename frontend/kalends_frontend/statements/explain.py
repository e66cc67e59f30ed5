"""EXPLAIN: the plan as lines of text and, with ANALYZE, what each scan did on each datanode."""

import time
from collections.abc import Iterable, Iterator

import pyarrow as pa

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Calendar
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.types import DOUBLE, STRING, TIMESTAMP
from kalends_common.engine.signatures import VOLATILE
from kalends_common.engine.udfs import UDFS
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_common.plan.fragments import DynamicFilter
from kalends_common.plan.scans import ScanStats
from kalends_frontend.derived.status import upkeep_of
from kalends_frontend.execution import Execution
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.execution.scanner import CallReport
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, Changes, Plan, Scan, SortKey
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context, bind_select

_LEVELS = ("shard_groups", "shards", "series", "files", "chunks", "segments", "rows")
_INFIX_WORDS = ("and", "or", "like", "ilike")
_MAX_LIST_CHARACTERS = 200


def explain(request: Request, context: Context, statement: syntax.Explain) -> Result:
    execution = request.execution(context.catalog)
    query = execution.plan(bind_select(context, statement.query))
    totals = []
    if statement.analyze:
        execution.scanner.is_analysed = True
        started = time.perf_counter()
        rows = sum(map(len, execution.stream(query)))
        totals = [f"Result: {rows:,} rows in {(time.perf_counter() - started) * 1000:.1f} ms"]
    lines = [*_Explainer(context.calendar, execution).lines(query.plan), *totals]
    batches = iter([pa.record_batch([pa.array(lines)], names=["plan"])])
    columns = (ResultColumn("plan", STRING),)
    return Result(context.calendar, columns, batches, context.warnings)


class _Explainer:
    """Writes a plan as indented lines, with columns under the names that the user knows."""

    def __init__(self, calendar: Calendar, execution: Execution) -> None:
        self._calendar, self._execution = calendar, execution
        self._labels: dict[str, str] = {}
        """The text to show for each column of the plan, by its internal name."""

    def lines(self, plan: Plan) -> list[str]:
        inputs = [*plans.inputs(plan).values()]
        if isinstance(plan, plans.With):  # Its query comes first, and gives its mentions' labels.
            inputs.reverse()
        below = [line for input_ in inputs for line in self.lines(input_)]
        details = self._scan_details(plan) if isinstance(plan, Scan) else []
        return [self._heading(plan), *(f"  {line}" for line in (*details, *below))]

    def _heading(self, plan: Plan) -> str:
        match plan:
            case Scan(committed_after_ns=int(after_ns)):
                after = self._calendar.format(self._calendar.from_nanos(after_ns // 1000 * 1000))
                return f"Scan the changes of {plan.table.name} after {after}"
            case Scan():
                return f"Scan {plan.table.name}"
            case Changes(view=view):
                self._label(dict(zip(plan.outputs, view.types, strict=True)))
                where = _listed(map(self._text, plan.wanted.conditions), " and ")
                heading = f"Changes of {view.table.name}: {view.mode.value}"
                return f"{heading}, rows where {where}" if where else heading
            case plans.Mention(named=named, columns=theirs):
                labels = self._label({ref: self._text(each) for ref, each in theirs.items()})
                return f"Rows of {named.name}: {labels}"
            case plans.With(named=named):
                return f"With {named.name}, computed once"
            case plans.Values():
                return f"Values: {len(plan.rows):,} rows"
            case plans.Filter():
                return f"Filter: {self._text(plan.condition)}"
            case plans.Compute():
                return f"Compute: {self._label({r: self._text(v) for r, v in plan.values.items()})}"
            case plans.Bucket():
                self._labels[plan.start.name] = "bucket"
                return f"Bucket: {len(plan.buckets):,} listed buckets"
            case plans.Aggregate():
                keys = self._label({ref: self._text(key) for ref, key in plan.keys.items()})
                calls = self._label({ref: self._call(call) for ref, call in plan.calls.items()})
                return f"Aggregate: {calls} by {keys}" if keys else f"Aggregate: {calls}"
            case plans.Fill():
                return f"Fill: {plan.mode.name}"
            case plans.Window():
                windows = {ref: self._call(window.call) for ref, window in plan.calls.items()}
                return f"Window: {self._label(windows)}"
            case plans.Order():
                parts = [self._sort_key(key) for key in plan.keys]
                if plan.offset:
                    parts.append(f"offset {plan.offset}")
                if plan.limit is not None:
                    parts.append(f"limit {plan.limit}")
                return f"Order: {_listed(parts)}"
            case plans.Join():
                on = f" on {self._text(plan.condition)}" if plan.condition else ""
                built = "".join(f", builds filter {key.filter_id}" for key in plan.build_keys)
                return f"Join: {plan.kind.value}{on}{built}"
            case plans.Subquery():
                return f"Subquery: {self._label({plan.result: 'subquery'})}"
            case plans.Combine():
                self._label({ref: self._text(pair[0]) for ref, pair in plan.columns.items()})
                return f"Combine: {plan.operation}"

    def _scan_details(self, scan: Scan) -> Iterator[str]:
        fragment, aggregation = scan.fragment, scan.fragment.aggregation
        if scan.table.dynamic:
            yield f"dynamic table: {upkeep_of(scan.table)}"
        labels = [*fragment.columns]
        if aggregation is not None:
            labels = ["bucket"] if scan.grid or aggregation.slices else []
            labels += aggregation.tags
            for each in aggregation.aggregates:
                argument = "*" if each.argument is None else self._text(each.argument)
                labels.append(f"{each.function.value}({argument})")
                if len(each.state_types) > 1:
                    labels.append("time")
        named = self._label(dict(zip(scan.outputs, labels, strict=True)))
        yield f"{'columns' if aggregation is None else 'partial states'}: {named}"
        if fragment.time_ranges != ALL_TIME:
            yield f"times: {_listed(map(self._range, fragment.time_ranges)) or 'none'}"
        if scan.region_ids is not None:
            yield f"regions: {_listed(map(str, sorted(scan.region_ids)))}"
        if fragment.series_condition is not None:
            yield f"series where: {self._text(fragment.series_condition)}"
        if fragment.row_condition is not None:
            yield f"rows where: {self._text(fragment.row_condition)}"
        if fragment.head is not None:
            unit = "buckets" if fragment.aggregation else "rows"
            yield f"stops after: {fragment.head.rows:,} {unit}, {fragment.head.order.name.lower()}"
        reports = self._execution.scanner.reports.get(scan, [])
        for placeholder in fragment.dynamic_filters:
            yield self._filter(placeholder, reports)
        if reports:
            yield from _scan_statistics(reports)

    def _filter(self, placeholder: DynamicFilter, reports: list[CallReport]) -> str:
        line = f"dynamic filter {placeholder.id} on {self._text(placeholder.key)}"
        if not reports:
            return line
        sent = self._execution.filters.report(placeholder.id)
        saved = sum(
            each.filters[placeholder.id].rows_saved
            for each in reports
            if placeholder.id in each.filters
        )
        return (
            f"{line}: {sent.kind.name if sent.kind else 'never sent'}, {sent.keys:,} keys, "
            f"{sent.size_bytes:,} bytes; epochs sent {sent.epochs_sent}; updates applied "
            f"{sent.applied}, early {sent.early}, stale {sent.stale}, dropped {sent.dropped}; "
            f"rows saved {saved:,}"
        )

    def _label(self, labels: dict[Ref, str]) -> str:
        """Remembers the text to show for each column, and returns the texts joined by commas."""
        self._labels |= {ref.name: label for ref, label in labels.items()}
        return _listed(labels.values())

    def _call(self, call: AggregateCall) -> str:
        arguments = ", ".join(map(self._text, call.arguments))
        distinct = "DISTINCT " if call.distinct else ""
        return f"{call.function}({distinct}{arguments})"

    def _sort_key(self, key: SortKey) -> str:
        text = self._text(key.value)
        return f"{text} DESC" if key.descending else text

    def _range(self, range_: TimeRange) -> str:
        first = "" if range_.first == MIN_TICKS else self._calendar.format(range_.first)
        end = "" if range_.last == MAX_TICKS else self._calendar.format(range_.last + 1)
        return f"[{first}, {end})"

    def _text(self, expression: Expression) -> str:
        match expression:
            case Ref(name):
                return self._labels.get(name, name)
            case Literal(int(instant), type_) if type_ == TIMESTAMP:
                return f"'{self._calendar.format(instant)}'"
            case Literal(None):
                return "NULL"
            case Literal(value):
                return repr(value) if isinstance(value, str) else str(value)
            case Call("cast", (operand,)):
                return self._text(operand)
            case Call("//", operands, type_) if type_ == DOUBLE:  # It only checks its divisor.
                return self._text(Call("/", operands, type_))
            case Call("like" | "ilike" as function, (text, pattern, escape), type_):
                test = self._text(Call(function, (text, pattern), type_))
                return f"{test[:-1]} escape {self._text(escape)})"
            case Call("in", (operand, *choices)):
                return f"{self._text(operand)} in ({_listed(map(self._text, choices))})"
            case Call(function) if function in VOLATILE:
                return f"{function}()"
            case Call(function, arguments):
                is_operator = not function.isidentifier() or function in _INFIX_WORDS
                if is_operator and len(arguments) > 1:
                    return f"({_listed(map(self._text, arguments), f' {function} ')})"
                if function in UDFS:  # The rest of its arguments are internal constants.
                    arguments = arguments[: len(UDFS[function].columns)]
                return f"{function}({_listed(map(self._text, arguments))})"


def _scan_statistics(reports: list[CallReport]) -> Iterator[str]:
    """Yields how much a scan read at each level of pruning, and then on each datanode."""

    all_stats = [each.stats or ScanStats() for each in reports]

    def total(counter: str) -> int:
        return sum(getattr(stats, counter) for stats in all_stats)

    for level in _LEVELS:
        # Every datanode has its own part of the same shard groups.
        combine = max if level == "shard_groups" else sum
        read, had = (
            combine(getattr(stats, f"{level}_{which}") for stats in all_stats)
            for which in ("read", "total")
        )
        more = {
            "segments": f", {total('segments_summarised'):,} answered from pre-aggregates",
            "rows": f", {total('rows_matched'):,} matched",
        }
        yield f"{level.replace('_', ' ')}: {read:,} read of {had:,}{more.get(level, '')}"
    for each, stats in zip(reports, all_stats, strict=True):
        yield (
            f"node {each.datanode}: {stats.elapsed_us / 1000:.1f} ms, "
            f"{stats.bytes_decoded:,} bytes decoded, "
            f"{each.rows:,} rows and {each.size_bytes:,} bytes shipped"
        )


def _listed(texts: Iterable[str], separator: str = ", ") -> str:
    text = separator.join(texts)
    return text if len(text) <= _MAX_LIST_CHARACTERS else text[:_MAX_LIST_CHARACTERS] + "..."
