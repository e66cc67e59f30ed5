r"""The one translator of date patterns, whichever dialect they are written in.

A `Dialect` is a table that cuts a pattern into `Element`s. The elements then make a regular
expression that reads times (see `captures`), or write times themselves. In Java's dialect:

    pattern      yyyy               -       MM
    elements     year               text    month
    expression   (?P<year>\d{4})    \x{2d}  (?P<month>\d\d)

SQL's dialects are in `sql_patterns`. `kalends import` has its own, for `--time-format`.
"""

import enum
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import SemanticError
from kalends_common.calendar.functions import Fields

Writer = Callable[[Fields], pa.StringArray | str]
"""Writes one element for each of some instants, or as one text that serves for them all."""


class Part(enum.Enum):
    """A part of a time that an element reads. Each value is the part's name in error messages."""

    YEAR = "year"
    MONTH = "month"
    DAY = "day"
    WEEKDAY = "weekday"
    HOUR = "hour"
    MERIDIEM = "half of the day"
    MINUTE = "minute"
    SECOND = "second"
    FRACTION = "fraction"
    OFFSET = "offset"
    OFFSET_MINUTES = "offset's minutes"


DATE_PARTS = frozenset({Part.YEAR, Part.MONTH, Part.DAY})


@dataclass(frozen=True)
class Element:
    """One piece of a pattern: a field such as `yyyy`, or the text between two fields."""

    part: Part | None = None
    """The part that the element reads, which no other element of its pattern may read as well."""
    expression: str = ""
    """The RE2 expression that reads the element, into the groups that `Captures` knows."""
    twelve_hour_expression: str | None = None
    """If set, this takes the place of `expression` in a pattern that has AM or PM."""
    write: Writer | None = None

    @staticmethod
    def of_text(text: str) -> "Element":
        """Returns the element that reads and writes exactly this text."""
        escaped = "".join(rf"\x{{{ord(character):x}}}" for character in text)
        return Element(expression=escaped, write=lambda _: text)


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One notation for date patterns, such as Java's or PostgreSQL's.

    Its error messages are templates, in which `{pattern}`, `{token}` and `{part}` are filled in.
    """

    token: re.Pattern[str]
    """The expression that cuts a pattern into tokens.

    A token that matches the group `text` or `quoted` is plain text, and any other is a field.
    """
    elements: Mapping[str, Element]
    """The element for each spelling of a field."""
    spelling: Callable[[re.Match[str], Collection[Part]], str] = lambda token, _: token[0]
    """Gives a field's key in `elements`, from its token and the parts of the fields before it."""
    shorthands: Mapping[str, str] = field(default_factory=dict)
    """The tokens that stand for several others, as `%T` does for `%H:%M:%S`."""
    unescape: Callable[[str], str] = str
    """Gives the characters that a token of plain text stands for, as `'` for Java's `''`."""
    required: frozenset[Part] = frozenset()
    may_end_after_date: bool = False
    """A text may stop anywhere once it has given the year, the month and the day."""

    unknown_message: str
    token_messages: Mapping[str, str] = field(default_factory=dict)
    """Better messages than `unknown_message`, for particular tokens."""
    repeated_message: str = ""
    incomplete_message: str | None = None
    """The error for a pattern that reads no part, or lacks one of `required`.

    If this is None, such a pattern is accepted.
    """


@dataclass(frozen=True)
class DatePattern:
    """A pattern that has been cut into its elements, and checked."""

    dialect: Dialect
    elements: tuple[Element, ...]

    @staticmethod
    def parse(pattern: str, dialect: Dialect) -> "DatePattern":
        """Cuts a pattern into elements, or raises `SemanticError` for its first mistake."""
        elements: list[Element] = []
        parts: set[Part] = set()
        for token in _tokens(pattern, dialect):
            element = _element(token, parts, dialect)
            if element is None:
                message = dialect.token_messages.get(token[0], dialect.unknown_message)
                raise SemanticError(message.format(pattern=pattern, token=token[0]))
            if element.part is not None:
                if element.part in parts:
                    message = dialect.repeated_message
                    raise SemanticError(message.format(pattern=pattern, part=element.part.value))
                parts.add(element.part)
            elements.append(element)
        if dialect.incomplete_message and not (parts and parts >= dialect.required):
            raise SemanticError(dialect.incomplete_message.format(pattern=pattern))
        return DatePattern(dialect, tuple(elements))

    @property
    def parts(self) -> list[Part]:
        """The parts that the pattern reads, in its own order."""
        return [element.part for element in self.elements if element.part is not None]

    def expression(self) -> str:
        """Returns the RE2 expression that reads a time of this pattern. It has no anchors."""
        has_meridiem = Part.MERIDIEM in self.parts
        expression, closing = "", ""
        seen: set[Part | None] = set()
        for element in self.elements:
            if self.dialect.may_end_after_date and seen >= DATE_PARTS:
                expression += "(?:$|"
                closing += ")"
            if has_meridiem and element.twelve_hour_expression:
                expression += element.twelve_hour_expression
            else:
                expression += element.expression
            seen.add(element.part)
        return expression + closing

    def write(self, fields: Fields) -> pa.StringArray:
        """Writes each instant by this pattern, whose dialect must be one that writes."""
        # The empty column gives the result its length when every piece is a constant.
        pieces = [pa.repeat("", len(fields))]
        for element in self.elements:
            assert element.write is not None
            pieces.append(element.write(fields))
        return pc.binary_join_element_wise(*pieces, "")


def _tokens(pattern: str, dialect: Dialect) -> Iterator[re.Match[str]]:
    for token in dialect.token.finditer(pattern):
        if token[0] in dialect.shorthands:
            yield from dialect.token.finditer(dialect.shorthands[token[0]])
        else:
            yield token


def _element(token: re.Match[str], earlier: Collection[Part], dialect: Dialect) -> Element | None:
    """Returns the element for one token of a date pattern, such as `yyyy` or `-`.

    Returns None for a field that the notation does not have. `earlier` is the parts that the
    preceding fields read, which can change a token's meaning: in `kalends import`, `mm` is the
    month until there has been an hour.
    """
    groups = token.groupdict()
    for text in (groups.get("text"), groups.get("quoted")):
        if text is not None:
            return Element.of_text(dialect.unescape(text))
    return dialect.elements.get(dialect.spelling(token, earlier))
