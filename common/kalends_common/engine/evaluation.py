"""Evaluates one expression over columns.

Common shapes are computed in Arrow, which starts sooner, and the rest in DuckDB. `in_duckdb` can
compute them all, and is the plain twin that Arrow's answers must equal.
"""

import functools
import math
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, Kind, Type
from kalends_common.columnar.arrays import as_array
from kalends_common.columnar.decimals import to_doubles, to_integers
from kalends_common.engine.dialect import render
from kalends_common.engine.errors import translated
from kalends_common.engine.sandbox import EngineCursor
from kalends_common.engine.udfs import UDFS
from kalends_common.plan.expressions import TRUE, Call, Expression, Literal, Ref, columns_of

_ZERO = pa.scalar(0.0)
_ARITHMETIC = {"+": pc.add_checked, "-": pc.subtract_checked, "*": pc.multiply_checked}
_COMPARISONS = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}

_MAX_EXACT_POWER_OF_TEN = 22


def mask(condition: Expression, columns: Mapping[str, pa.Array], length: int) -> NDArray[np.bool_]:
    """Returns which of `length` rows meet the condition. One for which it is NULL does not."""
    if not suits_arrow(condition):
        # As a value, DuckDB computes every operand of AND and OR. As a test, only those it needs.
        condition = Call("case", (condition, TRUE, Literal(False, BOOLEAN)), BOOLEAN)
    met = evaluate(condition, columns, length)
    return np.asarray(met.fill_null(False) if met.null_count else met)


def evaluate(expression: Expression, columns: Mapping[str, pa.Array], length: int) -> pa.Array:
    """Returns the expression's value for each of `length` rows."""
    if not length:
        return pa.array([], expression.type.arrow)
    if isinstance(expression, Ref):
        return as_array(columns[expression.name])
    if suits_arrow(expression):
        with translated():
            return _in_arrow(expression, columns, length)
    return in_duckdb(expression, columns, length)


def in_duckdb(expression: Expression, columns: Mapping[str, pa.Array], length: int) -> pa.Array:
    """Evaluates the expression as a query in DuckDB, whatever its shape."""
    used = {name: f"c{position}" for position, name in enumerate(columns_of(expression))}
    source, inputs = f"range({length})", {}
    if used:
        table = pa.table({alias: columns[name] for name, alias in used.items()})
        source, inputs = "input", {"input": (table.schema, table.to_batches())}
    sql = f"SELECT {render(expression, used.__getitem__)} FROM {source}"
    schema = pa.schema([("value", expression.type.arrow)])
    return as_array(
        pa.Table.from_batches(list(EngineCursor().run(sql, inputs, schema)), schema).column(0)
    )


def suits_arrow(expression: Expression, *, guarded: bool = False) -> bool:
    """Returns whether Arrow can evaluate the expression just as DuckDB would.

    With `guarded`, the expression must also be unable to raise. That is set within AND, OR, NOT and
    IS NULL: Arrow evaluates every argument of AND and OR for every row, even where DuckDB would
    skip it.
    """
    match expression:
        case Ref() | Literal():
            return True
        case Call("and" | "or" | "not" | "is null", arguments):
            return all(suits_arrow(argument, guarded=True) for argument in arguments)
        case Call("in", (Ref(), *choices)):
            return all(map(_equals_itself, choices))
        case Call(function, (Ref() | Literal(), Ref() | Literal())) if function in _COMPARISONS:
            return True
        case Call("/" | "//" as function, operands, type_) if type_ == DOUBLE:
            is_suited = function == "/" or not guarded
            return is_suited and all(suits_arrow(each, guarded=guarded) for each in operands)
        case Call(function, (_, _) as operands, type_) if function in _ARITHMETIC:
            is_suited = type_ == DOUBLE or (type_ == BIGINT and not guarded)
            return is_suited and all(
                each.type == type_ and suits_arrow(each, guarded=guarded) for each in operands
            )
        case Call("cast", (operand,), type_) if _casts_in_arrow(operand.type, type_):
            return (type_ == DOUBLE or not guarded) and suits_arrow(operand, guarded=guarded)
        case Call(function, arguments):
            return function in UDFS and not guarded and all(map(suits_arrow, arguments))


