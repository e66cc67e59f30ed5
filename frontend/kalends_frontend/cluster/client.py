"""A frontend's calls to the cluster, which use a cached catalog and refresh it when stale."""

import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeVar

import grpc

from kalends.errors import NotFoundError, OutcomeUnknownError, SemanticError, UnavailableError
from kalends.v1 import config_pb2, datanode_pb2
from kalends.v1.config_pb2_grpc import ConfigServiceStub
from kalends.v1.datanode_pb2_grpc import DatanodeServiceStub
from kalends.v1.derived_pb2 import ReadLedgerRequest
from kalends.v1.derived_pb2_grpc import DerivedServiceStub
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Region, Role
from kalends_common.catalog.schema import Table
from kalends_common.cluster.member import Member
from kalends_common.derived.ledger import Ledger
from kalends_common.plan.scans import ScanRequest, ScanResponse
from kalends_common.rpc.in_process import InProcessStub
from kalends_frontend.cluster import failover
from kalends_frontend.cluster.call_monitor import CallMonitor
from kalends_frontend.cluster.failover import FailoverBackoff, calling_datanode

_T = TypeVar("_T")

_MAX_REPLANS = 20
_SYNC_TIMEOUT_S = 3.0
_FENCE_TIMEOUT_S = 10.0
_LEDGER_TIMEOUT_S = 10.0


