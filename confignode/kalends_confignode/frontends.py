"""The frontends as a config node uses them: they alone read SQL."""

from contextlib import AbstractContextManager

from kalends.errors import BusyError, UnavailableError
from kalends.v1 import config_pb2, frontend_pb2
from kalends.v1.frontend_pb2_grpc import FrontendServiceStub
from kalends_common import rpc
from kalends_common.catalog.catalog import Role
from kalends_confignode.liveness import Liveness
from kalends_confignode.replica import Replica

_DESCRIBE_TIMEOUT_S = 5.0


class Frontends:
    def __init__(self, replica: Replica, liveness: Liveness, channels: rpc.Channels) -> None:
        self._replica, self._liveness, self._channels = replica, liveness, channels

    def live(self) -> dict[str, FrontendServiceStub]:
        addresses = self._addresses()
        return {name: self._stub(addresses[name]) for name in self._liveness.surely_up(addresses)}

    def describe(
        self, request: config_pb2.CreateContinuousQueryRequest
    ) -> frontend_pb2.ContinuousQueryDescription:
        """Asks each in turn until one judges the body. One that seems down is asked last."""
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
        with self._replica.reading() as state:
            nodes = state.nodes.values()
            return {node.name: node.address for node in nodes if node.role.plays(Role.FRONTEND)}

    def _stub(self, address: str) -> FrontendServiceStub:
        return self._channels.stub(FrontendServiceStub, address)


def calling_frontend(name: str) -> AbstractContextManager[None]:
    return rpc.calling(f"The frontend {name}")
