"""Takes a statement from its text to its result, by way of the handler for its kind."""

from collections.abc import Sequence
from dataclasses import replace

from kalends.errors import DataError, LimitError
from kalends_common.catalog.catalog import DEFAULT_DATABASE, Catalog
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.memory import EngineMemory
from kalends_frontend.execution.result import Result
from kalends_frontend.runtime.monitoring import StatementMonitor
from kalends_frontend.runtime.request import Request, Services
from kalends_frontend.settings import Settings
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.parser import parse
from kalends_frontend.sql.syntax import Parameter, SetOwner, Statement, UserStatement
from kalends_frontend.statements import administration, inserts, privileges, selects
from kalends_frontend.statements.ddl import (
    continuous_queries,
    databases,
    dynamic_tables,
    tables,
    users,
)
from kalends_frontend.statements.deletes import delete
from kalends_frontend.statements.explain import explain
from kalends_frontend.statements.plan_cache import PlanCache

_DataStatement = syntax.Select | syntax.Insert | syntax.Delete | syntax.Explain
"""The statements that read or write rows, and run under `query_timeout`.

They start from the frontend's cached catalog, while all others first fetch the newest.
"""

_ClusterStatement = (
    syntax.CreateDatabase | syntax.DropDatabase | syntax.RetireNode | syntax.RemoveNode
)


class Statements:
    """Executes SQL for all of a frontend's protocols."""

    def __init__(self, services: Services, memory: EngineMemory) -> None:
        self._services, self._memory = services, memory
        self._cache = PlanCache(lambda text: parse(text, services.limits))

    def execute(
        self,
        sql: str,
        parameters: Sequence[Parameter],
        settings: Settings,
        cancellation: Cancellation,
    ) -> Result:
        """Runs one statement, and returns a result whose rows may still be to compute.

        The caller cancels `cancellation` once it has read the result, has failed, or wants no more.
        """
        _check_unicode(sql, *parameters)
        request = Request(self._services, sql, settings, parameters, cancellation)
        self._services.running.add(request.id, settings, sql, request.now_ns, cancellation)
        with StatementMonitor(request) as monitor:
            try:
                statement = monitor.parsed(self._cache.statement(sql))
                return monitor.follow(self._run(request, statement))
            except RecursionError:  # Aliases and long chains nest without brackets.
                what = "The depth of the statement, with its aliases written out,"
                raise request.limits.refusal("max_depth", what, "Nest less deeply") from None

    def _run(self, request: Request, statement: Statement) -> Result:
        if isinstance(statement, _DataStatement):
            if timeout_ms := request.settings.query_timeout_ms:
                request.cancellation.cancel_after(timeout_ms)
            if isinstance(statement, syntax.Select) and statement.into is None:
                return request.cluster.with_catalog(
                    lambda c: self._run_select(request, c, statement)
                )
            with request.write_context.reporting_unknown_outcome():
                return request.cluster.with_catalog(
                    lambda c: self._run_data_statement(request, c, statement)
                )
        is_about_users = isinstance(statement, UserStatement) and not isinstance(
            statement, SetOwner
        )
        if is_about_users or isinstance(statement, _ClusterStatement):
            # The session's database need not exist for these.
            request = replace(
                request, settings=Settings(DEFAULT_DATABASE, principal=request.principal)
            )
        context = request.context(request.cluster.member.refresh())
        privileges.check(request, context, statement)
        with self._memory.classifying_shortage():
            result = _run_utility(request, context, statement)
        return result or Result(context.calendar, warnings=context.warnings)

    def _run_select(self, request: Request, catalog: Catalog, statement: syntax.Select) -> Result:
        """Runs a SELECT without INTO, which is safe to retry if the engine runs out of memory."""
        context = request.context(catalog)
        privileges.check(request, context, statement)
        result = self._memory.run_with_retry(
            request.cancellation, lambda: self._attempt_select(request, context, statement)
        )
        result.batches = self._memory.with_shortage_classified(result.batches)
        return result

    def _run_data_statement(
        self, request: Request, catalog: Catalog, statement: _DataStatement
    ) -> Result:
        context = request.context(catalog)
        privileges.check(request, context, statement)
        with self._memory.classifying_shortage():
            match statement:
                case syntax.Insert():
                    return inserts.insert(request, context, statement)
                case syntax.Delete():
                    return delete(request, context, statement)
                case syntax.Explain():
                    return explain(request, context, statement)
                case syntax.Select():
                    assert statement.into is not None
                    return inserts.select_into(request, context, statement, statement.into)

    def _attempt_select(
        self, request: Request, context: Context, statement: syntax.Select
    ) -> Result:
        execution = request.execution(context.catalog)
        try:
            query = self._cache.plan(execution, context, statement)
            return selects.stream(execution, context, query)
        except LimitError:
            execution.close()
            raise


def _run_utility(request: Request, context: Context, statement: Statement) -> Result | None:
    """Runs any statement but a SELECT, INSERT, DELETE or EXPLAIN of a query.

    Returns None for one that gives no rows, such as CREATE TABLE.
    """
    if isinstance(statement, UserStatement):
        return users.run(request, context, statement)
    match statement:
        case syntax.Show():
            return selects.show(request, context, statement)
        case syntax.Describe():
            return selects.describe(request, context, statement)
        case syntax.ShowCreateTable():
            return selects.show_create_table(request, context, statement)
        case syntax.ExplainDynamicTable():
            return dynamic_tables.explain(request, context, statement)
        case syntax.CreateDynamicTable():
            dynamic_tables.create(request, context, statement)
        case syntax.RefreshDynamicTable():
            dynamic_tables.refresh(request, context, statement)
        case syntax.DropDynamicTable():
            dynamic_tables.drop(request, context, statement)
        case syntax.CreateDatabase():
            databases.create(request, context, statement)
        case syntax.DropDatabase():
            databases.drop(request, context, statement)
        case syntax.CreateTable():
            tables.create(request, context, statement)
        case syntax.AddColumn():
            tables.add_column(request, context, statement)
        case syntax.SetOptions():
            tables.set_options(request, context, statement)
        case syntax.DropTable():
            tables.drop(request, context, statement)
        case syntax.CreateContinuousQuery():
            continuous_queries.create(request, context, statement)
        case syntax.DropContinuousQuery():
            continuous_queries.drop(request, context, statement)
        case syntax.RefreshContinuousQuery():
            continuous_queries.refresh(request, context, statement)
        case syntax.AlterContinuousQuery():
            continuous_queries.alter(request, context, statement)
        case syntax.CloseContinuousQuery():
            continuous_queries.close(request, context, statement)
        case syntax.ReopenContinuousQuery():
            continuous_queries.reopen(request, context, statement)
        case syntax.ExplainContinuousQuery():
            return continuous_queries.explain(request, context, statement)
        case syntax.Flush():
            administration.flush(request, context, statement)
        case syntax.Compact():
            administration.compact(request, context, statement)
        case syntax.Kill():
            administration.kill(request, context, statement)
        case syntax.RetireNode():
            administration.retire_node(request, context, statement)
        case syntax.RemoveNode():
            administration.remove_node(request, context, statement)
        case syntax.Set():
            administration.set_(context, statement)
    return None


def _check_unicode(*values: Parameter) -> None:
    """Refuses half of a surrogate pair, which JSON can spell but which is not a character."""
    for value in values:
        if isinstance(value, str) and not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError as error:
                raise DataError(
                    f"Character {error.start + 1} of the statement or of a parameter is not valid "
                    "Unicode. Send UTF-8."
                ) from None
