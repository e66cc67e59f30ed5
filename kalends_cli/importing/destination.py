"""The database that a file goes into, as far as checking the file needs to know it."""

from functools import cached_property

import kalends
from common import names
from common.catalog import Database
from common.schema import Column, Table
from frontend.ingest import growth
from kalends_cli import frontend_link


class Destination:
    def __init__(self, db: kalends.Connection) -> None:
        self._db = db
        self.calendar = frontend_link.calendar_of(db.query("SELECT now()").field(0).type)

    def find(self, name: str) -> Table | None:
        """Its columns, at least: the rest of the `Table` is not the server's."""
        try:
            schema = self._db.query(f"SELECT * FROM {names.quote(name)} LIMIT 0").schema
        except kalends.NotFoundError:
            return None
        described = self._db.query(f"DESCRIBE {names.quote(name)}").to_pylist()
        tags = {column["name"] for column in described if column["kind"] == "tag"}
        columns = [Column(f.name, frontend_link.type_of(f.type), f.name in tags) for f in schema]
        return self.draft(name, columns)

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
        return growth.draft(Database("", self.calendar.precision), name, columns)

    @cached_property
    def _table_names(self) -> set[str]:
        return set(self._db.query("SHOW TABLES")["name"].to_pylist())
