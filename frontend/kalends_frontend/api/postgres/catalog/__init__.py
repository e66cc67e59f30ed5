"""`pg_catalog` and `information_schema`, for the clients that read them.

Their queries are in PostgreSQL's dialect, and differ from version to version. So `grammar` parses
them, and `queries`, `joins` and `expressions` interpret them over the rows that `tables` makes from
what the user may see. No part of one reaches the engine.
"""

from kalends_frontend.api.postgres.catalog.grammar import parse
from kalends_frontend.api.postgres.catalog.queries import prepare
from kalends_frontend.api.postgres.catalog.view import View

__all__ = ["View", "parse", "prepare"]
