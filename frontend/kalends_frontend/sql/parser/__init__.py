"""A recursive-descent parser. It accepts only what the binder understands.

`tokens` cuts the text up, and `base` steps through the tokens. Each part of the grammar is a
subclass of the one before: `expressions`, `queries`, `statements`. `tables` and `users` hold the
grammar of those statements as plain functions. A method or function that is named for a part of the
grammar consumes that part, and returns its node.
"""

from kalends_frontend.sql.parser.statements import parse

__all__ = ["parse"]
