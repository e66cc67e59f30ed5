"""Builds definitions and commands, and applies them to a real state machine."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from kalends.errors import BY_CODE
from kalends.v1.config_pb2 import ReviseContinuousQueryRequest
from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigCommand
from kalends_common.calendar import Precision, parse_duration
from kalends_common.catalog.catalog import Database, Node, Role
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.kinds import HiddenPart
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import DOUBLE, TIMESTAMP
from kalends_common.catalog.versions import LATEST
from kalends_common.cluster.member import MAX_DURATION_ENCODING
from kalends_confignode.state import machine
from kalends_confignode.state.progress import Advance, AdvanceResult

SECOND = 10**9
HOUR = 3_600 * SECOND
DAY = 24 * HOUR


def instant(text):
    """RFC 3339, to nanoseconds."""
    since = datetime.fromisoformat(text) - datetime(1970, 1, 1, tzinfo=UTC)
    return since // timedelta(microseconds=1) * 1_000


def node(name, role, encoding=MAX_DURATION_ENCODING, store_id="", address="127.0.0.1:1"):
    return Node(name, role, address, "0.1.0", "2026a", encoding, store_id)


def table(name, database="public", columns=None):
    columns = columns or (Column(TIME, TIMESTAMP), Column("v", DOUBLE))
    return Table(database, name, columns, shard_duration=7 * DAY)


def definition(name, every="1mo", start=None, end="0s", precision=Precision.NS, **rest):
    durations = (parse_duration(text, precision) for text in (every, start or every, end))
    return ContinuousQuery(rest.pop("database", "public"), name, *durations, **rest)


def part(draft, role, copied_table_id=0):
    """Returns the table as a part to ask for. Config nodes give it its true owner."""
    return replace(draft, kind=HiddenPart(1, "", 0, role, copied_table_id))


def revising(cq_id, token, source_ids, fields=(), body="SELECT"):
    """Returns a request to give a query a new body from its occurrence 5 on."""
    return ReviseContinuousQueryRequest(
        cq_id=cq_id,
        token=token,
        revision={"first_index": 5, "query_body": body, "source_ids": source_ids},
        new_fields=[column.to_proto() for column in fields],
    )


class Log:
    """A one-member cluster without Raft. It starts with a datanode and the table `raw`."""

    def __init__(self, datanodes=("data-1",), cluster_version=LATEST):
        self.machine = machine.ConfigMachine()
        self.members = frozenset({"config-1"})
        self.entries = []
        self.apply(format=cluster_version, found_cluster={"cluster_id": "ours"})
        self.register(node("config-1", Role.CONFIGNODE))
        for name in datanodes:
            self.register(node(name, Role.DATANODE, store_id="first"))
        if datanodes:
            self.create_table(table("raw"))

    @property
    def state(self):
        return self.machine.state

    def apply(self, **fields):
        return self.apply_command(ConfigCommand(**fields))

    def apply_command(self, command):
        entry = machine.encode(command)
        self.entries.append((entry, self.members))
        answer = ConfigAnswer.FromString(self.machine.apply(entry, self.members))
        if answer.error_code:
            raise BY_CODE[answer.error_code](answer.error_message)
        return answer

    def register(self, node, cluster_id=""):
        request = {"node": node.to_proto(), "cluster_id": cluster_id}
        return self.apply(register_node=request | {"readable_cluster_version": LATEST})

    def create_database(self, name, **options):
        self.apply(create_database={"database": Database(name, **options).to_proto()})

    def create_table(self, table, live=()):
        self.apply(create_table={"table": table.to_proto()}, live_datanodes=live)
        return self.table(table.name, table.database)

    def table(self, name, database="public"):
        return self.state.tables.in_database(database).get(name)

    def creation(self, definition, into=None, sources=("raw",), first_index=0):
        """As a leader would stamp it, with what a frontend would say of the tables now."""
        database, into = definition.database, into or f"{definition.name}_out"
        return ConfigCommand.CreateQuery(
            definition=definition.to_proto(),
            database_id=self.state.databases[database].id,
            first_index=first_index,
            target=(self.table(into, database) or table(into, database)).to_proto(),
            source_ids=[self.table(source, database).id for source in sources],
        )

    def create_query(self, definition, **options):
        self.apply(create_query=self.creation(definition, **options))
        return self.state.queries[definition.id]

    def drop_query(self, name):
        self.apply(drop_query={"cq_id": f"public.{name}"})

    def add_parts(self, owner_name, *parts):
        owner = self.table(owner_name)
        drafts = [each.to_proto() for each in parts]
        self.apply(add_parts={"table_id": owner.id, "token": owner.writer_token, "parts": drafts})

    def advance(self, advance: Advance):
        (result,) = self.apply_command(machine.advance_command([advance])).advance_results
        return AdvanceResult(result)
