"""Collects the window functions of one SELECT."""

from collections.abc import Mapping
from dataclasses import replace

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.types import BIGINT, TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_frontend.plan.nodes import AggregateCall, FrameBound, SortKey, WindowCall
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.coercion import numeric
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.functions import aggregates, windows
from kalends_frontend.sql.syntax import FunctionCall, WindowSpec

CURRENT_WINDOW = "current_window"
"""The function that, in PARTITION BY, keeps a window function to one window of a schedule."""

_SIDES = ("PRECEDING", "CURRENT ROW", "FOLLOWING")


class WindowCollector:
    """Binds the calls with OVER in one SELECT, and keeps them for its `Window` operator."""

    def __init__(self, named: Mapping[str, WindowSpec]) -> None:
        self._named = named
        self.refs: dict[WindowCall, Ref] = {}
        """The column for each distinct call's result."""

    def collect(self, call: FunctionCall, binder: ExpressionBinder) -> Expression:
        """Binds a call with OVER, and returns the expression that reads its result."""
        assert call.over is not None
        keys = tuple(key for key in call.over.partition if not _is_current_window(key, binder))
        spec = self._resolved(replace(call.over, partition=keys), self._named)
        is_per_window = keys != call.over.partition or any(
            _is_current_window(key, binder) for key in spec.partition
        )
        spec = replace(
            spec, partition=tuple(k for k in spec.partition if not _is_current_window(k, binder))
        )
        partition = tuple(binder.bind(key) for key in spec.partition)
        order = tuple(SortKey(binder.bind(o.key), o.descending, o.nulls_first) for o in spec.order)
        unit = None
        frame: tuple[FrameBound, ...] = ()
        if spec.frame is not None:
            unit, ends = spec.frame.unit, (spec.frame.start, spec.frame.end)
            if _SIDES.index(ends[0].side) > _SIDES.index(ends[1].side):
                raise SemanticError("The frame starts after it ends. Swap its bounds.")
            frame = tuple(_bound(binder, unit, order, end) for end in ends)
        ignore_nulls = call.ignore_nulls and call.name in windows.WINDOW_FUNCTIONS

        def emit(function: AggregateCall) -> Ref:
            window = WindowCall(
                function, partition, order, unit, frame, ignore_nulls, is_per_window
            )
            if window not in self.refs:
                self.refs[window] = binder.context.new_ref(function.type)
            return self.refs[window]

        if call.name in windows.WINDOW_FUNCTIONS:
            return emit(windows.bind(binder, call))
        if call.name not in aggregates.AGGREGATES:
            known = [*windows.WINDOW_FUNCTIONS, *aggregates.AGGREGATES]
            remedy = names.suggest(call.name, known, "Remove OVER.")
            raise SemanticError(f"There is no window function {names.quote(call.name)}. {remedy}")
        return aggregates.bind(binder, call, emit)

    def _resolved(self, spec: WindowSpec, named: Mapping[str, WindowSpec]) -> WindowSpec:
        """Returns the window with the parts that it takes from a named one written out."""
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


def _is_current_window(key: syntax.Node, binder: ExpressionBinder) -> bool:
    """Says whether a key of PARTITION BY is `current_window()`, and refuses a stray one."""
    if not (isinstance(key, FunctionCall) and key.name == CURRENT_WINDOW and not key.arguments):
        return False
    if binder.context.scheduled is None:
        with binder.context.at(key.at):
            raise SemanticError(
                "current_window() is for the body of a continuous query. Leave it out, or "
                "partition by a bucket, such as date_bin(1mo, time)."
            )
    return True


def _bound(
    binder: ExpressionBinder, unit: str, order: tuple[SortKey, ...], end: syntax.FrameBound
) -> FrameBound:
    """Binds one end of a frame. A RANGE over time becomes a distance in ticks."""
    if end.distance is None:
        return FrameBound(end.side, None)
    if unit != "RANGE":
        return FrameBound(end.side, binder.cast(end.distance, BIGINT))
    if len(order) != 1 or not ((key := order[0].value).type.is_numeric or key.type == TIMESTAMP):
        raise SemanticError("RANGE with a distance needs ORDER BY one number or timestamp.")
    if key.type != TIMESTAMP:
        return FrameBound(end.side, numeric(binder.bind(end.distance), "RANGE"))
    duration = binder.duration(end.distance, "A RANGE over time")
    if not duration.is_positive and duration:
        raise SemanticError("A RANGE over time cannot be negative. Swap PRECEDING and FOLLOWING.")
    if duration.is_fixed:
        return FrameBound(end.side, Literal(duration.ticks, BIGINT))
    # A calendar duration is as long as it happens to be from each row.
    backwards = (end.side == "PRECEDING") != order[0].descending
    reached = binder.shift(key, -duration if backwards else duration)
    ticks = Call("-", (key, reached) if backwards else (reached, key), BIGINT)
    return FrameBound(end.side, Call("greatest", (ticks, Literal(0, BIGINT)), BIGINT))
