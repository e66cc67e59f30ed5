"""Encodes the whole state as one message, and decodes it. Indexes are rebuilt, never stored."""

from collections.abc import Mapping

from kalends.errors import IncompatibleError
from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigSnapshot
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_confignode.state.model import CatalogHistory, ConfigState, QueryRecord


def encode(state: ConfigState, answers: Mapping[str, ConfigAnswer]) -> bytes:
    """Returns a snapshot of the state, and of the remembered answers by request id."""
    message = ConfigSnapshot(
        format=state.cluster_version, catalog=state.catalog().to_proto(), last_id=state.last_id
    )
    for query in state.queries.values():
        message.queries.add(query=query.to_proto(), last_success_ns=query.last_success_ns)
    for request_id, answer in answers.items():
        message.answers.add(request_id=request_id, answer=answer)
    return message.SerializeToString()


def decode(data: bytes) -> tuple[ConfigState, dict[str, ConfigAnswer]]:
    """Returns the state that a snapshot holds, and its remembered answers by request id."""
    message = ConfigSnapshot.FromString(data)
    if not ClusterVersion.FIRST <= message.format <= LATEST:
        raise IncompatibleError(
            f"The snapshot has format {message.format}, and this release reads up to {LATEST}. "
            "Upgrade this config node."
        )
    catalog = Catalog.from_proto(message.catalog)
    state = ConfigState(
        cluster_id=catalog.cluster_id,
        version=catalog.version,
        last_id=message.last_id,
        nodes=catalog.nodes,
        databases=catalog.databases,
        tables=catalog.tables,
        users=catalog.users,
        restoring=catalog.restoring,
        cluster_version=catalog.cluster_version,
        history=CatalogHistory(first_version=catalog.version),
    )
    for stored in message.queries:
        state.queries.add(QueryRecord.from_proto(stored, state.databases))
    # The answers are copied, so that they do not keep the whole parsed snapshot in memory.
    answers = {
        kept.request_id: ConfigAnswer.FromString(kept.answer.SerializeToString())
        for kept in message.answers
    }
    return state, answers
