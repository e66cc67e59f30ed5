"""A recursive-descent parser. It accepts only what the binder understands, and keeps places."""

from kalends_frontend.sql.parser.statements import parse

__all__ = ["parse"]
