"""The engine that evaluates expressions and relational SQL: DuckDB, locked down.

It sees only SQL that Kalends wrote from typed trees, and timestamps only as BIGINT ticks. Whatever
depends on a zone, or must be exact beyond DuckDB's rules, runs in a UDF of our own.

    evaluation           computes one expression over columns
    sandbox, errors      the process's DuckDB, and its errors in our words
    dialect              writes an expression as DuckDB's SQL
    signatures           the DuckDB functions that SQL may call: list a new one here
    udfs                 the functions that are computed in Python: write a new one here
    decimals, patterns   the work of two of those: exact division, and SIMILAR TO
"""

from kalends_common.engine.evaluation import evaluate, mask, suits_arrow
from kalends_common.engine.sandbox import (
    EngineCursor,
    Interruptible,
    holds_more_than,
    is_out_of_memory,
    limit_memory,
)

__all__ = [
    "EngineCursor",
    "Interruptible",
    "evaluate",
    "holds_more_than",
    "is_out_of_memory",
    "limit_memory",
    "mask",
    "suits_arrow",
]
