"""What a column's cells look like, counted over the whole file, so no guess rests on a part."""

import enum
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from itertools import combinations
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_cli.importing.cells import ColumnCells, matches
from kalends_cli.importing.literals import dates, numerals
from kalends_cli.importing.literals.dates import DateOrder
from kalends_cli.importing.literals.numerals import NumberForm
from kalends_common.catalog import types
from kalends_common.catalog.types import TIMESTAMP, Type
from kalends_common.columnar.arrays import Mask, Positions, mask_of
from kalends_frontend.api.formats.csv_text import NUMBER_LIKE
from kalends_frontend.ingest.values.conversion import abbreviated

_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_SYMBOLS = r"[-+\p{Sc}\pZ%]*"
_ANY_CLOCK = r"\d\d?:\d\d[^a-z]*(?:[a-z.]{1,5}[^a-z]*){0,2}"
"""Wider than what can be read, so that a zone such as CET is reported and not taken for text."""
_NO_VALUE = r"n/?a|n\.a\.|null|none|missing|no data|\\N|-+|\?|#[a-z/0]+[!?]?"
_BY_TWELVE = r"(?:.*[^-+:\d])?(?:0?\d|1[0-2]):\d\d(?::\d\d(?:[.,]\d+)?)?"
"""Ends in a time of day that could be before noon or after."""
SAMPLES = 10


class CellShape(enum.Enum):
    """A cell has the first shape whose expression it matches."""

    CODE = r"0\d+"
    DATE_TIME = rf"(?:{dates.ANY_DATE})[t,_\pZ][-at\pZ]*{_ANY_CLOCK}|\d{{8}}t\d{{4}}[-+\dz]*"
    NEUTRAL = rf"{_NO_VALUE}|{_OCTET}(?:\.{_OCTET}){{3}}"
    """What says nothing of a column's type: a word for no value, or an address like a number."""
    NUMBER = numerals.NUMBER
    DATE = dates.ANY_DATE
    CLOCK = dates.CLOCK
    HALF = dates.HALF
    TRUTH = r"true|false"
    AMOUNT = rf"{_SYMBOLS}(?:{numerals.NUMBER}){_SYMBOLS}"
    """A number with a currency or a per cent sign."""
    MEASURE = r"[-+]?\d[\d.,]*\pZ?[a-z°µ][a-z/²³]{0,6}3?"
    """A number with a unit."""
    TEXT = r"(?s:.*)"

    def fits(self, text: str) -> bool:
        return bool(matches(pa.array([text]), self.value)[0].as_py())


NUMBERS = (CellShape.CODE, CellShape.NUMBER)
DATES = (CellShape.DATE, CellShape.DATE_TIME)

_Kind = TypeVar("_Kind", CellShape, NumberForm)


class ExampleCell(NamedTuple):
    line: int
    text: str


def classify(kinds: Iterable[_Kind], texts: pa.StringArray) -> Iterator[tuple[_Kind, Positions]]:
    """Each kind that some texts are of, and their positions. NULL is of none.

    A mapping gives expressions to use in place of the kinds' own.
    """
    positions = np.flatnonzero(mask_of(texts.is_valid()))
    texts = texts.drop_null()
    for kind in kinds:
        if not len(texts):
            return
        expression = kinds[kind] if isinstance(kinds, Mapping) else kind.value
        if (fits := mask_of(matches(texts, expression))).any():
            yield kind, positions[fits]
            texts, positions = texts.filter(~fits), positions[~fits]


_DIGITS_OF_EVERY_DOUBLE = 15


@dataclass
class LongDecimals:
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
        """Kalends writes every value of a DECIMAL with as many digits after the point."""
        if self._would_round and len(self._scales) == 1 and max(self._scales) <= types.MAX_DIGITS:
            return types.decimal(types.MAX_DIGITS, max(self._scales))
        return None


_YEAR_DAYS = 366


@dataclass
class _DateSequence:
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
        self._courses = {
            DateOrder.DAY_FIRST: _DateSequence(),
            DateOrder.YEAR_FIRST: _DateSequence(),
        }

    def add(self, cells: ColumnCells) -> None:
        heads = pc.utf8_slice_codeunits(cells.values, 0, dates.NUMERIC_CHARACTERS)
        starts = ColumnCells.of(heads, cells.lines)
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


