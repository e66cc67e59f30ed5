"""`ConfigService`: checks each request, and replicates it as a command.

The command also carries what only the leader knows, such as which nodes are up.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import replace

import grpc

from kalends.errors import CancelledError, NotFoundError, SemanticError
from kalends.v1 import (
    access_pb2,
    catalog_pb2,
    config_pb2,
    config_pb2_grpc,
    dynamic_pb2,
    placement_pb2,
)
from kalends.v1.config_pb2 import Changed
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends_common import rpc
from kalends_common.access.security import Security
from kalends_common.catalog import changelog, names
from kalends_common.catalog.catalog import Role
from kalends_common.catalog.continuous import check_barrier
from kalends_common.catalog.schema import Retention, Table
from kalends_common.catalog.versions import DIALECT, ClusterVersion
from kalends_common.limits import Limits
from kalends_confignode.cluster.frontends import FrontendDirectory
from kalends_confignode.cluster.leader import Leader
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.cluster.membership import Membership
from kalends_confignode.cluster.versioning import VersionNegotiator
from kalends_confignode.placement.driver import PlacementDriver
from kalends_confignode.scheduler.driver import SchedulerDriver
from kalends_confignode.service import checks, query_checks
from kalends_confignode.state import queries, restoring, tables, users

MAX_REQUEST_ID_CHARS = 128

Context = grpc.ServicerContext


class ConfigService(config_pb2_grpc.ConfigServiceServicer):
    """Serves the calls of `config.proto`. A member that does not lead names the one that does."""

    def __init__(
        self,
        name: str,
        leader: Leader,
        membership: Membership,
        liveness: Liveness,
        versioning: VersionNegotiator,
        placement: PlacementDriver,
        frontends: FrontendDirectory,
        scheduler: SchedulerDriver,
        limits: Limits,
        minimum_every_ns: int,
        security: Security,
    ) -> None:
        self._name, self._leader, self._membership = name, leader, membership
        self._liveness, self._frontends, self._scheduler = liveness, frontends, scheduler
        self._limits, self._minimum_every_ns = limits, minimum_every_ns
        self._security, self._versioning = security, versioning
        self._placement = placement
        self._adding_columns = threading.Lock()

    def RegisterNode(self, request: config_pb2.RegisterNodeRequest, context: Context) -> Changed:
        node = checks.node(request.node, self._limits)
        self._versioning.forget(node.name)
        changed = self._change(context, lambda: ConfigCommand(register_node=request))
        self._membership.add(node)
        return changed

    def RemoveNode(self, request: config_pb2.RemoveNodeRequest, context: Context) -> Changed:
        return self._change(
            context, lambda: ConfigCommand(remove_node=self._membership.remove(request.name))
        )

    def Heartbeat(
        self, request: config_pb2.HeartbeatRequest, context: Context
    ) -> config_pb2.HeartbeatResponse:
        with self._leader.reading_locally() as state:
            is_registered = request.name in state.nodes
        if not is_registered:
            raise NotFoundError(
                f"The node {names.quote(request.name)} is not registered. Restart it to join again."
            )
        self._liveness.hear(request.name)
        self._liveness.failed_regions[request.name] = list(request.failed_region_ids)
        if not request.is_starting:
            self._placement.hear(request.name)
            self._versioning.hear(request.name, request.max_cluster_version or ClusterVersion.FIRST)
        with self._leader.reading_locally() as state:
            version = state.version
        dead = sorted(self._placement.dead)
        return config_pb2.HeartbeatResponse(catalog_version=version, dead_datanodes=dead)

    def ListNodes(
        self, request: config_pb2.ListNodesRequest, context: Context
    ) -> config_pb2.ListNodesResponse:
        with self._leader.reading() as state:
            nodes, cluster_version = dict(state.nodes), state.cluster_version
        up = {self._name, *self._liveness.up(nodes)}
        return config_pb2.ListNodesResponse(
            nodes=[
                config_pb2.NodeStatus(
                    node=node.to_proto(),
                    is_up=name in up,
                    is_leader=name == self._name,
                    max_cluster_version=self._versioning.allowed_by(name),
                    failed_region_ids=self._liveness.failed_regions.get(name),
                )
                for name, node in sorted(nodes.items())
            ],
            cluster_version=cluster_version,
        )

    def ChangeInSync(self, request: placement_pb2.ChangeInSyncRequest, context: Context) -> Changed:
        self._placement.note_step_down(request)
        return self._change(context, lambda: ConfigCommand(change_in_sync=request))

    def DrainNode(self, request: placement_pb2.DrainNodeRequest, context: Context) -> Changed:
        return self._change(context, lambda: ConfigCommand(drain_node=request))

    def RetireNode(self, request: placement_pb2.RetireNodeRequest, context: Context) -> Changed:
        return self._change(context, lambda: ConfigCommand(retire_node=request))

    def GetCatalog(
        self, request: config_pb2.GetCatalogRequest, context: Context
    ) -> catalog_pb2.Catalog:
        with self._leader.reading() as state:
            return state.catalog_for(request)

    def CreateDatabase(
        self, request: config_pb2.CreateDatabaseRequest, context: Context
    ) -> Changed:
        def prepare() -> ConfigCommand:
            database = checks.database(request.database, self._limits).to_proto()
            with self._leader.reading_locally() as state:
                if not state.catalog().has_reached(ClusterVersion.DECLARED_KEYS):
                    database.sets_default_retention = False  # An older member would drop it.
            return ConfigCommand(
                create_database=config_pb2.CreateDatabaseRequest(database=database)
            )

        return self._change(context, prepare)

    def DropDatabase(self, request: config_pb2.DropDatabaseRequest, context: Context) -> Changed:
        return self._change(context, lambda: ConfigCommand(drop_database=request))

    def CreateTable(self, request: config_pb2.CreateTableRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            checks.table(request.table, self._limits)
            if request.table.changelog_retention_ms:
                self._require_table_retention()
            return ConfigCommand(create_table=request, live_datanodes=self._live_datanodes())

        return self._change(context, prepare)

    def CreateTables(self, request: config_pb2.CreateTablesRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            with self._leader.reading_locally() as state:
                state.catalog().require(ClusterVersion.DECLARED_KEYS, "CreateTables")
            for table in request.tables:
                checks.table(table, self._limits)
            return ConfigCommand(create_tables=request, live_datanodes=self._live_datanodes())

        return self._change(context, prepare)

    def AddColumns(self, request: config_pb2.AddColumnsRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            with self._leader.reading_locally() as state:
                table = state.table(request.table_id)
            tables.with_columns(table, checks.columns(request.columns)).check(self._limits)
            return ConfigCommand(add_columns=request)

        # One at a time, or two that each fit the limit could pass it together.
        with self._adding_columns:
            return self._change(context, prepare)

    def SetRetention(self, request: config_pb2.SetRetentionRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            with self._leader.reading_locally() as state:
                table = state.table(request.table_id)
            replace(table, retention=Retention.from_proto(request.retention)).check(self._limits)
            if request.ends_history or request.HasField("changelog_retention_ms"):
                checks.changelog_retention(request.changelog_retention_ms)
                self._require_table_retention()
            return ConfigCommand(set_retention=request, proposed_ns=time.time_ns())

        return self._change(context, prepare)

    def DropTable(self, request: config_pb2.DropTableRequest, context: Context) -> Changed:
        return self._change(context, lambda: ConfigCommand(drop_table=request))

    def ChangeUser(self, request: access_pb2.ChangeUserRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            checks.user_change(request, self._limits, self._security)
            with self._leader.reading() as state:
                users.check_proposal(state, request)
            return ConfigCommand(change_user=request)

        return self._change(context, prepare)

    def CreateDynamicTable(
        self, request: dynamic_pb2.CreateDynamicTableRequest, context: Context
    ) -> Changed:
        def prepare() -> ConfigCommand:
            checks.dynamic_table(request, self._limits)
            live = self._live_datanodes()
            return ConfigCommand(
                create_dynamic_table=request, live_datanodes=live, proposed_ns=time.time_ns()
            )

        return self._change(context, prepare)

    def PublishDynamicTable(
        self, request: dynamic_pb2.DynamicTableRequest, context: Context
    ) -> Changed:
        return self._change(context, lambda: ConfigCommand(publish_dynamic_table=request))

    def DropDynamicTable(
        self, request: dynamic_pb2.DynamicTableRequest, context: Context
    ) -> Changed:
        return self._change(context, lambda: ConfigCommand(drop_dynamic_table=request))

    def CreateContinuousQuery(
        self, request: config_pb2.CreateContinuousQueryRequest, context: Context
    ) -> Changed:
        def prepare() -> ConfigCommand:
            definition = query_checks.read(request, self._limits)
            with self._leader.reading_locally() as state:
                database = state.database(definition.database)
                if definition.close_after is not None:
                    state.catalog().require(ClusterVersion.DECLARED_KEYS, "CLOSE AFTER")
                # Until then, the sender may be a frontend of the first release.
                is_current = state.cluster_version >= ClusterVersion.DECLARED_KEYS
            definition = replace(definition, dialect=DIALECT if is_current else 0)
            definition, first_index = query_checks.resolve(
                definition, database, self._minimum_every_ns, time.time_ns()
            )
            # A frontend would refuse the same statement sent twice for its target, not its name.
            with self._leader.reading() as state:
                queries.check_name_is_free(state, definition)
                # The command checks again. This keeps it from the log of a member that is too old.
                check_barrier(definition, state.nodes, self._membership.members)
            resolved = definition.to_proto()
            description = self._frontends.describe(resolved)
            if not context.is_active():
                # Its retry may since have been told that nothing was done.
                raise CancelledError("The caller went away.")
            if not description.target.id:
                checks.table(description.target, self._limits)
            query_checks.check_target(definition, Table.from_proto(description.target))
            creation = ConfigCommand.CreateQuery(
                definition=resolved,
                database_id=database.id,
                first_index=first_index,
                target=description.target,
                source_ids=description.source_ids,
                source_offsets=description.source_offsets,
            )
            return ConfigCommand(
                create_query=creation,
                live_datanodes=self._live_datanodes(),
                proposed_ns=time.time_ns(),
            )

        return self._change(context, prepare)

    def DropContinuousQuery(
        self, request: config_pb2.DropContinuousQueryRequest, context: Context
    ) -> Changed:
        return self._change(context, lambda: ConfigCommand(drop_query=request))

    def ReviseContinuousQuery(
        self, request: config_pb2.ReviseContinuousQueryRequest, context: Context
    ) -> Changed:
        def prepare() -> ConfigCommand:
            with self._leader.reading_locally() as state:
                catalog = state.catalog()
                catalog.require(ClusterVersion.DECLARED_KEYS, "ALTER CONTINUOUS QUERY ... FROM")
                query = queries.find(state, request.cq_id, request.token)
            query_checks.check_revision(request, query, catalog, self._limits)
            command = ConfigCommand(revise_query=request)
            command.revise_query.revision.dialect = DIALECT
            return command

        with self._adding_columns:
            return self._change(context, prepare)

    def AddParts(self, request: config_pb2.AddPartsRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            with self._leader.reading_locally() as state:
                state.catalog().require(ClusterVersion.DECLARED_KEYS, "AddParts")
            return ConfigCommand(add_parts=checks.parts(request, self._limits))

        return self._change(context, prepare)

    def ListContinuousQueries(
        self, request: config_pb2.ListContinuousQueriesRequest, context: Context
    ) -> config_pb2.ListContinuousQueriesResponse:
        with self._leader.reading() as state:
            state.database(request.database)
            found = state.queries.of_database(request.database, request.name)
        response = config_pb2.ListContinuousQueriesResponse()
        for query in found:
            status = self._scheduler.status(query)
            standing = status.standing
            response.queries.add(
                query=query.to_proto(),
                state=status.phase.value,
                last_success_ns=query.last_success_ns,
                last_error=status.last_error,
                dirty_windows=standing.dirty_windows,
                expired_late_rows=standing.expired_late_rows,
                unapplied_late_rows=status.unapplied_late_rows,
                closed_until=standing.closed_until if standing.HasField("closed_until") else None,
            )
        return response

    def AdoptTarget(self, request: config_pb2.AdoptTargetRequest, context: Context) -> Changed:
        return self._change(context, lambda: ConfigCommand(adopt_target=request))

    def ListUpkeep(
        self, request: config_pb2.ListUpkeepRequest, context: Context
    ) -> config_pb2.ListUpkeepResponse:
        with self._leader.reading_locally():  # Only the leader knows.
            pass
        statuses = self._scheduler.table_statuses()
        errors = {each.table.id: each.last_error for each in statuses if each.last_error}
        return config_pb2.ListUpkeepResponse(last_errors=errors)

    def SaveCatalog(
        self, request: config_pb2.SaveCatalogRequest, context: Context
    ) -> config_pb2.SavedCatalog:
        with self._leader.reading() as state:
            return restoring.save(state)

    def BeginRestore(self, request: config_pb2.RestoreRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            checks.restore(request, self._security)
            return ConfigCommand(begin_restore=request, live_datanodes=self._live_datanodes())

        return self._change(context, prepare)

    def FinishRestore(self, request: config_pb2.RestoreRequest, context: Context) -> Changed:
        def prepare() -> ConfigCommand:
            checks.restore(request, self._security)
            return ConfigCommand(finish_restore=request)

        return self._change(context, prepare)

    def _change(self, context: Context, prepare: Callable[[], ConfigCommand]) -> Changed:
        """Replicates the command that `prepare` returns, once for the request id in the call's
        header.
        """
        request_id = str(dict(context.invocation_metadata()).get(rpc.REQUEST_ID_KEY, ""))
        if len(request_id) > MAX_REQUEST_ID_CHARS:
            raise SemanticError(
                f"The header {rpc.REQUEST_ID_KEY} is over {MAX_REQUEST_ID_CHARS} characters long. "
                "Use a UUID."
            )

        return Changed(catalog_version=self._leader.change(request_id, prepare))

    def _require_table_retention(self) -> None:
        with self._leader.reading_locally() as state:
            state.catalog().require(ClusterVersion.DECLARED_KEYS, changelog.TABLE_RETENTION)

    def _live_datanodes(self) -> list[str]:
        with self._leader.reading_locally() as state:
            datanodes = [n.name for n in state.nodes.values() if n.role.plays(Role.DATANODE)]
        return self._liveness.up(datanodes)
