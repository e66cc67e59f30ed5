"""Statistics of a column's cells, gathered over the whole file so that no guess rests on a part."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_cli.importing.cells import ColumnCells, matches
from kalends_cli.importing.literals import dates, numerals
from kalends_cli.importing.literals.dates import DateOrder
from kalends_cli.importing.literals.numerals import NumberForm
from kalends_cli.importing.literals.shapes import DATES, CellShape, classify
from kalends_common.catalog import types
from kalends_common.columnar.arrays import Mask, Positions, mask_of
from kalends_frontend.public.formats import NUMBER_LIKE
from kalends_frontend.public.values import abbreviated

MAX_SAMPLES = 10
"""How many different cells of each shape and number form a profile keeps."""

_TWELVE_HOUR_TIME = r"(?:.*[^-+:\d])?(?:0?\d|1[0-2]):\d\d(?::\d\d(?:[.,]\d+)?)?"
"""Matches a text that ends in a time of day which could be before noon or after."""
_DIGITS_OF_EVERY_DOUBLE = 15
_YEAR_DAYS = 366


class ExampleCell(NamedTuple):
    """A cell that a message can quote, with its line. Examples sort by line."""

    line: int
    text: str


@dataclass
class LongDecimals:
    """Notices a column of Kalends' own CSV that was a DECIMAL, and that a DOUBLE would round.

    Kalends writes every value of a DECIMAL with the same number of digits after the point.
    """

    _scales: set[int] = field(default_factory=set)
    _would_round: bool = False

    def add(self, numbers: pa.StringArray) -> None:
        if len(self._scales) > 1:
            return
        lengths, points = pc.binary_length(numbers), pc.find_substring(numbers, ".")
        scales = pc.if_else(pc.less(points, 0), 0, pc.subtract(pc.subtract(lengths, points), 1))
        self._scales.update(scales.unique().to_pylist())
        if len(self._scales) == 1 and not self._would_round:
            long = numbers.filter(pc.greater(lengths, _DIGITS_OF_EVERY_DOUBLE + 1))
            plain = long.filter(pc.match_substring_regex(long, r"^-?\d+\.\d+$")).to_pylist()
            self._would_round = any(Decimal(repr(float(text))) != Decimal(text) for text in plain)

    @property
    def type(self) -> types.Type | None:
        """The DECIMAL that keeps the numbers exact, or None if the column needs or fits none."""
        if self._would_round and len(self._scales) == 1 and max(self._scales) <= types.MAX_DIGITS:
            return types.decimal(types.MAX_DIGITS, max(self._scales))
        return None


@dataclass
class _DateSequence:
    """The range of a column's dates as read in one `DateOrder`, and how often they rise and fall.

    Dates are numbered as by `date.toordinal`.
    """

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
        """How often the date moves against the direction in which the file mostly runs."""
        return min(self.rises, self.falls)

    @property
    def spans_a_decade(self) -> bool:
        return self.latest - self.earliest > 10 * _YEAR_DAYS


class TwoDigitYears:
    """Looks for signs that dates like `24.01.31` have the year first, not the usual day."""

    def __init__(self) -> None:
        self._sequences = {
            DateOrder.DAY_FIRST: _DateSequence(),
            DateOrder.YEAR_FIRST: _DateSequence(),
        }

    def add(self, cells: ColumnCells) -> None:
        heads = pc.utf8_slice_codeunits(cells.values, 0, dates.NUMERIC_CHARACTERS)
        starts = ColumnCells.of(heads, cells.lines)
        meanings = [dates.meanings(start or "") for start in starts.values.to_pylist()]
        for order, sequence in self._sequences.items():
            ordinals = np.array(
                [each[order].toordinal() if order in each else 0 for each in meanings]
            )
            days = ordinals[starts.positions][cells.positions]
            if days.any():
                sequence.add(days[days > 0])

    def why_not_day_first(self, today: date) -> str | None:
        """Returns a reason to read the year first, such as `the rows would be out of order`.

        The reason says what would be odd with the day first. None means that there is no reason.
        """
        by_day, by_year = self._sequences.values()
        horizon = today.toordinal() + _YEAR_DAYS  # Prices and forecasts run a little ahead.
        if by_year.latest > horizon:
            return None
        first, last = (date.fromordinal(day).year for day in (by_day.earliest, by_day.latest))
        if by_day.spans_a_decade and not by_year.spans_a_decade:
            return f"the dates would run from {first} to {last}"
        if by_day.latest > horizon:
            return f"the dates would reach {last}"
        # By a margin, since shuffled rows step back about as often under either order.
        if by_day.steps_back > 2 * by_year.steps_back:
            return "the rows would be out of order"
        return None


@dataclass(eq=False)
class ColumnProfile:
    """How many of one column's cells have each shape, with examples. Empty cells do not count."""

    name: str
    noun: str
    """What a message calls a place in the file: `Line` or `Row`."""
    declared: types.Type | None = None
    """The column's type in the file, if the file has types."""
    long_decimals: LongDecimals | None = None
    """Looks for decimals that a DOUBLE would round. It is None unless Kalends wrote the file."""
    is_text: bool = False
    """Whether the table, or a cell's quotes, say that the column is text whatever it holds."""
    counts: Counter[CellShape] = field(default_factory=Counter)
    """The number of cells of each shape."""
    forms: Counter[NumberForm] = field(default_factory=Counter)
    """The number of cells of each form, among those whose shape is `NUMBER`."""
    examples: dict[CellShape | NumberForm, ExampleCell] = field(default_factory=dict)
    """The first cell of each shape and form."""
    samples: dict[CellShape | NumberForm, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )
    """Up to `MAX_SAMPLES` different cells of each shape and form."""
    shows_half_of_day: bool = False
    """Whether some time needs no column of AM and PM: it has an hour past 12, AM or PM, or a zone.
    """
    two_digit_years: TwoDigitYears = field(default_factory=TwoDigitYears)
    impossible_orders: dict[DateOrder, ExampleCell] = field(default_factory=dict)
    """Each `DateOrder` that cannot read some date of the column, with that date as an example."""
    disputed_orders: dict[frozenset[DateOrder], ExampleCell] = field(default_factory=dict)
    """Each pair of `DateOrder`s that read some date differently, with that date as an example."""

    def add(self, cells: ColumnCells) -> None:
        """Counts the column's cells in the next block of the file."""
        weights = np.bincount(cells.positions, minlength=len(cells.values))
        cells = cells._replace(values=pc.if_else(weights > 0, cells.values, None))
        if cells.values.type != pa.string():
            self._add_of_shape(self._shape_of_type(cells.values.type), cells, weights)
            return
        if cells.exact is not None:
            marked = cells.values.filter(cells.exact.is_valid())
            self.is_text |= pc.match_substring_regex(marked, f"^['+]|{NUMBER_LIKE}").true_count > 0
        if matches(cells.values, numerals.SIMPLE_NUMBER).false_count:
            for shape, positions in classify(CellShape, cells.values):
                self._count(shape, cells, weights, positions)
                self._examine(shape, NumberForm, cells, weights, positions)
        else:  # A block of simple numbers is the usual case, and needs few expressions.
            shape = self._shape_of_type(pa.string())
            positions = self._add_of_shape(shape, cells, weights)
            if len(positions):
                self._examine(shape, numerals.SIMPLE_FORMS, cells, weights, positions)
        if self.disputed_orders and DateOrder.YEAR_FIRST not in self.impossible_orders:
            self.two_digit_years.add(cells)

    def has(self, *shapes: CellShape) -> bool:
        """Returns whether any cell has one of the shapes."""
        return any(shape in self.counts for shape in shapes)

    def only(self, *shapes: CellShape) -> bool:
        """Returns whether the column has cells, and each of them has one of the shapes."""
        return bool(self.counts) and self.counts.keys() <= set(shapes)

    def mostly(self, *shapes: CellShape) -> bool:
        """Returns whether at least half of the cells, `NEUTRAL` ones aside, have one of the shapes.

        If so, an import reports the other cells as bad, and does not make the column text.
        """
        telling = self.counts.total() - self.counts[CellShape.NEUTRAL]
        return self.has(*shapes) and 2 * sum(self.counts[shape] for shape in shapes) >= telling

    def first(self, *shapes: CellShape) -> ExampleCell | None:
        """Returns the first cell that has one of the shapes, or None if no cell has."""
        return min((self.examples[s] for s in shapes if s in self.examples), default=None)

    def cite(self, example: ExampleCell) -> str:
        """Returns the start of a sentence about a cell, such as `Line 7, column "kwh": 'n/a'`."""
        return f'{self.noun} {example.line}, column "{self.name}": {abbreviated(example.text)}'

    def _shape_of_type(self, arrow: pa.DataType) -> CellShape:
        """Returns the one shape that all values of this Arrow type have, without looking at them.

        Pass the string type only for texts that are known to be simple numbers.
        """
        if arrow == pa.bool_():
            return CellShape.BOOLEAN
        return CellShape.DATE_TIME if self.declared == types.TIMESTAMP else CellShape.NUMBER

    def _add_of_shape(
        self, shape: CellShape, cells: ColumnCells, weights: NDArray[np.intp]
    ) -> Positions:
        """Counts every value that is not NULL under one shape, and returns their positions."""
        positions = np.flatnonzero(mask_of(cells.values.is_valid()))
        if len(positions):
            self._count(shape, cells, weights, positions)
        return positions

    def _count(
        self,
        kind: CellShape | NumberForm,
        cells: ColumnCells,
        weights: NDArray[np.intp],
        positions: Positions,
    ) -> None:
        """Adds the dictionary's values at `positions` to the count, example and samples of `kind`.

        `weights` has, for each entry of `cells.values`, the number of rows that hold it.
        """
        count = int(weights[positions].sum())
        if isinstance(kind, CellShape):
            self.counts[kind] += count
        else:
            self.forms[kind] += count
        if kind not in self.examples:
            self.examples[kind] = _first(cells, np.isin(cells.positions, positions))
        if cells.values.type != pa.string():
            return
        samples = self.samples[kind]
        if len(samples) < MAX_SAMPLES:
            texts = cells.values.take(positions[:MAX_SAMPLES]).to_pylist()
            new = [text for text in texts if text not in samples]
            samples.update(new[: MAX_SAMPLES - len(samples)])

    def _examine(
        self,
        shape: CellShape,
        forms: Iterable[NumberForm],
        cells: ColumnCells,
        weights: NDArray[np.intp],
        positions: Positions,
    ) -> None:
        """Notes how the texts of one shape are written, if they are numbers, dates or times."""
        if shape is CellShape.NUMBER:
            numbers = cells.values.take(positions)
            if self.long_decimals:
                self.long_decimals.add(numbers)
            for form, own in classify(forms, numbers):
                self._count(form, cells, weights, positions[own])
        elif shape in DATES:
            self._note_orders(cells, cells.values.take(positions))
        if shape in (CellShape.DATE_TIME, CellShape.TIME_OF_DAY) and not self.shows_half_of_day:
            is_either_half = matches(cells.values.take(positions), _TWELVE_HOUR_TIME)
            self.shows_half_of_day = is_either_half.false_count > 0

    def _note_orders(self, cells: ColumnCells, texts: pa.StringArray) -> None:
        """Adds what these dates show to `impossible_orders` and `disputed_orders`."""
        texts = texts.filter(pc.match_substring_regex(texts, r"^\d\d?[-./]\d"))
        starts = pc.utf8_slice_codeunits(texts, 0, dates.NUMERIC_CHARACTERS).unique()
        for start in starts.to_pylist():
            meanings = dates.meanings(start)
            if not meanings:
                continue
            pairs = combinations(meanings, 2)
            disputed = {frozenset((a, b)) for a, b in pairs if meanings[a] != meanings[b]}
            disputed -= self.disputed_orders.keys()
            impossible = set(DateOrder) - meanings.keys() - self.impossible_orders.keys()
            if disputed or impossible:
                example = _first(cells, cells.where(pc.starts_with(cells.values, start)))
                self.impossible_orders |= dict.fromkeys(impossible, example)
                self.disputed_orders |= dict.fromkeys(disputed, example)


def _first(cells: ColumnCells, rows: Mask) -> ExampleCell:
    row = int(rows.argmax())
    return ExampleCell(int(cells.lines[row]), cells.text(row))
