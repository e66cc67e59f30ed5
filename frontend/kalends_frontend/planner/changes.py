"""The leaf of a plan that reads a changelog."""

from dataclasses import dataclass

from kalends_frontend.changelogs.cursor import Cursor
from kalends_frontend.changelogs.view import View
from kalends_frontend.planner.plan import Values


@dataclass(frozen=True, eq=False)
class Changes(Values):
    """To every rule it is values, into which nothing can be pushed. Its own `rows` are empty."""

    view: View
    since: Cursor | None