class Cluster:
    """A frontend's client of the config nodes and datanodes, shared by all its requests."""

    def __init__(self, member: Member) -> None:
        self.member = member
        self.call_monitor = CallMonitor(member)

    def with_catalog(self, work: Callable[[Catalog], _T]) -> _T:
        """Runs `work` on the cached catalog, and retries errors that a newer one may cure.

        After a `NotFoundError` or a `SemanticError`, it retries only if there is a newer catalog.
        After one of `TRANSIENT_ERRORS`, it retries for as long as a failover may take. So `work`
        must be safe to repeat, as a write is under its request id.
        """
        catalog, replans = self.member.catalog, 0
        backoff = FailoverBackoff(self.member)
        while True:
            try:
                return work(catalog)
            except failover.TRANSIENT_ERRORS as error:
                if (newer := backoff.wait(catalog, error)) is None:
                    raise failover.as_permanent(error) from None
            except (NotFoundError, SemanticError):
                replans += 1
                if replans > _MAX_REPLANS or (newer := self._newer_than(catalog)) is None:
                    raise
            catalog = newer

    def change(
        self,
        method: Callable[
            [ConfigServiceStub], "grpc.UnaryUnaryMultiCallable[_T, config_pb2.Changed]"
        ],
        request: _T,
    ) -> Catalog:
        """Has the config leader change the catalog, and returns a catalog that holds the change.

        The datanodes are told too, so that they refuse other frontends' plans for the old tables. A
        datanode that cannot be told learns from its next request or heartbeat, or when it starts.
        """
        version = self.member.config.change(method, request).catalog_version
        catalog = self.member.catalog_since(version)
        sync = datanode_pb2.SyncCatalogRequest(version=version)
        calls = [
            self.datanode(catalog, node.name).SyncCatalog.future(sync, timeout=_SYNC_TIMEOUT_S)
            for node in catalog.nodes.values()
            if node.role.plays(Role.DATANODE) and not self.call_monitor.is_silent(node.name)
        ]
        for call in calls:
            call.exception()
        return catalog

    def fence(self, catalog: Catalog, table: Table) -> None:
        """Waits until the table's primaries have the newest catalog, and have synced their logs.

        After it returns, no write that only an older catalog allowed can still land. It raises
        `OutcomeUnknownError` if a primary may be running and does not confirm that.
        """
        regions = catalog.databases[table.database].regions_of(table)

        def sync_primaries(newest: Catalog) -> None:
            for name, region_ids in by_datanode(_current_regions(newest, regions)).items():
                sync = datanode_pb2.SyncCatalogRequest(
                    version=newest.version, region_ids=region_ids
                )
                with calling_datanode(name, region_ids):
                    try:
                        self.datanode(newest, name).SyncCatalog(sync, timeout=_FENCE_TIMEOUT_S)
                    except grpc.RpcError as failure:
                        # A datanode that is not running fetches the catalog when it starts.
                        if not _is_not_listening(failure):
                            raise

        try:
            self.with_catalog(sync_primaries)
        except (UnavailableError, OutcomeUnknownError) as error:
            raise OutcomeUnknownError(
                f"The change is made, but a write to {names.quote(table.name)} that was under way "
                f"may still land, so check that table later. {error.message}"
            ) from None

    def datanode(self, catalog: Catalog, name: str) -> DatanodeServiceStub:
        """Returns a stub for the datanode of that name."""
        return self.member.channels.stub(DatanodeServiceStub, catalog.nodes[name].address)

    def scan(
        self, catalog: Catalog, name: str, request: ScanRequest
    ) -> tuple[Iterator[ScanResponse], Callable[[], object]]:
        """Starts a scan on a datanode, and returns its responses and a function that cancels it."""
        datanode = self.datanode(catalog, name)
        if isinstance(datanode, InProcessStub):
            direct = datanode.scan(request)
            return direct, direct.cancel
        call: Any = datanode.Scan(request.to_proto())
        return (ScanResponse.from_proto(each, request.schema) for each in call), call.cancel

    def derived_service(self, catalog: Catalog, region: Region) -> DerivedServiceStub:
        """Returns a stub for the service of derived tables on the region's primary."""
        return self.member.channels.stub(DerivedServiceStub, catalog.nodes[region.primary].address)

    def read_ledger(self, catalog: Catalog, table: Table, pin_id: str = "") -> Ledger:
        """Returns the ledger of a derived table's lead region: the latest, or a pinned one.

        `Scanner.pin` sees to it that the pinned snapshots of the table and its parts, in every
        region, hold exactly the commits up to that ledger.
        """
        region = catalog.databases[table.database].lead_region(table)
        request = ReadLedgerRequest(table=table_version(table), region_id=region.id, pin_id=pin_id)
        with calling_datanode(region.primary, [region.id]):
            service = self.derived_service(catalog, region)
            message = service.ReadLedger(request, timeout=_LEDGER_TIMEOUT_S)
        return Ledger.from_proto(message).of_writer(table.writer_token)

    def ask_datanodes(
        self,
        regions: Collection[Region],
        method: Callable[[DatanodeServiceStub], Any],
        request: Any,
    ) -> dict[str, Any]:
        """Calls the regions' primaries at once, and returns their answers by node name.

        Each is sent a copy of `request` whose `region_ids` are the regions that it serves.
        """

        def ask(catalog: Catalog) -> dict[str, Any]:
            region_ids_of, calls = by_datanode(_current_regions(catalog, regions)), {}
            for name, region_ids in region_ids_of.items():
                own = type(request)(region_ids=region_ids)
                own.MergeFrom(request)
                calls[name] = method(self.datanode(catalog, name)).future(own)
            answers = {}
            for name, call in calls.items():
                with calling_datanode(name, region_ids_of[name]):
                    answers[name] = call.result()
            return answers

        return self.with_catalog(ask)

    def _newer_than(self, catalog: Catalog) -> Catalog | None:
        """Fetches the catalog, and returns None if it is no newer or cannot be had."""
        try:
            current = self.member.refresh()
        except UnavailableError:
            return None
        return current if current.version > catalog.version else None


def by_datanode(regions: Iterable[Region]) -> dict[str, list[int]]:
    """Groups the regions' ids by the name of their primary."""
    found: dict[str, list[int]] = {}
    for region in regions:
        found.setdefault(region.primary, []).append(region.id)
    return found


def _current_regions(catalog: Catalog, regions: Iterable[Region]) -> list[Region]:
    """Returns the regions as this catalog has them, without any that have been dropped."""
    return [catalog.regions[region.id] for region in regions if region.id in catalog.regions]


def _is_not_listening(failure: grpc.RpcError) -> bool:
    return "connection refused" in (failure.details() or "").lower()


def table_version(table: Table) -> datanode_pb2.TableVersion:
    """Returns the id and version by which a request names its table. Do not change it."""
    return _table_version(table.id, table.version)


@functools.lru_cache(maxsize=1_024)
def _table_version(table_id: int, version: int) -> datanode_pb2.TableVersion:
    return datanode_pb2.TableVersion(id=table_id, version=version)
