"""Dynamic filters on a datanode: held as frontends push them, and handed to the scans under way."""

from kalends_datanode.filters.scan_filters import ScanFilters
from kalends_datanode.filters.service import FilterService

__all__ = ["FilterService", "ScanFilters"]
