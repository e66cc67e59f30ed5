"""Turns DuckDB's errors into ours, without the SQL that it was given."""

import itertools
import re
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb
import pyarrow as pa
from cachetools import FIFOCache

from kalends import errors

OUT_OF_MEMORY = (
    "The query needs more than its share of the limit memory_bytes. "
    "Narrow it, or raise --memory-bytes."
)

_MAX_CARRIED = 1_024
_MAX_CAUSE_CHARACTERS = 300
_TICKET = f"ticket-{uuid.uuid4().hex}-"  # random, so that no value in a message can pass for it
_NOISE = re.compile(r"^(?:[\w ]+ Error: )+| when casting from source column \w+|[.!]? You might .*")
_TOO_LARGE = re.compile(
    r"""(?:Could not convert string|Failed to cast decimal value) ["']?(-?\d+\.?\d*)["']? """
    r"to (?:type )?(DECIMAL\S+|U?BIGINT)"
)
_COLUMN = re.compile(r'(?:[Cc]olumn )?"?\bc\d+\w*"?')  # as the planner names them
_WIDEN = "Check the values, or compute in a wider type."
_TYPE_NAMES = {"INT64": "BIGINT", "UINT64": "UBIGINT", "INT128": "DECIMAL(38)", "VARCHAR": "STRING"}

_lock = threading.Lock()
_tickets = itertools.count()
_carried: FIFOCache[int, Exception] = FIFOCache(_MAX_CARRIED)
"""The errors that our code raised inside DuckDB, by the number that `inside_duckdb` gave each.

DuckDB drops an error that it meets while folding constants. `translated` never takes those out, so
the cache is bounded.
"""


@contextmanager
def inside_duckdb() -> Iterator[None]:
    """Wraps our code that DuckDB calls, so that `translated` raises its errors unchanged.

    Only an error's text passes through DuckDB. So the error is kept in `_carried` under a number,
    its ticket, and DuckDB is given an error whose text is that ticket.
    """
    try:
        yield
    except Exception as error:
        with _lock:
            ticket = next(_tickets)
            _carried[ticket] = error
        raise RuntimeError(f"{_TICKET}{ticket}") from None


@contextmanager
def translated() -> Iterator[None]:
    """Wraps calls into DuckDB or Arrow, and raises their errors as Kalends errors."""
    try:
        yield
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise _translate(error) from error


def _translate(error: Exception) -> Exception:
    line = str(error).partition("\n")[0]
    if ticket := re.search(rf"{_TICKET}(\d+)", line):
        with _lock:
            carried = _carried.pop(int(ticket[1]), None)
        if carried is not None:
            return _translate(carried) if isinstance(carried, pa.ArrowInvalid) else carried
    cause = re.sub(r"\w+", lambda word: _TYPE_NAMES.get(word[0], word[0]), _NOISE.sub("", line))
    cause = cause[:1].upper() + cause[1:_MAX_CAUSE_CHARACTERS].rstrip("!. ")
    # A streamed result raises through Arrow, so the kind is known only from the text.
    match line.partition(" Error")[0].lower():
        case "interrupt":
            return errors.CancelledError("The query was cancelled.")
        case "out of memory":
            return errors.LimitError(OUT_OF_MEMORY)
        case "conversion" if too_large := _TOO_LARGE.match(cause):
            return errors.OutOfRangeError(f"{too_large[1]} does not fit {too_large[2]}. {_WIDEN}")
        case "conversion" if cause.startswith("Could not convert string"):
            return errors.DataError(f"{cause}. Correct the value, or use TRY_CAST to get NULL.")
        case "conversion" | "out of range" | "overflow":
            return errors.OutOfRangeError(f"{cause}. {_WIDEN}")
        case "invalid input" if cause.startswith("Division by zero"):
            return errors.DataError("Division by zero. Divide by nullif(divisor, 0) to get NULL.")
        case "invalid input" if "is past the limit" in cause:
            return errors.LimitError(f"{cause}.")
        case "invalid input" if cause.startswith("More than one row"):
            return errors.DataError(
                "A subquery that stands for one value gave several rows. Aggregate them, or use IN."
            )
        case "invalid input" | "syntax":
            return errors.DataError(f"A function was given a value that it cannot take: {cause}.")
        case "binder" | "not implemented" if "candidate" not in str(error).lower():
            return errors.SemanticError(_COLUMN.sub("a column", cause) + ".")
    return RuntimeError("DuckDB failed")
