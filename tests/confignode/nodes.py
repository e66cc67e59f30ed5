"""Real config nodes in the test's own process, and a frontend that records what it is asked."""

import re
import threading
import time
from contextlib import ExitStack

from kalends.v1 import config_pb2, frontend_pb2, frontend_pb2_grpc
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends_common import rpc
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.versions import LATEST
from kalends_common.cluster.config_client import ConfigClient
from kalends_common.cluster.member import MAX_DURATION_ENCODING, Member
from kalends_common.limits import Limits
from kalends_confignode.node import ConfigNode
from tests.confignode.commands import definition, node, table


def eventually(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came to hold"
        time.sleep(0.02)
    return result


def request(name, every="1mo", *offsets, into=None, source="raw", **rest):
    """As a frontend would send it."""
    body = f"SELECT sum(v) AS v INTO {into or name + '_out'} FROM {source}"
    return definition(name, every, *offsets, body=body, sql=f"CREATE CQ {name}", **rest).to_proto()


class Config:
    """It binds when made, so that its peers can be told its address before it is started."""

    def __init__(self, name, folder, address="127.0.0.1:0"):
        self.name, self.folder = name, folder
        self.server = rpc.Server(address)
        self.address = self.server.address
        self.node = self.member = None

    def start(
        self, peers, encoding=MAX_DURATION_ENCODING, limits=None, minimum_every="1s", held_at=LATEST
    ):
        self.folder.mkdir(exist_ok=True)
        self.member = Member(
            self.name, Role.CONFIGNODE, self.address, list(peers.values()), self.folder, encoding
        )
        self.member.max_cluster_version = held_at
        self.node = ConfigNode(
            self.server, self.member, self.folder, peers, limits or Limits(), minimum_every
        )
        self.server.start()
        self.node.start()

    def stop(self):
        if self.node:
            self.member.leave()
            self.node.stop()
            self.server.stop(0)
            self.node = None


class Frontend(frontend_pb2_grpc.FrontendServiceServicer):
    def __init__(self, name, config_addresses, encoding=MAX_DURATION_ENCODING):
        self.name = name
        self.runs = []
        """The requests that it completed."""
        self.before_describing = self.before_running = lambda request: None
        self._stopped = threading.Event()
        self._server = rpc.Server("127.0.0.1:0")
        self._server.add(
            "FrontendService", frontend_pb2_grpc.add_FrontendServiceServicer_to_server, self
        )
        self._server.start()
        self.member = Member(
            name, Role.FRONTEND, self._server.address, config_addresses, None, encoding
        )
        self.member.join()

    def stop_answering(self):
        self._server.stop(0)

    def stop(self):
        self.member.leave()
        self.stop_answering()

    def runs_of(self, name):
        return [run for run in self.runs if run.query.definition.cq_id.endswith(f".{name}")]

    def DescribeContinuousQuery(self, request, context):
        self.before_describing(request)
        into, source = re.search(r"INTO (\w+) FROM (\w+)", request.query_body).groups()
        catalog = self.member.refresh()
        database = catalog.database(request.cq_id.partition(".")[0])
        target = catalog.find_table(database, into) or table(into, database.name)
        return frontend_pb2.ContinuousQueryDescription(
            target=target.to_proto(), source_ids=[catalog.table(database, source).id]
        )

    def RunOccurrence(self, request, context):
        yield frontend_pb2.RunProgress()
        self.before_running(request)
        self.runs.append(request)


class Cluster(ExitStack):
    def __init__(self, folder, size=1, **options):
        super().__init__()
        self.folder = folder
        self.channels = rpc.Channels()
        self.callback(self.channels.close)
        self.configs = {}
        for number in range(1, size + 1):
            self.bind(f"config-{number}")
        self.peers = {name: config.address for name, config in self.configs.items()}
        self.client = ConfigClient(list(self.peers.values()), self.channels)
        for config in self.configs.values():
            config.start(self.peers, **options)
        for config in self.configs.values():
            config.member.join()
        self.callback(self._stop_heartbeats)

    def _stop_heartbeats(self):
        """While there is still a leader, so that none is left waiting for one."""
        for config in self.configs.values():
            if config.member:
                config.member.leave()

    def bind(self, name):
        config = self.configs[name] = Config(name, self.folder / name)
        self.callback(config.stop)
        return config

    def furnish(self):
        """Adds a datanode's registration, the table `raw` and a frontend."""
        silent = rpc.Server("127.0.0.1:0")  # The leader asks it for journals, and gets none.
        silent.start()
        self.callback(silent.stop, 0)
        self.register(node("data-1", Role.DATANODE, store_id="first", address=silent.address))
        self.change("CreateTable", config_pb2.CreateTableRequest(table=table("raw").to_proto()))
        self.frontend = self.add_frontend("frontend-1")
        return self

    def add_frontend(self, name, encoding=MAX_DURATION_ENCODING):
        frontend = Frontend(name, list(self.peers.values()), encoding)
        self.callback(frontend.stop)
        return frontend

    def restart_alone(self, **options):
        """Of a cluster of one. It comes back at a new address, which no other test can take."""
        self.configs["config-1"].stop()
        config = self.bind("config-1")
        self.peers = {"config-1": config.address}
        self.client = ConfigClient([config.address], self.channels)
        config.start(self.peers, **options)
        config.member.join()

    def stub(self, name="config-1"):
        """For calls that are not retried, and whose gRPC status is seen."""
        return self.channels.stub(ConfigServiceStub, self.configs[name].address)

    def change(self, method, message):
        return self.client.change(lambda stub: getattr(stub, method), message)

    def register(self, node):
        message = config_pb2.RegisterNodeRequest(
            node=node.to_proto(), readable_cluster_version=LATEST
        )
        return self.change("RegisterNode", message)

    def remove(self, name):
        return self.change("RemoveNode", config_pb2.RemoveNodeRequest(name=name))

    def create(self, message):
        return self.change("CreateContinuousQuery", message)

    def drop(self, name):
        message = config_pb2.DropContinuousQueryRequest(cq_id=f"public.{name}")
        return self.change("DropContinuousQuery", message)

    def catalog(self):
        return self.client.read(lambda stub: stub.GetCatalog, config_pb2.GetCatalogRequest())

    def nodes(self):
        reply = self.client.read(lambda stub: stub.ListNodes, config_pb2.ListNodesRequest())
        return {status.node.name: status for status in reply.nodes}

    def leader(self):
        return next(self.configs[name] for name, s in self.nodes().items() if s.is_leader)

    def queries(self, database="public", name=""):
        message = config_pb2.ListContinuousQueriesRequest(database=database, name=name)
        return list(self.client.read(lambda stub: stub.ListContinuousQueries, message).queries)

    def status(self, name):
        (status,) = self.queries(name=name)
        return status
