"""Notices a column that its cells make text, though it looks meant to hold numbers."""

import re

from kalends.errors import DataError
from kalends_cli.importing.survey import Shape, Survey

_MAX_WORDS = 2
"""More different words than this are names, and not ways to say that a value is missing."""
_FRACTION = re.compile(r"\d[.,]\d")


def check(survey: Survey, *, is_tag: bool) -> str | None:
    """A warning, if any. Names seldom have fractions, so a key that would hold one is refused."""
    if not (cause := _cause(survey)):
        return None
    name, (finding, remedy) = survey.name, cause
    message = (
        f"{finding}, which makes the column text{', and part of the key' * is_tag}. {remedy} "
        f"If text is meant, say so with --types '{name}=STRING'"
        f"{', and choose the key with --tags' * is_tag}."
    )
    numbers = survey.samples[Shape.NUMBER] | survey.samples[Shape.MEASURE]
    if is_tag and any(map(_FRACTION.search, numbers)):
        raise DataError(message)
    return f"{message} To change its type now, drop the {'table' if is_tag else 'column'} first."


def _cause(survey: Survey) -> tuple[str, str] | None:
    if survey.mostly(Shape.MEASURE, Shape.NUMBER) and (example := survey.first(Shape.MEASURE)):
        return f"{survey.cite(example)} has a unit", "Move the unit to the header."
    if not (example := survey.first(Shape.TEXT) or survey.first(Shape.NEUTRAL)):
        return None
    is_blank = survey.only(Shape.NEUTRAL) and not example.text[0].isdigit()  # not an address
    has_gaps = survey.has(Shape.NUMBER) and 0 < len(survey.samples[Shape.TEXT]) <= _MAX_WORDS
    if is_blank or has_gaps:
        return f"{survey.cite(example)} is no number", "If it means no value, give it in --null."
    return None
