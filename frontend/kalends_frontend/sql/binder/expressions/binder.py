"""Binds one expression."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TypeAlias

from kalends.errors import OutOfRangeError, SemanticError, SqlSyntaxError
from kalends_common import engine
from kalends_common.calendar import (
    MAX_TICKS,
    Calendar,
    Duration,
    parse_duration,
    parse_interval,
)
from kalends_common.catalog import names
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP, Type
from kalends_common.engine.dialect import COMPARISONS
from kalends_common.plan.expressions import UNTYPED, Call, Expression, Literal, Value, columns_of
from kalends_frontend.plan.time_calls import parts_of, time_call
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import arithmetic, coercion
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.expressions import comparisons, matching, quotients
from kalends_frontend.sql.binder.functions import scalar
from kalends_frontend.sql.binder.functions.aggregates import is_aggregate
from kalends_frontend.sql.binder.scope import Scope
from kalends_frontend.sql.syntax import (
    Constant,
    FunctionCall,
    Node,
    Operation,
    Parameter,
    TimestampText,
)

Collector: TypeAlias = Callable[[FunctionCall, "ExpressionBinder"], Expression]

# Shorter chains are bound pair by pair, so that `a + b + 1` holds the group key `a + b`.
_LONGEST_PAIRED_CHAIN = 8


@dataclass(frozen=True)
class ExpressionBinder:
    """The rules for names, aggregates and window functions in one clause."""

    context: Context
    scope: Scope = field(default_factory=Scope)
    aliases: Mapping[str, Node] = field(default_factory=dict)
    """Of the select list. A column of the same name comes first, unless it is in `hidden`."""
    hidden: frozenset[str] = frozenset()
    aggregate: Collector | None = None
    window: Collector | None = None
    subquery: Callable[[syntax.Subquery, "ExpressionBinder"], Expression] | None = None
    of_rows: "ExpressionBinder | None" = None
    """The rules inside an aggregate."""

    @property
    def calendar(self) -> Calendar:
        return self.context.calendar

    def bind(self, node: Node) -> Expression:
        self.context.count_node()
        with self.context.at(node.at):
            match node:
                case Constant(value=value):
                    return self._literal(value)
                case syntax.Placeholder():
                    return self._literal(self._parameter(node))
                case syntax.Name():
                    return self._name(node)
                case Operation():
                    return self._operation(node.operator, node.operands)
                case syntax.Case():
                    return self.case(node.branches, node.otherwise)
                case syntax.Cast():
                    operand = self.bind(node.operand)
                    type_ = (
                        coercion.exact_type(operand, node.type) if node.keeps_exact else node.type
                    )
                    return coercion.cast(operand, type_, self.calendar, or_null=node.or_null)
                case FunctionCall():
                    return self._call(node)
                case syntax.Subquery():
                    if self.subquery is None:
                        raise SemanticError("A subquery cannot stand here. Use a constant.")
                    return self.subquery(node, self)
                case syntax.Star():
                    raise SemanticError(
                        "* stands only in a select list and in count(*). Name each column."
                    )
                case syntax.DurationLiteral():
                    raise SemanticError(
                        f"The duration {node.text} is not a value. Add it to a timestamp."
                    )

    def cast(self, node: Node, type_: Type) -> Expression:
        with self.context.at(node.at):
            return coercion.cast(self.bind(node), type_, self.calendar)

    def case(self, branches: Sequence[tuple[Node, Node]], otherwise: Node) -> Expression:
        results = [*(self.bind(result) for _, result in branches), self.bind(otherwise)]
        *values, last = coercion.unify(results, self.calendar, "CASE")
        tests = (self.cast(test, BOOLEAN) for test, _ in branches)
        pairs = (part for pair in zip(tests, values, strict=True) for part in pair)
        return Call("case", (*pairs, last), last.type)

    def constant(self, node: Node, type_: Type, wanted_by: str) -> Value:
        with self.context.at(node.at):
            return self.value_of(self.cast(node, type_), wanted_by)

    def value_of(self, constant: Expression, wanted_by: str) -> Value:
        if isinstance(constant, Literal):
            return constant.value
        if columns_of(constant):
            raise SemanticError(f"{wanted_by} must be the same for all rows. Use a constant.")
        value: Value = engine.evaluate(constant, {}, 1)[0].as_py()
        return value

    def integer(self, node: Node, wanted_by: str, type_: Type = BIGINT) -> int:
        """A constant that is not NULL: a whole number or, with that type, an instant."""
        value = self.constant(node, type_, wanted_by)
        if not isinstance(value, int):
            with self.context.at(node.at):
                raise SemanticError(f"{wanted_by} cannot be NULL. Give it a value.")
        return value

    def text(self, node: Node, wanted_by: str) -> str:
        value = self.constant(node, STRING, wanted_by)
        if not isinstance(value, str):
            raise SemanticError(f"{wanted_by} cannot be NULL. Give it a value.")
        return value

    def written(self, node: Node) -> Parameter:
        """The value of a literal or a parameter; None for anything else."""
        if isinstance(node, syntax.Placeholder):
            return self._parameter(node)
        return node.value if isinstance(node, Constant) else None

    def timestamp_text(self, node: Node) -> str | None:
        """The text of a literal that is a timestamp, or would be read as one."""
        if isinstance(node, syntax.Cast) and node.type == TIMESTAMP and not node.or_null:
            node = node.operand
        value = self.written(node)
        if isinstance(value, TimestampText):
            return value.text
        return value if isinstance(value, str) else None

    def duration(self, node: Node, wanted_by: str) -> Duration:
        with self.context.at(node.at):
            if isinstance(text := self.written(node), str):
                node = syntax.DurationLiteral(node.at, text, is_interval=" " in text)
            duration = self.as_duration(node)
            if duration is None:
                raise SemanticError(f"{wanted_by} must be a duration, such as 15m, 1cd or 1mo.")
            _check_fits(duration, wanted_by)
            return duration

    def as_duration(self, node: Node) -> Duration | None:
        """Durations are constants: literals, their sums and their whole multiples."""
        match node:
            case syntax.DurationLiteral(at, text, is_interval):
                with self.context.at(at):
                    if is_interval:
                        return parse_interval(text, self.calendar.precision)
                    return parse_duration(text, self.calendar.precision)
            case Operation(_, "+" | "-" as operator, operands):
                total = Duration()
                for position, operand in enumerate(operands):
                    if (part := self.as_duration(operand)) is None:
                        return None
                    total += -part if operator == "-" and position == len(operands) - 1 else part
                return total
            case Operation(_, "*", (left, right)):
                for length, factor in ((left, right), (right, left)):
                    if isinstance(length, syntax.DurationLiteral):
                        return self.duration(length, "*") * self._factor(factor)
        return None

    def shift(self, instant: Expression, duration: Duration) -> Expression:
        _check_fits(duration, "The duration")
        instant = coercion.cast(instant, TIMESTAMP, self.calendar)
        if isinstance(instant, Literal) and isinstance(instant.value, int):
            with suppress(OutOfRangeError):  # It raises when it runs, if it ever does.
                return Literal(self.calendar.apply(instant.value, duration), TIMESTAMP)
        return time_call("apply", self.calendar, TIMESTAMP, instant, *parts_of(duration))

    def _factor(self, node: Node) -> int:
        if not self.bind(node).type.is_integer:
            raise SemanticError("A duration can be multiplied only by a whole number.")
        return self.integer(node, "A duration's factor")

    def _parameter(self, placeholder: syntax.Placeholder) -> Parameter:
        parameters = self.context.parameters
        if not 1 <= placeholder.number <= len(parameters):
            raise SemanticError(
                f"There is no value for ${placeholder.number}: {len(parameters)} were given, "
                "and they count from $1."
            )
        return parameters[placeholder.number - 1]

    def _literal(self, value: Parameter) -> Expression:
        match value:
            case None:
                return UNTYPED
            case bool():
                return Literal(value, BOOLEAN)
            case int() | float() | Decimal():
                return coercion.number(value)
            case str():
                return Literal(value, STRING)
            case TimestampText(text):
                return Literal(self.calendar.parse(text), TIMESTAMP)

    def _name(self, name: syntax.Name) -> Expression:
        column = self.scope.find(name)
        may_be_alias = name.qualifier is None and (column is None or column.name in self.hidden)
        if may_be_alias and (alias := names.match(name.name, self.aliases)) is not None:
            others = {other: node for other, node in self.aliases.items() if other != alias}
            return replace(self, aliases=others, hidden=frozenset()).bind(self.aliases[alias])
        return (column or self.scope.find_outside(name)).value

    def _call(self, call: FunctionCall) -> Expression:
        if call.over is not None:
            if self.window is None:
                raise SemanticError(
                    f"The window function {call.name} cannot stand here. Compute it in a subquery."
                )
            return self.window(call, replace(self, window=None))
        if not is_aggregate(call.name):
            return scalar.bind(self, call)
        if self.aggregate is None:
            raise SemanticError(
                f"The aggregate {call.name} cannot stand here. Use HAVING, or a subquery."
            )
        return self.aggregate(call, self.of_rows or self)

    def _operation(self, operator: str, operands: tuple[Node, ...]) -> Expression:
        match operator:
            case "and" | "or" | "not":
                return Call(operator, tuple(self.cast(each, BOOLEAN) for each in operands), BOOLEAN)
            case "is null":
                return Call(operator, (self.bind(operands[0]),), BOOLEAN)
            case _ if operator in COMPARISONS or operator == "is distinct from":
                return comparisons.compare(self, operator, *operands)
            case "in":
                return comparisons.membership(self, *operands)
            case "in list":
                return comparisons.listed(self, *operands)
            case _ if operator in matching.OPERATORS:
                return matching.bind(self, operator, operands)
            case "||":
                return Call(operator, tuple(self.cast(each, STRING) for each in operands), STRING)
            case "-" if len(operands) == 1:
                return arithmetic.negate(self.bind(operands[0]), self.calendar)
        return self._chain(operator, operands)

    def _chain(self, operator: str, operands: tuple[Node, ...]) -> Expression:
        terms: list[Duration | Expression] = [
            self.bind(operand) if (duration := self.as_duration(operand)) is None else duration
            for operand in operands
        ]
        values = [term for term in terms if not isinstance(term, Duration)]
        if operator == "*" and len(values) == len(terms):
            quotients.check(self, operands)
        if len(values) == len(terms) > _LONGEST_PAIRED_CHAIN:
            return arithmetic.calculate(operator, values, self.calendar)
        result, *rest = terms
        for term in rest:
            result = self._pair(operator, result, term)
        if isinstance(result, Duration):
            raise SemanticError("A duration is not a value. Add it to a timestamp.")
        return result

    def _pair(
        self, operator: str, left: Duration | Expression, right: Duration | Expression
    ) -> Duration | Expression:
        if isinstance(left, Duration) and operator == "+":
            return left + right if isinstance(right, Duration) else self.shift(right, left)
        if isinstance(left, Duration) or (isinstance(right, Duration) and operator not in "+-"):
            raise SemanticError(
                f"{operator} does not take a duration so. For a number of days or months that "
                "differs by row, use days_add or months_add."
            )
        if isinstance(right, Duration):
            return self.shift(left, right if operator == "+" else -right)
        if left.type == TIMESTAMP and operator in ("+", "-") and isinstance(right, Literal):
            with suppress(
                SqlSyntaxError
            ):  # As in PostgreSQL, `now() - '1 hour'` needs no INTERVAL.
                if isinstance(right.value, str):
                    length = parse_interval(right.value, self.calendar.precision)
                    return self._pair(operator, left, length)
        if TIMESTAMP in (left.type, right.type):
            if operator == "-" and {left.type, right.type} <= {TIMESTAMP, STRING}:
                raise SemanticError(
                    "Timestamps cannot be subtracted. For ts1 - ts2, use date_diff(unit, ts2, ts1) "
                    "with a unit such as 'second'."
                )
            raise SemanticError("Only a duration, such as 1h or 1mo, can move a timestamp.")
        return arithmetic.calculate(operator, (left, right), self.calendar)


def _check_fits(duration: Duration, what: str) -> None:
    if max(map(abs, (duration.months, duration.days, duration.ticks))) > MAX_TICKS:
        raise OutOfRangeError(f"{what} is too long for 64 bits. Use a shorter one.")
