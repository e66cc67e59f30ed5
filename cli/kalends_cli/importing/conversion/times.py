"""Converts cells to instants: from dates, numbers since 1970, or a spreadsheet's serial dates.

A serial date counts days, with a fraction for the time of day: 45322.5 is noon on 2024-01-31.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, Error
from kalends_cli.importing.inference.notation import Notation
from kalends_cli.importing.inference.profile import ColumnProfile
from kalends_cli.importing.literals import dates, numerals
from kalends_cli.importing.literals.dates import WallClock
from kalends_cli.importing.literals.shapes import (
    COMPACT_DATE,
    DATES,
    LIKELY_SECONDS,
    NUMBERS,
    UNIT_DIGITS,
    likely_unit,
    number_or_zero,
)
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, UTC, Calendar
from kalends_common.calendar.gregorian import SECONDS_PER_DAY
from kalends_common.catalog import types
from kalends_common.columnar.arrays import Mask, mask_of, null_unless, numbers_of
from kalends_frontend.public.values import convert

_SHORTENED = r"\d(?:[.,]\d{1,5})?E\+\d\d"
"""Matches a long number that a spreadsheet has saved by its first six digits: `1.70674E+12`."""
_SERIAL_OF_1970 = 25_569
# Before March 1900, spreadsheets count a leap day that never was.
_MIN_SERIAL, _MAX_SERIAL = 61, 100_000
_COUNT_DIGITS = 28
"""The digits of a DECIMAL that holds any 64-bit count with a fraction of nine places."""


class ConvertedTimes(NamedTuple):
    """The instants of some values, and which of them a change of the clocks affects."""

    ticks: pa.Int64Array
    """Each value's instant, or NULL if it is no time. A repeated time has its earlier instant."""
    skipped: Mask
    """Which values are local times that the clocks skipped."""
    repeated: Mask
    """Which values are local times that the clocks showed twice."""


