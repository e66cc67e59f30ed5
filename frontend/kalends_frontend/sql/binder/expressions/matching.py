"""LIKE, ILIKE, SIMILAR TO and `~`, as calls that give PostgreSQL's answers in the engine."""

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, SemanticError
from kalends_common.catalog.types import BOOLEAN, STRING
from kalends_common.engine import patterns
from kalends_common.engine.patterns import BACKSLASH
from kalends_common.plan.expressions import Call, Expression, Literal
from kalends_frontend.plan.folding import fold
from kalends_frontend.sql.binder.functions.builtin import text_argument
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import Node

OPERATORS = ("like", "ilike", "similar to", "~", "~*")

_DEFAULT_ESCAPE = Literal(BACKSLASH, STRING)
# With `s`, a dot also matches a line end.
_REGEX_OPTIONS = {"similar to": "s", "~": "s", "~*": "is"}


def bind(binder: OperandBinder, operator: str, operands: tuple[Node, ...]) -> Expression:
    """Binds one of `OPERATORS`, whose operands are a text, a pattern and perhaps an escape."""
    text, *others = (text_argument(binder, each, operator.upper()) for each in operands)
    pattern = fold(others[0])
    escape = fold(others[1]) if len(others) > 1 else _DEFAULT_ESCAPE
    with binder.context.at(operands[1].at):
        if operator in ("like", "ilike"):
            return Call(operator, (text, *_like_pattern(pattern, escape)), BOOLEAN)
        if operator == "similar to":
            function, regex = "regexp_full_match", _similar_regex(pattern, escape)
        else:
            function, regex = "regexp_matches", pattern
            if binder.context.changes_rows:
                _check_anchored(pattern)
        _check_syntax(regex)
    return Call(function, (text, regex, Literal(_REGEX_OPTIONS[operator], STRING)), BOOLEAN)


def _like_pattern(pattern: Expression, escape: Expression) -> tuple[Expression, ...]:
    """Returns the arguments that follow the text in the engine's LIKE: a pattern, and any escape.

    The escape is left out if the pattern does not use it, since only then can the engine turn
    `'ab%'` into a search for a prefix.
    """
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
    """Refuses a constant that is not a valid regular expression, even if no row is ever tested."""
    if isinstance(regex, Literal) and isinstance(regex.value, str):
        try:
            pc.match_substring_regex(pa.scalar(""), regex.value)
        except pa.ArrowInvalid as error:
            raise DataError(f"{str(error)[:200]}. Correct the pattern.") from None
