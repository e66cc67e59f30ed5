"""The state machine that Raft drives: it applies encoded commands to the state.

A refusal is an answer like any other. A command that is repeated under its request id gets its
first answer, and changes nothing.
"""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from kalends.errors import Error, IncompatibleError
from kalends.v1 import catalog_pb2, config_pb2
from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigCommand
from kalends_common.catalog.catalog import Database, Node
from kalends_common.catalog.continuous import Revision
from kalends_common.catalog.schema import Column, Retention, Table
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_confignode.state import (
    derived,
    nodes,
    parts,
    progress,
    queries,
    regions,
    restoring,
    snapshot,
    tables,
    users,
)
from kalends_confignode.state.model import ConfigState

MAX_REMEMBERED_ANSWERS = 10_000
"""How many answers are kept for repeats.

That is more changes than a cluster can make in the ten seconds for which a caller retries one.
"""

_MAX_REMEMBERED_MESSAGE_CHARS = 2_400


def encode(command: ConfigCommand) -> bytes:
    """Returns a command as the bytes of a Raft entry.

    If its `format` is not set, this sets it to the first cluster version.
    """
    command.format = command.format or ClusterVersion.FIRST
    return command.SerializeToString()


def advance_command(advances: Iterable[progress.Advance]) -> ConfigCommand:
    """Returns one command that carries all the advances, so that one Raft entry commits them."""
    batch = ConfigCommand.Advances(advances=[advance.to_proto() for advance in advances])
    return ConfigCommand(advances=batch)


class ConfigMachine:
    """The config state, and the answers that it gave to the most recent requests."""

    def __init__(self) -> None:
        self.state = ConfigState()
        self.answers: OrderedDict[str, ConfigAnswer] = OrderedDict()
        """The remembered answers by request id, oldest first."""

    def apply(self, command: bytes, members: frozenset[str]) -> bytes:
        """Applies an encoded `ConfigCommand`, and returns its encoded `ConfigAnswer`.

        `members` are the names of Raft's members at this position of the log.
        """
        message = ConfigCommand.FromString(command)
        if (
            not ClusterVersion.FIRST <= message.format <= LATEST
            or message.WhichOneof("change") is None
        ):
            raise IncompatibleError(
                "The Raft log holds a command from a later release. Upgrade this config node."
            )
        answer = self.answers.get(message.request_id)
        if answer is None:
            answer = self._answer(message, members)
            if message.request_id:
                self.answers[message.request_id] = answer
                if len(self.answers) > MAX_REMEMBERED_ANSWERS:
                    self.answers.popitem(last=False)
        return answer.SerializeToString()

    def snapshot(self) -> bytes:
        return snapshot.encode(self.state, self.answers)

    def restore(self, data: bytes) -> None:
        self.state, answers = snapshot.decode(data)
        self.answers = OrderedDict(answers)

    def _answer(self, command: ConfigCommand, members: frozenset[str]) -> ConfigAnswer:
        if command.HasField("advances"):
            advances = map(progress.Advance.from_proto, command.advances.advances)
            results = [progress.advance(self.state.queries, advance) for advance in advances]
            return ConfigAnswer(advance_results=[result.value for result in results])
        before = self.state.catalog()
        try:
            _change(self.state, command, members)
        except Error as refusal:
            message = refusal.message[:_MAX_REMEMBERED_MESSAGE_CHARS]
            return ConfigAnswer(error_code=refusal.code, error_message=message)
        self.state.history.note_others(before, self.state.catalog())
        return ConfigAnswer(catalog_version=self.state.version)


