"""Reads and computes only the columns that something above needs. For a query that selects `cost`:

Compute: cost = kwh * 2, kw = kwh * 4     ->     Compute: cost = kwh * 2
  Scan: time, site, kwh, volts                     Scan: kwh
"""

from dataclasses import replace

from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import BIGINT
from kalends_common.plan.expressions import Ref, columns_of
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, Plan, Scan

_COUNT = AggregateCall("count", (), BIGINT)


def prune_columns(plan: Plan, needed: set[str]) -> Plan:
    """Returns the plan with only the outputs named in `needed`, and the columns they depend on."""
    match plan:
        case Scan():
            return _pruned_scan(plan, needed)
        case plans.Mention(named=named, columns=columns):
            read_here = [ref for ref in columns if ref.name in needed] or plan.outputs[:1]
            return plans.Mention.of(named, {ref: columns[ref] for ref in read_here})
        case plans.With():
            return _pruned_with(plan, needed)
        case plans.Compute():
            plan = replace(plan, values={r: v for r, v in plan.values.items() if r.name in needed})
            if not plan.values:
                return prune_columns(plan.input, needed)
        case plans.Window():
            plan = replace(plan, calls={r: c for r, c in plan.calls.items() if r.name in needed})
            if not plan.calls:
                return prune_columns(plan.input, needed)
        case plans.Subquery():
            if plan.result.name not in needed:
                return prune_columns(plan.input, needed)
            plan = replace(plan, query=prune_columns(plan.query, set(columns_of(plan.column))))
            read = plans.outer_names(plan.query).union(columns_of(*plans.expressions(plan)))
            return replace(plan, input=prune_columns(plan.input, needed | read))
        case plans.Combine():
            kept = {ref: pair for ref, pair in plan.columns.items() if ref.name in needed}
            if kept and plan.operation == "UNION ALL":
                plan = replace(plan, columns=kept)
            needed = {ref.name for pair in plan.columns.values() for ref in pair}
        case plans.Aggregate():
            calls = {ref: call for ref, call in plan.calls.items() if ref.name in needed}
            if not calls and not plan.keys:  # Its one row needs a column.
                calls = {Ref(next(iter(plan.calls)).name, BIGINT): _COUNT}
            plan, needed = replace(plan, calls=calls), set()
        case plans.Bucket():
            needed = needed | {plan.time.name}
        case plans.Fill():
            needed = plans.names_of(plan)
    below = needed.union(columns_of(*plans.expressions(plan)))
    return plans.map_inputs(plan, lambda input_: prune_columns(input_, below))


def _pruned_with(plan: plans.With, needed: set[str]) -> Plan:
    """Prunes a WITH query to the columns that its mentions read, or drops it if it is unread."""
    input_ = prune_columns(plan.input, needed)
    mentions = (op for op in plans.operators(input_) if isinstance(op, plans.Mention))
    read = {ref.name for op in mentions if op.named is plan.named for ref in op.columns.values()}
    return plans.With(input_, prune_columns(plan.query, read), plan.named) if read else input_


def _pruned_scan(scan: Scan, needed: set[str]) -> Scan:
    columns = dict(zip(scan.fragment.columns, scan.outputs, strict=True))
    kept = {name: ref for name, ref in columns.items() if ref.name in needed}
    if not kept:  # Rows cannot be counted without a column.
        name = TIME if scan.table.has_time else scan.fragment.columns[0]
        kept = {name: columns[name]}
    fragment = replace(scan.fragment, columns=tuple(kept))
    return replace(scan, outputs=tuple(kept.values()), fragment=fragment)
