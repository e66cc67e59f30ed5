"""Evaluates expressions on the runs of one region."""

from collections.abc import Sequence

import pyarrow as pa

from kalends_common import engine
from kalends_common.catalog.schema import TIME, Table
from kalends_common.columnar.arrays import Mask, wrapped
from kalends_common.plan.expressions import Expression, Ref, columns_of
from kalends_datanode.scan.reading.decoded import widened
from kalends_datanode.storage.index.series import SeriesSnapshot
from kalends_datanode.storage.rows.runs import SeriesIds, SortedRun, from_stored, to_stored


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
        return engine.mask(condition, self._inputs(condition, run), len(run))

    def _inputs(self, expression: Expression, run: SortedRun) -> dict[str, pa.Array]:
        return {name: self.column(name, run) for name in columns_of(expression)}
