"""A planned query as a result."""

from itertools import chain, islice

from kalends_frontend.execution import Execution
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.plan.nodes import Query
from kalends_frontend.sql.binder import Context


def stream(execution: Execution, context: Context, query: Query) -> Result:
    columns = tuple(ResultColumn(column.name, column.ref.type) for column in query.columns)
    batches = execution.stream(query)
    # Until a row has left, a datanode's failure can still be met by running the query again.
    first = list(islice(batches, 1))
    rows = execution.scanner.cancellation.owning(chain(first, batches))
    return Result(context.calendar, columns, rows, context.warnings)
