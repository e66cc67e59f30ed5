"""Finds the column that becomes `time`, and any others that hold its time of day."""

import re
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.cells import matches
from kalends_cli.importing.conversion.times import is_likely_serial, likely_unit
from kalends_cli.importing.inference.profile import DATES, NUMBERS, CellShape, ColumnProfile
from kalends_cli.importing.literals import dates
from kalends_cli.importing.literals.time_format import TimeFormat
from kalends_common.calendar import Zone
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import TIMESTAMP

_CLOCK_WORDS = re.compile(
    r"time|stamp|date|zeit|datum|epoch|unix|fecha|(?:^|[\W_])(?:ts?|at|start|from|day|month)$"
)
_ID_WORDS = re.compile(r"meter|mpan|serial|account|zähler|(?:^|[\W_])(?:id|no|nr|number)\.?$")
_WITH_YEAR = re.compile(r"(?:19|20)\d\d\W+[^\W_]+|.*\w\W+(?:19|20)\d\d\b")


Clock = tuple[ColumnProfile, ...]
"""The date, then the columns that are joined to it: a time of day, and AM or PM."""


def named(name: str, surveys: Sequence[ColumnProfile], flag: str) -> ColumnProfile:
    by_name = {survey.name: survey for survey in surveys}
    if found := names.match(name, by_name):
        return by_name[found]
    remedy = names.suggest(name, by_name, f"Its columns are {', '.join(by_name)}.")
    raise SemanticError(f'{flag} names "{name}", which is not in the file\'s header. {remedy}')


def find(surveys: Sequence[ColumnProfile], wish: str | None, time_format: TimeFormat) -> Clock:
    """`wish` is a column's name, or up to three with commas between them."""
    clock: Clock
    if wish is None:
        date = _by_values(surveys, time_format)
        clock = (date, time) if (time := _time_of_day(date, surveys)) else (date,)
    elif "," in wish and not names.match(wish, [survey.name for survey in surveys]):
        clock = tuple(named(name.strip(), surveys, "--time") for name in wish.split(",", 2))
    else:
        clock = (named(wish, surveys, "--time"),)
    name = clock[0].name
    if likely_unit(name) or any(shape.fits(name) for shape in DATES) or _fits(name, dates.COMPACT):
        raise DataError(
            f"The header holds values such as {name!r}, not the names of columns. Put a header "
            "above them, or give its line in --header-line."
        )
    return clock


def with_half(
    clock: Clock,
    surveys: Sequence[ColumnProfile],
    flagged: Collection[ColumnProfile],
    stored: Collection[str],
) -> Clock:
    """With the column of AM and PM that its hours need. One that a flag keeps is not that."""
    last = clock[-1]
    halves = [s for s in surveys if s.mostly(CellShape.HALF) and s not in flagged]
    has_hours = last.mostly(CellShape.DATE_TIME, CellShape.CLOCK, CellShape.TEXT)
    if not halves or not has_hours or last.tells_half or last.declared == TIMESTAMP:
        return clock
    beside = [s for s in halves if surveys.index(s) == surveys.index(last) + 1]
    # Anywhere else, or as a column of the table, it may well name a shift.
    if beside and not names.match(beside[0].name, stored):
        return (*clock, *beside)
    half = (beside or halves)[0].name
    raise DataError(
        f'No hour in "{last.name}" is past 12, and "{half}" may be its AM or PM. Join them with '
        f"--time '{','.join(part.name for part in clock)},{half}', or keep the column apart with "
        f"--types '{half}=STRING'."
    )


