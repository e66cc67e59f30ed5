"""Rules out segments by the least and the greatest value of a field, or of time.

Every answer errs towards keeping a segment. Do not use these on a segment that must be merged with
others: dropping it would uncover an older row that it overwrites.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kalends_common import engine
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import BOOLEAN, DOUBLE, Kind, Type
from kalends_common.columnar.arrays import Mask
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.storage.rows.runs import from_stored

_MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_INTEGER_DIGITS = 20
_MAX_CHOICES = 16


@dataclass(frozen=True, eq=False)
class SegmentBounds:
    """The least and the greatest value of an expression in each segment of a selection.

    Both bounds are NULL for a segment in which every value is.
    """

    least: pa.Array
    greatest: pa.Array
    has_nulls: Mask


def bounds_of(expression: Expression, selection: Selection, table: Table) -> SegmentBounds | None:
    """Returns an expression's bounds in each selected segment, or None if they are not known.

    They are known for time, for a field with pre-aggregates, and for a cast of one that keeps its
    order.
    """
    match expression:
        case Ref(name) if name == TIME:
            has_nulls = np.zeros(len(selection), np.bool_)
            return SegmentBounds(pa.array(selection.first), pa.array(selection.last), has_nulls)
        case Ref(name, type_) if not table.by_name[name].is_tag:
            if (summary := selection.source.summary(table.by_name[name])) is None:
                return None
            count = summary.count[selection.kept]
            least, greatest = (
                from_stored(pa.array(values[selection.kept], mask=count == 0), type_.arrow)
                for values in (summary.least, summary.greatest)
            )
            return SegmentBounds(least, greatest, count < selection.lengths)
        case Call("cast", (Ref() as column,), type_) if _widens(column.type, type_):
            if (found := bounds_of(column, selection, table)) is None:
                return None
            least, greatest = (
                each.cast(type_.arrow, safe=False) for each in (found.least, found.greatest)
            )
            return SegmentBounds(least, greatest, found.has_nulls)
    return None


def may_meet(condition: Expression, selection: Selection, table: Table) -> Mask:
    """Says for each selected segment whether it may have a row for which a condition is true.

    For example, `kwh > 5` rules out a segment whose greatest `kwh` is 3.
    """
    found: dict[Expression, SegmentBounds | None] = {}

    def bounds(operand: Expression) -> SegmentBounds | None:
        if operand not in found:
            found[operand] = bounds_of(operand, selection, table)
        return found[operand]

    def judge(part: Expression, *, wanted: bool) -> Mask:
        match part:
            case Call("not", (operand,)):
                return judge(operand, wanted=not wanted)
            case Call("and" | "or" as function, arguments):
                combine = np.logical_and if (function == "and") == wanted else np.logical_or
                combined: Mask = combine.reduce([judge(each, wanted=wanted) for each in arguments])
                return combined
            case Call("is null", (operand,)) if known := bounds(operand):
                return known.has_nulls if wanted else np.asarray(known.least.is_valid())
            case Call("in", (operand, *choices)) if wanted and len(choices) <= _MAX_CHOICES:
                arms = tuple(Call("=", (operand, choice), BOOLEAN) for choice in choices)
                return judge(Call("or", arms, BOOLEAN), wanted=True)
            case Call(function, (Literal() as value, Ref() | Call() as operand)) if (
                function in _MIRRORED
            ):
                return judge(Call(_MIRRORED[function], (operand, value), BOOLEAN), wanted=wanted)
            case Call(function, (operand, Literal() as value)) if function in _NEGATED and (
                known := bounds(operand)
            ):
                comparison = function if wanted else _NEGATED[function]
                return _may_compare(known, operand.type, comparison, value)
        return np.ones(len(selection), np.bool_)

    return judge(condition, wanted=True)


def _may_compare(bounds: SegmentBounds, type_: Type, function: str, value: Literal) -> Mask:
    def holds(bound: pa.Array, function: str) -> Mask:
        comparison = Call(function, (Ref("bound", type_), value), BOOLEAN)
        return engine.mask(comparison, {"bound": bound}, len(bound))

    if function == "=":
        return holds(bounds.least, "<=") & holds(bounds.greatest, ">=")
    if function == "!=":
        return holds(bounds.least, "!=") | holds(bounds.greatest, "!=")
    return holds(bounds.least if function in ("<", "<=") else bounds.greatest, function)


def _widens(source: Type, target: Type) -> bool:
    """Says whether a cast keeps order, cannot raise, and is the same in Arrow and the engine."""
    if target == DOUBLE:
        return source.is_integer
    if target.kind is not Kind.DECIMAL or not (source.is_integer or source.kind is Kind.DECIMAL):
        return False
    whole_digits = _INTEGER_DIGITS if source.is_integer else source.digits - source.scale
    return target.scale >= source.scale and target.digits - target.scale >= whole_digits