def _equals_itself(expression: Expression) -> bool:
    """Returns whether the expression is a literal other than NULL and NaN."""
    if not isinstance(expression, Literal) or expression.value is None:
        return False
    return not (isinstance(expression.value, float) and math.isnan(expression.value))


def _in_arrow(expression: Expression, columns: Mapping[str, pa.Array], length: int) -> pa.Array:
    match expression:
        case Ref(name):
            return as_array(columns[name])
        case Literal(value, type_):
            return pa.repeat(pa.scalar(value, type_.arrow), length)
        case Call("in", (Ref() as operand, choice), type_):  # Comparing is quicker than hashing.
            return _in_arrow(Call("=", (operand, choice), type_), columns, length)
        case Call("in", (operand, *choices)):
            column = _in_arrow(operand, columns, length)
            values = pa.array([c.value for c in choices if isinstance(c, Literal)], column.type)
            if column.type == pa.float64():  # Arrow compares bits, and adding turns -0.0 into 0.0.
                column, values = pc.add(column, 0.0), pc.add(values, 0.0)
            is_listed = pc.is_in(column, values)
            return (
                pc.if_else(column.is_valid(), is_listed, None) if column.null_count else is_listed
            )
        case Call(function, (Ref(name), Literal(value, type_))) if function in _COMPARISONS:
            return _compare(
                _COMPARISONS[function], as_array(columns[name]), pa.scalar(value, type_.arrow)
            )
        case Call("/" | "//", (dividend, divisor)):
            sides = [_in_arrow(side, columns, length) for side in (dividend, divisor)]
            if pc.equal(sides[1], _ZERO).true_count:
                return in_duckdb(expression, columns, length)
            return pc.divide(*sides)
        case Call(function, arguments) if function in _ARITHMETIC:
            terms = [_in_arrow(argument, columns, length) for argument in arguments]
            try:
                return _ARITHMETIC[function](*terms)
            except pa.ArrowInvalid:  # An overflow, which the engine puts into words.
                return in_duckdb(expression, columns, length)
        case Call("cast", (operand,), type_):
            found = _cast(_in_arrow(operand, columns, length), operand.type, type_)
            return in_duckdb(expression, columns, length) if found is None else found
        case Call(function, arguments):
            operands = (_in_arrow(argument, columns, length) for argument in arguments)
            match function:
                case "and" | "or":
                    return functools.reduce(getattr(pc, f"{function}_kleene"), operands)
                case "not":
                    return pc.invert(*operands)
                case "is null":
                    return pc.is_null(*operands)
                case _ if function in _COMPARISONS:
                    return _compare(_COMPARISONS[function], *operands)
            return UDFS[function](list(operands))


def _compare(function: str, left: pa.Array | pa.Scalar, right: pa.Array | pa.Scalar) -> pa.Array:
    compared = pc.call_function(function, [left, right])
    if left.type != pa.float64():
        return compared
    # In SQL, NaN equals itself and is greater than any number.
    nans = [pc.is_nan(left), pc.is_nan(right)]
    return pc.if_else(pc.or_(*nans), pc.call_function(function, nans), compared)


def _casts_in_arrow(source: Type, target: Type) -> bool:
    """Returns whether this is a cast of exact numbers that `_cast` does just as DuckDB would."""
    if source.kind is not Kind.DECIMAL:
        return (source, target) == (BIGINT, DOUBLE)
    if target == DOUBLE:
        return source.scale <= _MAX_EXACT_POWER_OF_TEN
    return target == BIGINT and not source.scale


def _cast(values: pa.Array, source: Type, target: Type) -> pa.Array | None:
    """Casts a BIGINT to DOUBLE, or a DECIMAL to DOUBLE or BIGINT.

    Returns None if a decimal is so large that it must be left to DuckDB to round or refuse.
    """
    if source == BIGINT:
        return values.cast(pa.float64(), safe=False)
    return to_doubles(values, source.scale) if target == DOUBLE else to_integers(values)
