"""A cluster with users, and ways to call it as one of them."""

import base64
import http.client
import uuid
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple

from kalends_cli.addresses import Address
from tests.cluster.harness import TIMEOUT_S, Database

ADMIN_PASSWORD = "the administrator's password"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str


def request(address, method, target, body=None, tls=None, **headers):
    """Header names are written with underscores."""
    where = Address.parse(address)
    if tls:
        connection = http.client.HTTPSConnection(*where, timeout=TIMEOUT_S, context=tls)
    else:
        connection = http.client.HTTPConnection(*where, timeout=TIMEOUT_S)
    with closing(connection):
        sent = {name.replace("_", "-"): value for name, value in headers.items() if value}
        connection.request(method, target, body, sent)
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read().decode(errors="replace"))


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def unique(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:8]}"


@dataclass(frozen=True)
class Account:
    name: str
    password: str
    token: str
    db: Database
    """Signed in with the password."""

    @property
    def with_token(self):
        return replace(self.db, authorization=f"Bearer {self.token}")


def administrator(http_address):
    return Database(http_address, "public", basic("admin", ADMIN_PASSWORD))


def account(admin, *grants):
    """A new user in `admin`'s database. A grant is `READ`, or `READ ON other`."""
    name, password = unique("user"), unique("pässword:")
    admin.sql(f"CREATE USER {name} PASSWORD '{password}'")
    for grant in grants:
        where = "" if " ON " in grant else f"ON {admin.name}"
        admin.sql(f"GRANT {grant} {where} TO {name}")
    ((token,),) = admin.sql(f"CREATE TOKEN FOR {name}")
    return Account(name, password, token, replace(admin, authorization=basic(name, password)))
