"""Transaction blocks, for the drivers that send BEGIN without being asked to.

Each write is final when it is acknowledged, even within a block. A block only counts its writes, so
that a ROLLBACK after one fails, rather than let the client believe that it was undone.
"""

from typing import NamedTuple

from kalends.errors import LimitError
from kalends_common.catalog import names
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.variables import SessionVariables

_MAX_SAVEPOINTS = 1_000


class RollbackPoint(NamedTuple):
    """The state at BEGIN or at a savepoint, which a rollback returns to."""

    name: str
    writes: int
    variables: SessionVariables
    committed_variables: SessionVariables


class TransactionBlock:
    """The state between BEGIN and COMMIT or ROLLBACK.

    In each method, `writes` is how many writes the session has made so far.
    """

    def __init__(self, variables: SessionVariables, writes: int) -> None:
        self.start = RollbackPoint("", writes, variables, variables)
        self.committed_variables = variables
        """The variables that will hold after COMMIT: all that was SET, except with LOCAL."""
        self.is_read_only = variables.is_read_only
        self.has_failed = False
        self._savepoints: list[RollbackPoint] = []

    def save(self, name: str, variables: SessionVariables, writes: int) -> None:
        if len(self._savepoints) >= _MAX_SAVEPOINTS:
            raise LimitError(
                f"A transaction has at most {_MAX_SAVEPOINTS:,} savepoints. COMMIT it."
            )
        self._savepoints.append(RollbackPoint(name, writes, variables, self.committed_variables))

    def release(self, name: str) -> None:
        del self._savepoints[self._position(name) :]

    def return_to(self, name: str, writes: int) -> SessionVariables:
        """Rolls back to a savepoint, and returns the variables as they were there."""
        position = self._position(name)
        savepoint = self._savepoints[position]
        refuse_to_undo(writes - savepoint.writes, f"the savepoint {names.quote(name)}")
        del self._savepoints[position + 1 :]
        self.has_failed, self.committed_variables = False, savepoint.committed_variables
        return savepoint.variables

    def _position(self, name: str) -> int:
        for position in reversed(range(len(self._savepoints))):
            if self._savepoints[position].name == name:
                return position
        problem = f"There is no savepoint {names.quote(name)}. Make it with SAVEPOINT."
        raise PgError(SqlState.NO_SAVEPOINT, problem)


def refuse_to_undo(writes: int, since: str) -> None:
    """Raises `PgError` unless `writes`, the number that a rollback would have to undo, is 0.

    `since` is what the error calls the point to return to, such as `BEGIN`.
    """
    if writes:
        raise PgError(
            SqlState.NOT_SUPPORTED,
            f"Nothing was rolled back: {describe_writes(writes)} since {since} took effect at "
            "once, as every write to Kalends does. To take rows back, DELETE them or write them "
            "again.",
        )


def describe_writes(writes: int) -> str:
    return "1 write" if writes == 1 else f"{writes:,} writes"
