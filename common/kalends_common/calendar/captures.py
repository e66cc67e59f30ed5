"""Turns what a regular expression captured from a column of texts into instants.

Literals, date patterns and imported files all end here, so they agree on which dates and times
exist.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar.gregorian import EPOCH_YEAR, MONTH_NAMES, SECONDS_PER_DAY, first_days
from kalends_common.calendar.ticks import Precision, Ticks, wide_sum
from kalends_common.calendar.zone import Zone
from kalends_common.columnar.arrays import Mask, mask_of

SHORT_MONTHS = [name[:3].lower() for name in MONTH_NAMES]


@dataclass(frozen=True, eq=False)
class CapturedTimes:
    """The instants that some texts name, and masks of the rows that failed, by cause.

    A failed row's instant means nothing. A NULL text counts as unreadable.
    """

    instants: Ticks
    unreadable: Mask
    too_fine: Mask
    out_of_range: Mask

    @property
    def failed(self) -> Mask:
        return self.unreadable | self.too_fine | self.out_of_range


class Captures:
    """The named groups that an RE2 expression captured from each of some texts.

    A group that took no part in a match is empty.
    """

    def __init__(self, texts: pa.StringArray, expression: str) -> None:
        if isinstance(texts, pa.ChunkedArray):
            texts = texts.combine_chunks()
        matches = pc.extract_regex(texts.cast(pa.string()), expression)
        self._matched = mask_of(matches.is_valid())
        self._groups = {
            field.name: group.fill_null("")
            for field, group in zip(matches.type, matches.flatten(), strict=True)
        }

    def __contains__(self, name: str) -> bool:
        return name in self._groups

    def text(self, name: str) -> pa.StringArray:
        return self._groups[name] if name in self else pa.repeat("", len(self._matched))

    def number(self, name: str, default: int = 0) -> Ticks:
        """Returns a group's digits as numbers: 0 if empty, and `default` if the group is absent."""
        if name not in self:
            return np.full(len(self._matched), default, np.int64)
        return _integers(pc.ascii_lpad(self._groups[name], 1, "0"))

    def equals(self, name: str, text: str) -> Mask:
        return mask_of(pc.equal(self.text(name), text))

    def read(self, zone: Zone, precision: Precision, year: Ticks, hour: Ticks) -> CapturedTimes:
        """Combines the groups into instants. A time without an offset is local to `zone`.

        The caller works out the year and the hour, whose rules differ between notations. The groups
        read here are `month` or `month_name`, `day`, `minute`, `second`, `fraction`, and `offset`
        around `offset_sign`, `offset_hour`, `offset_minute` and `offset_second`. Any may be absent.
        """
        month, day = self._months(), self.number("day", 1)
        minute, second = self.number("minute"), self.number("second")
        months = 12 * (year - EPOCH_YEAR) + month - 1
        days = first_days(months) + day - 1
        exists = (month >= 1) & (month <= 12) & (day >= 1) & (days < first_days(months + 1))
        exists &= (hour < 24) & (minute < 60) & (second < 60)
        local = days * SECONDS_PER_DAY + 3_600 * hour + 60 * minute + second
        seconds = np.where(
            self.equals("offset", ""), zone.rules.resolve_each(local), local - self._offsets()
        )

        digits = precision.fraction_digits
        fraction = pc.ascii_rtrim(self.text("fraction"), "0")
        too_fine = mask_of(pc.greater(pc.binary_length(fraction), digits))
        ticks = _integers(pc.ascii_rpad(pc.utf8_slice_codeunits(fraction, 0, digits), digits, "0"))
        instants, excess = wide_sum((seconds, precision.ticks_per_second), (ticks, 1))
        out_of_range = np.zeros(len(instants), np.bool_) if excess is None else excess != 0
        return CapturedTimes(instants, ~(self._matched & exists), too_fine, out_of_range)

    def _months(self) -> Ticks:
        if "month_name" not in self:
            return self.number("month", 1)
        names = pc.ascii_lower(pc.utf8_slice_codeunits(self.text("month_name"), 0, 3))
        indexes = pc.index_in(names, pa.array(SHORT_MONTHS)).fill_null(-1)
        return np.asarray(indexes.to_numpy(), np.int64) + 1

    def _offsets(self) -> Ticks:
        size = 3_600 * self.number("offset_hour") + 60 * self.number("offset_minute")
        size += self.number("offset_second")
        return np.where(self.equals("offset_sign", "-"), -size, size)


def first_failure(texts: pa.StringArray, failed: Mask) -> int | None:
    """Returns the first row that failed although it is not NULL, or None if there is none."""
    rows = np.flatnonzero(failed & mask_of(texts.is_valid()))
    return int(rows[0]) if rows.size else None


def _integers(digits: pa.StringArray) -> Ticks:
    return np.asarray(digits.cast(pa.int64()).to_numpy(), np.int64)
