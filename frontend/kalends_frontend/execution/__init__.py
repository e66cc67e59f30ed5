"""Runs a plan: scans on the datanodes, and the other operators on this frontend.

`executor` drives it. `scanner` calls the datanodes, and `filters` sends them dynamic filters. An
operator runs in NumPy (`buckets`), in Arrow if its rows are few (`finishing`), or else in DuckDB
(`engine_sql`), and `spool` keeps rows that are read twice. `cancellation`, `clock`, `memory` and
`stalls` bound what a statement may hold and for how long. `result` is what it gives back.
"""

from kalends_frontend.execution.cancellation import Cancellation
from kalends_frontend.execution.executor import Execution, PreparedQuery
from kalends_frontend.execution.scanner import Scanner

__all__ = ["Cancellation", "Execution", "PreparedQuery", "Scanner"]
