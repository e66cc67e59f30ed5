"""Serves `kalends.v1.DatabaseService`. A statement ends when its call does, for whatever reason."""

import dataclasses
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation

import grpc

from kalends import ipc
from kalends.errors import DataError
from kalends.v1 import database_pb2, database_pb2_grpc
from kalends_common.rpc.authorization import Authorizer
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.formats import results
from kalends_frontend.changelogs.subscription import Subscriptions
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.stalls import STREAM_BYTES
from kalends_frontend.ingest.arrow.writer import ArrowWriter
from kalends_frontend.settings import Settings
from kalends_frontend.sql.syntax import Parameter, TimestampText
from kalends_frontend.statements import Statements


class DatabaseService(database_pb2_grpc.DatabaseServiceServicer):
    """Runs clients' queries, Arrow writes and subscriptions. database.proto has each call."""

    def __init__(
        self,
        statements: Statements,
        writer: ArrowWriter,
        admission: Admission,
        authorizer: Authorizer,
        subscriptions: Subscriptions,
    ) -> None:
        self._authorizer = authorizer
        self._subscriptions = subscriptions
        self._statements = statements
        self._writer = writer
        self._admission = admission

    def Query(
        self, request: database_pb2.QueryRequest, context: grpc.ServicerContext
    ) -> Iterator[database_pb2.QueryResponse]:
        settings = Settings.parse(
            request.database, request.settings, self._authorizer.principal(context)
        )
        parameters = [_parameter(p, n) for n, p in enumerate(request.parameters, 1)]
        cancellation = Cancellation()
        waiting = self._admission.stalls.wait(cancellation, context.cancel, STREAM_BYTES)
        with self._admission.admit(cancellation):
            if not context.add_callback(cancellation.cancel):
                return
            result = self._statements.execute(request.sql, parameters, settings, cancellation)
            has_rows = False
            for batch in results.arrow_batches(result):
                has_rows = True
                response = database_pb2.QueryResponse(arrow_ipc=ipc.encode(batch))
                with waiting:
                    yield response
            cancellation.cancel()
        last = database_pb2.QueryResponse(
            warnings=result.warnings, stats=dataclasses.asdict(result.stats)
        )
        if not has_rows:
            last.arrow_ipc = ipc.encode(results.arrow_schema(result).empty_table())
        yield last

    def Write(
        self, requests: Iterator[database_pb2.WriteRequest], context: grpc.ServicerContext
    ) -> Iterator[database_pb2.WriteResponse]:
        principal = self._authorizer.principal(context)
        for request in requests:
            settings = Settings.parse(request.database, request.settings, principal)
            with self._admission.admit() as claim:
                stream = request.arrow_ipc
                claim.hold(len(stream))
                with self._admission.working_on(self._writer.measure(stream)):
                    written = self._writer.write(
                        request.table,
                        stream,
                        request.tags,
                        settings,
                        exact_names=request.exact_names,
                        policy=request.retention_policy,
                        merge=request.merge,
                        dry_run=request.dry_run,
                    )
            yield database_pb2.WriteResponse(**written._asdict())

    def Subscribe(
        self, request: database_pb2.SubscribeRequest, context: grpc.ServicerContext
    ) -> Iterator[database_pb2.SubscribeResponse]:
        settings = Settings.parse(
            request.database, request.settings, self._authorizer.principal(context)
        )
        cancellation = Cancellation()
        if not context.add_callback(cancellation.cancel):
            return
        changes = self._subscriptions.follow(
            request.table,
            request.since,
            request.mode,
            settings,
            cancellation,
            with_committed_at=request.with_committed_at,
        )
        no_rows = results.arrow_schema(changes).empty_table()
        # A subscriber may be slow. It is cut off only for the memory that a snapshot's sort holds.
        waiting = self._admission.stalls.wait(
            cancellation, context.cancel, STREAM_BYTES, is_timed=False
        )
        for batch in changes.batches:
            pieces = results.arrow_batches(dataclasses.replace(changes, batches=iter([batch])))
            for piece in pieces if len(batch) else [no_rows]:
                response = database_pb2.SubscribeResponse(arrow_ipc=ipc.encode(piece))
                with waiting:
                    yield response


def _parameter(message: database_pb2.Parameter, number: int) -> Parameter:
    """Returns the value of the parameter `$number`."""
    match message.WhichOneof("value"):
        case None:
            return None
        case "timestamp":
            return TimestampText(message.timestamp)
        case "decimal":
            return _decimal(message.decimal, number)
        case plain:
            value: Parameter = getattr(message, plain)
            return value


def _decimal(text: str, number: int) -> Decimal:
    try:
        if (value := Decimal(text)).is_finite():
            return value
    except InvalidOperation:
        pass
    raise DataError(f"${number}, {text[:60]!r}, is not a decimal. Give digits, as in 12.500.")
