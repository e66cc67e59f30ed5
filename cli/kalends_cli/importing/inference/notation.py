"""Decides how a column writes numbers and dates: by the flags, its own cells, or the whole file.

What none of these settles is refused, naming the flag that would.
"""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import date

from kalends.errors import DataError
from kalends_cli.importing.inference.profile import (
    DATES,
    NUMBERS,
    SAMPLES,
    ColumnProfile,
    ExampleCell,
)
from kalends_cli.importing.literals.dates import DateOrder
from kalends_cli.importing.literals.numerals import DOUBTS, PROOFS, DecimalMark
from kalends_cli.importing.literals.time_format import TimeFormat
from kalends_cli.importing.options import ImportOptions

_WITH_POINTS = re.compile(r"\d+\.\d+\.")


class Notation:
    def __init__(
        self,
        surveys: Sequence[ColumnProfile],
        wishes: ImportOptions,
        delimiter: str | None,
        today: date,
    ) -> None:
        self._surveys, self._wishes = surveys, wishes
        self.time_format = TimeFormat.parse(wishes.time_format)
        self._delimiter, self._today = delimiter, today

    def mark(self, survey: ColumnProfile) -> DecimalMark:
        if self._wishes.decimal:
            return DecimalMark(self._wishes.decimal)
        if proofs := _proofs(survey):
            return proofs.most_common(1)[0][0]
        doubted = [mark for mark, form in DOUBTS.items() if form in survey.forms]
        if not doubted:
            return DecimalMark.POINT
        numeric = [other for other in self._surveys if other.mostly(*NUMBERS) and not other.is_text]
        proven, usual = {m for other in numeric for m in _proofs(other)}, self._usual_mark()
        if (
            proven == {DecimalMark.POINT}
            and usual is not DecimalMark.POINT
            and _has_few_points(numeric)
        ):
            usual = None
        elif len(proven) == 1:
            return proven.pop()
        if not (unusual := next((mark for mark in doubted if mark is not usual), None)):
            return doubted[0]
        example = survey.examples[DOUBTS[unusual]]
        whole, fraction = (re.sub("[.,]", mark, example.text) for mark in ("", "."))
        raise DataError(
            f"{survey.cite(example)} may mean {whole} or {fraction}, and the file's other numbers "
            "do not tell which. Say what stands before a fraction: --decimal point or "
            "--decimal comma."
        )

    def _usual_mark(self) -> DecimalMark | None:
        """Semicolons make room for decimal commas, and most who put points in dates use those."""
        if self._delimiter == ";":
            return DecimalMark.COMMA
        firsts = (survey.first(*DATES) for survey in self._surveys if survey.mostly(*DATES))
        has_points = any(first and _WITH_POINTS.match(first.text) for first in firsts)
        return None if has_points and self._delimiter not in (",", None) else DecimalMark.POINT

    def order(self, survey: ColumnProfile) -> DateOrder | None:
        """None if the column has no date that depends on one."""
        if self.time_format.order or not (survey.against or survey.between):
            return self.time_format.order
        possible = set(DateOrder) - survey.against.keys()
        if not possible:
            day_first, month_first = (
                survey.against[order] for order in (DateOrder.MONTH_FIRST, DateOrder.DAY_FIRST)
            )
            raise DataError(
                f"{survey.cite(day_first)} has the day first, but {survey.noun.lower()} "
                f"{month_first.line} has {month_first.text!r}. Write all dates alike, or say "
                "which are right: --time-format day-first or --time-format month-first."
            )
        possible = possible.difference(*(other.against for other in self._surveys)) or possible
        orders = [order for order in DateOrder if order in possible]
        disputed = min((e for pair, e in survey.between.items() if pair <= possible), default=None)
        if not disputed:
            return orders[0]
        # No country puts the month first between points.
        if orders[0] is DateOrder.DAY_FIRST and _WITH_POINTS.match(disputed.text):
            if DateOrder.YEAR_FIRST in possible:
                self._check_years(survey, disputed)
            return DateOrder.DAY_FIRST
        choices = " or ".join(f"--time-format {order.word}" for order in orders)
        raise DataError(
            f"{survey.cite(disputed)} is ambiguous, and no date in the file tells which number is "
            f"the day. Say so with {choices}, or give a pattern such as '%d/%m/%Y'."
        )

    def _check_years(self, survey: ColumnProfile, example: ExampleCell) -> None:
        if doubt := survey.short_years.doubt(self._today):
            raise DataError(
                f"{survey.cite(example)} may have the year first: with the day first, {doubt}. "
                "Say which with --time-format year-first or --time-format day-first."
            )


def _has_few_points(surveys: Sequence[ColumnProfile]) -> bool:
    """So few that they may be versions or sections, like 2.1, in a file of decimal commas."""
    return (
        sum(len(s.samples[form]) for s in surveys for form in PROOFS[DecimalMark.POINT]) < SAMPLES
    )


def _proofs(survey: ColumnProfile) -> Counter[DecimalMark]:
    return +Counter({mark: sum(survey.forms[f] for f in forms) for mark, forms in PROOFS.items()})
