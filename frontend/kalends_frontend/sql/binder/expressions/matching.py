"""LIKE, ILIKE, SIMILAR TO and `~`, as calls that give PostgreSQL's answers in the engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, SemanticError
from kalends_common.catalog.types import BOOLEAN, STRING
from kalends_common.engine import patterns
from kalends_common.engine.patterns import BACKSLASH
from kalends_common.plan.expressions import Call, Expression, Literal
from kalends_frontend.plan.folding import fold
from kalends_frontend.sql.binder.functions.scalar import text_argument
from kalends_frontend.sql.syntax import Node

if TYPE_CHECKING:
    from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder

OPERATORS = ("like", "ilike", "similar to", "~", "~*")

_DEFAULT_ESCAPE = Literal(BACKSLASH, STRING)
# With `s`, a dot also matches a line end.
_REGEX_OPTIONS = {"similar to": "s", "~": "s", "~*": "is"}


def bind(scalars: ExpressionBinder, operator: str, operands: tuple[Node, ...]) -> Expression:
    text, *others = (text_argument(scalars, each, operator.upper()) for each in operands)
    pattern, escape, *_ = *map(fold, others), _DEFAULT_ESCAPE
    with scalars.context.at(operands[1].at):
        if operator in ("like", "ilike"):
            return Call(operator, (text, *_like_pattern(pattern, escape)), BOOLEAN)
        if operator == "similar to":
            function, regex = "regexp_full_match", _similar_regex(pattern, escape)
        else:
            function, regex = "regexp_matches", pattern
            if scalars.context.changes_rows:
                _check_anchored(pattern)
        _check_syntax(regex)
    return Call(function, (text, regex, Literal(_REGEX_OPTIONS[operator], STRING)), BOOLEAN)


def _like_pattern(pattern: Expression, escape: Expression) -> tuple[Expression, ...]:
    """Without an escape if it needs none, since only then can the engine look for a prefix."""
    match pattern, escape:
        case Literal(str(text)), Literal(str(character)):
            plain = Literal(patterns.with_backslashes(text, character), STRING)
            return (plain, _DEFAULT_ESCAPE) if BACKSLASH in str(plain.value) else (plain,)
        case _, Literal(""):
            return (pattern,)
    return pattern, escape


def _similar_regex(pattern: Expression, escape: Expression) -> Expression:
    match pattern, escape:
        case Literal(str(text)), Literal(str(character)):
            return Literal(patterns.similar_to_regex(text, character), STRING)
        case (Literal(None), _) | (_, Literal(None)):
            return Literal(None, STRING)
    return Call("similar_to_regex", (pattern, escape), STRING)


def _check_anchored(pattern: Expression) -> None:
    match pattern:
        case Literal(None):
            return
        case Literal(str(text)) if patterns.is_anchored(text):
            return
    raise SemanticError(
        "~ matches anywhere in a text, so a statement that removes or changes rows takes only a "
        "constant pattern with ^ or $. Write '^prod' for the start, '^prod$' for the whole text, "
        "or '^.*prod' for anywhere."
    )


def _check_syntax(regex: Expression) -> None:
    """A bad constant is refused here, whether or not any row would have met it."""
    if isinstance(regex, Literal) and isinstance(regex.value, str):
        try:
            pc.match_substring_regex(pa.scalar(""), regex.value)
        except pa.ArrowInvalid as error:
            raise DataError(f"{str(error)[:200]}. Correct the pattern.") from None
