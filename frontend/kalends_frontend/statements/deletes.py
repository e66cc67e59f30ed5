"""DELETE, whose condition must decompose into tests of times, of series and of key columns."""

import itertools
import math
from collections.abc import Sequence

from kalends.errors import LimitError, SemanticError
from kalends.v1 import datanode_pb2
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import BOOLEAN, TIMESTAMP
from kalends_common.plan import expressions
from kalends_common.plan.expressions import Call, Expression, Ref, columns_of, conjoin
from kalends_frontend.derived.engine.expired_rows import Deletion
from kalends_frontend.derived.triggers.deletions import delete_copies
from kalends_frontend.execution.result import Result
from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.nodes import OutputColumn
from kalends_frontend.plan.safety import may_raise, suits_datanode
from kalends_frontend.plan.time_ranges import intersection, time_ranges
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context, ExpressionBinder
from kalends_frontend.sql.binder.scope import Scope

_MAX_DELETIONS = 10_000


def delete(request: Request, context: Context, statement: syntax.Delete) -> Result:
    table = context.table(statement.table)
    deletions = [Deletion(ALL_TIME, ())]
    if statement.where is not None:
        columns = [
            OutputColumn(column.name, Ref(column.name, column.type)) for column in table.columns
        ]
        context.changes_rows = True
        binder = ExpressionBinder(context, Scope.of(columns, table.name, None))
        with context.at(statement.where.at):
            condition = fold(binder.cast(statement.where, BOOLEAN))
            _check_columns(table, condition)
            deletions = _decompose(condition, table, negated=False)
            if any(may_raise(each) for _, conditions in deletions for each in conditions):
                raise SemanticError(
                    "The condition could fail for some series after others were deleted. Use "
                    "TRY_CAST in place of CAST, and compare tags without arithmetic."
                )
    deletions = [deletion for deletion in deletions if deletion.times]
    messages = [
        datanode_pb2.Deletion(
            time_ranges=[range_.to_proto() for range_ in ranges],
            series_condition=expressions.to_proto(
                conjoin(each for each in conditions if "key" not in _kinds(each, table))
            ),
            key_condition=expressions.to_proto(
                conjoin(each for each in conditions if "key" in _kinds(each, table))
            ),
        )
        for ranges, conditions in deletions
    ]
    request.services.writer.delete(context.catalog, table, messages, request.write_context)
    delete_copies(request, context.catalog, table, deletions)
    return Result(context.calendar, warnings=context.warnings)


def _check_columns(table: Table, condition: Expression) -> None:
    for name in columns_of(condition):
        if table.by_name[name].kind != "field":
            continue
        if not table.is_keyed:
            raise SemanticError(
                f"DELETE takes conditions on time and tags, and {names.quote(name)} is a field. "
                f"{names.quote(table.name)} has no key to name a row by, so SELECT the rows to "
                "keep INTO a new table."
            )
        key = "tags, times and key columns" if table.keys else "tags and times"
        raise SemanticError(
            f"DELETE takes conditions on time{', key columns' if table.keys else ''} and tags, and "
            f"{names.quote(name)} is a field. SELECT the rows' {key}, and delete by those."
        )


def _kinds(condition: Expression, table: Table) -> set[str]:
    """Returns the kinds of the columns that a condition reads, such as "tag" and "key"."""
    return {table.by_name[name].kind for name in columns_of(condition)}


def _intersect(deletions: Sequence[Deletion]) -> Deletion:
    times = intersection(*(tuple(deletion.times) for deletion in deletions))
    return Deletion(times, tuple(each for deletion in deletions for each in deletion.conditions))


def _decompose(condition: Expression, table: Table, *, negated: bool) -> list[Deletion]:
    """Returns deletions that together cover the rows for which the condition is true.

    With `negated`, they cover those for which it is false. `(site = 'a' OR time < t1) AND time >=
    t0` gives two: site 'a' from t0 on, and every series in [t0, t1).
    """
    ranges, is_exact = time_ranges(condition, Ref(TIME, TIMESTAMP), negated=negated)
    if is_exact:
        return [Deletion(ranges, ())]
    kinds = _kinds(condition, table)
    if kinds in (set(), {"tag"}, {"key"}) and suits_datanode(condition):
        test = Call("not", (condition,), BOOLEAN) if negated else condition
        return [Deletion(ALL_TIME, (test,))]
    match condition:
        case Call("not", (operand,)):
            return _decompose(operand, table, negated=not negated)
        case Call("and" | "or" as function, operands):
            parts = [_decompose(operand, table, negated=negated) for operand in operands]
            is_union = (function == "or") != negated
            sizes = [len(part) for part in parts]
            count = sum(sizes) if is_union else math.prod(sizes)
            if count > _MAX_DELETIONS:
                raise LimitError(
                    f"The condition has over {_MAX_DELETIONS:,} combinations of series and times. "
                    "Split it among several statements."
                )
            if is_union:
                return list(itertools.chain(*parts))
            return [_intersect(chosen) for chosen in itertools.product(*parts)]
    if kinds == {"tag", "key"}:
        raise SemanticError(
            "DELETE cannot compare a tag with a key column. Test each against constants, and join "
            "the tests with AND and OR."
        )
    raise SemanticError(
        "DELETE can compare time only with constants, and calls no time function on a column. "
        "Write a range, such as time >= '2024-01-01' AND time < '2024-02-01'."
    )
