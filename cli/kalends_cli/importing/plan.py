"""Chooses what each column of a file becomes: by the table, else the flags, else its cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kalends.errors import SemanticError
from kalends_cli.importing import clock, hidden_numbers
from kalends_cli.importing.notation import Notation
from kalends_cli.importing.numerals import DOUBTS, Form
from kalends_cli.importing.survey import DATES, NUMBERS, Shape, Survey
from kalends_cli.importing.wishes import Wishes
from kalends_common.catalog import names, types
from kalends_common.catalog.schema import TIME, Column
from kalends_common.catalog.types import Type

_FRACTIONS = {Form.POINT, Form.COMMA, Form.FLOAT}


@dataclass(frozen=True)
class Target:
    """Where one column of the file goes."""

    survey: Survey
    column: Column
    is_new: bool
    joined: Sequence[Survey] = ()
    """The columns that complete a date."""
    warning: str | None = None

    @property
    def sources(self) -> tuple[Survey, ...]:
        return (self.survey, *self.joined)


def plan(
    surveys: Sequence[Survey],
    wishes: Wishes,
    notation: Notation,
    existing: Mapping[str, Column] | None,
) -> list[Target]:
    """`existing` is None for a new table. A new column with neither value nor type is left out."""
    tags = {clock.named(name, surveys, "--tags") for name in wishes.tags or ()}
    wanted = {clock.named(name, surveys, "--types"): type_ for name, type_ in wishes.types.items()}
    parts: clock.Clock = ()
    if existing is None or TIME in existing:
        parts = clock.find(surveys, wishes.time, notation.time_format)
        parts = clock.with_half(parts, surveys, {*tags, *wanted}, existing or ())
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
                warning = hidden_numbers.check(survey, is_tag=by_default)
        else:
            continue
        _check_wishes(name, column, wanted.get(survey), is_tag)
        is_new = column.name not in (existing or {})
        targets.append(Target(survey, column, is_new, parts[1:] if is_date else (), warning))
    if not targets:
        raise SemanticError("No column of the file has a value to store. Check the file.")
    return targets


def _infer(survey: Survey, notation: Notation, is_tag: bool) -> Type | None:
    if survey.is_text:
        return types.STRING
    if not survey.counts:
        return None
    # A tag is never wrong as text, so only one that is all of another type gets that type.
    if is_tag and survey.has(Shape.NUMBER):
        is_whole = survey.only(Shape.NUMBER) and survey.forms.keys() == {Form.DIGITS}
        return types.BIGINT if is_whole else types.STRING
    if not is_tag and survey.long_decimals and (exact := survey.long_decimals.type):
        return exact
    fits = survey.only if is_tag else survey.mostly
    if fits(*NUMBERS, Shape.AMOUNT):
        if _FRACTIONS & survey.forms.keys() or survey.has(Shape.AMOUNT):
            return types.STRING if is_tag else types.DOUBLE
        if DOUBTS[notation.mark(survey)] in survey.forms:
            return types.DOUBLE
        return types.STRING if survey.has(Shape.CODE) else types.BIGINT
    if fits(Shape.TRUTH):
        return types.BOOLEAN
    return types.TIMESTAMP if fits(*DATES) else types.STRING


def _check_wishes(name: str, column: Column, wanted: Type | None, wanted_as_tag: bool) -> None:
    if wanted not in (None, column.type):
        raise SemanticError(f'"{name}" is a {column.type} in the table. Take it out of --types.')
    if wanted_as_tag and not (column.is_tag or column.is_key):
        raise SemanticError(f'"{name}" is not a tag in the table. Take it out of --tags.')
