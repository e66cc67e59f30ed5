"""What a function or an operator may ask of its operands: an expression, a constant, a duration."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from kalends.errors import OutOfRangeError, SemanticError
from kalends_common import engine
from kalends_common.calendar import MAX_TICKS, Calendar, Duration, parse_duration, parse_interval
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP, Type
from kalends_common.plan.expressions import Call, Expression, Literal, Value, columns_of
from kalends_frontend.plan.time_calls import parts_of, time_call
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import coercion
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.scope import Scope
from kalends_frontend.sql.syntax import Constant, Node, Operation, Parameter, TimestampText


@dataclass(frozen=True)
class OperandBinder(ABC):
    """Binds the operands of functions and operators, which know the binder only by this class.

    `ExpressionBinder` is its one subclass. Where a method takes `wanted_by`, that names the operand
    in an error, as in "The unit of date_trunc".
    """

    context: Context
    scope: Scope = field(default_factory=Scope)

    @abstractmethod
    def bind(self, node: Node) -> Expression:
        """Returns the typed expression that a syntax node stands for."""

    @property
    def calendar(self) -> Calendar:
        return self.context.calendar

    def cast(self, node: Node, type_: Type) -> Expression:
        """Binds a node, and converts its value to the type."""
        with self.context.at(node.at):
            return coercion.cast(self.bind(node), type_, self.calendar)

    def case(self, branches: Sequence[tuple[Node, Node]], otherwise: Node) -> Expression:
        """Binds a CASE of these tests and results, converting the results to one type."""
        results = [*(self.bind(result) for _, result in branches), self.bind(otherwise)]
        *values, last = coercion.unify(results, self.calendar, "CASE")
        tests = (self.cast(test, BOOLEAN) for test, _ in branches)
        pairs = (part for pair in zip(tests, values, strict=True) for part in pair)
        return Call("case", (*pairs, last), last.type)

    def constant(self, node: Node, type_: Type, wanted_by: str) -> Value:
        """Returns the value, in this type, of a node that reads no column."""
        with self.context.at(node.at):
            return self.value_of(self.cast(node, type_), wanted_by)

    def value_of(self, constant: Expression, wanted_by: str) -> Value:
        """Computes an expression that is bound already, and refuses one that reads a column."""
        if isinstance(constant, Literal):
            return constant.value
        if columns_of(constant):
            raise SemanticError(f"{wanted_by} must be the same for all rows. Use a constant.")
        value: Value = engine.evaluate(constant, {}, 1)[0].as_py()
        return value

    def integer(self, node: Node, wanted_by: str, type_: Type = BIGINT) -> int:
        """Returns a constant that is not NULL: a whole number or, for TIMESTAMP, an instant."""
        value = self.constant(node, type_, wanted_by)
        if not isinstance(value, int):
            with self.context.at(node.at):
                raise SemanticError(f"{wanted_by} cannot be NULL. Give it a value.")
        return value

    def text(self, node: Node, wanted_by: str) -> str:
        """Returns a constant string that is not NULL."""
        value = self.constant(node, STRING, wanted_by)
        if not isinstance(value, str):
            raise SemanticError(f"{wanted_by} cannot be NULL. Give it a value.")
        return value

    def literal_value(self, node: Node) -> Parameter:
        """Returns the value of a literal or a parameter.

        It is None for NULL, and for any other node.
        """
        if isinstance(node, syntax.Placeholder):
            return self._parameter(node)
        return node.value if isinstance(node, Constant) else None

    def timestamp_text(self, node: Node) -> str | None:
        """Returns the text of a literal that is a timestamp or could be read as one, or None."""
        if isinstance(node, syntax.Cast) and node.type == TIMESTAMP and not node.or_null:
            node = node.operand
        value = self.literal_value(node)
        if isinstance(value, TimestampText):
            return value.text
        return value if isinstance(value, str) else None

    def duration(self, node: Node, wanted_by: str) -> Duration:
        """Returns the duration that a node must be. A string is read as one too."""
        with self.context.at(node.at):
            if isinstance(text := self.literal_value(node), str):
                node = syntax.DurationLiteral(node.at, text, is_interval=" " in text)
            duration = self.as_duration(node)
            if duration is None:
                raise SemanticError(f"{wanted_by} must be a duration, such as 15m, 1cd or 1mo.")
            _check_fits(duration, wanted_by)
            return duration

    def as_duration(self, node: Node) -> Duration | None:
        """Returns the duration that a node is, or None if it is none.

        Durations are constants: literals, their sums and their whole multiples.
        """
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
                    is_subtracted = operator == "-" and position == len(operands) - 1
                    total += -part if is_subtracted else part
                return total
            case Operation(_, "*", (left, right)):
                for length, factor in ((left, right), (right, left)):
                    if isinstance(length, syntax.DurationLiteral):
                        return self.duration(length, "*") * self._factor(factor)
        return None

    def shift(self, instant: Expression, duration: Duration) -> Expression:
        """Returns an expression for the instant moved by the duration, in the
        session's calendar.
        """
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


def _check_fits(duration: Duration, what: str) -> None:
    if max(map(abs, (duration.months, duration.days, duration.ticks))) > MAX_TICKS:
        raise OutOfRangeError(f"{what} is too long for 64 bits. Use a shorter one.")
