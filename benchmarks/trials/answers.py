"""A trial's small answers, row by row, and the check that no wrong one is ever reported."""

import math
from collections.abc import Iterable, Iterator
from decimal import Decimal
from itertools import islice
from typing import NamedTuple

from benchmarks import BenchmarkError

Value = int | float | Decimal | None

_FLOAT_TOLERANCE = 1e-9
_MAX_SHOWN = 5


class Row(NamedTuple):
    """One row of a trial's answer."""

    bucket_s: int
    """This is the bucket's start, in seconds since the epoch."""
    group: str
    """This is the value of the tag that was grouped by, or empty."""
    values: tuple[Value, ...]


def check(rows: Iterable[Row], expected: Iterable[Row], what: str) -> None:
    """Raises unless the rows are those expected, in any order. A float's last digits may differ."""
    if shown := list(islice(_differences(rows, expected), _MAX_SHOWN)):
        raise BenchmarkError("\n  ".join([f"WRONG ANSWER from {what}:", *shown]))


def _differences(rows: Iterable[Row], expected: Iterable[Row]) -> Iterator[str]:
    unseen = {(row.bucket_s, row.group): row.values for row in expected}
    for row in rows:
        wanted = unseen.pop((row.bucket_s, row.group), None)
        if wanted is None:
            yield f"{row} is unexpected or repeated"
        elif len(row.values) != len(wanted) or not all(map(_agrees, row.values, wanted)):
            yield f"{row} should have {wanted}"
    for key, values in unseen.items():
        yield f"{Row(*key, values)} is missing"


def _agrees(value: Value, wanted: Value) -> bool:
    if isinstance(wanted, float):
        return value is not None and math.isclose(value, wanted, rel_tol=_FLOAT_TOLERANCE)
    return not isinstance(value, float) and value == wanted
