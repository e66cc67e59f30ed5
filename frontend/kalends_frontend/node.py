"""A frontend, put together: its listeners, its statements and its ways of writing."""

from concurrent.futures import ThreadPoolExecutor

from kalends.v1 import backup_pb2_grpc, database_pb2_grpc, frontend_pb2_grpc
from kalends_common import rpc
from kalends_common.cluster.member import Member
from kalends_common.limits import Limits
from kalends_frontend.api import console
from kalends_frontend.api.admission import Admission
from kalends_frontend.api.grpc.backup_service import BackupService
from kalends_frontend.api.grpc.database_service import DatabaseService
from kalends_frontend.api.grpc.frontend_service import FrontendService
from kalends_frontend.api.http.http_access import Doorkeeper, UserRoute
from kalends_frontend.api.http.http_server import HttpServer, health_route
from kalends_frontend.api.http.influx_routes import InfluxRoutes
from kalends_frontend.api.http.metrics_route import metrics_route
from kalends_frontend.api.http.sql_route import SqlRoute
from kalends_frontend.api.postgres import Backend, PgServer
from kalends_frontend.api.relay import Relay
from kalends_frontend.api.workers import Workers
from kalends_frontend.changelogs.subscription import Subscriptions
from kalends_frontend.cluster.cluster import Cluster
from kalends_frontend.execution.filters import FilterPublisher
from kalends_frontend.execution.memory import EngineMemory
from kalends_frontend.execution.stalls import StallMonitor
from kalends_frontend.ingest.arrow_writes import ArrowWrites
from kalends_frontend.ingest.line_writes import LineWrites
from kalends_frontend.ingest.writer import Writer
from kalends_frontend.runtime.request import Services
from kalends_frontend.runtime.running import RunningQueries
from kalends_frontend.statements import Statements
from kalends_frontend.system.system_tables import SystemTables


class Frontend:
    def __init__(
        self, server: rpc.Server, member: Member, http_address: str, pg_address: str, limits: Limits
    ) -> None:
        cluster = Cluster(member)
        self._call_monitor = cluster.call_monitor
        writer = Writer(cluster)
        self._publisher = FilterPublisher(cluster, limits)
        services = Services(
            cluster, writer, self._publisher, RunningQueries(), SystemTables(cluster), limits
        )
        stalls = StallMonitor(limits)
        memory = EngineMemory(limits, stalls)
        statements = Statements(services, memory)
        self._admission = admission = Admission(limits, stalls)
        # Each admitted request may need one thread to work and another to be cancelled.
        threads = ThreadPoolExecutor(2 * limits.max_queries, thread_name_prefix="request")
        line_writes = LineWrites(cluster, writer, limits)
        influx = InfluxRoutes(cluster, line_writes, statements, admission, threads, limits)
        relay = Relay("http")
        sql_route = SqlRoute(statements, admission, Workers(relay, threads), limits)
        self._http = HttpServer(
            http_address,
            [
                UserRoute("/sql", sql_route, methods=["POST"]),
                *influx.routes(),
                health_route(admission, member),
                metrics_route(member),
                *console.routes(),
            ],
            Doorkeeper(member.authenticator, is_insecure=member.security.is_insecure),
            relay,
            member.security.tls,
        )
        self.metrics = services.running.metrics
        self._pg = PgServer(pg_address, Backend(services, statements, admission))
        self.http_address, self.pg_address = self._http.address, self._pg.address
        server.add(
            "DatabaseService",
            database_pb2_grpc.add_DatabaseServiceServicer_to_server,
            DatabaseService(
                statements,
                ArrowWrites(cluster, writer, limits),
                admission,
                member.gate,
                Subscriptions(cluster, limits, memory, admission.check_open),
            ),
        )
        server.add(
            "FrontendService",
            frontend_pb2_grpc.add_FrontendServiceServicer_to_server,
            FrontendService(services, memory),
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
        self._admission.close()
        self._pg.stop()
        self._http.stop()
        self._publisher.stop()
        self._call_monitor.stop()
