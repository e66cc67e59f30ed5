"""Decides how a column writes numbers and dates: is `1,234` a fraction, and is `01/02` in January?

A flag decides first, then the column's own cells, and then the rest of the file. What none of these
settles is refused, with the name of the flag that would settle it.
"""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date

from kalends.errors import DataError
from kalends_cli.importing.inference.profile import MAX_SAMPLES, ColumnProfile, ExampleCell
from kalends_cli.importing.literals.dates import DateOrder
from kalends_cli.importing.literals.numerals import AMBIGUOUS_FORMS, DECISIVE_FORMS, DecimalMark
from kalends_cli.importing.literals.shapes import DATES, NUMBERS
from kalends_cli.importing.literals.time_format import TimeFormat
from kalends_cli.importing.options import ImportOptions

_DATE_WITH_POINTS = re.compile(r"\d+\.\d+\.")


class Notation:
    """Answers, for any column of one file, which decimal mark and which order of dates it uses.

    Ask only once the profiles have seen the whole file.
    """

    def __init__(
        self,
        profiles: Sequence[ColumnProfile],
        options: ImportOptions,
        delimiter: str | None,
        today: date,
    ) -> None:
        self._profiles, self._options = profiles, options
        self.time_format = TimeFormat.parse(options.time_format)
        self._delimiter, self._today = delimiter, today

    def mark(self, profile: ColumnProfile) -> DecimalMark:
        """Returns the column's decimal mark, or raises `DataError` if nothing tells which it is."""
        if self._options.decimal:
            return DecimalMark(self._options.decimal)
        if evidence := _mark_evidence(profile):
            return evidence.most_common(1)[0][0]
        possible = [mark for mark, form in AMBIGUOUS_FORMS.items() if form in profile.forms]
        if not possible:
            return DecimalMark.POINT
        numeric = [each for each in self._profiles if each.mostly(*NUMBERS) and not each.is_text]
        proven = {mark for each in numeric for mark in _mark_evidence(each)}
        usual = self._usual_mark()
        has_only_points = proven == {DecimalMark.POINT}
        if has_only_points and usual is not DecimalMark.POINT and _has_few_points(numeric):
            usual = None
        elif len(proven) == 1:
            return proven.pop()
        unusual = [mark for mark in possible if mark is not usual]
        if not unusual:
            return possible[0]
        example = profile.examples[AMBIGUOUS_FORMS[unusual[0]]]
        whole, fraction = re.sub("[.,]", "", example.text), re.sub("[.,]", ".", example.text)
        raise DataError(
            f"{profile.cite(example)} may mean {whole} or {fraction}, and the file's other numbers "
            "do not tell which. Say what stands before a fraction: --decimal point or "
            "--decimal comma."
        )

    def order(self, profile: ColumnProfile) -> DateOrder | None:
        """Returns the order of day, month and year, or None if no date of the column needs one.

        Raises `DataError` if the dates contradict each other, or leave the order open.
        """
        if self.time_format.order or not (profile.impossible_orders or profile.disputed_orders):
            return self.time_format.order
        possible = set(DateOrder) - profile.impossible_orders.keys()
        if not possible:
            day_first = profile.impossible_orders[DateOrder.MONTH_FIRST]
            month_first = profile.impossible_orders[DateOrder.DAY_FIRST]
            raise DataError(
                f"{profile.cite(day_first)} has the day first, but {profile.noun.lower()} "
                f"{month_first.line} has {month_first.text!r}. Write all dates alike, or say "
                "which are right: --time-format day-first or --time-format month-first."
            )
        impossible_anywhere = {order for each in self._profiles for order in each.impossible_orders}
        possible = (possible - impossible_anywhere) or possible
        orders = [order for order in DateOrder if order in possible]
        disputes = [cell for pair, cell in profile.disputed_orders.items() if pair <= possible]
        if not disputes:
            return orders[0]
        disputed = min(disputes)
        # No country puts the month first between points.
        if orders[0] is DateOrder.DAY_FIRST and _DATE_WITH_POINTS.match(disputed.text):
            if DateOrder.YEAR_FIRST in possible:
                self._check_years(profile, disputed)
            return DateOrder.DAY_FIRST
        choices = " or ".join(f"--time-format {order.word}" for order in orders)
        raise DataError(
            f"{profile.cite(disputed)} is ambiguous, and no date in the file tells which number is "
            f"the day. Say so with {choices}, or give a pattern such as '%d/%m/%Y'."
        )

    def _usual_mark(self) -> DecimalMark | None:
        """Returns the decimal mark that the file's delimiter and dates suggest, if any.

        The delimiter `;` suggests a comma. With a tab or `|`, dates like `31.01.2024` give None,
        since most who write those use decimal commas. All else suggests a point.
        """
        if self._delimiter == ";":
            return DecimalMark.COMMA
        firsts = (profile.first(*DATES) for profile in self._profiles if profile.mostly(*DATES))
        has_points = any(first and _DATE_WITH_POINTS.match(first.text) for first in firsts)
        return None if has_points and self._delimiter not in (",", None) else DecimalMark.POINT

    def _check_years(self, profile: ColumnProfile, example: ExampleCell) -> None:
        if reason := profile.two_digit_years.why_not_day_first(self._today):
            raise DataError(
                f"{profile.cite(example)} may have the year first: with the day first, {reason}. "
                "Say which with --time-format year-first or --time-format day-first."
            )


def _has_few_points(profiles: Sequence[ColumnProfile]) -> bool:
    """Returns whether the columns have under `MAX_SAMPLES` different numbers like `2.1`.

    So few may be version numbers, and do not prove that the file's decimal mark is a point.
    """
    forms = DECISIVE_FORMS[DecimalMark.POINT]
    return sum(len(profile.samples[form]) for profile in profiles for form in forms) < MAX_SAMPLES


def _mark_evidence(profile: ColumnProfile) -> Counter[DecimalMark]:
    """Counts, for each decimal mark, the cells that are numbers only with that mark.

    `1,5` counts for the comma, and `1,234` for neither. A mark with no such cell is left out.
    """
    evidence: Counter[DecimalMark] = Counter()
    for mark, forms in DECISIVE_FORMS.items():
        if count := sum(profile.forms[form] for form in forms):
            evidence[mark] = count
    return evidence
