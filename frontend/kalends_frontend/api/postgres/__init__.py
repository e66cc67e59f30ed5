"""The PostgreSQL wire protocol, version 3.0.

`server` accepts clients, and `connection` answers their messages, whose bytes are the business of
`protocol`. `portals` keeps a connection's prepared statements and cursors. A `statement` is one of
the session's own `commands`, a query of the `catalog`, or Kalends SQL, and `session` runs all
three, with its `variables` and its `transaction`. `describing` finds a statement's types before it
runs.
"""

from kalends_frontend.api.postgres.server import PgServer
from kalends_frontend.api.postgres.session import PgServices

__all__ = ["PgServer", "PgServices"]
