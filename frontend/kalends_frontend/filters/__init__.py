"""Dynamic filters on a frontend: built from a query's rows, and pushed to its datanodes."""

from kalends_frontend.filters.publisher import Publisher
from kalends_frontend.filters.session import Report, Session

__all__ = ["Publisher", "Report", "Session"]
