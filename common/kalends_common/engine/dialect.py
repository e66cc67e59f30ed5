"""Writes expressions as DuckDB's SQL. Users' text gets in only as a quoted string literal."""

from collections.abc import Callable, Sequence

from kalends.errors import IncompatibleError
from kalends_common.catalog.types import STRING, Kind, Type
from kalends_common.engine.signatures import SIGNATURES, VOLATILE, Parameter
from kalends_common.engine.udfs import UDF_PREFIX, UDFS
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, columns_of

COMPARISONS = ("=", "!=", "<", "<=", ">", ">=")
MIRRORED = {"=": "=", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""For each comparison, the one that means the same with its sides swapped."""
NEGATED = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
"""For each comparison, the one that holds just when it is false."""
ASSOCIATIVE = ("and", "or", "+", "*", "||")
"""The operators that take any number of arguments, so that a flat chain adds no depth."""

_INFIX = (*COMPARISONS, "-", "/", "//", "%", "is distinct from", "like", "ilike")
_LONGEST_CHAIN = 64

# Functions whose result has their argument's type, which the binder works out.
_GENERIC = ("abs", "ceil", "floor", "round", "trunc", "coalesce", "nullif", "greatest", "least")


def quote_string(text: str) -> str:
    """Returns the text as a SQL string literal."""
    return "'" + text.replace("'", "''") + "'"


def render_type(type_: Type) -> str:
    """Returns the DuckDB type that holds values of this type."""
    match type_.kind:
        case Kind.TIMESTAMP:
            return "BIGINT"
        case Kind.STRING:
            return "VARCHAR"
        case Kind.NULL:
            return "BOOLEAN"
        case _:
            return str(type_)


def render(expression: Expression, column: Callable[[str], str] = str) -> str:
    """Returns the SQL of an expression.

    `column` gives the SQL name of each column. That name is not quoted, so it must be one that
    Kalends made up, such as `c0`, and never a user's.
    """
    match expression:
        case Ref(name):
            return column(name)
        case Literal():
            return _literal(expression)
        case Call("not", (Call("is distinct from", (left, right)),)):
            # DuckDB joins by hash on this spelling, and compares every pair of rows under NOT.
            return f"({render(left, column)} IS NOT DISTINCT FROM {render(right, column)})"
        case Call(function, arguments, type_):
            sql = _call(expression, [render(argument, column) for argument in arguments])
            if function == "coalesce" and any(isinstance(each, Call) for each in arguments[1:]):
                sql = _lazy(sql, [*map(column, columns_of(expression))])
            # DuckDB has its own idea of how wide the result of decimal arithmetic is.
            is_arithmetic = type_.kind is Kind.DECIMAL and function in ("+", "-", "*", "%")
            return f"cast({sql} AS {type_})" if is_arithmetic else sql


def _lazy(sql: str, columns: Sequence[str]) -> str:
    """Wraps the SQL in a CASE whose test, on the first of `columns`, always holds.

    DuckDB computes a repeated subexpression ahead, for every row, unless it stands in a CASE. So a
    division in a later argument of `coalesce` could fail on a row that never needs it. The test
    reads a column because DuckDB would fold a constant one away.
    """
    if not columns:
        return sql
    return f"CASE WHEN {columns[0]} IS NOT DISTINCT FROM {columns[0]} THEN {sql} END"


def _literal(literal: Literal) -> str:
    value, type_ = literal.value, render_type(literal.type)
    if value is None:
        return f"NULL::{type_}"
    text = format(value, "f") if literal.type.kind is Kind.DECIMAL else str(value)
    quoted = quote_string(text)
    return quoted if literal.type == STRING else f"{quoted}::{type_}"


def _call(call: Call, arguments: list[str]) -> str:
    function, type_ = call.function, render_type(call.type)
    match function, arguments:
        case _ if function in ASSOCIATIVE:
            return _chain(function, arguments)
        case ("like" | "ilike", [text, pattern, escape]):
            return f"({text} {function} {pattern} ESCAPE {escape})"
        case (_, [left, right]) if function in _INFIX:
            return f"({left} {function} {right})"
        case ("-" | "not", [operand]):
            return f"({function} {operand})"
        case ("is null", [operand]):
            return f"({operand} IS NULL)"
        case ("in", [operand, *choices]):
            return f"({operand} IN ({', '.join(choices)}))"
        case ("case", [*branches, otherwise]):
            pairs = zip(branches[::2], branches[1::2], strict=True)
            return f"CASE {' '.join(f'WHEN {c} THEN {v}' for c, v in pairs)} ELSE {otherwise} END"
        case ("ranked", [value, rank]):  # Only to be compared with another: by value, then rank.
            # Not a struct, by which DuckDB refuses an ASOF JOIN that has further conditions.
            parts = f"cast({value} AS {type_}), 'ASC NULLS LAST', {rank}, 'ASC NULLS LAST'"
            return f"CASE WHEN {value} IS NOT NULL THEN create_sort_key({parts}) END"
        case ("refuse", [message]):
            return f"cast(error({message}) AS {type_})"
        case ("cast" | "try_cast", [operand]):
            return f"{function}({operand} AS {type_})"
        case ("round" | "trunc", [operand, places]):
            return f"cast({function}({operand}, cast({places} AS INTEGER)) AS {type_})"
        case _ if function in _GENERIC:
            return f"cast({function}({', '.join(arguments)}) AS {type_})"
        case _ if function in UDFS:
            return f"{UDF_PREFIX}{function}({', '.join(arguments)})"
        case _ if function in VOLATILE:
            return f"{function}()"
        case _ if function in SIGNATURES:
            return f"cast({function}({', '.join(_narrowed(function, arguments))}) AS {type_})"
    raise IncompatibleError(f"This node does not know the function {function!r}. Upgrade it.")


def _chain(operator: str, arguments: Sequence[str]) -> str:
    if len(arguments) > _LONGEST_CHAIN:  # DuckDB nests a chain, and recurses over it.
        half = len(arguments) // 2
        arguments = [_chain(operator, arguments[:half]), _chain(operator, arguments[half:])]
    return f"({f' {operator} '.join(arguments)})"


def _narrowed(function: str, arguments: list[str]) -> list[str]:
    """Casts to INTEGER each argument that the DuckDB function does not take as a BIGINT."""
    parameters = SIGNATURES[function].parameters_for(len(arguments))
    return [
        f"cast({argument} AS INTEGER)" if parameter is Parameter.INTEGER else argument
        for argument, parameter in zip(arguments, parameters, strict=True)
    ]
