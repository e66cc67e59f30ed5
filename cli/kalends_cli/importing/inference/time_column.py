"""Finds the file's columns that become the table's `time`, and checks the zone that they are in."""

import re
from collections.abc import Collection, Iterator, Sequence

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.cells import text_matches
from kalends_cli.importing.inference.profile import ColumnProfile
from kalends_cli.importing.literals import dates
from kalends_cli.importing.literals.shapes import (
    DATES,
    NUMBERS,
    CellShape,
    is_likely_serial,
    likely_unit,
)
from kalends_cli.importing.literals.time_format import TimeFormat
from kalends_common.calendar import Zone
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import TIMESTAMP

_TIME_WORDS = re.compile(
    r"time|stamp|date|zeit|datum|epoch|unix|fecha|(?:^|[\W_])(?:ts?|at|start|from|day|month)$"
)
_ID_WORDS = re.compile(r"meter|mpan|serial|account|zähler|(?:^|[\W_])(?:id|no|nr|number)\.?$")
_WITH_YEAR = re.compile(r"(?:19|20)\d\d\W+[^\W_]+|.*\w\W+(?:19|20)\d\d\b")
_ZONE = re.compile(
    r"(?<![A-Za-z])(?:(?i:utc|gmt)(?: ?[+-]\d[\d:]*)?|[CEW]ES?T|MES?Z|BST|(?:[CEMP]|AE)[SD]T"
    r"|(?:Africa|America|Asia|Australia|Europe|Pacific)/[\w/-]+)(?![A-Za-z])"
)
_ZONE_WORDS = re.compile(r"(?:time|zeit)?[ _]?zone|tz|(?:utc|tz)?[ _]?offset", re.IGNORECASE)
_OFFSET = re.compile(r"[+-]\d\d:?\d\d")

TimeColumns = tuple[ColumnProfile, ...]
"""The columns that are joined to make `time`: the date, then any time of day, then any AM or PM."""


def column_named(name: str, profiles: Sequence[ColumnProfile], flag: str) -> ColumnProfile:
    """Returns the column that a flag names, or raises an error that suggests the right name."""
    by_name = {profile.name: profile for profile in profiles}
    if found := names.match(name, by_name):
        return by_name[found]
    remedy = names.suggest(name, by_name, f"Its columns are {', '.join(by_name)}.")
    raise SemanticError(f'{flag} names "{name}", which is not in the file\'s header. {remedy}')


def find(
    profiles: Sequence[ColumnProfile], chosen: str | None, time_format: TimeFormat
) -> TimeColumns:
    """Returns the columns that `--time` has chosen, or else those that look like the time.

    `chosen` is a column's name, or up to three names with commas between them.
    """
    columns: TimeColumns
    if chosen is None:
        date = _guess_date(profiles, time_format)
        time_of_day = _guess_time_of_day(date, profiles)
        columns = (date, time_of_day) if time_of_day else (date,)
    elif "," in chosen and not names.match(chosen, [profile.name for profile in profiles]):
        parts = chosen.split(",", 2)
        columns = tuple(column_named(name.strip(), profiles, "--time") for name in parts)
    else:
        columns = (column_named(chosen, profiles, "--time"),)
    name = columns[0].name
    if _is_numeric_time(name) or any(shape.fits(name) for shape in DATES):
        raise DataError(
            f"The header holds values such as {name!r}, not the names of columns. Put a header "
            "above them, or give its line in --header-line."
        )
    return columns


def with_am_pm(
    columns: TimeColumns,
    profiles: Sequence[ColumnProfile],
    flagged: Collection[ColumnProfile],
    stored: Collection[str],
) -> TimeColumns:
    """Returns the time's `columns`, with a column of AM and PM added if their hours need one.

    That column must come right after them and not be among `stored`, the names of the table's
    columns. Otherwise it may name a shift, and this raises `DataError`. The columns in `flagged`,
    which `--tags` or `--types` names, are never considered.
    """
    last = columns[-1]
    candidates = [each for each in profiles if each.mostly(CellShape.AM_PM) and each not in flagged]
    has_hours = last.mostly(CellShape.DATE_TIME, CellShape.TIME_OF_DAY, CellShape.TEXT)
    if not candidates or not has_hours or last.shows_half_of_day or last.declared == TIMESTAMP:
        return columns
    beside = [each for each in candidates if profiles.index(each) == profiles.index(last) + 1]
    # Anywhere else, or as a column of the table, it may well name a shift.
    if beside and not names.match(beside[0].name, stored):
        return (*columns, *beside)
    name = (beside or candidates)[0].name
    raise DataError(
        f'No hour in "{last.name}" is past 12, and "{name}" may be its AM or PM. Join them with '
        f"--time '{','.join(part.name for part in columns)},{name}', or keep the column apart with "
        f"--types '{name}=STRING'."
    )


def check_zone(columns: TimeColumns, profiles: Sequence[ColumnProfile], zone: Zone) -> None:
    """Raises `DataError` if the file names a zone other than `zone`, in which it would be read.

    A file names a zone in a header like `Time (CET)`, or in a column like `tz`. The caller skips
    this check if `--tz` has chosen the zone.
    """
    for profile, stated in _stated_zones(columns, profiles):
        if not (stated == zone.name or (zone.is_utc and stated.upper() in ("UTC", "GMT"))):
            raise DataError(
                f'The column "{profile.name}" says {stated}, but times without an offset would be '
                f"read in {zone.name}. Give their zone in --tz, as in --tz UTC, --tz +01:00 or "
                "--tz Europe/Berlin."
            )


