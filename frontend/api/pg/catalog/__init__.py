"""`pg_catalog` and `information_schema`, for the clients that read them.

Their queries are in PostgreSQL's dialect, and differ from version to version. So `grammar` parses
them, and `queries`, `joins` and `expressions` interpret them over the rows that `tables` makes from
what the user may see. No part of one reaches the engine.
"""

from frontend.api.pg.catalog.grammar import parse
from frontend.api.pg.catalog.queries import prepare
from frontend.api.pg.catalog.view import View

__all__ = ["View", "parse", "prepare"]