def _by_values(surveys: Sequence[ColumnProfile], time_format: TimeFormat) -> ColumnProfile:
    firsts = {s: first.text for s in surveys if (first := s.first(*CellShape))}
    numbers = {
        s: first.text for s in surveys if s.mostly(*NUMBERS) and (first := s.first(*NUMBERS))
    }
    patterned = [s for s, text in firsts.items() if _fits(text, time_format.pattern)]
    dated = [s for s in surveys if s.mostly(*DATES)]
    counted = [s for s, text in numbers.items() if likely_unit(text) or _fits(text, dates.COMPACT)]
    if time_format.is_serial:
        counted = [s for s, text in numbers.items() if is_likely_serial(text)]
    by_name = [s for s in surveys if s.name.casefold() == TIME and not s.mostly(CellShape.CLOCK)]
    stamps = [s for s in {*patterned, *dated, *counted} if s.name.casefold() == "timestamp"]
    found = by_name or stamps or patterned or dated or counted
    if not found:
        raise DataError(
            "No column holds times like 2024-01-31 23:30:00, or likely numbers since 1970. Name "
            "the column with --time, and its spelling with --time-format ('excel' for a "
            "spreadsheet's count of days). For a table without time, CREATE TABLE first."
        )
    if len(found) > 1:
        choices = " and ".join(f'"{survey.name}"' for survey in found)
        raise DataError(f"The columns {choices} hold times. Choose the table's clock with --time.")
    (clock,) = found
    if _CLOCK_WORDS.search(clock.name.casefold()) or clock in patterned:
        return clock
    rivals = [s for s in counted if _CLOCK_WORDS.search(s.name.casefold())]
    if clock in counted:  # A meter's number is as long as a count of seconds.
        rivals = [s for s, text in firsts.items() if s is not clock and _may_be_times(s, text)]
        if not rivals and _ID_WORDS.search(clock.name.casefold()):
            raise DataError(
                f'Only "{clock.name}" holds what could be times, but they may be ids. Name the '
                "clock with --time. For a table without time, CREATE TABLE first."
            )
    if rivals:
        raise DataError(
            f'The columns "{clock.name}" and "{rivals[0].name}" may each hold the times. Choose '
            "the table's clock with --time, and give an unusual spelling in --time-format."
        )
    return clock


def _may_be_times(survey: ColumnProfile, text: str) -> bool:
    """In a spelling that needs --time-format."""
    if survey.mostly(*NUMBERS):
        return is_likely_serial(text) and bool(_CLOCK_WORDS.search(survey.name.casefold()))
    return not survey.mostly(CellShape.CLOCK) and bool(
        _WITH_YEAR.match(text) or _CLOCK_WORDS.search(survey.name.casefold())
    )


def _time_of_day(date: ColumnProfile, surveys: Sequence[ColumnProfile]) -> ColumnProfile | None:
    clocks = [survey for survey in surveys if survey.mostly(CellShape.CLOCK)]
    if not clocks or date.has(CellShape.DATE_TIME) or likely_unit(_first_number(date)):
        return None
    (clock, *others) = clocks
    # Anywhere else, it may well be a duration.
    is_beside = abs(surveys.index(clock) - surveys.index(date)) == 1
    if not others and (is_beside or clock.name.casefold() == TIME):
        return clock
    raise DataError(
        f'The date is in "{date.name}", and "{clock.name}" may be its time of day. Name the two, '
        f"as in --time '{date.name},{clock.name}', or the date alone to store midnights."
    )


def _first_number(survey: ColumnProfile) -> str:
    first = survey.first(*NUMBERS)
    return first.text if first else ""


def _fits(text: str, expression: str | None) -> bool:
    return bool(expression and matches(pa.array([text]), expression)[0].as_py())


_ZONE = re.compile(
    r"(?<![A-Za-z])(?:(?i:utc|gmt)(?: ?[+-]\d[\d:]*)?|[CEW]ES?T|MES?Z|BST|(?:[CEMP]|AE)[SD]T"
    r"|(?:Africa|America|Asia|Australia|Europe|Pacific)/[\w/-]+)(?![A-Za-z])"
)
_ZONE_WORDS = re.compile(r"(?:time|zeit)?[ _]?zone|tz|(?:utc|tz)?[ _]?offset", re.IGNORECASE)
_OFFSET = re.compile(r"[+-]\d\d:?\d\d")


def check_zone(clock: Clock, surveys: Sequence[ColumnProfile], zone: Zone) -> None:
    """For a clock with local times, which no flag has said to read in `zone`."""
    for survey, stated in _statements(clock, surveys):
        if not (stated == zone.name or (zone.is_utc and stated.upper() in ("UTC", "GMT"))):
            raise DataError(
                f'The column "{survey.name}" says {stated}, but times without an offset would be '
                f"read in {zone.name}. Give their zone in --tz, as in --tz UTC, --tz +01:00 or "
                "--tz Europe/Berlin."
            )


def _statements(
    clock: Clock, surveys: Sequence[ColumnProfile]
) -> Iterator[tuple[ColumnProfile, str]]:
    for survey in clock:
        if found := _ZONE.search(survey.name):
            yield survey, found[0]
    for survey in surveys:
        first = survey.first(*CellShape) if _ZONE_WORDS.fullmatch(survey.name) else None
        if first and (_ZONE.fullmatch(first.text) or _OFFSET.fullmatch(first.text)):
            yield survey, first.text
