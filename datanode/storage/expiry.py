"""A table's watermarks, which follow its primary's clock and never fall."""

from common.catalog import Catalog
from common.fragments import ALL_TIME, TimeRange
from common.ranges import Ranges, clip
from datanode.storage.table import TableStore

_MAX_HOLD_MS = 90 * 86_400_000


def advance(table: TableStore, catalog: Catalog, now_ms: int) -> None:
    database = catalog.databases[table.schema.database]
    retention = table.schema.retention
    oldest = retention.expired_before
    if retention.ttl:
        calendar = database.calendar
        oldest = retention.oldest_kept(calendar, now_ms * database.precision.ticks_per_ms)
    elif table.ledger.marks:
        retention_ms = database.changelog_retention_ms
        oldest = table.ledger.position_at(now_ms - retention_ms) + 1
    table.expired_before = purged = max(table.expired_before, oldest)
    if (held_from := table.schema.held_from) is not None:
        purged = max(
            min(purged, held_from), purged - _MAX_HOLD_MS * database.precision.ticks_per_ms
        )
    table.purged_before = max(table.purged_before, purged)


def is_unlogged(table: TableStore, ranges: Ranges = ALL_TIME) -> bool:
    """Whether it hides rows in these ranges that the log does not yet say have expired."""
    if table.expired_before == table.logged_expiry:
        return False
    unlogged = clip(ranges, TimeRange(table.logged_expiry, table.expired_before - 1))
    return bool(unlogged) and table.may_have_rows(unlogged)
