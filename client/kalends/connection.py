"""A connection to a cluster. Each request has an id, so that repeating it takes effect once."""

import itertools
import os
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from datetime import tzinfo
from functools import partial
from typing import Any, Self

import grpc
import pyarrow as pa

from kalends import conflicts, ipc, values
from kalends.errors import Error, OutcomeUnknownError, SemanticError, UnavailableError
from kalends.failover import FrontendPool
from kalends.login import Login
from kalends.pieces import by_column, pieces
from kalends.v1.database_pb2 import (
    QueryRequest,
    QueryResponse,
    SubscribeRequest,
    SubscribeResponse,
    WriteRequest,
    WriteResponse,
)
from kalends.v1.database_pb2_grpc import DatabaseServiceStub


class KalendsWarning(UserWarning):
    """The request succeeded, but perhaps not as it was meant."""


def connect(
    address: str | Sequence[str] = "127.0.0.1:8087",
    *,
    database: str = "public",
    time_zone: str | None = None,
    user: str | None = None,
    password: str | None = None,
    token: str | None = None,
    tls: bool = False,
    tls_ca: str | os.PathLike[str] | None = None,
    retry_s: float = 5.0,
    **settings: object,
) -> "Connection":
    """Returns a connection to a cluster.

    `address` is a frontend's gRPC `host:port`, or several, in a list or joined by commas. A request
    that may yet succeed is repeated on each in turn, for `retry_s` seconds.

    Sign in with `user` and `password`, or with `token`. `tls` trusts the public authorities, and
    `tls_ca` only the one in that PEM file.

    Other keywords are settings for every request, such as `query_timeout="30s"`.
    """
    given = address.split(",") if isinstance(address, str) else address
    addresses = [each.strip() for each in given if each.strip()]
    if not addresses:
        raise SemanticError("There is no address to connect to. Give one such as 127.0.0.1:8087.")
    if "request_id" in settings:
        raise SemanticError("A request_id names one request. Give it to query or write.")
    frontends = FrontendPool(addresses, retry_s, Login(user, password, token, tls, tls_ca))
    return Connection(frontends, database, {"time_zone": time_zone, **settings})


