"""Trials of Kalends' own targets, which need no peer. Each module's `run` returns `Findings`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

Say = Callable[[str], None]


class Target(NamedTuple):
    """One thing that a trial should show, beside what it measured."""

    promise: str
    measured: str
    is_met: bool


@dataclass(frozen=True)
class Findings:
    """The outcome of one trial, as it is saved and printed."""

    description: str
    figures: Sequence[Sequence[str]]
    """These are the rows of a table, of which the first holds the headings."""
    targets: Sequence[Target]
    faults: Sequence[str] = ()
    """The trial went on past these refusals and wrong answers. Any of them fails the run."""


def at_most(what: str, value: float, limit: float, spelling: str) -> Target:
    return Target(f"{what}: at most {limit:{spelling}}", f"{value:{spelling}}", value <= limit)


def at_least(what: str, value: float, limit: float, spelling: str) -> Target:
    return Target(f"{what}: at least {limit:{spelling}}", f"{value:{spelling}}", value >= limit)
