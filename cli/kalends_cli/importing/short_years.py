"""Whether dates like 24.01.31, which by custom have the day first, may have the year first."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_cli.importing import dates
from kalends_cli.importing.cells import Cells
from kalends_cli.importing.dates import Order

_YEAR_DAYS = 366


@dataclass
class _Course:
    """Of a column's dates under one reading, as ordinals."""

    earliest: int = date.max.toordinal()
    latest: int = 0
    previous: int | None = None
    rises: int = 0
    falls: int = 0

    def add(self, days: NDArray[np.int64]) -> None:
        steps = np.diff(days, prepend=self.previous or days[0])
        self.rises += int((steps > 0).sum())
        self.falls += int((steps < 0).sum())
        self.earliest = min(self.earliest, int(days.min()))
        self.latest = max(self.latest, int(days.max()))
        self.previous = int(days[-1])

    @property
    def steps_back(self) -> int:
        """Against the way that the file mostly runs."""
        return min(self.rises, self.falls)

    @property
    def spans_a_decade(self) -> bool:
        return self.latest - self.earliest > 10 * _YEAR_DAYS


class ShortYears:
    def __init__(self) -> None:
        self._courses = {Order.DAY_FIRST: _Course(), Order.YEAR_FIRST: _Course()}

    def add(self, cells: Cells) -> None:
        heads = pc.utf8_slice_codeunits(cells.values, 0, dates.NUMERIC_CHARACTERS)
        starts = Cells.of(heads, cells.lines)
        meanings = [dates.meanings(start or "") for start in starts.values.to_pylist()]
        for order, course in self._courses.items():
            ordinals = np.array(
                [each[order].toordinal() if order in each else 0 for each in meanings]
            )
            days = ordinals[starts.positions][cells.positions]
            if days.any():
                course.add(days[days > 0])

    def doubt(self, today: date) -> str | None:
        """What is odd about the dates with the day first, and not with the year first."""
        by_day, by_year = self._courses.values()
        horizon = today.toordinal() + _YEAR_DAYS  # Prices and forecasts run a little ahead.
        if by_year.latest > horizon:
            return None
        first, last = (date.fromordinal(day).year for day in (by_day.earliest, by_day.latest))
        if by_day.spans_a_decade and not by_year.spans_a_decade:
            return f"the dates would run from {first} to {last}"
        if by_day.latest > horizon:
            return f"the dates would reach {last}"
        # By a margin, since shuffled rows step back about as often under either reading.
        if by_day.steps_back > 2 * by_year.steps_back:
            return "the rows would be out of order"
        return None
