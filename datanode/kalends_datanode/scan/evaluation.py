"""Evaluates expressions on the runs of one region."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from kalends_common import engine
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import Kind
from kalends_common.columnar.arrays import Mask, wrapped
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, columns_of
from kalends_datanode.storage.index.series import SeriesSnapshot
from kalends_datanode.storage.rows.narrowing import widened
from kalends_datanode.storage.rows.runs import SeriesIds, SortedRun, from_stored, to_stored

_NUMBERS = {pa.type_for_alias(name).id for name in ("i1", "i2", "i4", "i8", "u8", "f8")}
_COMPARISONS: dict[str, Callable[[Any, Any], Mask]] = {
    "=": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    # In SQL, NaN is greater than any number.
    ">": lambda values, number: ~np.less_equal(values, number),
    ">=": lambda values, number: ~np.less(values, number),
}


class Evaluator:
    """Computes columns and expressions for sorted runs, taking tags from one region's series."""

    def __init__(self, table: Table, series: SeriesSnapshot) -> None:
        self._table = table
        self._series = series
        self.max_tag_bytes = series.max_bytes

    def tag(self, name: str, series: SeriesIds) -> pa.Array:
        """Returns a tag's value for each of these series."""
        return self._series.tag(name, self._table.by_name[name].type, series)

    def tags(self, names: Sequence[str], series: SeriesIds) -> pa.RecordBatch:
        """Returns several tags for each of these series, at little more than the cost of one."""
        columns = [self._series.tag(name, self._table.by_name[name].type) for name in names]
        return pa.RecordBatch.from_arrays(columns, list(names)).take(wrapped(series))

    def column(self, name: str, run: SortedRun) -> pa.Array:
        """Returns a column's value for each row of a run, in the column's own type."""
        column = self._table.stored[name]
        if name == TIME:
            return pa.array(run.time)
        if column.is_tag:
            return self.tag(name, run.row_series)
        if name in run.fields:
            return from_stored(widened(run.fields[name]), column.type.arrow)
        return pa.nulls(len(run), column.type.arrow)

    def stored(self, expression: Expression, run: SortedRun) -> pa.Array:
        """Returns an expression's value for each row, with decimals of up to 18 digits as int64.

        A bare field comes as the run holds it, so its integers may be narrower than int64.
        """
        if isinstance(expression, Ref) and expression.name in run.fields:
            return run.fields[expression.name]
        return to_stored(self.values(expression, run))

    def values(self, expression: Expression, run: SortedRun) -> pa.Array:
        """Returns an expression's value for each row of a run, in the expression's own type."""
        return engine.evaluate(expression, self._inputs(expression, run), len(run))

    def mask(self, condition: Expression, run: SortedRun) -> Mask:
        """Says for each row of a run whether a condition is true."""
        if (found := _compared(condition, run)) is not None:
            return found
        return engine.mask(condition, self._inputs(condition, run), len(run))

    def _inputs(self, expression: Expression, run: SortedRun) -> dict[str, pa.Array]:
        return {name: self.column(name, run) for name in columns_of(expression)}


def _compared(condition: Expression, run: SortedRun) -> Mask | None:
    """Compares fields with numbers as the run holds them, so that narrow integers stay narrow.

    It returns None for any other condition, and for a field with NULLs. `engine.mask` is the plain
    twin.
    """
    match condition:
        case Call("and", parts):
            found = np.ones(len(run), np.bool_)
            for part in parts:
                if (own := _compared(part, run)) is None:
                    return None
                found &= own
            return found
        case Call(function, (Ref(name, type_), Literal(value) as literal)) if (
            function in _COMPARISONS and literal.type == type_ and name in run.fields
        ):
            values = run.fields[name]
            is_number = isinstance(value, int | float | Decimal) and not math.isnan(value)
            if not is_number or values.null_count or values.type.id not in _NUMBERS:
                return None
            number: Any = value
            if type_.kind is Kind.DECIMAL:  # The run holds a count of its last digit.
                number = int(Fraction(number) * 10**type_.scale)
            return _COMPARISONS[function](values.to_numpy(), number)
    return None
