"""What a datanode's replication threads share: the `ReplicationCore`, its lock, and gRPC stubs."""

import threading
from collections import defaultdict

from kalends.v1.replication_pb2_grpc import ReplicationServiceStub
from kalends_common import rpc
from kalends_common.cluster.member import Member
from kalends_datanode.replication.protocol.core import ReplicationCore

MAX_COPIES = 2
"""The most regions whose images one node copies at the same time."""


class ReplicationContext:
    """The state that the driver, the links and the replicas of one datanode all use."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self.name = member.node.name
        self.core = ReplicationCore(self.name)
        self.lock = threading.Lock()
        """This lock guards the core.

        No other lock is taken, and no file touched, while it is held.
        """
        self.copying = threading.Semaphore(MAX_COPIES)
        self.stopping = threading.Event()
        self.wakeups: defaultdict[str, threading.Event] = defaultdict(threading.Event)
        """For each peer, the event that wakes the thread that ships records to it."""

    def wake_links(self) -> None:
        """Wakes the shipping thread of each peer that may need a request.

        The caller holds `lock`.
        """
        for peer in self.core.peers:
            if self.core.has_due(peer):
                self.wakeups[peer].set()

    def stub(self, peer: str) -> ReplicationServiceStub:
        if (node := self.core.catalog.nodes.get(peer)) is None:
            raise rpc.StaleCatalogError(f"There is no datanode {peer}.")
        return self.member.channels.stub(ReplicationServiceStub, node.address)
