"""Finds frontends for the leader, which needs them since only a frontend can read or run SQL."""

from contextlib import AbstractContextManager

from kalends.errors import BusyError, UnavailableError
from kalends.v1 import config_pb2, frontend_pb2
from kalends.v1.frontend_pb2_grpc import FrontendServiceStub
from kalends_common import rpc
from kalends_common.catalog.catalog import Role
from kalends_confignode.cluster.leader import ReplicatedState
from kalends_confignode.cluster.liveness import Liveness

_DESCRIBE_TIMEOUT_S = 5.0


class FrontendDirectory:
    """The registered frontends, with a gRPC stub for each."""

    def __init__(
        self, replicated: ReplicatedState, liveness: Liveness, channels: rpc.Channels
    ) -> None:
        self._replicated, self._liveness, self._channels = replicated, liveness, channels

    def live(self) -> dict[str, FrontendServiceStub]:
        """Returns the stubs of the frontends that are up, by name."""
        addresses = self._addresses()
        return {name: self._stub(addresses[name]) for name in self._liveness.surely_up(addresses)}

    def describe(
        self, request: config_pb2.CreateContinuousQueryRequest
    ) -> frontend_pb2.ContinuousQueryDescription:
        """Has a frontend bind a new continuous query's body, to learn its target and its sources.

        Frontends are asked in turn until one answers, and those that seem down are asked last.
        """
        addresses = self._addresses()
        cause = "None has joined the cluster. Start one with `kalends frontend`."
        for name in dict.fromkeys([*self._liveness.surely_up(addresses), *addresses]):
            try:
                with calling_frontend(name):
                    stub = self._stub(addresses[name])
                    return stub.DescribeContinuousQuery(request, timeout=_DESCRIBE_TIMEOUT_S)
            except (UnavailableError, BusyError) as error:
                cause = error.message
        raise UnavailableError(f"No frontend could check the query's body. {cause}")

    def _addresses(self) -> dict[str, str]:
        with self._replicated.reading() as state:
            nodes = state.nodes.values()
            return {node.name: node.address for node in nodes if node.role.plays(Role.FRONTEND)}

    def _stub(self, address: str) -> FrontendServiceStub:
        return self._channels.stub(FrontendServiceStub, address)


def calling_frontend(name: str) -> AbstractContextManager[None]:
    """Turns a failed gRPC call inside the block into an error that names the frontend."""
    return rpc.calling(f"The frontend {name}")
