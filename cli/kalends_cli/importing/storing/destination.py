"""The database that a file goes into, as far as checking the file needs to know it."""

import sys
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

import kalends
from kalends.errors import DataError
from kalends_cli.client import connections
from kalends_common.calendar import MIN_TICKS, Ticks
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.schema import Column, Table
from kalends_common.limits import Limits
from kalends_frontend.ingest.schema import evolution
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.parser import parse
from kalends_frontend.statements.ddl import definitions


class Destination:
    def __init__(self, db: kalends.Connection) -> None:
        self._db = db
        self.calendar = connections.calendar_of(db.query("SELECT now()").field(0).type)
        self._database = Database("", self.calendar.precision)
        self._expiring: set[str] = set()
        """The tables that were found to refuse old rows."""

    def find(self, name: str) -> Table | None:
        """Its columns and key, at least: the rest of the `Table` is not the server's."""
        try:
            text = self._db.query(f"SHOW CREATE TABLE {names.quote(name)}")[0][0].as_py()
        except kalends.NotFoundError:
            return None
        limits = Limits(max_columns=sys.maxsize, max_sql_bytes=sys.maxsize)
        statement = parse(text, limits)
        if not isinstance(statement, syntax.CreateTable):
            raise kalends.SemanticError(
                f"The dynamic table {names.quote(name)} always equals its query, so nothing else "
                "can change it. Import into its source instead."
            )
        context = Context(text, Catalog(), self._database, self.calendar, 0, limits)
        table = self.draft(name, list(definitions.columns_of(context, statement)))
        if table.has_time and self._db.oldest_kept(name) is not None:
            self._expiring.add(name)
        has_no_key = statement.primary_key is None and not table.tags
        return replace(table, keeps_every_row=table.has_time and has_no_key)

    def oldest_kept(self, name: str) -> int:
        """The earliest time that can be written just now, to a new table or one that was found."""
        oldest = self._db.oldest_kept(name) if name in self._expiring else None
        return MIN_TICKS if oldest is None else oldest

    def first_stored(self, name: str, times: Ticks) -> int | None:
        """One of these times, which are ascending, at which the table has a row."""
        sql = f"SELECT time FROM {names.quote(name)} WHERE time BETWEEN $1 AND $2"
        bounds = [self.calendar.format(int(time)) for time in (times[0], times[-1])]
        for batch in self._db.stream(sql, bounds):
            stored = batch[0].view(pa.int64()).to_numpy()
            if len(shared := stored[times[times.searchsorted(stored)] == stored]):
                return int(shared[0])
        return None

    def find_exactly(self, name: str) -> Table | None:
        """As `find`, but never in another letter case."""
        return self.find(name) if name in self._table_names else None

    def policy_of(self, name: str) -> str:
        """The retention policy that the table belongs to, or "" if it has none or is missing."""
        if name not in self._table_names:
            return ""
        sql = "SELECT * FROM system.tables WHERE name = $1"
        policies = {
            row["database"]: row.get("retention_policy") or ""
            for row in self._db.query(sql, [name]).to_pylist()
        }
        return policies.get(names.match(self._db.database, policies), "")

    def draft(self, name: str, columns: list[Column]) -> Table:
        return evolution.draft(self._database, name, columns)

    @cached_property
    def _table_names(self) -> set[str]:
        return set(self._db.query("SHOW TABLES")["name"].to_pylist())


_MAX_HELD_TIMES = 4 << 20


class OverlapCheck:
    def __init__(self, destination: Destination, *, append: bool) -> None:
        self._destination, self._append = destination, append
        self._times: dict[str, list[Ticks]] = {}
        self._count = 0

    def add(self, table: Table, times: Ticks) -> None:
        """These are checked by now, or else at the next call of `check`."""
        if table.keeps_every_row and len(times) and not self._append:
            self._times.setdefault(table.name, []).append(times)
            self._count += len(times)
            if self._count > _MAX_HELD_TIMES:
                self.check()

    def check(self) -> None:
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
