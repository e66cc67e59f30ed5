"""How many regions each datanode has. Each database is spread evenly first, so that its queries use
every datanode, and then the total.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Self

from kalends_common.catalog.catalog import Database


class Load:
    def __init__(self) -> None:
        self.total: Counter[str] = Counter()
        self._by_database: Counter[tuple[int, str]] = Counter()

    @classmethod
    def held(cls, databases: Iterable[Database]) -> Self:
        load = cls()
        for database in databases:
            load.shift(database, [], (name for r in database.regions for name in r.replicas))
        return load

    @classmethod
    def led(cls, databases: Iterable[Database]) -> Self:
        load = cls()
        for database in databases:
            load.shift(database, [], (region.primary for region in database.regions))
        return load

    def shift(self, database: Database, sources: Iterable[str], targets: Iterable[str]) -> None:
        for names, step in ((sources, -1), (targets, 1)):
            for name in names:
                self.total[name] += step
                self._by_database[database.id, name] += step

    def idlest(self, database: Database, names: Iterable[str]) -> str:
        return min(names, key=lambda name: (self._of(database, name), name))

    def busiest(self, database: Database, names: Iterable[str]) -> str:
        return max(names, key=lambda name: (self._of(database, name), name))

    def is_evened_by(self, database: Database, source: str, target: str) -> bool:
        """Whether one region would leave the target still idler than the source is now."""
        own, total = self._of(database, target)
        return (own + 1, total + 1) < self._of(database, source)

    def _of(self, database: Database, name: str) -> tuple[int, int]:
        return self._by_database[database.id, name], self.total[name]
