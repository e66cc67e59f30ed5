"""Turns the differences of one commit into the next rows of a changelog."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from kalends_common.catalog import changelog
from kalends_common.catalog.changelog import Op
from kalends_datanode.derived.comparison import Difference, Inserted, Removed, Updated
from kalends_datanode.derived.log_writer import LogWriter
from kalends_datanode.storage.rows.runs import Piece, SortedRun
from kalends_datanode.storage.table.store import TableStore


class ChangelogWriter:
    """Stages the changelog rows of one commit to a table."""

    def __init__(self, table: TableStore, log: LogWriter) -> None:
        self._table = table
        self._log = log

    def write(self, difference: Difference, new: SortedRun) -> None:
        """Stages the changelog rows for one difference, earlier times first.

        `new` has the rows that the difference was computed from, and that its `positions` index.
        """
        match difference:
            case Removed(old):
                order = old.time.argsort(kind="stable")
                self._append(self._columns(old), order, [Op.DELETE])
            case Inserted(positions):
                rows = new.take(positions)
                self._append(self._columns(rows), rows.time.argsort(kind="stable"), [Op.INSERT])
            case Updated(old, positions):
                before, after = self._columns(old), self._columns(new.pick(positions))
                both = {name: pa.concat_arrays([before[name], after[name]]) for name in before}
                order = old.time.argsort(kind="stable")
                pairs = np.stack([order, order + len(old)], axis=1).ravel()
                self._append(both, pairs, [Op.UPDATE_OLD, Op.UPDATE_NEW])

    def _columns(self, piece: Piece) -> dict[str, pa.Array]:
        kept = self._log.schema.by_name
        columns = self._table.rows(piece).to_columns(self._table.schema)
        named = {changelog.column_for(name): values for name, values in columns.items()}
        return {name: values for name, values in named.items() if name in kept}

    def _append(self, columns: Mapping[str, pa.Array], order: np.ndarray, ops: list[Op]) -> None:
        count, indices = len(order), pa.array(order)
        fields = {
            changelog.OP: pa.array(np.tile(np.array(ops, np.int64), count // len(ops))),
            **{name: values.take(indices) for name, values in columns.items()},
        }
        self._log.append(fields)