class TimeReader:
    """Converts the cells of one TIMESTAMP column, in the spelling that its profile shows."""

    def __init__(
        self, calendar: Calendar, profile: ColumnProfile, notation: Notation, unit: str | None
    ) -> None:
        """`unit` is the unit of numbers since 1970, if `--precision` gives one."""
        self._calendar, self._format = calendar, notation.time_format
        self._order, self._unit_is_guessed = notation.order(profile), unit is None
        self._unit: str | None = None
        """The unit of the column's numbers since 1970, or None if it holds no such numbers."""
        self._is_serial, self._mark = False, numerals.DecimalMark.POINT
        self.has_read_local = False
        """Whether any time so far had no offset, and was read in the calendar's zone."""
        first = profile.first(*NUMBERS) if profile.mostly(*NUMBERS) else None
        if first is None or profile.mostly(*DATES) or self._format.pattern:
            return
        self._mark, self._is_serial = notation.mark(profile), self._format.is_serial
        if not self._is_serial:
            self._unit = unit or likely_unit(first.text)
        is_compact = COMPACT_DATE.fullmatch(first.text) and len(first.text) != len("yyyyMMddHH")
        if not (self._is_serial or self._unit or is_compact):
            raise DataError(
                f"{profile.cite(first)} is a number that may be a time in several ways. For a "
                "count since 1970, give its unit in --precision; for a spreadsheet's count of "
                "days, --time-format excel; for a date, a pattern such as --time-format %Y%m%d%H."
            )

    @property
    def remarks(self) -> Iterator[str]:
        """What the summary says about how the column was read."""
        if self._unit:
            yield f"{self._unit} since 1970"
            return
        if self._is_serial:
            yield "a spreadsheet's days"
        elif self._order and not self._format.pattern:
            yield self._order.word
        yield f"in {self._calendar.zone.name} unless it has an offset"

    def read(self, values: pa.Array) -> ConvertedTimes:
        """Converts values to instants. A time without an offset is read in the calendar's zone."""
        ticks, is_local, failed = self._wall_clock(values)
        self.has_read_local |= bool((is_local & ~failed).any())
        skipped = repeated = np.zeros(len(values), np.bool_)
        if is_local.any() and not self._calendar.zone.is_utc:
            # Within a day of either end of the range, an offset could carry a time past it.
            day = SECONDS_PER_DAY * self._calendar.precision.ticks_per_second
            failed = failed | (is_local & ((ticks > MAX_TICKS - day) | (ticks < MIN_TICKS + day)))
            is_local = is_local & ~failed
            local = np.where(is_local, ticks, 0)
            skipped, repeated = self._calendar.classify_local(local)
            skipped, repeated = is_local & skipped, is_local & repeated
            ticks = np.where(is_local, self._calendar.resolve(local), ticks)
        return ConvertedTimes(pa.array(ticks, mask=failed), skipped, repeated)

    def problem(self, text: str) -> str:
        """Says why a text could not be read, as the rest of a sentence: `is not a time. ...`."""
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
        if self._unit and self._unit_is_guessed and number_or_zero(text):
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
            ticks = convert(values, types.TIMESTAMP, Calendar(UTC, precision)).values
            return _as_wall_clock(ticks, is_local=not values.type.tz)
        texts = values.cast(pa.string())
        if self._is_serial:
            return _as_wall_clock(
                self._from_serials(numerals.plain(texts, self._mark)), is_local=True
            )
        if self._unit:
            if self._unit_is_guessed:
                is_shortened = pc.match_substring_regex(texts, f"^{_SHORTENED}$")
                texts = null_unless(texts, pc.invert(is_shortened))
            ticks = self._from_counts(numerals.plain(texts, self._mark), self._unit)
            return _as_wall_clock(ticks, is_local=False)
        return dates.read(texts, precision, self._order, self._format.pattern)

    def _from_counts(self, texts: pa.StringArray, unit: str) -> pa.Int64Array:
        """Converts counts of `unit` since 1970 to ticks.

        A count that is finer than a tick, or out of range, becomes NULL.
        """
        precision = self._calendar.precision
        places = precision.fraction_digits - UNIT_DIGITS[unit]
        # The digits of an exact decimal, with the point moved, are the ticks.
        counts, rounded = convert(
            texts, types.decimal(_COUNT_DIGITS, max(places, 0)), self._calendar
        )
        exact = counts if rounded is None else null_unless(counts, ~rounded)
        moved = exact.view(pa.decimal128(_COUNT_DIGITS, max(-places, 0)))
        ticks = convert(moved, types.BIGINT, self._calendar).values
        likely = [seconds * precision.ticks_per_second for seconds in LIKELY_SECONDS]
        low, high = likely if self._unit_is_guessed else (MIN_TICKS, MAX_TICKS)
        return null_unless(ticks, (low <= numbers_of(ticks)) & (numbers_of(ticks) <= high))

    def _from_serials(self, texts: pa.StringArray) -> pa.Int64Array:
        """Converts a spreadsheet's serial dates to ticks.

        One with nine or more decimals is rounded to the millisecond, and any other to the second.
        """
        days = convert(texts, types.DOUBLE, self._calendar).values.fill_null(0).to_numpy()
        fits = (days >= _MIN_SERIAL) & (days <= _MAX_SERIAL)
        seconds = (np.where(fits, days, 0) - _SERIAL_OF_1970) * SECONDS_PER_DAY
        is_fine = mask_of(pc.match_substring_regex(texts, r"\.\d{9}"))
        ms = np.where(is_fine, np.rint(1_000 * seconds), 1_000 * np.rint(seconds)).astype(np.int64)
        return pa.array(ms * (self._calendar.precision.ticks_per_second // 1_000), mask=~fits)


def _as_wall_clock(ticks: pa.Int64Array, *, is_local: bool) -> WallClock:
    return WallClock(numbers_of(ticks), np.full(len(ticks), is_local), mask_of(ticks.is_null()))
