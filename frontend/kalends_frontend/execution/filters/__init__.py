"""Dynamic filters on a frontend: built from a query's rows, and pushed to its datanodes."""

from kalends_frontend.execution.filters.publisher import FilterPublisher, FilterReport, QueryFilters

__all__ = ["FilterPublisher", "FilterReport", "QueryFilters"]