class Connection:
    """A connection to one database of a cluster, which `connect` makes. Threads may share it."""

    def __init__(
        self, frontends: FrontendPool, database: str, settings: Mapping[str, object]
    ) -> None:
        self._frontends = frontends
        self._database = database
        self._settings = values.settings_as_text(settings)

    @property
    def database(self) -> str:
        """The name of the session's database."""
        return self._database

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._frontends.close()

    def query(self, sql: str, parameters: Sequence[object] = (), **settings: object) -> pa.Table:
        """Runs one statement, with `parameters` as its `$1`, `$2`, ..."""
        request = self._query_request(sql, parameters, settings)
        responses = self._frontends.call(
            lambda stub: list(stub.Query(request)), request.settings["request_id"]
        )
        _warn(responses[-1].warnings)
        return pa.concat_tables(ipc.decode(r.arrow_ipc) for r in responses if r.arrow_ipc)

    def stream(
        self, sql: str, parameters: Sequence[object] = (), **settings: object
    ) -> pa.RecordBatchReader:
        """Runs one statement, and returns its rows batch by batch.

        Dropping the reader cancels the query. A failure after the first batch is raised by the
        reader, and is not retried.
        """
        request = self._query_request(sql, parameters, settings)

        def begin(stub: DatabaseServiceStub) -> tuple[QueryResponse, Iterator[QueryResponse]]:
            responses = stub.Query(request)
            return next(responses), responses

        first, rest = self._frontends.call(begin, request.settings["request_id"])
        schema = ipc.decode(first.arrow_ipc).schema
        return pa.RecordBatchReader.from_batches(
            schema, self._batches(itertools.chain([first], rest))
        )

    def write(
        self,
        table: str,
        data: Any,
        tags: Sequence[str] = (),
        *,
        exact_names: bool = False,
        merge: bool = False,
        retention_policy: str = "",
        **settings: object,
    ) -> int:
        """Stores anything that Arrow can read, and returns the number of rows.

        A table or column that is missing is created, and `tags` says which of the new columns are
        tags. Large data goes in several requests, each checked and stored before the next is sent.
        With `exact_names`, a name in another letter case is another table or column.

        `retention_policy` names an InfluxDB policy. If `table` belongs to another policy, the rows
        go to the table `policy.table` instead.

        Two rows that share a key and give a field different values are refused. With `merge` the
        later wins, and a new table has a key even without tags, both as in line protocol.
        """
        given = self._request_settings(settings)

        def send(rows: pa.Table, suffix: str, *, dry_run: bool = False) -> WriteResponse:
            request = WriteRequest(
                database=self._database,
                table=table,
                arrow_ipc=ipc.encode(rows),
                tags=[tags] if isinstance(tags, str) else tags,
                exact_names=exact_names,
                retention_policy=retention_policy,
                merge=merge,
                dry_run=dry_run,
                settings=given | {"request_id": given["request_id"] + suffix},
            )
            return self._frontends.call(partial(_write, request), given["request_id"])

        def find_key(schema: pa.Schema) -> Sequence[str]:
            return send(schema.empty_table(), "/key", dry_run=True).key

        cut = pieces(values.localize_columns(by_column(data), self._zone_finder(settings)))
        if not merge:
            cut = conflicts.checked(cut, find_key, is_in_memory=isinstance(data, Sized))
        stored = 0
        try:
            for number, piece in enumerate(cut):
                response = send(piece, f"/{number}" if number else "")
                _warn(response.warnings)
                stored += response.rows
        except Error as error:
            raise _partly_stored(stored, error) from None
        return stored

    def oldest_kept(self, table: str) -> int | None:
        """Returns the earliest time that the table's ttl lets a row have, or None without a ttl.

        The time counts units of the database's precision since 1970. The table must have a `time`.
        """
        no_rows = ipc.encode(pa.table({"time": pa.array([], pa.timestamp("s", "UTC"))}))
        request = WriteRequest(
            database=self._database, table=table, arrow_ipc=no_rows, dry_run=True
        )
        response = self._frontends.call(partial(_write, request), uuid.uuid4().hex)
        return response.oldest_kept if response.HasField("oldest_kept") else None

    def subscribe(
        self, table: str, since: str | None = None, mode: str = "retract"
    ) -> Iterator[pa.RecordBatch]:
        """Yields the changes to a derived table for ever, in commit order.

        The columns are `op`, the table's, `cursor` and `committed_at`. In the mode `retract`, a
        changed row comes as its old values and then its new ones. In `upsert` it comes as the new
        ones alone, and in `append` it is an error. The mode `adjustments` yields the rows of
        `adjustments('table')` instead, which say what would have changed in closed windows.

        If a frontend fails, the subscription resumes by itself on another, and raises once none has
        answered for the connection's `retry_s`. To go on in a later process, store the last row's
        cursor and give it as `since`. Without `since`, the changes add up to the whole table.
        """
        request = SubscribeRequest(
            database=self._database,
            table=table,
            since=since or "",
            mode=mode,
            settings=self._settings,
            with_committed_at=True,
        )

        def begin(stub: DatabaseServiceStub) -> tuple[SubscribeResponse, Any]:
            responses = stub.Subscribe(request)
            return next(responses), responses

        while True:
            try:
                first, rest = self._frontends.call(begin, "")
            except OutcomeUnknownError:
                raise UnavailableError(
                    "No frontend serves the changelog now. Subscribe again from your last cursor."
                ) from None
            try:
                for response in itertools.chain([first], rest):
                    for batch in filter(len, ipc.decode(response.arrow_ipc).to_batches()):
                        request.since = batch["cursor"][-1].as_py()
                        yield batch
            except grpc.RpcError as failure:
                error = self._frontends.error_of(failure)
                if not isinstance(error, UnavailableError | OutcomeUnknownError):
                    raise error from None
            finally:
                rest.cancel()

    def _request_settings(self, settings: Mapping[str, object]) -> dict[str, str]:
        return {
            "request_id": uuid.uuid4().hex,
            **self._settings,
            **values.settings_as_text(settings),
        }

    def _zone_finder(self, settings: Mapping[str, object]) -> Callable[[], tzinfo]:
        """Returns a function that asks a frontend for the time zone that these settings give."""

        def find() -> tzinfo:
            answer = self.query("SELECT now()", time_zone=settings.get("time_zone"))
            return values.zone_of(answer.field(0).type)

        return find

    def _query_request(
        self, sql: str, parameters: Sequence[object], settings: Mapping[str, object]
    ) -> QueryRequest:
        zone = self._zone_finder(settings)
        return QueryRequest(
            sql=sql,
            parameters=map(values.parameter, values.localize_parameters(parameters, zone)),
            database=self._database,
            settings=self._request_settings(settings),
        )

    def _batches(self, responses: Iterator[QueryResponse]) -> Iterator[pa.RecordBatch]:
        try:
            for response in responses:
                _warn(response.warnings)
                if response.arrow_ipc:
                    yield from ipc.decode(response.arrow_ipc).to_batches()
        except grpc.RpcError as failure:
            error = self._frontends.error_of(failure)
            if isinstance(error, OutcomeUnknownError):
                error = UnavailableError(f"{error.message} Run the query again.")
            raise error from None


def _write(request: WriteRequest, stub: DatabaseServiceStub) -> WriteResponse:
    (response,) = stub.Write(iter([request]))
    return response


def _partly_stored(stored: int, error: Error) -> Error:
    """Returns the error of a write that failed after earlier pieces had stored `stored` rows."""
    if not stored:
        return error
    kind = OutcomeUnknownError if isinstance(error, UnavailableError) else type(error)
    return kind(
        f"The first {stored:,} rows were stored; any row number that follows counts from there. "
        + error.message
    )


def _warn(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, KalendsWarning, stacklevel=3)
