"""Binds one expression, by the kind of each of its nodes."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import TypeAlias

from kalends.errors import SemanticError, SqlSyntaxError
from kalends_common.calendar import Duration, parse_interval
from kalends_common.catalog import names
from kalends_common.catalog.types import BOOLEAN, STRING, TIMESTAMP
from kalends_common.engine.dialect import COMPARISONS
from kalends_common.plan.expressions import UNTYPED, Call, Expression, Literal
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import arithmetic, coercion
from kalends_frontend.sql.binder.expressions import comparisons, matching, quotients
from kalends_frontend.sql.binder.functions import scalar
from kalends_frontend.sql.binder.functions.aggregates import AGGREGATES
from kalends_frontend.sql.binder.functions.definitions import ADDED_IN
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import (
    Constant,
    FunctionCall,
    Node,
    Operation,
    Parameter,
    TimestampText,
)

Collector: TypeAlias = Callable[[FunctionCall, "ExpressionBinder"], Expression]
"""A function that binds an aggregate or a window call, and keeps it for an operator to compute.

It returns the expression that reads the call's result, to go in the call's place.
"""

# Shorter chains are bound pair by pair, so that `a + b + 1` holds the group key `a + b`.
_LONGEST_PAIRED_CHAIN = 8


@dataclass(frozen=True)
class ExpressionBinder(OperandBinder):
    """Binds the expressions of one clause, such as WHERE or the select list.

    Each aggregate, window call or subquery that it meets is passed to `aggregate`, `window` or
    `subquery`. Where that is None, the clause allows none. So `ExpressionBinder(context)` binds
    only what reads no table.
    """

    aliases: Mapping[str, Node] = field(default_factory=dict)
    """The select list's aliases. A column of the same name wins, unless it is in `ungrouped`."""
    ungrouped: frozenset[str] = frozenset()
    """The names of the columns that a grouped query can read only inside an aggregate."""
    aggregate: Collector | None = None
    window: Collector | None = None
    subquery: Callable[[syntax.Subquery, "ExpressionBinder"], Expression] | None = None
    row_binder: "ExpressionBinder | None" = None
    """The binder for an aggregate's arguments, which read rows where this binder reads groups.

    With None, this binder binds them too.
    """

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
                    type_ = node.type
                    if node.keeps_exact:
                        type_ = coercion.exact_type(operand, otherwise=type_)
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
        may_be_alias = name.qualifier is None and (column is None or column.name in self.ungrouped)
        if may_be_alias and (alias := names.match(name.name, self.aliases)) is not None:
            others = {other: node for other, node in self.aliases.items() if other != alias}
            return replace(self, aliases=others, ungrouped=frozenset()).bind(self.aliases[alias])
        return (column or self.scope.find_outside(name)).value

    def _call(self, call: FunctionCall) -> Expression:
        if call.name in ADDED_IN:
            self.context.catalog.require(ADDED_IN[call.name], f"The function {call.name}")
        if call.over is not None:
            if self.window is None:
                raise SemanticError(
                    f"The window function {call.name} cannot stand here. Compute it in a subquery."
                )
            return self.window(call, replace(self, window=None))
        if call.name not in AGGREGATES:
            return scalar.bind(self, call)
        if self.aggregate is None:
            raise SemanticError(
                f"The aggregate {call.name} cannot stand here. Use HAVING, or a subquery."
            )
        return self.aggregate(call, self.row_binder or self)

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
        """Binds a chain of one arithmetic operator, whose operands may include durations."""
        terms: list[Duration | Expression] = []
        for operand in operands:
            duration = self.as_duration(operand)
            terms.append(self.bind(operand) if duration is None else duration)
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
        """Applies an arithmetic operator to two operands: numbers, durations or a timestamp."""
        if isinstance(left, Duration) and operator == "+":
            return left + right if isinstance(right, Duration) else self.shift(right, left)
        if isinstance(left, Duration) or (isinstance(right, Duration) and operator not in "+-"):
            raise SemanticError(
                f"{operator} does not take a duration so. For a number of days or months that "
                "differs by row, use days_add or months_add."
            )
        if isinstance(right, Duration):
            return self.shift(left, right if operator == "+" else -right)
        moves_instant = left.type == TIMESTAMP and operator in ("+", "-")
        if moves_instant and isinstance(right, Literal) and isinstance(right.value, str):
            # As in PostgreSQL, `now() - '1 hour'` needs no INTERVAL.
            with suppress(SqlSyntaxError):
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
