"""The PostgreSQL wire protocol, version 3.0.

`server` accepts connections, `handshake` lets one in, and `connection` answers its `messages` with
`answers`. `runner` keeps its prepared statements and portals. A `statement` is one of the session's
own `commands`, a query of the `catalog`, or Kalends SQL, and `session` runs all three. `parameters`
and `rows` convert the values.
"""

from kalends_frontend.api.postgres.server import PgServer
from kalends_frontend.api.postgres.session import PgServices

__all__ = ["PgServer", "PgServices"]
