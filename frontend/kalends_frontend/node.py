"""Puts a frontend together: its services, its statements, its writers and its listeners."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from kalends.v1 import backup_pb2_grpc, database_pb2_grpc, frontend_pb2_grpc
from kalends_common import rpc
from kalends_common.catalog.catalog import Role
from kalends_common.cluster.member import Member
from kalends_common.http.event_loop import SharedLoop
from kalends_common.http.monitoring import health_route, metrics_route
from kalends_common.http.routes import UserRoute
from kalends_common.http.server import HttpServer
from kalends_common.limits import Limits
from kalends_common.rpc.in_process import InProcessStub
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.grpc.backup_service import BackupService
from kalends_frontend.api.grpc.database_service import DatabaseService
from kalends_frontend.api.grpc.frontend_service import FrontendService
from kalends_frontend.api.http import console, no_route_message
from kalends_frontend.api.http.influx import InfluxRoutes
from kalends_frontend.api.http.sql import SqlRoute
from kalends_frontend.api.postgres import PgServer, PgServices
from kalends_frontend.changelogs.subscription import Subscriptions
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution.filters import FilterPublisher
from kalends_frontend.execution.memory import EngineMemory
from kalends_frontend.execution.stalls import StallMonitor
from kalends_frontend.ingest.arrow.writer import ArrowWriter
from kalends_frontend.ingest.delivery.writer import RowWriter
from kalends_frontend.ingest.lines.writer import LineWriter
from kalends_frontend.runtime.request import Services
from kalends_frontend.runtime.running import RunningQueries
from kalends_frontend.statements import Statements
from kalends_frontend.system.provider import SystemTables


class Frontend:
    """The frontend role of a node.

    Making one adds its services to the node's gRPC server, and binds the HTTP and PostgreSQL
    addresses. It admits no request until `start`.
    """

    def __init__(
        self, server: rpc.Server, member: Member, http_address: str, pg_address: str, limits: Limits
    ) -> None:
        cluster = Cluster(member)
        self._call_monitor = cluster.call_monitor
        writer = RowWriter(cluster)
        self._publisher = FilterPublisher(cluster, limits)
        services = Services(
            cluster, writer, self._publisher, RunningQueries(), SystemTables, limits
        )
        stalls = StallMonitor(limits)
        memory = EngineMemory(limits, stalls)
        statements = Statements(services, memory)

        self._admission = admission = Admission(limits, stalls)
        # Each admitted request may need one thread to work and another to be cancelled.
        threads = ThreadPoolExecutor(2 * limits.max_queries, thread_name_prefix="request")
        line_writer = LineWriter(cluster, writer, limits)
        influx = InfluxRoutes(cluster, line_writer, statements, admission, threads, limits)
        loop = SharedLoop("http")
        scans_here = member.node.role.plays(Role.DATANODE)
        sql_route = SqlRoute(statements, admission, loop if scans_here else None, threads, limits)
        self._http = HttpServer(
            http_address,
            [
                UserRoute("/sql", sql_route.answer, methods=["POST"]),
                *influx.routes(),
                health_route(member, admission.check_open, grpc=member.node.address),
                metrics_route(member),
                *console.routes(),
            ],
            member.authenticator,
            member.security,
            no_route_message,
            loop=loop,
        )

        self.metrics = services.running.metrics
        self._pg = PgServer(pg_address, PgServices(services, statements, admission))
        self.http_address, self.pg_address = self._http.address, self._pg.address

        server.add(
            "DatabaseService",
            database_pb2_grpc.add_DatabaseServiceServicer_to_server,
            DatabaseService(
                statements,
                ArrowWriter(cluster, writer, limits),
                admission,
                member.authorizer,
                Subscriptions(cluster, limits, memory, admission.check_open),
            ),
        )
        for_nodes = FrontendService(services, memory)
        server.add(
            "FrontendService", frontend_pb2_grpc.add_FrontendServiceServicer_to_server, for_nodes
        )
        stub_key = frontend_pb2_grpc.FrontendServiceStub, member.node.address
        member.channels.in_process_stubs[stub_key] = partial(
            InProcessStub, for_nodes, [], ["RunOccurrence", "KeepUp"]
        )
        server.add(
            "BackupService",
            backup_pb2_grpc.add_BackupServiceServicer_to_server,
            BackupService(cluster, admission),
        )

    def start(self) -> None:
        self._call_monitor.start()
        self._admission.is_open = True
        self._http.start()
        self._pg.start()

    def stop(self) -> None:
        """Stops admitting requests, waits a while for those under way, and closes the listeners."""
        self._admission.close()
        self._pg.stop()
        self._http.stop()
        self._publisher.stop()
        self._call_monitor.stop()
