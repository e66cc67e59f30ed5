"""Cells to instants: from dates, from numbers since 1970, or from a spreadsheet's count of days."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, Error
from kalends_cli.importing.inference.notation import Notation
from kalends_cli.importing.inference.profile import DATES, NUMBERS, ColumnProfile
from kalends_cli.importing.literals import dates, numerals
from kalends_cli.importing.literals.dates import WallClock
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, UTC, Calendar
from kalends_common.calendar.gregorian import SECONDS_PER_DAY
from kalends_common.catalog import types
from kalends_common.columnar.arrays import Mask, mask_of, numbers_of
from kalends_frontend.ingest.values import conversion, numbers

UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
"""For each unit of an epoch number, the power of ten of it that makes a second."""

_LIKELY_SECONDS = (300_000_000, 4_200_000_000)  # 1979 to 2103
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?")
_SHORTENED = r"\d(?:[.,]\d{1,5})?E\+\d\d"
"""How a spreadsheet shows, and then saves, a long number: by its first six digits."""
_SERIAL_OF_1970 = 25_569
_SERIALS = (61, 100_000)  # Before March 1900, spreadsheets count a leap day that never was.
_LIKELY_SERIALS = (18_264, 73_051)  # 1950 to 2100


def likely_unit(text: str) -> str | None:
    """The one unit in which a number is a time of our age, unless it may be yyyyMMddHH."""
    low, high = _LIKELY_SECONDS
    number = _number(text)
    units = [unit for unit, digits in UNIT_DIGITS.items() if low <= number / 10**digits <= high]
    return units[0] if units and not _COMPACT.fullmatch(text) else None


def is_likely_serial(text: str) -> bool:
    return _LIKELY_SERIALS[0] <= _number(text) <= _LIKELY_SERIALS[1]


class ParsedTimes(NamedTuple):
    ticks: pa.Int64Array
    """NULL where the value is none. A repeated time has its earlier instant."""
    skipped: Mask
    repeated: Mask


class TimeReader:
    """Reads one column."""

    def __init__(
        self, calendar: Calendar, survey: ColumnProfile, notation: Notation, unit: str | None
    ) -> None:
        """`unit` is that of numbers since 1970, if a flag gives it."""
        self._calendar, self._format = calendar, notation.time_format
        self._order, self._unit_is_guessed = notation.order(survey), unit is None
        self._unit, self._is_serial, self._mark = None, False, numerals.DecimalMark.POINT
        self.has_read_local = False
        first = survey.first(*NUMBERS) if survey.mostly(*NUMBERS) else None
        if first is None or survey.mostly(*DATES) or self._format.pattern:
            return
        self._mark, self._is_serial = notation.mark(survey), self._format.is_serial
        self._unit = None if self._is_serial else unit or likely_unit(first.text)
        is_compact = _COMPACT.fullmatch(first.text) and len(first.text) != len("yyyyMMddHH")
        if not (self._is_serial or self._unit or is_compact):
            raise DataError(
                f"{survey.cite(first)} is a number that may be a time in several ways. For a count "
                "since 1970, give its unit in --precision; for a spreadsheet's count of days, "
                "--time-format excel; for a date, a pattern such as --time-format %Y%m%d%H."
            )

    @property
    def remarks(self) -> Iterator[str]:
        if self._unit:
            yield f"{self._unit} since 1970"
            return
        if self._is_serial:
            yield "a spreadsheet's days"
        elif self._order and not self._format.pattern:
            yield self._order.word
        yield f"in {self._calendar.zone.name} unless it has an offset"

    def read(self, values: pa.Array) -> ParsedTimes:
        ticks, is_local, failed = self._wall_clock(values)
        self.has_read_local |= bool((is_local & ~failed).any())
        skipped = repeated = np.zeros(len(values), np.bool_)
        if is_local.any() and not self._calendar.zone.is_utc:
            day = SECONDS_PER_DAY * self._calendar.precision.ticks_per_second
            failed = failed | (is_local & ((ticks > MAX_TICKS - day) | (ticks < MIN_TICKS + day)))
            is_local = is_local & ~failed
            local = np.where(is_local, ticks, 0)
            skipped, repeated = (is_local & mask for mask in self._calendar.classify_local(local))
            ticks = np.where(is_local, self._calendar.resolve(local), ticks)
        return ParsedTimes(pa.array(ticks, mask=failed), skipped, repeated)

    def problem(self, text: str) -> str:
        """Follows a value that could not be read."""
        precision = self._calendar.precision.value
        if not any(map(str.isdigit, text)):
            return (
                "is not a time. If the row holds units or totals, remove it; if it is the header, "
                "give its line in --header-line."
            )
        if self._unit and self._unit_is_guessed and re.fullmatch(_SHORTENED, text):
            return (
                "has lost digits, as when a spreadsheet saves a long number. Use the original "
                "file, or confirm that it is exact by giving its unit in --precision."
            )
        if self._unit and self._unit_is_guessed and _number(text):
            return (
                f"is not a likely count of {self._unit} since 1970, as the first time is, or is "
                f"finer than {precision}. Correct it, or confirm the unit with --precision."
            )
        if self._unit or self._is_serial:
            count = f"{self._unit} since 1970" if self._unit else "a spreadsheet's days"
            return f"is not a count of {count} that fits the precision {precision}. Correct it."
        if re.fullmatch(dates.SPAN, text):
            return (
                "may be a span or a time with an offset. Keep one time of day, or confirm the "
                "offset with a --time-format that ends in %z."
            )
        try:
            self._calendar.parse(text)
        except Error as error:
            if not error.message.startswith("Cannot read"):
                return f"is not a time. {error.message}"
        return (
            "is not a time, or no such time exists. Write it like 2024-01-31 23:30:00, or give "
            "its spelling in --time-format."
        )

    def _wall_clock(self, values: pa.Array) -> WallClock:
        precision = self._calendar.precision
        if pa.types.is_timestamp(values.type):
            ticks = conversion.convert(values, types.TIMESTAMP, Calendar(UTC, precision)).values
            return _as_clock(ticks, is_local=not values.type.tz)
        texts = values.cast(pa.string())
        if self._is_serial:
            return _as_clock(self._from_serials(numerals.plain(texts, self._mark)), is_local=True)
        if self._unit:
            if self._unit_is_guessed:
                is_shortened = pc.match_substring_regex(texts, f"^{_SHORTENED}$")
                texts = numbers.null_unless(texts, pc.invert(is_shortened))
            ticks = self._from_counts(numerals.plain(texts, self._mark), self._unit)
            return _as_clock(ticks, is_local=False)
        return dates.read(texts, precision, self._order, self._format.pattern)

    def _from_counts(self, texts: pa.StringArray, unit: str) -> pa.Int64Array:
        precision = self._calendar.precision
        places = precision.fraction_digits - UNIT_DIGITS[unit]
        # The digits of an exact decimal, with the point moved, are the ticks.
        counts, rounded = numbers.from_text(texts, types.decimal(28, max(places, 0)))
        exact = counts if rounded is None else numbers.null_unless(counts, ~rounded)
        moved = exact.view(pa.decimal128(28, max(-places, 0)))
        ticks = numbers.from_number(moved, types.BIGINT).values
        likely = [seconds * precision.ticks_per_second for seconds in _LIKELY_SECONDS]
        low, high = likely if self._unit_is_guessed else (MIN_TICKS, MAX_TICKS)
        return numbers.null_unless(ticks, (low <= numbers_of(ticks)) & (numbers_of(ticks) <= high))

    def _from_serials(self, texts: pa.StringArray) -> pa.Int64Array:
        """To the millisecond if there are digits enough for that, and else to the second."""
        days = numbers.parse_doubles(texts).fill_null(0).to_numpy()
        fits = (_SERIALS[0] <= days) & (days <= _SERIALS[1])
        seconds = (np.where(fits, days, 0) - _SERIAL_OF_1970) * SECONDS_PER_DAY
        is_fine = mask_of(pc.match_substring_regex(texts, r"\.\d{9}"))
        ms = np.where(is_fine, np.rint(1_000 * seconds), 1_000 * np.rint(seconds)).astype(np.int64)
        return pa.array(ms * (self._calendar.precision.ticks_per_second // 1_000), mask=~fits)


def _as_clock(ticks: pa.Int64Array, *, is_local: bool) -> WallClock:
    return WallClock(numbers_of(ticks), np.full(len(ticks), is_local), mask_of(ticks.is_null()))


def _number(text: str) -> float:
    """0 for what is none."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return 0
