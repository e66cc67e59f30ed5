"""Appends a commit's rows to a log: a changelog, or a target's adjustments.

A log's `time` is each row's position. The rows get the time of their commit once it is decided.
Those that are in files by then keep NULL, and the commit's last row is never among them.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.changelog import COMMITTED_NS, OWNER_TIME
from kalends_common.writes.rows import Rows
from kalends_datanode.derived.staging import StagedChanges


class LogWriter:
    """Stages the rows of one commit to a log, at the positions that follow the last commit's."""

    def __init__(self, staging: StagedChanges, began_ns: int | None) -> None:
        """Makes a writer. `began_ns`, if given, stands for the time of the commit in every row.

        That is for cluster version 1, at which a reader expects the time in rows of files too.
        """
        self.schema = staging.table.schema
        self._staging = staging
        self._next_position = staging.table.ledger.position + 1
        self._began_ns = began_ns

    def append(self, fields: Mapping[str, pa.Array]) -> None:
        """Stages rows, given as equally long columns of the log, less position and commit time."""
        count = len(next(iter(fields.values())))
        if not count:
            return
        positions = np.arange(self._next_position, self._next_position + count, dtype=np.int64)
        rows = Rows({}, np.zeros(count, np.int32), positions, fields)
        self._next_position += count
        self._staging.last_position = self._next_position - 1
        if OWNER_TIME in fields:
            latest, known = pc.max(fields[OWNER_TIME]).as_py(), self._staging.latest_time
            self._staging.latest_time = latest if known is None else max(latest, known)
        self._staging.add(rows if self._began_ns is None else stamped(rows, self._began_ns))


def stamped(rows: Rows, committed_ns: int) -> Rows:
    """Returns rows of a log with the time of their commit."""
    stamps = pa.array(np.full(len(rows), committed_ns, np.int64))
    return replace(rows, fields={**rows.fields, COMMITTED_NS: stamps})
