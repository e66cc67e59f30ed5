"""A frontend, put together: its listeners, its statements and its ways of writing."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from common import rpc
from common.limits import Limits
from common.member import Member
from frontend.api import console
from frontend.api.admission import Admission
from frontend.api.database_service import DatabaseService
from frontend.api.frontend_service import FrontendService
from frontend.api.http_access import Doorkeeper, UserRoute
from frontend.api.http_server import HttpServer, health_route
from frontend.api.influx_routes import InfluxRoutes
from frontend.api.metrics_route import metrics_route
from frontend.api.pg import Backend, PgServer
from frontend.api.relay import Relay
from frontend.api.sql_route import SqlRoute
from frontend.api.workers import Workers
from frontend.backup import BackupService
from frontend.changelogs.subscription import Subscriptions
from frontend.cluster import Cluster
from frontend.filters import Publisher
from frontend.ingest.arrow_writes import ArrowWrites
from frontend.ingest.line_writes import LineWrites
from frontend.ingest.writer import Writer
from frontend.memory import EngineMemory
from frontend.monitoring.load import load
from frontend.request import Services
from frontend.running import Running
from frontend.stalls import Stalls
from frontend.statements import Statements
from kalends.v1 import backup_pb2_grpc, database_pb2_grpc, frontend_pb2_grpc


class Frontend:
    def __init__(
        self, server: rpc.Server, member: Member, http_address: str, pg_address: str, limits: Limits
    ) -> None:
        cluster = Cluster(member)
        self._lookout = cluster.lookout
        writer = Writer(cluster)
        self._publisher = Publisher(cluster, limits)
        services = Services(cluster, writer, self._publisher, Running(), limits)
        stalls = Stalls(limits)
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
        self.metrics = partial(load, services.running)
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
        self._lookout.start()
        self._admission.is_open = True
        self._http.start()
        self._pg.start()

    def stop(self) -> None:
        self._admission.close()
        self._pg.stop()
        self._http.stop()
        self._publisher.stop()
        self._lookout.stop()
