"""From a statement's text to its result."""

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

_OnRows = syntax.Select | syntax.Insert | syntax.Delete | syntax.Explain
"""These run on the cached catalog, and under `query_timeout`."""

_OF_THE_CLUSTER = (syntax.CreateDatabase, syntax.DropDatabase, syntax.RetireNode, syntax.RemoveNode)


class Statements:
    def __init__(self, services: Services, memory: EngineMemory) -> None:
        self._services, self._memory = services, memory
        self._cache = PlanCache(lambda text: parse(text, services.limits))

    def execute(
        self, sql: str, parameters: Sequence[Parameter], settings: Settings, end: Cancellation
    ) -> Result:
        """The caller cancels `end` once it has read the result, has failed, or wants no more."""
        _check_texts(sql, *parameters)
        request = Request(self._services, sql, settings, parameters, end)
        self._services.running.add(request.id, settings, sql, request.now_ns, end)
        with StatementMonitor(request) as watch:
            try:
                return watch.follow(self._run(request, watch.parsed(self._cache.statement(sql))))
            except RecursionError:  # Aliases and long chains nest without brackets.
                what = "The depth of the statement, with its aliases written out,"
                raise request.limits.refusal("max_depth", what, "Nest less deeply") from None

    def _run(self, request: Request, statement: Statement) -> Result:
        if isinstance(statement, _OnRows):
            if timeout_ms := request.settings.query_timeout_ms:
                request.cancellation.cancel_after(timeout_ms)
            if isinstance(statement, syntax.Select) and statement.into is None:
                return request.cluster.with_catalog(lambda c: self._query(request, c, statement))
            with request.submission.answering():
                return request.cluster.with_catalog(lambda c: self._on_rows(request, c, statement))
        is_of_users = isinstance(statement, UserStatement) and not isinstance(statement, SetOwner)
        if is_of_users or isinstance(statement, _OF_THE_CLUSTER):  # Their database need not exist.
            request = replace(
                request, settings=Settings(DEFAULT_DATABASE, principal=request.principal)
            )
        context = request.context(request.cluster.member.refresh())
        privileges.check(request, context, statement)
        with self._memory.classifying_shortage():
            result = _on_catalog(request, context, statement)
        return result or Result(context.calendar, warnings=context.warnings)

    def _query(self, request: Request, catalog: Catalog, statement: syntax.Select) -> Result:
        """A SELECT that only reads, and so may be run again for want of memory."""
        context = request.context(catalog)
        privileges.check(request, context, statement)
        result = self._memory.run_with_retry(
            request.cancellation, lambda: self._select(request, context, statement)
        )
        result.batches = self._memory.with_shortage_classified(result.batches)
        return result

    def _on_rows(self, request: Request, catalog: Catalog, statement: _OnRows) -> Result:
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

    def _select(self, request: Request, context: Context, statement: syntax.Select) -> Result:
        execution = request.execution(context.catalog)
        try:
            query = self._cache.plan(execution, context, statement)
            return selects.stream(execution, context, query)
        except LimitError:
            execution.close()
            raise


def _on_catalog(request: Request, context: Context, statement: Statement) -> Result | None:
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


def _check_texts(*values: Parameter) -> None:
    """JSON can spell half of a surrogate pair, which is not a character."""
    for value in values:
        if isinstance(value, str) and not value.isascii():
            try:
                value.encode()
            except UnicodeEncodeError as error:
                raise DataError(
                    f"Character {error.start + 1} of the statement or of a parameter is not valid "
                    "Unicode. Send UTF-8."
                ) from None
