"""Chooses what each column of a file becomes: by the table, else the flags, else its cells."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.inference import time_column
from kalends_cli.importing.inference.notation import Notation
from kalends_cli.importing.inference.profile import DATES, NUMBERS, CellShape, ColumnProfile
from kalends_cli.importing.literals.numerals import DOUBTS, NumberForm
from kalends_cli.importing.options import ImportOptions
from kalends_common.catalog import names, types
from kalends_common.catalog.schema import TIME, Column
from kalends_common.catalog.types import Type

_FRACTIONS = {NumberForm.POINT, NumberForm.COMMA, NumberForm.FLOAT}


@dataclass(frozen=True)
class ColumnMapping:
    """Where one column of the file goes."""

    survey: ColumnProfile
    column: Column
    is_new: bool
    joined: Sequence[ColumnProfile] = ()
    """The columns that complete a date."""
    warning: str | None = None

    @property
    def sources(self) -> tuple[ColumnProfile, ...]:
        return (self.survey, *self.joined)


def map_columns(
    surveys: Sequence[ColumnProfile],
    wishes: ImportOptions,
    notation: Notation,
    existing: Mapping[str, Column] | None,
) -> list[ColumnMapping]:
    """`existing` is None for a new table. A new column with neither value nor type is left out."""
    tags = {time_column.named(name, surveys, "--tags") for name in wishes.tags or ()}
    wanted = {
        time_column.named(name, surveys, "--types"): type_ for name, type_ in wishes.types.items()
    }
    parts: time_column.Clock = ()
    if existing is None or TIME in existing:
        parts = time_column.find(surveys, wishes.time, notation.time_format)
        parts = time_column.with_half(parts, surveys, {*tags, *wanted}, existing or ())
    elif wishes.time:
        raise SemanticError("The table is a lookup table, without time. Leave out --time.")
    targets = []
    for survey in surveys:
        name, is_tag, is_date = survey.name, survey in tags, survey in parts[:1]
        warning = None
        if is_date:
            column = Column(TIME, types.TIMESTAMP)
        elif survey in parts:
            continue
        elif name.casefold() == TIME:
            raise SemanticError(
                f'The column "{name}" would have the name of the table\'s clock. Rename it; if it '
                f"is the time of day, name it after its date, as in --time 'Date,{name}'."
            )
        elif existing and (found := names.match(name, existing)):
            column = existing[found]
        elif type_ := wanted.get(survey) or survey.declared or _infer(survey, notation, is_tag):
            by_default = wishes.tags is None and existing is None and type_ == types.STRING
            column = Column(name, type_, is_tag or by_default)
            is_meant = is_tag or survey in wanted or survey.declared or survey.is_text
            if type_ == types.STRING and not is_meant:
                warning = check(survey, is_tag=by_default)
        else:
            continue
        _check_wishes(name, column, wanted.get(survey), is_tag)
        is_new = column.name not in (existing or {})
        targets.append(ColumnMapping(survey, column, is_new, parts[1:] if is_date else (), warning))
    if not targets:
        raise SemanticError("No column of the file has a value to store. Check the file.")
    return targets


def _infer(survey: ColumnProfile, notation: Notation, is_tag: bool) -> Type | None:
    if survey.is_text:
        return types.STRING
    if not survey.counts:
        return None
    # A tag is never wrong as text, so only one that is all of another type gets that type.
    if is_tag and survey.has(CellShape.NUMBER):
        is_whole = survey.only(CellShape.NUMBER) and survey.forms.keys() == {NumberForm.DIGITS}
        return types.BIGINT if is_whole else types.STRING
    if not is_tag and survey.long_decimals and (exact := survey.long_decimals.type):
        return exact
    fits = survey.only if is_tag else survey.mostly
    if fits(*NUMBERS, CellShape.AMOUNT):
        if _FRACTIONS & survey.forms.keys() or survey.has(CellShape.AMOUNT):
            return types.STRING if is_tag else types.DOUBLE
        if DOUBTS[notation.mark(survey)] in survey.forms:
            return types.DOUBLE
        return types.STRING if survey.has(CellShape.CODE) else types.BIGINT
    if fits(CellShape.TRUTH):
        return types.BOOLEAN
    return types.TIMESTAMP if fits(*DATES) else types.STRING


def _check_wishes(name: str, column: Column, wanted: Type | None, wanted_as_tag: bool) -> None:
    if wanted not in (None, column.type):
        raise SemanticError(f'"{name}" is a {column.type} in the table. Take it out of --types.')
    if wanted_as_tag and not (column.is_tag or column.is_key):
        raise SemanticError(f'"{name}" is not a tag in the table. Take it out of --tags.')


_MAX_WORDS = 2
"""More different words than this are names, and not ways to say that a value is missing."""
_FRACTION = re.compile(r"\d[.,]\d")


def check(survey: ColumnProfile, *, is_tag: bool) -> str | None:
    """A warning, if any. Names seldom have fractions, so a key that would hold one is refused."""
    if not (cause := _cause(survey)):
        return None
    name, (finding, remedy) = survey.name, cause
    message = (
        f"{finding}, which makes the column text{', and part of the key' * is_tag}. {remedy} "
        f"If text is meant, say so with --types '{name}=STRING'"
        f"{', and choose the key with --tags' * is_tag}."
    )
    numbers = survey.samples[CellShape.NUMBER] | survey.samples[CellShape.MEASURE]
    if is_tag and any(map(_FRACTION.search, numbers)):
        raise DataError(message)
    return f"{message} To change its type now, drop the {'table' if is_tag else 'column'} first."


def _cause(survey: ColumnProfile) -> tuple[str, str] | None:
    if survey.mostly(CellShape.MEASURE, CellShape.NUMBER) and (
        example := survey.first(CellShape.MEASURE)
    ):
        return f"{survey.cite(example)} has a unit", "Move the unit to the header."
    if not (example := survey.first(CellShape.TEXT) or survey.first(CellShape.NEUTRAL)):
        return None
    is_blank = survey.only(CellShape.NEUTRAL) and not example.text[0].isdigit()  # not an address
    has_gaps = (
        survey.has(CellShape.NUMBER) and 0 < len(survey.samples[CellShape.TEXT]) <= _MAX_WORDS
    )
    if is_blank or has_gaps:
        return f"{survey.cite(example)} is no number", "If it means no value, give it in --null."
    return None
