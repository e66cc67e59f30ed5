"""What readers of spread rollups and closed windows were told, and whether that keeps the promises.

A window is known by its start, in epoch seconds.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple


class WindowTotal(NamedTuple):
    """What one read found in one window of a rollup whose rows all change together."""

    window: int
    rows: int
    least: int
    most: int


@dataclass(frozen=True)
class ClosedRows:
    """The rows that a read found in windows which were known to be closed before it began."""

    windows: range
    rows: Mapping[int, frozenset]
    """By window. One that had no rows is absent."""


@dataclass(frozen=True)
class Reopening:
    """A REOPEN of the windows from `first_window` on."""

    first_window: int


def partial_windows(table, totals, rows):
    """Yields a sentence for each window that lacks some of its `rows`, or mixes two commits."""
    for each in totals:
        if each.rows != rows or each.least != each.most:
            yield f"part of a commit: {table} had {each}"


def changed_closed_rows(table, events):
    """Yields a sentence for each closed window that changed, given one client's events in order."""
    invoiced = {}
    for event in events:
        if isinstance(event, Reopening):
            invoiced = {at: rows for at, rows in invoiced.items() if at < event.first_window}
            continue
        for window in event.windows:
            rows = event.rows.get(window, frozenset())
            if invoiced.get(window, rows) != rows:
                yield f"closed, yet changed: {table} at {window}: {set(invoiced[window] ^ rows)}"
            invoiced[window] = rows
