"""An expression of a catalog query as a function of a row.

What cannot be computed fails only if a row reaches it. Clients ask much about things that Kalends
has none of, and those queries then give no rows, whatever functions they name.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple, TypeAlias

from kalends.errors import Error, LimitError, SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, NULL, STRING, Type
from kalends_frontend.api.postgres.catalog import values
from kalends_frontend.api.postgres.catalog.functions import CASTS, FUNCTIONS, Function
from kalends_frontend.api.postgres.catalog.view import View
from kalends_frontend.execution import Cancellation
from kalends_frontend.sql import syntax
from kalends_frontend.sql.locations import with_location
from kalends_frontend.sql.syntax import Constant, FunctionCall, Node, Operation, Parameter

MAX_STEPS = 10_000_000
STEPS_TO_KEEP_A_ROW = 16
_CHARACTERS_A_STEP = 16

ANY_NAME = "*"
"""The one column of a table that is always empty, which answers to every name."""

Row: TypeAlias = dict[int, Any]
"""The record of each source by its id, those of outer queries too. None if a join found none."""


class Value(NamedTuple):
    of: Callable[[Row], Any]
    type: Type
    sources: frozenset[int] = frozenset()


class Rows(NamedTuple):
    """A query, whose rows may depend on the row of the query around it."""

    columns: list[tuple[str, Type]]
    of: Callable[[Row], Iterable[Sequence[Any]]]
    sources: frozenset[int]


class Column(NamedTuple):
    table: str | None
    name: str
    value: Value


@dataclass
class Run:
    """One catalog query, and the bound on its work and memory."""

    text: str
    view: View
    parameters: Sequence[Parameter]
    cancellation: Cancellation
    ids: Iterator[int] = field(default_factory=itertools.count)
    _steps: int = 0

    def spend(self, steps: int = 1, on: Iterable[Any] = ()) -> None:
        self._steps += steps + sum(map(values.size_of, on)) // _CHARACTERS_A_STEP
        self.cancellation.check()
        if self._steps > MAX_STEPS:
            raise LimitError(f"A catalog query may take {MAX_STEPS:,} steps. Narrow this one.")

    def refusal(self, at: int, problem: str) -> Error:
        return with_location(SemanticError(problem), self.text, at)


@dataclass
class Scope:
    run: Run
    columns: list[Column]
    outer: Scope | None
    subquery: Callable[[syntax.Select, Scope], Rows]
    collect: Callable[[FunctionCall], Value | None] = lambda _: None
    """Takes the aggregates and window functions, where they may stand."""

    def compile(self, node: Node) -> Value:
        self.run.spend()
        match node:
            case Constant(_, value):
                return constant(value)
            case syntax.Placeholder(_, number) if 0 < number <= len(self.run.parameters):
                return constant(self.run.parameters[number - 1])
            case syntax.Name():
                return self._column(node)
            case syntax.Case(_, branches, otherwise):
                return self._case(branches, otherwise)
            case syntax.Subquery():
                return self._subquery(node)
            case Operation():
                return self._operation(node)
            case FunctionCall():
                return self.collect(node) or self._call(node)
        raise self.run.refusal(node.at, "This has no value in a catalog query. Remove it.")

    def _column(self, name: syntax.Name) -> Value:
        scopes: list[Scope] = [self]
        while scopes[-1].outer:
            scopes.append(scopes[-1].outer)
        seen = [c for scope in scopes for c in scope.columns if name.qualifier in (None, c.table)]
        for wanted in (name.name, ANY_NAME):
            if found := next((column for column in seen if column.name == wanted), None):
                return found.value
        remedy = names.suggest(name.name, (c.name for c in seen), "Check the name.")
        raise self.run.refusal(name.at, f"There is no column {names.quote(name.name)}. {remedy}")

    def _case(self, branches: Sequence[tuple[Node, Node]], otherwise: Node) -> Value:
        tests = [*(self.compile(test) for test, _ in branches), constant(True)]
        results = [*(self.compile(result) for _, result in branches), self.compile(otherwise)]
        pairs = list(zip(tests, results, strict=True))
        return derived(
            lambda row: next(result.of(row) for test, result in pairs if holds(test, row)),
            common_type(result.type for result in results),
            *tests,
            *results,
        )

    def _subquery(self, node: syntax.Subquery, *, as_array: bool = False) -> Value:
        query = self.subquery(node.query, self)

        def firsts(row: Row) -> list[Any]:
            return [record[0] for record in query.of(row)]

        def only(row: Row) -> Any:
            if len(found := firsts(row)) > 1:
                raise self.run.refusal(node.at, "This subquery gives several rows. Add LIMIT 1.")
            return found[0] if found else None

        if node.is_exists:
            return Value(lambda row: any(True for _ in query.of(row)), BOOLEAN, query.sources)
        if node.comparison is not None:
            left, operator = node.comparison
            return self._any(self.compile(left), operator, Value(firsts, STRING, query.sources))
        if as_array:
            array = FUNCTIONS["array"].compute
            return Value(lambda row: array(self.run.view, *firsts(row)), STRING, query.sources)
        return Value(only, query.columns[0][1] if query.columns else STRING, query.sources)

    def _any(self, left: Value, operator: str, choices: Value) -> Value:
        def test(row: Row) -> bool | None:
            value, listed = left.of(row), choices.of(row)
            if listed is None:
                return None
            self.run.spend(on=[listed])
            return values.any_of(values.compare(operator, value, c) for c in values.as_list(listed))

        return derived(test, BOOLEAN, left, choices)

    def _operation(self, node: Operation) -> Value:
        match node:
            case Operation(at, "::", (operand, Constant(_, str(type_name)))):
                cast = CASTS.get("[]" if type_name.endswith("[]") else type_name)
                return self._apply(at, f"cast to {type_name}", cast, self.compile(operand))
            case Operation(_, "any", (left, Constant(_, str(operator)), choices)):
                return self._any(self.compile(left), operator, self.compile(choices))
            case Operation(_, "array", (syntax.Subquery() as query,)):
                return self._subquery(query, as_array=True)
        name, parts = node.operator, [self.compile(operand) for operand in node.operands]
        first, *rest = parts
        match name:
            case "or" | "and":
                flip = values.negated if name == "and" else _truth
                return derived(
                    lambda row: flip(values.any_of(flip(part.of(row)) for part in parts)),
                    BOOLEAN,
                    *parts,
                )
            case "in":
                listed = derived(lambda row: [each.of(row) for each in rest], STRING, *rest)
                return self._any(first, "=", listed)
            case "+" | "*" | "||":
                pair = functools.partial(self._apply, node.at, f"operator {name}", FUNCTIONS[name])
                return functools.reduce(pair, parts)
        function = _TESTS.get(name) or FUNCTIONS.get(name)
        return self._apply(node.at, f"operator {name}", function, *parts)

    def _call(self, call: FunctionCall) -> Value:
        arguments = [self.compile(a) for a in call.arguments if not isinstance(a, syntax.Star)]
        function = FUNCTIONS.get(call.name)
        if choose := _CHOICES.get(call.name):
            function = Function(common_type(each.type for each in arguments), choose, True)
        return self._apply(call.at, f"function {names.quote(call.name)}", function, *arguments)

    def _apply(self, at: int, name: str, function: Function | None, *arguments: Value) -> Value:
        def compute(row: Row) -> Any:
            if function is None:
                raise self.run.refusal(at, f"There is no {name} in catalog queries. Do without.")
            given = [argument.of(row) for argument in arguments]
            if None in given and not function.takes_null:
                return None
            self.run.spend(on=given)
            try:
                result = function.compute(self.run.view, *given)
            except UNSUITABLE:
                raise self.run.refusal(at, f"The {name} cannot take these values.") from None
            values.check_size(values.size_of(result))
            return result

        return derived(compute, function.type if function else STRING, *arguments)


UNSUITABLE = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What Python raises for a value of the wrong type, since types are not checked beforehand."""


