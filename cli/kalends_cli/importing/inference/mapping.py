"""Chooses the table's column for each column of a file.

An existing table decides first, then the flags, and then what the cells look like.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.inference import time_column
from kalends_cli.importing.inference.notation import Notation
from kalends_cli.importing.inference.profile import ColumnProfile
from kalends_cli.importing.inference.time_column import TimeColumns, column_named
from kalends_cli.importing.literals.numerals import AMBIGUOUS_FORMS, NumberForm
from kalends_cli.importing.literals.shapes import DATES, NUMBERS, CellShape
from kalends_cli.importing.options import ImportOptions
from kalends_common.catalog import names, types
from kalends_common.catalog.schema import TIME, Column
from kalends_common.catalog.types import Type

_FRACTIONAL_FORMS = {NumberForm.POINT, NumberForm.COMMA, NumberForm.FLOAT}
_FRACTION = re.compile(r"\d[.,]\d")
_MAX_WORDS_FOR_NULL = 2
"""How many different words a column of numbers may hold, for them to look like "no value".

A column with more is taken to hold names.
"""


@dataclass(frozen=True)
class ColumnMapping:
    """One column of the file, and the column of the table that its values go into."""

    profile: ColumnProfile
    column: Column
    is_new: bool
    """Whether the import adds the column to the table."""
    joined: Sequence[ColumnProfile] = ()
    """The file's further columns that complete a date: its time of day, and AM or PM."""
    warning: str | None = None

    @property
    def sources(self) -> tuple[ColumnProfile, ...]:
        """All of the file's columns that go into the table's column, in the order of joining."""
        return (self.profile, *self.joined)


def map_columns(
    profiles: Sequence[ColumnProfile],
    options: ImportOptions,
    notation: Notation,
    existing: Mapping[str, Column] | None,
) -> list[ColumnMapping]:
    """Returns a mapping for each column of the file that is to be stored, in the file's order.

    `existing` holds the table's columns by name, and is None for a new table. A new column that has
    neither a value nor a type is left out.
    """
    tags = {column_named(name, profiles, "--tags") for name in options.tags or ()}
    chosen_types = {
        column_named(name, profiles, "--types"): type_ for name, type_ in options.types.items()
    }
    time_columns: TimeColumns = ()
    if existing is None or TIME in existing:
        time_columns = time_column.find(profiles, options.time, notation.time_format)
        flagged = {*tags, *chosen_types}
        time_columns = time_column.with_am_pm(time_columns, profiles, flagged, existing or ())
    elif options.time:
        raise SemanticError("The table is a lookup table, without time. Leave out --time.")
    text_becomes_tags = options.tags is None and existing is None

    mappings = []
    for profile in profiles:
        name, is_tag, chosen_type = profile.name, profile in tags, chosen_types.get(profile)
        joined: TimeColumns = ()
        warning = None
        if time_columns and profile is time_columns[0]:
            column, joined = Column(TIME, types.TIMESTAMP), time_columns[1:]
        elif profile in time_columns:
            continue
        elif name.casefold() == TIME:
            raise SemanticError(
                f'The column "{name}" would have the name of the table\'s clock. Rename it; if it '
                f"is the time of day, name it after its date, as in --time 'Date,{name}'."
            )
        elif existing and (found := names.match(name, existing)):
            column = existing[found]
        else:
            type_ = chosen_type or profile.declared or _infer_type(profile, notation, is_tag)
            if type_ is None:
                continue
            is_tag_by_default = text_becomes_tags and type_ == types.STRING
            column = Column(name, type_, is_tag or is_tag_by_default)
            is_meant = is_tag or chosen_type or profile.declared or profile.is_text
            if type_ == types.STRING and not is_meant:
                warning = _check_unmeant_text(profile, is_tag=is_tag_by_default)
        _check_flags(name, column, chosen_type, is_tag)
        is_new = column.name not in (existing or {})
        mappings.append(ColumnMapping(profile, column, is_new, joined, warning))
    if not mappings:
        raise SemanticError("No column of the file has a value to store. Check the file.")
    return mappings


