"""Says where an expression may be computed without changing a query's result or its errors.

It may move to a datanode, below an operator, or ahead of another condition. A condition is said to
guard an expression if it drops the rows for which that would raise, as `n != 0` guards `1 / n`.
"""

from collections.abc import Iterator, Mapping
from decimal import Decimal

from kalends_common.catalog.types import BIGINT, DOUBLE, MAX_DIGITS, STRING, UBIGINT
from kalends_common.engine.dialect import COMPARISONS
from kalends_common.engine.signatures import VOLATILE
from kalends_common.engine.udfs import UDFS
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, rewrite, walk
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import JoinKind, Plan, Scan

# Any function that is not listed here, or in `_never_raises`, is taken to raise for some row.
_NEVER_RAISING = {
    *COMPARISONS,
    "and",
    "or",
    "not",
    "in",
    "is null",
    "is distinct from",
    "case",
    "coalesce",
    "try_cast",
    "lower",
    "upper",
    "length",
    "contains",
    "starts_with",
    "ends_with",
    "||",
    "concat",
    "trim",
    "ltrim",
    "rtrim",
    "reverse",
    "strpos",
    "nullif",
    "greatest",
    "least",
    "ranked",
}
# These raise for a bad pattern or position, but for no row in particular.
_SAFE_WITH_CONSTANTS = {
    "like",
    "ilike",
    "regexp_matches",
    "regexp_full_match",
    "regexp_extract",
    "left",
    "right",
    "substring",
    "substr",
    "split_part",
}
# These raise for ordinary values, so a query may well guard them with a condition.
_OFTEN_RAISING = {
    "//",
    "%",
    "remainder",
    "divide_digits",
    "parse_timestamp",
    "parse_pattern",
    "similar_to_regex",
}
INTEGER_DIGITS = {BIGINT: 19, UBIGINT: 20}


def is_volatile(expression: Expression) -> bool:
    """Says whether the expression gives another value each time, as `random()` does."""
    return any(isinstance(node, Call) and node.function in VOLATILE for node in walk(expression))


def suits_datanode(expression: Expression) -> bool:
    """Says whether a datanode may evaluate the expression.

    It may if the expression calls no volatile function, and no UDF other than decimal division.
    Functions of time are UDFs, so only frontends apply time zones, and nodes with different
    `tzdata` cannot disagree.
    """
    functions = {node.function for node in walk(expression) if isinstance(node, Call)}
    return not functions & (VOLATILE | UDFS.keys() - {"divide_digits"})


def may_raise(expression: Expression) -> bool:
    """Says whether the expression could raise for some row, even if only by an overflow."""
    return not all(_never_raises(node) for node in walk(expression) if isinstance(node, Call))


def needs_guard(expression: Expression) -> bool:
    """Says whether the expression raises for ordinary values, as `1 / n` does for 0.

    A cast of text does too, but an overflow does not count. A query may rely on another condition,
    such as `n != 0`, to drop those rows first.
    """
    match expression:
        case Call("cast", (Call("divide_digits", (dividend, divisor, _)),)) if _is_nonzero(divisor):
            return needs_guard(dividend)
        case Call(function, arguments):
            reads_text = function == "cast" and arguments[0].type == STRING
            often_raises = (function in _OFTEN_RAISING or reads_text) and not _never_raises(
                expression
            )
            return often_raises or any(map(needs_guard, arguments))
    return False


def _is_nonzero(digits: Expression) -> bool:
    """Says whether the divisor of `divide_digits` is a constant other than zero.

    The divisor is text: a string literal, or a number's literal that is cast to a string.
    """
    match digits:
        case Call("cast", (Literal(value),)) | Literal(value):
            return value is not None and Decimal(value) != 0
    return False


def independent_scans(plan: Plan) -> Iterator[tuple[Scan, list[Plan]]]:
    """Yields each scan whose rows reach the top of the plan independently of one another.

    Dropping a row of such a scan removes only the output rows that come from it, so the scan can be
    filtered, split or aggregated early. That is not so below a LIMIT, an aggregate or a window
    function, or on the side that an outer join pads with NULLs.

    With each scan comes the list of the operators above it, from the bottom up. Scans that already
    aggregate are left out.
    """
    match plan:
        case Scan():
            if plan.fragment.aggregation is None:
                yield plan, []
            return
        case plans.Filter() | plans.Compute() | plans.Subquery() | plans.Bucket():
            below = [plan.input]
        case plans.Join(left, right, kind):
            below = [left] if kind.follows_left else []
            if kind in (JoinKind.INNER, JoinKind.RIGHT):
                below.append(right)
        case _:
            return
    for input_ in below:
        for scan, path in independent_scans(input_):
            yield scan, [*path, plan]


def substitute(expression: Expression, values: Mapping[Ref, Expression]) -> Expression:
    """Returns the expression with each column that is in `values` replaced by its value there."""
    return rewrite(expression, lambda node: values.get(node) if isinstance(node, Ref) else None)


def _never_raises(call: Call) -> bool:
    """Says whether the call itself succeeds for all values of its arguments."""
    if call.function == "cast":
        source, target = call.arguments[0].type, call.type
        if source == STRING or target in (STRING, DOUBLE):
            return source != STRING
        whole_digits = source.digits - source.scale if source.digits else INTEGER_DIGITS.get(source)
        widens = whole_digits is not None and target.digits - target.scale >= whole_digits
        return widens and target.scale >= source.scale
    if call.function in ("+", "-", "*", "/"):  # A decimal's type has room, unless it was capped.
        return call.type == DOUBLE or 0 < call.type.digits < MAX_DIGITS
    if call.function in ("//", "%"):
        divisor = call.arguments[1]
        return isinstance(divisor, Literal) and divisor.value not in (0, -1)
    if call.function in _SAFE_WITH_CONSTANTS:
        return all(isinstance(argument, Literal) for argument in call.arguments[1:])
    return call.function in _NEVER_RAISING
