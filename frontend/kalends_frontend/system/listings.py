"""The rows of `system.users`, `system.grants` and `system.tokens`, which hold no hash."""

from collections.abc import Iterator
from typing import Any

from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP
from kalends_common.catalog.users import EVERY_DATABASE
from kalends_frontend.cluster.cluster import Cluster
from kalends_frontend.sql.binder import Context

USERS = {"name": STRING, "is_administrator": BOOLEAN, "has_password": BOOLEAN, "tokens": BIGINT}
GRANTS = {"user": STRING, "database": STRING, "privilege": STRING}
TOKENS = {"id": STRING, "user": STRING, "created": TIMESTAMP, "expires": TIMESTAMP}


def users(cluster: Cluster, context: Context) -> Iterator[tuple[Any, ...]]:
    for user in cluster.member.refresh().users.values():
        yield user.name, user.is_administrator, user.verifier is not None, len(user.tokens)


def grants(cluster: Cluster, context: Context) -> Iterator[tuple[Any, ...]]:
    catalog = cluster.member.refresh()
    names = {EVERY_DATABASE: "*"} | {each.id: each.name for each in catalog.databases.values()}
    for user in catalog.users.values():
        for database_id in user.grants.keys() & names.keys():
            for right in user.grants[database_id]:
                yield user.name, names[database_id], right.name


def tokens(cluster: Cluster, context: Context) -> Iterator[tuple[Any, ...]]:
    for user in cluster.member.refresh().users.values():
        for token in user.tokens.values():
            expires = token.expires_ns and context.calendar.from_nanos(token.expires_ns)
            yield token.id, user.name, context.calendar.from_nanos(token.created_ns), expires
