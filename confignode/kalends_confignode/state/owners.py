"""Who owns each continuous query and dynamic table. One runs with its owner's rights.

An owner is stored by name, so no user may be dropped who owns one, and none may inherit one.
"""

from dataclasses import replace

from kalends.errors import NotFoundError, SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.continuous import cq_id
from kalends_common.catalog.schema import Table
from kalends_common.catalog.users import DROPPED_PREFIX
from kalends_confignode.state.model import State

_MAX_NAMED = 20


def owned_by(state: State, name: str) -> list[Table]:
    """Returns the tables that this user's continuous queries and dynamic tables write."""
    targets = (q.target_id for q in state.queries.values() if q.definition.username == name)
    dynamic = [t for t in state.tables.values() if t.dynamic and t.dynamic.creator == name]
    return [state.tables[id_] for id_ in targets] + dynamic


def check_owns_nothing(state: State, name: str) -> None:
    if owned := owned_by(state, name):
        raise SemanticError(
            f"The user {names.quote(name)} owns what would then stop running. Drop these first, or "
            "give them away with ALTER CONTINUOUS QUERY name OWNER TO user, or ALTER DYNAMIC TABLE "
            f"name OWNER TO user: {_listed(owned)}."
        )


def check_inherits_nothing(state: State, name: str) -> None:
    """For as long as the cluster version does not let `disinherit` run."""
    if owned := owned_by(state, name):
        raise SemanticError(
            f"A new user {names.quote(name)} would take over what a dropped one left behind. "
            f"Choose another name, upgrade every node, or drop these first: {_listed(owned)}."
        )


def disinherit(state: State, name: str) -> None:
    """Keeps what a dropped user left behind from a new user of that name."""
    for table in owned_by(state, name):
        give(state, table.id, DROPPED_PREFIX + name)


def give(state: State, table_id: int, name: str) -> None:
    table = state.table(table_id)
    query = state.queries.get(cq_id(table.database, table.writer))
    if table.dynamic:
        state.put_table(replace(table, dynamic=replace(table.dynamic, creator=name)))
    elif query and query.target_id == table_id:
        state.queries.update(replace(query, definition=replace(query.definition, username=name)))
        state.version += 1
    else:
        raise NotFoundError(
            f"No continuous query writes {names.quote(table.name)}. SHOW CQS lists them."
        )


def _listed(tables: list[Table]) -> str:
    named = sorted(
        f"{'dynamic table' if table.dynamic else 'continuous query'} "
        f"{names.quote(table.writer)} in {names.quote(table.database)}"
        for table in tables
    )
    rest = len(named) - _MAX_NAMED
    return ", ".join(named[:_MAX_NAMED]) + (f", and {rest:,} more" if rest > 0 else "")