def _guess_date(profiles: Sequence[ColumnProfile], time_format: TimeFormat) -> ColumnProfile:
    """Returns the column whose name or values show it to be the time.

    Raises `DataError` if no column does, if several may, or if the only one may hold ids.
    """
    first_texts = {each: first.text for each in profiles if (first := each.first(*CellShape))}
    first_numbers = {each: _first_number(each) for each in profiles if each.mostly(*NUMBERS)}
    pattern = time_format.pattern
    patterned = [
        each for each, text in first_texts.items() if pattern and text_matches(text, pattern)
    ]
    dated = [each for each in profiles if each.mostly(*DATES)]
    is_time = is_likely_serial if time_format.is_serial else _is_numeric_time
    numeric = [each for each, text in first_numbers.items() if is_time(text)]
    named_time = [
        each
        for each in profiles
        if each.name.casefold() == TIME and not each.mostly(CellShape.TIME_OF_DAY)
    ]
    named_timestamp = [
        each for each in {*patterned, *dated, *numeric} if each.name.casefold() == "timestamp"
    ]
    found = named_time or named_timestamp or patterned or dated or numeric
    if not found:
        raise DataError(
            "No column holds times like 2024-01-31 23:30:00, or likely numbers since 1970. Name "
            "the column with --time, and its spelling with --time-format ('excel' for a "
            "spreadsheet's count of days). For a table without time, CREATE TABLE first."
        )
    if len(found) > 1:
        choices = " and ".join(f'"{profile.name}"' for profile in found)
        raise DataError(f"The columns {choices} hold times. Choose the table's clock with --time.")
    (best,) = found
    if _is_named_like_time(best) or best in patterned:
        return best
    if best in numeric:  # A meter's number is as long as a count of seconds.
        rivals = [
            each
            for each, text in first_texts.items()
            if each is not best and _may_be_unusual_times(each, text)
        ]
        if not rivals and _ID_WORDS.search(best.name.casefold()):
            raise DataError(
                f'Only "{best.name}" holds what could be times, but they may be ids. Name the '
                "clock with --time. For a table without time, CREATE TABLE first."
            )
    else:
        rivals = [each for each in numeric if _is_named_like_time(each)]
    if rivals:
        raise DataError(
            f'The columns "{best.name}" and "{rivals[0].name}" may each hold the times. Choose '
            "the table's clock with --time, and give an unusual spelling in --time-format."
        )
    return best


def _guess_time_of_day(
    date: ColumnProfile, profiles: Sequence[ColumnProfile]
) -> ColumnProfile | None:
    """Returns the column that holds the date's time of day, or None if the date needs none."""
    candidates = [profile for profile in profiles if profile.mostly(CellShape.TIME_OF_DAY)]
    if not candidates or date.has(CellShape.DATE_TIME) or likely_unit(_first_number(date)):
        return None
    first = candidates[0]
    # Anywhere else, it may well be a duration.
    is_beside = abs(profiles.index(first) - profiles.index(date)) == 1
    if len(candidates) == 1 and (is_beside or first.name.casefold() == TIME):
        return first
    raise DataError(
        f'The date is in "{date.name}", and "{first.name}" may be its time of day. Name the two, '
        f"as in --time '{date.name},{first.name}', or the date alone to store midnights."
    )


def _may_be_unusual_times(profile: ColumnProfile, first_text: str) -> bool:
    """Returns whether a column may hold times in a spelling that needs `--time-format`."""
    if profile.mostly(*NUMBERS):
        return is_likely_serial(first_text) and _is_named_like_time(profile)
    if profile.mostly(CellShape.TIME_OF_DAY):
        return False
    return bool(_WITH_YEAR.match(first_text)) or _is_named_like_time(profile)


def _is_named_like_time(profile: ColumnProfile) -> bool:
    return bool(_TIME_WORDS.search(profile.name.casefold()))


def _is_numeric_time(text: str) -> bool:
    """Returns whether a text is a likely count since 1970, or a date such as `20240131`."""
    return likely_unit(text) is not None or text_matches(text, dates.COMPACT)


def _first_number(profile: ColumnProfile) -> str:
    """Returns the text of the column's first number, or "" if it has none."""
    first = profile.first(*NUMBERS)
    return first.text if first else ""


def _stated_zones(
    columns: TimeColumns, profiles: Sequence[ColumnProfile]
) -> Iterator[tuple[ColumnProfile, str]]:
    """Yields each zone in a name like `Time (CET)`, or in the first cell of a column like `tz`."""
    for profile in columns:
        if found := _ZONE.search(profile.name):
            yield profile, found[0]
    for profile in profiles:
        first = profile.first(*CellShape) if _ZONE_WORDS.fullmatch(profile.name) else None
        if first and (_ZONE.fullmatch(first.text) or _OFFSET.fullmatch(first.text)):
            yield profile, first.text