def constant(value: Any) -> Value:
    if isinstance(value, syntax.TimestampText | Decimal):
        value = float(value) if isinstance(value, Decimal) else value.text
    return Value(lambda _: value, type_of(value))


def type_of(value: Any) -> Type:
    return {type(None): NULL, bool: BOOLEAN, int: BIGINT, float: DOUBLE}.get(type(value), STRING)


def common_type(types: Iterable[Type]) -> Type:
    known = set(types) - {NULL}
    if len(known) <= 1:
        return next(iter(known), NULL)
    return DOUBLE if known == {BIGINT, DOUBLE} else STRING


def derived(compute: Callable[[Row], Any], type_: Type, *parts: Value) -> Value:
    return Value(compute, type_, frozenset().union(*(part.sources for part in parts)))


def holds(condition: Value, row: Row) -> bool:
    return bool(_truth(condition.of(row)))


def _truth(value: Any) -> bool | None:
    return None if value is None else values.as_truth(value)


def _differ(_: View, left: Any, right: Any) -> bool:
    return left is not right if None in (left, right) else not values.compare("=", left, right)


def _coalesce(_: View, *given: Any) -> Any:
    return next((each for each in given if each is not None), None)


def _nullif(_: View, value: Any, other: Any) -> Any:
    return None if values.compare("=", value, other) else value


def _comparing(operator: str) -> Function:
    return Function(BOOLEAN, lambda _, left, right: values.compare(operator, left, right))


_TESTS = {
    **{operator: _comparing(operator) for operator in values.COMPARISONS},
    "not": Function(BOOLEAN, lambda _, value: values.negated(value)),
    "is null": Function(BOOLEAN, lambda _, value: value is None, takes_null=True),
    "is distinct from": Function(BOOLEAN, _differ, takes_null=True),
}
_CHOICES: dict[str, Callable[..., Any]] = {"coalesce": _coalesce, "nullif": _nullif}
