"""Dynamic filters on a frontend: built from a query's rows, and pushed to its datanodes.

`publisher` builds each query's filters. One `sender` for each datanode delivers them, as its
`outbox` decides. `docs/dynamic-filters.md` describes the protocol.
"""

from kalends_frontend.execution.filters.publisher import FilterPublisher, FilterReport, QueryFilters

__all__ = ["FilterPublisher", "FilterReport", "QueryFilters"]