@dataclass(eq=False)
class ColumnProfile:
    name: str
    noun: str
    """What a place in the file is called: `Line` or `Row`."""
    declared: Type | None = None
    """Its type, in a file that has types."""
    long_decimals: LongDecimals | None = None
    """Only for CSV that Kalends wrote."""
    is_text: bool = False
    """Whether the table, or the way a cell is written, says that it is text whatever it holds."""
    counts: Counter[CellShape] = field(default_factory=Counter)
    forms: Counter[NumberForm] = field(default_factory=Counter)
    examples: dict[CellShape | NumberForm, ExampleCell] = field(default_factory=dict)
    """The first cell of each shape and form."""
    samples: dict[CellShape | NumberForm, set[str]] = field(
        default_factory=lambda: defaultdict(set)
    )
    """Up to `SAMPLES` different cells of each."""
    tells_half: bool = False
    """Whether a time shows its half of the day: by an hour past 12, by AM or PM, or by a zone."""
    short_years: ShortYears = field(default_factory=ShortYears)
    against: dict[DateOrder, ExampleCell] = field(default_factory=dict)
    """A date that cannot be read in that order."""
    between: dict[frozenset[DateOrder], ExampleCell] = field(default_factory=dict)
    """A date that two orders read differently."""

    def add(self, cells: ColumnCells) -> None:
        weights = np.bincount(cells.positions, minlength=len(cells.values))
        cells = cells._replace(values=pc.if_else(weights > 0, cells.values, None))
        if cells.exact is not None:
            marked = cells.values.filter(cells.exact.is_valid())
            self.is_text |= pc.match_substring_regex(marked, f"^['+]|{NUMBER_LIKE}").true_count > 0
        is_text = cells.values.type == pa.string()
        is_simple = not (is_text and matches(cells.values, numerals.SIMPLE_NUMBER).false_count)
        forms: Iterable[NumberForm] = numerals.SIMPLE_FORMS if is_simple else NumberForm
        shapes = self._one_shape(cells.values) if is_simple else classify(CellShape, cells.values)
        for shape, positions in shapes:
            self.counts[shape] += int(weights[positions].sum())
            self._note(shape, cells, positions)
            if not is_text:
                continue
            if shape is CellShape.NUMBER:
                if self.long_decimals:
                    self.long_decimals.add(cells.values.take(positions))
                for form, own in classify(forms, cells.values.take(positions)):
                    self.forms[form] += int(weights[positions[own]].sum())
                    self._note(form, cells, positions[own])
            elif shape in DATES:
                self._weigh_orders(cells, cells.values.take(positions))
            if shape in (CellShape.DATE_TIME, CellShape.CLOCK) and not self.tells_half:
                self.tells_half = matches(cells.values.take(positions), _BY_TWELVE).false_count > 0
        if is_text and self.between and DateOrder.YEAR_FIRST not in self.against:
            self.short_years.add(cells)

    def has(self, *shapes: CellShape) -> bool:
        return any(shape in self.counts for shape in shapes)

    def only(self, *shapes: CellShape) -> bool:
        return bool(self.counts) and self.counts.keys() <= set(shapes)

    def mostly(self, *shapes: CellShape) -> bool:
        """At least half. The rest are then bad cells to report, and no reason to call it text."""
        telling = self.counts.total() - self.counts[CellShape.NEUTRAL]
        return self.has(*shapes) and 2 * sum(self.counts[shape] for shape in shapes) >= telling

    def first(self, *shapes: CellShape) -> ExampleCell | None:
        return min((self.examples[s] for s in shapes if s in self.examples), default=None)

    def cite(self, example: ExampleCell) -> str:
        """The start of a sentence about a cell."""
        return f'{self.noun} {example.line}, column "{self.name}": {abbreviated(example.text)}'

    def _one_shape(self, values: pa.Array) -> Iterable[tuple[CellShape, Positions]]:
        shape = CellShape.DATE_TIME if self.declared == TIMESTAMP else CellShape.NUMBER
        positions = np.flatnonzero(mask_of(values.is_valid()))
        return [(CellShape.TRUTH if values.type == pa.bool_() else shape, positions)][
            : len(positions)
        ]

    def _note(self, kind: CellShape | NumberForm, cells: ColumnCells, positions: Positions) -> None:
        if kind not in self.examples:
            self.examples[kind] = _first(cells, np.isin(cells.positions, positions))
        if cells.values.type == pa.string() and len(samples := self.samples[kind]) < SAMPLES:
            texts = cells.values.take(positions[:SAMPLES]).to_pylist()
            samples.update(
                [text for text in texts if text not in samples][: SAMPLES - len(samples)]
            )

    def _weigh_orders(self, cells: ColumnCells, texts: pa.StringArray) -> None:
        texts = texts.filter(pc.match_substring_regex(texts, r"^\d\d?[-./]\d"))
        for start in (
            pc.utf8_slice_codeunits(texts, 0, dates.NUMERIC_CHARACTERS).unique().to_pylist()
        ):
            if not (meanings := dates.meanings(start)):
                continue
            pairs = combinations(meanings, 2)
            disputes = {frozenset((a, b)) for a, b in pairs if meanings[a] != meanings[b]}
            excluded = set(DateOrder) - meanings.keys() - self.against.keys()
            if (disputes := disputes - self.between.keys()) or excluded:
                example = _first(cells, cells.where(pc.starts_with(cells.values, start)))
                self.against |= dict.fromkeys(excluded, example)
                self.between |= dict.fromkeys(disputes, example)


def _first(cells: ColumnCells, rows: Mask) -> ExampleCell:
    row = int(rows.argmax())
    return ExampleCell(int(cells.lines[row]), cells.text(row))
