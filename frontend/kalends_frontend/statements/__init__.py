"""Carries out each kind of statement.

`dispatch` is the way in. It parses through `plan_cache`, checks `privileges`, and calls the handler
of the statement's kind: in `selects`, `inserts`, `deletes`, `explain`, `administration` or `ddl`. A
handler takes the request, the binder's context and the statement's syntax tree.
"""

from kalends_frontend.statements.dispatch import Statements

__all__ = ["Statements"]
