"""Collects the window functions of one SELECT."""

from collections.abc import Mapping
from dataclasses import replace

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.types import BIGINT, DOUBLE, TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_frontend.plan.nodes import AggregateCall, FrameBound, SortKey, WindowCall
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.coercion import numeric, unify
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.functions import aggregates
from kalends_frontend.sql.syntax import FunctionCall, WindowSpec

_SIDES = ("PRECEDING", "CURRENT ROW", "FOLLOWING")


class WindowCollector:
    def __init__(self, named: Mapping[str, WindowSpec]) -> None:
        self._named = named
        self.refs: dict[WindowCall, Ref] = {}

    def collect(self, call: FunctionCall, scalars: ExpressionBinder) -> Expression:
        assert call.over is not None
        spec = self._resolved(call.over, self._named)
        partition = tuple(scalars.bind(key) for key in spec.partition)
        order = tuple(SortKey(scalars.bind(o.key), o.descending, o.nulls_first) for o in spec.order)
        unit = None
        frame: tuple[FrameBound, ...] = ()
        if spec.frame is not None:
            unit, ends = spec.frame.unit, (spec.frame.start, spec.frame.end)
            if _SIDES.index(ends[0].side) > _SIDES.index(ends[1].side):
                raise SemanticError("The frame starts after it ends. Swap its bounds.")
            frame = tuple(_bound(scalars, unit, order, end) for end in ends)
        ignore_nulls = call.ignore_nulls and call.name in aggregates.RANKINGS

        def emit(function: AggregateCall) -> Ref:
            window = WindowCall(function, partition, order, unit, frame, ignore_nulls)
            if window not in self.refs:
                self.refs[window] = scalars.context.new_ref(function.type)
            return self.refs[window]

        if call.name in aggregates.RANKINGS:
            return emit(_ranking(scalars, call))
        if not aggregates.is_aggregate(call.name):
            known = [*aggregates.RANKINGS, *aggregates.AGGREGATES]
            remedy = names.suggest(call.name, known, "Remove OVER.")
            raise SemanticError(f"There is no window function {names.quote(call.name)}. {remedy}")
        return aggregates.bind(scalars, call, emit)

    def _resolved(self, spec: WindowSpec, named: Mapping[str, WindowSpec]) -> WindowSpec:
        if spec.base is None:
            return spec
        name = names.match(spec.base, named)
        if name is None:
            raise SemanticError(
                f"There is no window {names.quote(spec.base)}. Define it in WINDOW."
            )
        base = self._resolved(named[name], {k: v for k, v in named.items() if k != name})
        return replace(
            base,
            partition=spec.partition or base.partition,
            order=spec.order or base.order,
            frame=spec.frame or base.frame,
        )


def _ranking(scalars: ExpressionBinder, call: FunctionCall) -> AggregateCall:
    aggregates.check_count(call, *aggregates.RANKINGS[call.name])
    if call.distinct or call.filter:
        raise SemanticError(f"{call.name} is not an aggregate. Remove DISTINCT or FILTER.")
    if call.name == "ntile":
        return AggregateCall(call.name, (scalars.cast(call.arguments[0], BIGINT),), BIGINT)
    if not call.arguments:
        is_share = call.name in ("percent_rank", "cume_dist")
        return AggregateCall(call.name, (), DOUBLE if is_share else BIGINT)
    results = [scalars.bind(node) for node in call.arguments[::2]]
    value, *default = unify(results, scalars.calendar, call.name)
    distance = [scalars.cast(node, BIGINT) for node in call.arguments[1:2]]
    return AggregateCall(call.name, (value, *distance, *default), value.type)


def _bound(
    scalars: ExpressionBinder, unit: str, order: tuple[SortKey, ...], end: syntax.FrameBound
) -> FrameBound:
    if end.distance is None:
        return FrameBound(end.side, None)
    if unit != "RANGE":
        return FrameBound(end.side, scalars.cast(end.distance, BIGINT))
    if len(order) != 1 or not ((key := order[0].value).type.is_numeric or key.type == TIMESTAMP):
        raise SemanticError("RANGE with a distance needs ORDER BY one number or timestamp.")
    if key.type != TIMESTAMP:
        return FrameBound(end.side, numeric(scalars.bind(end.distance), "RANGE"))
    duration = scalars.duration(end.distance, "A RANGE over time")
    if not duration.is_positive and duration:
        raise SemanticError("A RANGE over time cannot be negative. Swap PRECEDING and FOLLOWING.")
    if duration.is_fixed:
        return FrameBound(end.side, Literal(duration.ticks, BIGINT))
    # A calendar duration is as long as it happens to be from each row.
    backwards = (end.side == "PRECEDING") != order[0].descending
    reached = scalars.shift(key, -duration if backwards else duration)
    ticks = Call("-", (key, reached) if backwards else (reached, key), BIGINT)
    return FrameBound(end.side, Call("greatest", (ticks, Literal(0, BIGINT)), BIGINT))
