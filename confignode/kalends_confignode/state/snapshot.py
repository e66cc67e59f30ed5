"""The whole state as one message, and back. The indexes are rebuilt, never stored."""

from collections.abc import Mapping

from kalends.errors import IncompatibleError
from kalends.v1.config_pb2 import SavedCatalog
from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigSnapshot
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_confignode.state.model import Query, State


def encode(state: State, answers: Mapping[str, ConfigAnswer]) -> bytes:
    message = ConfigSnapshot(
        format=state.cluster_version, catalog=state.catalog().to_proto(), last_id=state.last_id
    )
    for query in state.queries.values():
        message.queries.add(query=query.to_proto(), last_success_ns=query.last_success_ns)
    for request_id, answer in answers.items():
        message.answers.add(request_id=request_id, answer=answer)
    return message.SerializeToString()


def decode(data: bytes) -> tuple[State, dict[str, ConfigAnswer]]:
    message = ConfigSnapshot.FromString(data)
    if not ClusterVersion.FIRST <= message.format <= LATEST:
        raise IncompatibleError(
            f"The snapshot has format {message.format}, and this release reads up to {LATEST}. "
            "Upgrade this config node."
        )
    catalog = Catalog().updated(message.catalog)
    state = State(
        cluster_id=catalog.cluster_id,
        version=catalog.version,
        last_id=message.last_id,
        nodes=dict(catalog.nodes),
        databases=dict(catalog.databases),
        tables=dict(catalog.tables),
        users=dict(catalog.users),
        restoring=catalog.restoring,
        cluster_version=catalog.cluster_version,
        table_ids={name: {} for name in catalog.databases},
    )
    for table in state.tables.values():
        if not table.owner_id:
            state.table_ids[table.database][table.name] = table.id
    for stored in message.queries:
        state.queries.add(query_of(state, stored))
    # Copies, so that the answers do not keep the whole parsed snapshot in memory.
    answers = {
        kept.request_id: ConfigAnswer.FromString(kept.answer.SerializeToString())
        for kept in message.answers
    }
    return state, answers


def query_of(state: State, stored: ConfigSnapshot.Query | SavedCatalog.Query) -> Query:
    definition = ContinuousQuery.from_proto(stored.query.definition)
    return Query(
        definition=definition,
        precision=state.databases[definition.database].precision,
        token=stored.query.token,
        next_index=stored.query.next_index,
        target_id=stored.query.target_id,
        source_ids=tuple(stored.query.source_ids),
        source_widths=tuple(stored.query.source_widths),
        source_offsets=dict(stored.query.source_offsets),
        last_success_ns=stored.last_success_ns if stored.HasField("last_success_ns") else None,
    )