def _change(state: ConfigState, command: ConfigCommand, members: frozenset[str]) -> None:
    """Applies a command that changes the catalog, by calling the function for its kind."""
    live = frozenset(command.live_datanodes)
    restoring.check_allowed(state, command.WhichOneof("change"))
    match command.WhichOneof("change"):
        case "found_cluster":
            tables.found_cluster(state, command.found_cluster.cluster_id, command.format)
        case "raise_cluster_version":
            rise = command.raise_cluster_version
            nodes.raise_cluster_version(state, command.format, rise.catalog_version)
            derived.upgrade_targets(state)
        case "register_node":
            node = Node.from_proto(command.register_node.node)
            readable = command.register_node.readable_cluster_version or ClusterVersion.FIRST
            nodes.check_reads_the_cluster(state, node, readable)
            nodes.register(state, node, command.register_node.cluster_id, members)
        case "remove_node":
            removal = command.remove_node
            nodes.remove(state, removal.name, was_member=removal.was_member)
        case "drain_node":
            nodes.drain(state, command.drain_node.name)
        case "retire_node":
            nodes.retire(state, command.retire_node.name)
        case "change_in_sync":
            regions.change_in_sync(state, command.change_in_sync.changes)
        case "reassignments":
            regions.reassign(state, command.reassignments.reassignments)
        case "create_database":
            tables.create_database(state, Database.from_proto(command.create_database.database))
        case "drop_database":
            tables.drop_database(state, command.drop_database.name)
        case "create_table":
            table = Table.from_proto(command.create_table.table)
            tables.create_table(state, table, live, in_one_region=not table.has_time)
        case "create_tables":
            drafts = [Table.from_proto(table) for table in command.create_tables.tables]
            tables.create_missing_tables(state, drafts, live)
        case "add_columns":
            columns = [Column.from_proto(column) for column in command.add_columns.columns]
            policy = command.add_columns.retention_policy
            tables.add_columns(state, command.add_columns.table_id, columns, policy)
            if any(column.is_tag for column in columns):
                derived.forget_source_keys(state, command.add_columns.table_id)
        case "create_dynamic_table":
            creation = command.create_dynamic_table
            states = Table.from_proto(creation.states) if creation.HasField("states") else None
            with _noting_history(state, creation.table, command.proposed_ns):
                derived.create_dynamic_table(state, Table.from_proto(creation.table), states, live)
        case "publish_dynamic_table":
            derived.publish_dynamic_table(state, command.publish_dynamic_table.table_id)
        case "drop_dynamic_table":
            derived.drop_dynamic_table(state, command.drop_dynamic_table.table_id)
        case "set_retention":
            _set_retention(state, command.set_retention, command.proposed_ns)
        case "drop_table":
            tables.drop_table(state, command.drop_table.table_id)
        case "change_user":
            users.change(state, command.change_user)
        case "create_query":
            with _noting_history(state, command.create_query.target, command.proposed_ns):
                queries.create(
                    state, queries.QueryCreation.from_proto(command.create_query), members, live
                )
        case "drop_query":
            queries.drop(state, command.drop_query.cq_id)
        case "revise_query":
            change = command.revise_query
            fields = [Column.from_proto(column) for column in change.new_fields]
            revision = Revision.from_proto(change.revision)
            queries.revise(state, change.cq_id, change.token, revision, fields)
        case "add_parts":
            drafts = [Table.from_proto(part) for part in command.add_parts.parts]
            derived.add_parts(state, command.add_parts.table_id, command.add_parts.token, drafts)
        case "adopt_target":
            queries.finish_adoption(state, command.adopt_target.copy_id)
        case "begin_restore":
            restoring.begin(state, command.begin_restore, members, live)
        case "finish_restore":
            restoring.finish(state, command.finish_restore, members)
        case "raise_hold":
            hold = command.raise_hold
            tables.raise_hold(state, hold.table_id, hold.table_version, hold.held_from)


@contextmanager
def _noting_history(state: ConfigState, table: catalog_pb2.Table, now_ns: int) -> Iterator[None]:
    """Records when the table's history began, if the rule in the block gives it a changelog."""
    last_old_id = state.last_id
    yield
    owner = state.tables.in_database(table.database)[table.name]
    parts.note_beginning(state, owner, last_old_id, now_ns)


def _set_retention(
    state: ConfigState, request: config_pb2.SetRetentionRequest, now_ns: int
) -> None:
    """Changes how long a table keeps its history, its rows, or both."""
    table, sets_history = state.table(request.table_id), True
    if request.ends_history:
        parts.end_history(state, table)
    elif request.HasField("changelog_retention_ms"):
        retention_ms = request.changelog_retention_ms or None
        state.put_table(replace(table, changelog_retention_ms=retention_ms))
    else:
        sets_history = False
    if request.HasField("retention") or not sets_history:
        tables.set_retention(state, table.id, Retention.from_proto(request.retention))
        parts.note_expiry(state, table, now_ns)
