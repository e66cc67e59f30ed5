"""An entry in a table of scalar functions, and the cluster versions that newer functions need."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from kalends.errors import SemanticError
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.plan.expressions import Expression
from kalends_frontend.sql.syntax import FunctionCall

ADDED_IN: dict[str, ClusterVersion] = {}
"""The cluster version that a newly added function needs, by the function's name.

If version 2 brought `initcap`, its entry would be `"initcap": ClusterVersion.DECLARED_KEYS`, and
each synonym would have an entry too. Below that version a call is refused, since an older node
could be sent it in a fragment or a stored query.
"""

ANY_NUMBER = sys.maxsize


class ScalarFunction(NamedTuple):
    """A scalar function's binding function, and how many arguments a call may have."""

    bind: Callable[..., Expression]
    """The binding function, which checks a call and returns the expression that computes it.

    It takes an `OperandBinder`, the function's name, and a syntax node for each argument.
    """
    least_arguments: int
    most_arguments: int


def check_count(call: FunctionCall, least: int, most: int) -> None:
    """Refuses a call with too few or too many arguments."""
    given = len(call.arguments)
    if least <= given <= most:
        return
    if least == most:
        bound = str(least)
    elif given < least:
        bound = f"at least {least}"
    else:
        bound = f"up to {most}"
    raise SemanticError(f"{call.name} takes {bound} arguments, not {given}. Check the call.")
