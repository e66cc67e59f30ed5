"""Asks datanodes what has changed in the tables that others derive from."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from kalends.errors import Error
from kalends_common import rpc
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.derived.journals import JournalExcerpt, read_journals
from kalends_confignode.upkeep.charge import News


class Watcher:
    def __init__(self, channels: rpc.Channels) -> None:
        self._channels = channels
        self._offsets: dict[int, dict[int, int]] = {}
        """How far each table has been read, by its id and then by region."""

    def poll(self, catalog: Catalog, table_ids: Collection[int], up: Collection[str]) -> list[News]:
        """Of a table that is read for the first time, anything may have changed.

        Tables on the same datanodes share a call to each. One that fails holds up no others.
        """
        self._offsets = {id_: self._offsets[id_] for id_ in table_ids if id_ in self._offsets}
        groups: dict[frozenset[str], list[Table]] = defaultdict(list)
        for table in (catalog.tables[id_] for id_ in table_ids):
            regions = catalog.databases[table.database].regions_of(table)
            groups[frozenset(region.primary for region in regions)].append(table)
        news: list[News] = []
        for datanodes, tables in groups.items():
            with suppress(Error):  # The next poll reads on from the same offsets.
                if datanodes.issubset(up):
                    journals = read_journals(self._channels, catalog, tables, self._since(tables))
                    news += self._news(journals)
        return news

    def _since(self, tables: Sequence[Table]) -> dict[int, int]:
        since: dict[int, int] = {}
        for table in tables:
            for region_id, offset in self._offsets.get(table.id, {}).items():
                since[region_id] = min(offset, since.get(region_id, offset))
        return since

    def _news(self, journals: Sequence[JournalExcerpt]) -> Iterator[News]:
        for journal in journals:
            offsets = self._offsets.setdefault(journal.table_id, {})
            known, offsets[journal.region_id] = offsets.get(journal.region_id), journal.offset
            if known is None or journal.offset < known:
                yield News(journal.table_id, journal.region_id, MIN_TICKS, 0)
            elif changes := [change for change in journal.changes if change.offset > known]:
                earliest = min(int(change.times.firsts[0]) for change in changes)
                yield News(journal.table_id, journal.region_id, earliest, len(changes))