def _infer_type(profile: ColumnProfile, notation: Notation, is_tag: bool) -> Type | None:
    """Returns the type that a column's cells suggest, or None if all of them are empty."""
    if profile.is_text:
        return types.STRING
    if not profile.counts:
        return None
    # A tag is never wrong as text, so only one that is all of another type gets that type.
    if is_tag and profile.has(CellShape.NUMBER):
        is_whole = profile.only(CellShape.NUMBER) and profile.forms.keys() == {NumberForm.DIGITS}
        return types.BIGINT if is_whole else types.STRING
    if not is_tag and profile.long_decimals and profile.long_decimals.type:
        return profile.long_decimals.type
    fits = profile.only if is_tag else profile.mostly
    if fits(*NUMBERS, CellShape.AMOUNT):
        if _FRACTIONAL_FORMS & profile.forms.keys() or profile.has(CellShape.AMOUNT):
            return types.STRING if is_tag else types.DOUBLE
        if AMBIGUOUS_FORMS[notation.mark(profile)] in profile.forms:
            return types.DOUBLE
        return types.STRING if profile.has(CellShape.CODE) else types.BIGINT
    if fits(CellShape.BOOLEAN):
        return types.BOOLEAN
    return types.TIMESTAMP if fits(*DATES) else types.STRING


def _check_flags(name: str, column: Column, chosen_type: Type | None, chosen_as_tag: bool) -> None:
    """Refuses a `--types` or `--tags` that contradicts the table's column."""
    if chosen_type not in (None, column.type):
        raise SemanticError(f'"{name}" is a {column.type} in the table. Take it out of --types.')
    if chosen_as_tag and not (column.is_tag or column.is_key):
        raise SemanticError(f'"{name}" is not a tag in the table. Take it out of --tags.')


def _check_unmeant_text(profile: ColumnProfile, *, is_tag: bool) -> str | None:
    """Returns a warning if a column was inferred to be text, but seems meant to hold numbers.

    Such a column has cells like `12 kWh`, or a few words among numbers. If it would be a tag and
    some number has a fraction, which a name seldom has, this raises `DataError` instead.
    """
    cause = _why_not_numbers(profile)
    if cause is None:
        return None
    finding, remedy = cause
    advice = f"{remedy} If text is meant, say so with --types '{profile.name}=STRING'"
    if not is_tag:
        return (
            f"{finding}, which makes the column text. {advice}. "
            "To change its type now, drop the column first."
        )
    message = (
        f"{finding}, which makes the column text, and part of the key. {advice}, "
        "and choose the key with --tags."
    )
    numbers = profile.samples[CellShape.NUMBER] | profile.samples[CellShape.MEASURE]
    if any(map(_FRACTION.search, numbers)):
        raise DataError(message)
    return f"{message} To change its type now, drop the table first."


def _why_not_numbers(profile: ColumnProfile) -> tuple[str, str] | None:
    """Returns two sentences for a message: which cell makes a column text, and what to do.

    Returns None unless the column is text only because of units, or of words for "no value".
    """
    with_unit = profile.first(CellShape.MEASURE)
    if with_unit and profile.mostly(CellShape.MEASURE, CellShape.NUMBER):
        return f"{profile.cite(with_unit)} has a unit", "Move the unit to the header."
    word = profile.first(CellShape.TEXT) or profile.first(CellShape.NEUTRAL)
    if word is None:
        return None
    is_blank = profile.only(CellShape.NEUTRAL) and not word.text[0].isdigit()  # not an address
    has_few_words = 0 < len(profile.samples[CellShape.TEXT]) <= _MAX_WORDS_FOR_NULL
    if is_blank or (profile.has(CellShape.NUMBER) and has_few_words):
        return f"{profile.cite(word)} is no number", "If it means no value, give it in --null."
    return None
