"""The grammar of expressions, by precedence climbing. Precedence is PostgreSQL's, as in DuckDB."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import ClassVar

from kalends.errors import OutOfRangeError, SemanticError
from kalends_common.calendar import Precision, parse_duration
from kalends_common.catalog import names, types
from kalends_common.engine.dialect import ASSOCIATIVE, NEGATED
from kalends_frontend.sql import syntax
from kalends_frontend.sql.locations import ErrorLocation
from kalends_frontend.sql.parser.base import Parser
from kalends_frontend.sql.parser.tokens import BARE_TIMESTAMP, TokenKind, unquote
from kalends_frontend.sql.syntax import Constant, FunctionCall, Node, Operation, TimestampText

# The levels of precedence, from the loosest to the tightest.
_OR, _AND, _NOT, _IS, _COMPARE, _MATCH, _OTHER, _SUM, _PRODUCT, _POWER, _SIGN, _CAST = range(12)

TIGHTER_THAN_NOT = _OTHER
"""A precedence for `expression` at which it stops before a NOT, as in `DEFAULT 0 NOT NULL`."""

_PRECEDENCE = {
    "OR": _OR,
    "AND": _AND,
    "IS": _IS,
    **dict.fromkeys(("=", "!=", "<", "<=", ">", ">="), _COMPARE),
    **dict.fromkeys(("NOT", "BETWEEN", "IN", "LIKE", "ILIKE", "SIMILAR"), _MATCH),
    **dict.fromkeys(("||", "~", "!~", "~*", "!~*"), _OTHER),
    **dict.fromkeys(("+", "-"), _SUM),
    **dict.fromkeys(("*", "/", "//", "%"), _PRODUCT),
    "^": _POWER,
    "::": _CAST,
}

_TYPES = {
    **dict.fromkeys(("BOOLEAN", "BOOL"), types.BOOLEAN),
    **dict.fromkeys(("BIGINT", "INT", "INTEGER", "SMALLINT"), types.BIGINT),
    **dict.fromkeys(("INT8", "INT4", "INT2"), types.BIGINT),
    "UBIGINT": types.UBIGINT,
    **dict.fromkeys(("DOUBLE", "FLOAT", "REAL", "FLOAT8", "FLOAT4"), types.DOUBLE),
    **dict.fromkeys(("DECIMAL", "NUMERIC"), types.decimal(18, 3)),
    **dict.fromkeys(("STRING", "TEXT", "VARCHAR", "CHARACTER"), types.STRING),
    **dict.fromkeys(("TIMESTAMP", "TIMESTAMPTZ"), types.TIMESTAMP),
}
_BARE_NUMERIC = types.decimal(types.MAX_DIGITS, 9)

# Longer counts are out of every range already, so the rest of their digits are not read.
_MOST_COUNT_DIGITS = 9

_KEYWORD_CONSTANTS = {"NULL": None, "TRUE": True, "FALSE": False}
_INTERVAL_UNITS = "YEAR QUARTER MONTH WEEK DAY HOUR MINUTE SECOND MILLISECOND MICROSECOND"


class ExpressionParser(Parser, ABC):
    """Parses expressions, and the types, sort keys and windows inside them.

    Some forms become others: `x BETWEEN 1 AND 2` is parsed as `x >= 1 AND x <= 2`, `x ^ 2` as
    `pow(x, 2)`, and `x NOT IN (1)` as `NOT (x IN (1))`.
    """

    precedences: ClassVar[Mapping[str, int]] = _PRECEDENCE
    """The precedence of each operator that follows an operand, by its key."""

    @abstractmethod
    def subquery(self) -> syntax.Select:
        """Parses a query in brackets."""

    def sees_subquery(self) -> bool:
        return self.sees("(") and self.peek().key in ("SELECT", "WITH", "VALUES")

    def expression(self, loosest: int = _OR) -> Node:
        """Parses an expression, up to the first operator that binds more loosely than `loosest`."""
        depth = self.depth
        self.descend()
        node = self._operand()
        while (precedence := self.precedences.get(self.token.key, -1)) >= loosest:
            node = self._operation(node, precedence)
            if self.token.key in self.precedences:
                self.descend()  # All so far becomes an operand of what follows.
        self.depth = depth
        return node

    def timestamp(self) -> Node:
        """Parses an expression, or a timestamp without quotes such as `2024-01-31 08:00`."""
        bare = BARE_TIMESTAMP.match(self.text, self.token.at)
        if bare is None or self.token.kind is TokenKind.TIMESTAMP:
            return self.expression()
        while self.token.at < bare.end():
            self.advance()
        return Constant(bare.start(), TimestampText(bare[0]))

    def type(self) -> types.Type:
        if self.token.kind is not TokenKind.WORD:
            self.fail("a type")
        if self.token.key not in _TYPES:
            known = "BOOLEAN, BIGINT, UBIGINT, DOUBLE, DECIMAL(p, s), STRING or TIMESTAMP"
            remedy = names.suggest(self.token.text, _TYPES, f"Use {known}.")
            self.refuse(SemanticError(f"There is no type {self.token.text[:40]}. {remedy}"))
        at, type_ = self.token.at, _TYPES[self.advance().key]
        if type_.kind is types.Kind.DECIMAL and self.accept("("):
            digits = self._count()
            scale = self._count() if self.accept(",") else 0
            self.expect(")")
            with ErrorLocation(self.text, at):
                return types.decimal(digits, scale)
        if type_ in (types.STRING, types.DOUBLE):
            self.accept("VARYING" if type_ == types.STRING else "PRECISION")
            if self.sees("("):
                self.in_brackets(self._count)
        elif type_ == types.TIMESTAMP and not self.accept("WITH", "TIME", "ZONE"):
            self.accept("WITHOUT", "TIME", "ZONE")
        return type_

    def order_items(self) -> tuple[syntax.OrderItem, ...]:
        return self.several(self._order_item) if self.accept("ORDER", "BY") else ()

    def window_spec(self) -> syntax.WindowSpec:
        if not self.accept("("):
            return syntax.WindowSpec(base=self.name("a window"))
        units = ("ROWS", "RANGE", "GROUPS")
        has_base = self.sees_name() and self.token.key not in ("PARTITION", *units)
        base = self.name() if has_base else None
        partition = self.several(self.expression) if self.accept("PARTITION", "BY") else ()
        order = self.order_items()
        frame = self._frame() if self.token.key in units else None
        self.expect(")")
        return syntax.WindowSpec(base, partition, order, frame)

    def call(self) -> FunctionCall:
        at, name = self.token.at, unquote(self.advance()).lower()
        self.expect("(")
        distinct = self.accept("DISTINCT")
        arguments = () if self.sees(")") else self._arguments(name)
        if self.sees("ORDER", "BY"):
            self.unsupported(
                "ORDER BY in a call",
                "For the value at one end, use arg_min(x, key) or arg_max(x, key). For all the "
                "values, select them as rows, and join them in the client.",
            )
        ignore_nulls = self.accept("IGNORE", "NULLS")
        self.expect(")")
        if not self.sees("IGNORE", "NULLS", ")"):  # That belongs to the call around this one.
            ignore_nulls = self.accept("IGNORE", "NULLS") or ignore_nulls
        condition = None
        if self.accept("FILTER", "("):
            self.accept("WHERE")
            condition = self.expression()
            self.expect(")")
        over = self.window_spec() if self.accept("OVER") else None
        return FunctionCall(at, name, arguments, distinct, ignore_nulls, condition, over)

    def _operation(self, left: Node, precedence: int) -> Node:
        """Parses the operator at the current token, and whatever it takes after `left`."""
        token = self.advance()
        at, operator = token.at, token.key.lower()
        match operator:
            case "not":
                if self.token.key == "NOT" or _PRECEDENCE.get(self.token.key) != _MATCH:
                    self.fail("BETWEEN, IN, LIKE or ILIKE after NOT")
                return Operation(at, "not", (self._operation(left, _MATCH),))
            case "is":
                negated = self.accept("NOT")
                test = self._is(at, left)
                return Operation(at, "not", (test,)) if negated else test
            case "between":
                low = self.expression(_OTHER)
                self.expect("AND")
                both = (
                    Operation(at, ">=", (left, low)),
                    Operation(at, "<=", (left, self.expression(_OTHER))),
                )
                return Operation(at, "and", both)
            case "in" if self.sees_subquery():
                return syntax.Subquery(at, self.subquery(), comparison=(left, "="))
            case _ if operator in NEGATED and self.token.key in ("ANY", "SOME", "ALL"):
                if self.advance().key != "ALL":
                    return self._any(at, left, operator)
                return Operation(at, "not", (self._any(at, left, NEGATED[operator]),))
            case "in":
                choices = self.in_brackets(lambda: self.several(self.expression))
                return Operation(at, "in", (left, *choices))
            case "like" | "ilike" | "similar":
                if operator == "similar":
                    self.expect("TO")
                    operator = "similar to"
                pattern = self.expression(_OTHER)
                escape = (self.expression(_OTHER),) if self.accept("ESCAPE") else ()
                return Operation(at, operator, (left, pattern, *escape))
            case "~" | "~*" | "!~" | "!~*":
                test = Operation(at, operator.lstrip("!"), (left, self.expression(_SUM)))
                return Operation(at, "not", (test,)) if operator.startswith("!") else test
            case "^":
                return FunctionCall(at, "pow", (left, self.expression(_SIGN)))
            case "::":
                return self._cast_to(at, left)
        operands = [left, self.expression(precedence + 1)]
        while operator in ASSOCIATIVE and self.accept(token.key):
            operands.append(self.expression(precedence + 1))
        return Operation(at, operator, tuple(operands))

    def _any(self, at: int, left: Node, operator: str) -> Node:
        """Parses what follows ANY: a subquery or, after `=`, a list."""
        if self.sees_subquery() or self.sees("(", "(", "SELECT") or operator != "=":
            return syntax.Subquery(at, self.subquery(), comparison=(left, operator))
        self.expect("(")
        if self.accept("ARRAY", "["):
            test = Operation(at, "in", (left, *self.several(self.expression)))
            self.expect("]")
        else:
            test = Operation(at, "in list", (left, self.expression()))
        self.expect(")")
        return test

    def _is(self, at: int, left: Node) -> Node:
        match self.one_of("NULL", "TRUE", "FALSE", "DISTINCT"):
            case "NULL":
                return Operation(at, "is null", (left,))
            case "DISTINCT":
                self.expect("FROM")
                return Operation(at, "is distinct from", (left, self.expression(_COMPARE)))
            case truth:
                differs = Operation(at, "is distinct from", (left, Constant(at, truth == "TRUE")))
                return Operation(at, "not", (differs,))

    def _operand(self) -> Node:
        token = self.token
        match token.kind:
            case TokenKind.NUMBER:
                return Constant(token.at, _number(self.advance().text))
            case TokenKind.STRING:
                return Constant(token.at, unquote(self.advance()))
            case TokenKind.TIMESTAMP:
                return Constant(token.at, TimestampText(self.advance().text))
            case TokenKind.PLACEHOLDER:
                return syntax.Placeholder(token.at, int(self.advance().text[1:]))
            case TokenKind.DURATION:
                # Whether it fits depends on the database, but its spelling does not.
                with ErrorLocation(self.text, token.at), suppress(SemanticError, OutOfRangeError):
                    parse_duration(token.text, Precision.NS)
                return syntax.DurationLiteral(token.at, self.advance().text)
        return self._keyword_operand() or self._named_operand()

    def _keyword_operand(self) -> Node | None:
        """Parses an operand that starts with a keyword or a symbol, or returns None."""
        at, following = self.token.at, self.peek()
        match key := self.token.key:
            case "(" if self.sees_subquery():
                return syntax.Subquery(at, self.subquery())
            case "(":
                return self.in_brackets(self.expression)
            case "EXISTS" if following.key == "(":
                self.advance()
                return syntax.Subquery(at, self.subquery(), is_exists=True)
            case "-" | "+":
                self.advance()
                return _signed(at, key, self.expression(_SIGN))
            case "NOT":
                self.advance()
                return Operation(at, "not", (self.expression(_NOT),))
            case "NULL" | "TRUE" | "FALSE":
                return Constant(at, _KEYWORD_CONSTANTS[self.advance().key])
            case "CURRENT_TIMESTAMP" | "CURRENT_DATE":
                now = FunctionCall(self.advance().at, "now", ())
                return now if key == "CURRENT_TIMESTAMP" else _day_of(now)
            case "CASE":
                return self._case()
            case "CAST" | "TRY_CAST" if following.key == "(":
                self.expect(key, "(")
                operand = self.expression()
                self.expect("AS")
                cast = self._cast_to(at, operand, or_null=key == "TRY_CAST")
                self.expect(")")
                return cast
            case "INTERVAL" if following.kind in (TokenKind.STRING, TokenKind.NUMBER):
                return self._interval()
            case "TIMESTAMP" | "TIMESTAMPTZ" | "DATE" if following.kind is TokenKind.STRING:
                self.advance()
                literal = Constant(at, TimestampText(unquote(self.advance())))
                return _day_of(literal) if key == "DATE" else literal
            case "LEFT" | "RIGHT" if following.key == "(":
                return self.call()
        return None

    def _named_operand(self) -> Node:
        if self.sees_name() and self.peek().key == "(":
            return self.call()
        at = self.token.at
        if self.accept("*"):
            return syntax.Star(at)
        qualifier, name = None, self.name("an expression")
        while self.accept("."):
            if self.accept("*"):
                return syntax.Star(at, name)
            qualifier, name = name, self.name("a column's name", even_reserved=True)
        return syntax.Name(at, name, qualifier)

    def _arguments(self, function: str) -> tuple[Node, ...]:
        """Parses a call's arguments, also in keyword forms such as `extract(day FROM t)`."""
        if function == "extract" and self.peek().key == "FROM":
            field = Constant(self.token.at, unquote(self.advance()))
            self.expect("FROM")
            return (field, self.expression())
        if function == "position":
            part = self.expression(_OTHER)
            self.expect("IN")
            return (self.expression(), part)
        first = self.expression()
        if function == "substring" and self.token.key in ("FROM", "FOR"):
            return (first, *self._start_and_length())
        if self.accept(","):
            return (first, *self.several(self.expression))
        return (first,)

    def _start_and_length(self) -> tuple[Node, ...]:
        """Parses `FROM start` and `FOR length`, in either order. Either may be left out."""
        at = self.token.at
        start = self.expression() if self.accept("FROM") else None
        length = (self.expression(),) if self.accept("FOR") else ()
        if start is None:
            start = self.expression() if self.accept("FROM") else Constant(at, 1)
        return (start, *length)

    def _case(self) -> Node:
        at = self.advance().at
        subject = None if self.sees("WHEN") else self.expression()
        branches: list[tuple[Node, Node]] = []
        while not branches or self.sees("WHEN"):
            self.expect("WHEN")
            test = self.expression()
            self.expect("THEN")
            condition = test if subject is None else Operation(test.at, "=", (subject, test))
            branches.append((condition, self.expression()))
        otherwise = self.expression() if self.accept("ELSE") else Constant(at, None)
        self.expect("END")
        return syntax.Case(at, tuple(branches), otherwise)

    def _cast_to(self, at: int, operand: Node, *, or_null: bool = False) -> Node:
        """Parses the type after `::` or AS, and returns the cast of the operand to it."""
        if self.accept("DATE"):
            return _day_of(syntax.Cast(at, operand, types.TIMESTAMP, or_null))
        if self.accept("INTERVAL"):
            if isinstance(operand, Constant) and isinstance(operand.value, str):
                return syntax.DurationLiteral(operand.at, operand.value, is_interval=True)
            self._require_literal_text(operand, "an INTERVAL", "Multiply a duration, as in 3 * 1h")
            return operand  # A parameter is read as an interval wherever one can stand.
        is_bare = self.token.key in ("NUMERIC", "DECIMAL") and self.peek().key != "("
        length, type_ = self._stated_length(), self.type()
        if self.accept("[", "]"):
            self._require_literal_text(operand, "a list", "Use IN")
            return operand  # A list's values take the type of what they are compared with.
        cast = syntax.Cast(at, operand, _BARE_NUMERIC if is_bare else type_, or_null, is_bare)
        return cast if length is None else FunctionCall(at, "left", (cast, Constant(at, length)))

    def _stated_length(self) -> int | None:
        """Returns the length to which the type ahead cuts a text, as in VARCHAR(5), or None.

        A bare CHARACTER holds one character.
        """
        if _TYPES.get(self.token.key) != types.STRING:
            return None
        ahead = 2 if self.peek().key == "VARYING" else 1
        if self.peek(ahead).key == "(" and (digits := self.peek(ahead + 1).text).isdecimal():
            return int(digits[:_MOST_COUNT_DIGITS])
        return 1 if self.token.key == "CHARACTER" and ahead == 1 else None

    def _require_literal_text(self, operand: Node, what: str, remedy: str) -> None:
        is_text = isinstance(operand, Constant) and isinstance(operand.value, str)
        if not (is_text or isinstance(operand, syntax.Placeholder)):
            self.refuse(SemanticError(f"Only a string or a parameter can be {what}. {remedy}."))

    def _interval(self) -> Node:
        at, text = self.advance().at, unquote(self.advance())
        if self.token.key.removesuffix("S") in _INTERVAL_UNITS.split():
            text += " " + self.advance().text
        return syntax.DurationLiteral(at, text, is_interval=True)

    def _order_item(self) -> syntax.OrderItem:
        key = self.expression()
        descending = not self.accept("ASC") and self.accept("DESC")
        nulls_first = self.accept("NULLS") and self.one_of("FIRST", "LAST") == "FIRST"
        return syntax.OrderItem(key, descending, nulls_first)

    def _frame(self) -> syntax.Frame:
        unit = self.advance().key
        if not self.accept("BETWEEN"):
            return syntax.Frame(unit, self._bound("PRECEDING"), syntax.FrameBound("CURRENT ROW"))
        start = self._bound("PRECEDING")
        self.expect("AND")
        return syntax.Frame(unit, start, self._bound("FOLLOWING"))

    def _bound(self, unbounded_side: str) -> syntax.FrameBound:
        if self.accept("CURRENT", "ROW"):
            return syntax.FrameBound("CURRENT ROW")
        if self.accept("UNBOUNDED"):
            self.expect(unbounded_side)
            return syntax.FrameBound(unbounded_side)
        distance = self.expression(_OTHER)
        return syntax.FrameBound(self.one_of("PRECEDING", "FOLLOWING"), distance)

    def _count(self) -> int:
        if not (self.token.kind is TokenKind.NUMBER and self.token.text.isdigit()):
            self.fail("a whole number")
        return int(self.advance().text[:_MOST_COUNT_DIGITS])


def _number(text: str) -> int | float | Decimal:
    """Returns a numeric literal's value, which is exact unless it has an exponent or too many
    digits.
    """
    if "e" in text or "E" in text or len(text.replace(".", "")) > types.MAX_DIGITS + 1:
        return float(text)
    return Decimal(text) if "." in text else int(text)


def _signed(at: int, sign: str, operand: Node) -> Node:
    """Applies a sign to an operand. A minus before a number becomes part of the constant."""
    match sign, operand:
        case "+", _:
            return operand
        case _, Constant(value=Decimal() as number):
            return Constant(at, number.copy_negate() if number else number)
        case _, Constant(value=int() | float() as number) if not isinstance(number, bool):
            return Constant(at, -number)
    return Operation(at, "-", (operand,))


def _day_of(instant: Node) -> Node:
    """Returns the local midnight of the instant's day, which stands in for a DATE type."""
    return FunctionCall(instant.at, "date_trunc", (Constant(instant.at, "day"), instant))
