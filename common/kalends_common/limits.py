"""Every limit that an operator can set. Past one, the answer is a quick LIMIT that names it."""

from dataclasses import dataclass, field
from typing import Any

from kalends.errors import LimitError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def _limit(default: int, meaning: str) -> Any:
    return field(default=default, metadata={"help": meaning})


@dataclass(frozen=True)
class Limits:
    """The limits of one node. Each field is a flag of the command, with its help text."""

    max_sql_bytes: int = _limit(4 * MIB, "Text of one SQL statement.")
    max_depth: int = _limit(200, "Nesting of expressions and subqueries.")
    max_write_bytes: int = _limit(64 * MIB, "One write request, after decompression.")
    max_write_cells: int = _limit(16_000_000, "Rows times columns in one write request.")
    max_write_tables: int = _limit(10_000, "Tables in one write request.")
    max_malformed_lines: int = _limit(50_000, "Lines of one write that cannot be parsed.")
    max_string_bytes: int = _limit(MIB, "One string value.")
    max_name_bytes: int = _limit(255, "One name.")
    max_columns: int = _limit(1_000, "Columns in a table.")
    max_regions: int = _limit(1_024, "Regions in a database.")
    max_series: int = _limit(10_000_000, "Series in a table.")
    max_buckets: int = _limit(10_000_000, "Buckets made by FILL, a step or cq_schedule.")
    max_scans: int = _limit(256, "Tables that one statement reads, counting each mention.")
    max_json_rows: int = _limit(1_000_000, "Rows in a JSON result; other formats stream.")
    max_queries: int = _limit(256, "Requests running or waiting on a frontend.")
    max_stall_ms: int = _limit(30_000, "How long a client may pause its upload or its reading.")
    max_subscribers: int = _limit(256, "Changelog subscribers on a frontend.")
    max_pg_connections: int = _limit(200, "PostgreSQL connections to a frontend.")
    max_pg_statements: int = _limit(1_000, "Prepared statements of one PostgreSQL connection.")
    max_pg_portals: int = _limit(32, "Open portals and cursors of one PostgreSQL connection.")
    max_filter_list_bytes: int = _limit(256 * KIB, "Keys that a dynamic filter lists exactly.")
    max_filter_bytes: int = _limit(2 * MIB, "One dynamic filter.")
    max_query_filters: int = _limit(64, "Dynamic filters of one query on a datanode.")
    max_node_filter_bytes: int = _limit(128 * MIB, "All the dynamic filters on a datanode.")
    filter_ttl_ms: int = _limit(15_000, "How long dynamic filters outlive a silent frontend.")
    slice_rows: int = _limit(262_144, "About how many rows an aggregate reads again for a change.")
    memory_bytes: int = _limit(
        2 * GIB, "The node's budget: a quarter each for a query, unflushed rows and the cache."
    )

    def check(self, name: str, amount: int, what: str, remedy: str) -> None:
        """Raises `LimitError` if `amount` is greater than the limit called `name`.

        `what` and `remedy` go in the message, as for `refusal`.
        """
        if amount > getattr(self, name):
            raise self.refusal(name, what, remedy)

    def refusal(self, name: str, what: str, remedy: str) -> LimitError:
        """Returns the error for exceeding the limit called `name`.

        It reads "<what> is past the limit <name> = <value>. <remedy>, or raise <flag>."
        """
        flag = "--" + name.replace("_", "-")
        limit = getattr(self, name)
        return LimitError(
            f"{what} is past the limit {name} = {limit:,}. {remedy}, or raise {flag}."
        )
