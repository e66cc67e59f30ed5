"""What the check of a file must know of the database that the file goes into."""

from functools import cached_property

import numpy as np
import pyarrow as pa

import kalends
from kalends.errors import DataError
from kalends_common.calendar import MIN_TICKS, Calendar, Precision, Ticks, Zone
from kalends_common.catalog import names
from kalends_common.catalog.schema import Table
from kalends_frontend.public import tables

_MAX_HELD_TIMES = 4 << 20


class Destination:
    """The database that a file goes into, as SQL shows it to the importing user."""

    def __init__(self, db: kalends.Connection) -> None:
        self._db = db
        timestamp = db.query("SELECT now()").field(0).type
        self.calendar = Calendar(Zone.named(timestamp.tz), Precision(timestamp.unit))
        """The session's zone and the database's precision, which a result's timestamps carry."""
        self._expiring: set[str] = set()
        """The names of the tables that `find` has returned and whose old rows expire."""

    def find(self, name: str) -> Table | None:
        """Returns a table's columns and key, or None if there is no such table.

        The `Table` is rebuilt from SHOW CREATE TABLE, so do not rely on the rest, such as its id.
        """
        try:
            definition = self._db.query(f"SHOW CREATE TABLE {names.quote(name)}")[0][0].as_py()
        except kalends.NotFoundError:
            return None
        table = tables.from_definition(name, definition, self.calendar)
        if table is None:
            raise kalends.SemanticError(
                f"The dynamic table {names.quote(name)} always equals its query, so nothing else "
                "can change it. Import into its source instead."
            )
        if table.has_time and self._db.oldest_kept(name) is not None:
            self._expiring.add(name)
        return table

    def find_exactly(self, name: str) -> Table | None:
        """Returns what `find` does, but never a table whose name is in another letter case."""
        return self.find(name) if name in self._table_names else None

    def oldest_kept(self, name: str) -> int:
        """Returns the earliest time, in ticks, that a table accepts just now.

        The table must be new, or one that `find` has returned.
        """
        oldest = self._db.oldest_kept(name) if name in self._expiring else None
        return MIN_TICKS if oldest is None else oldest

    def first_stored(self, name: str, times: Ticks) -> int | None:
        """Returns one of the ascending `times` at which a table has a row, or None."""
        sql = f"SELECT time FROM {names.quote(name)} WHERE time BETWEEN $1 AND $2"
        bounds = [self.calendar.format(int(time)) for time in (times[0], times[-1])]
        for batch in self._db.stream(sql, bounds):
            stored = batch[0].view(pa.int64()).to_numpy()
            shared = stored[times[times.searchsorted(stored)] == stored]
            if len(shared):
                return int(shared[0])
        return None

    def policy_of(self, name: str) -> str:
        """Returns a table's retention policy, or "" if it has none or does not exist."""
        if name not in self._table_names:
            return ""
        sql = "SELECT * FROM system.tables WHERE name = $1"
        policies = {
            row["database"]: row.get("retention_policy") or ""
            for row in self._db.query(sql, [name]).to_pylist()
        }
        return policies.get(names.match(self._db.database, policies), "")

    @cached_property
    def _table_names(self) -> set[str]:
        return set(self._db.query("SHOW TABLES")["name"].to_pylist())


class OverlapCheck:
    """Refuses to import rows into a table without a key, at times at which it has rows already.

    Such a table keeps every row, so a file that was imported twice would count twice. `--append`
    turns the check off.
    """

    def __init__(self, destination: Destination, *, append: bool) -> None:
        self._destination, self._append = destination, append
        self._times: dict[str, list[Ticks]] = {}
        self._count = 0

    def add(self, table: Table, times: Ticks) -> None:
        """Notes the times of some rows. They are checked by the next `check`, if not sooner."""
        if table.keeps_every_row and len(times) and not self._append:
            self._times.setdefault(table.name, []).append(times)
            self._count += len(times)
            if self._count > _MAX_HELD_TIMES:
                self.check()

    def check(self) -> None:
        """Raises `DataError` if a table has a row at any time noted since the last check."""
        held, self._times, self._count = self._times, {}, 0
        for name, times in held.items():
            stored = self._destination.first_stored(name, np.sort(np.concatenate(times)))
            if stored is not None:
                raise DataError(
                    f"{names.quote(name)} keeps every row, and has rows at times of this file "
                    f"already, such as {self._destination.calendar.format(stored)}. If the file "
                    "was imported before, its rows would count twice. If they are other rows, "
                    "add them with --append."
                )
