"""Transaction blocks, for the drivers that open one unasked.

Each write is final when it is acknowledged. A block only counts its writes, so that a rollback
which would have to undo one fails, and never passes for having done so.
"""

from typing import NamedTuple

from kalends.errors import LimitError
from kalends_common.catalog import names
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.variables import SessionVariables

_MAX_SAVEPOINTS = 1_000


class RollbackPoint(NamedTuple):
    """A point that the block can be asked to go back to."""

    name: str
    writes: int
    variables: SessionVariables
    lasting: SessionVariables


class TransactionBlock:
    def __init__(self, variables: SessionVariables, writes: int) -> None:
        """Here and below, `writes` is how many the session has made so far."""
        self.start = RollbackPoint("", writes, variables, variables)
        self.lasting = variables
        """What holds after COMMIT: all that was SET, but not with LOCAL."""
        self.is_read_only = variables.is_read_only
        self.has_failed = False
        self._marks: list[RollbackPoint] = []

    def save(self, name: str, variables: SessionVariables, writes: int) -> None:
        if len(self._marks) >= _MAX_SAVEPOINTS:
            raise LimitError(
                f"A transaction has at most {_MAX_SAVEPOINTS:,} savepoints. COMMIT it."
            )
        self._marks.append(RollbackPoint(name, writes, variables, self.lasting))

    def release(self, name: str) -> None:
        del self._marks[self._position(name) :]

    def return_to(self, name: str, writes: int) -> SessionVariables:
        position = self._position(name)
        mark = self._marks[position]
        refuse_to_undo(writes - mark.writes, f"the savepoint {names.quote(name)}")
        del self._marks[position + 1 :]
        self.has_failed, self.lasting = False, mark.lasting
        return mark.variables

    def _position(self, name: str) -> int:
        for position in reversed(range(len(self._marks))):
            if self._marks[position].name == name:
                return position
        problem = f"There is no savepoint {names.quote(name)}. Make it with SAVEPOINT."
        raise PgError(SqlState.NO_SAVEPOINT, problem)


def refuse_to_undo(writes: int, since: str) -> None:
    if writes:
        raise PgError(
            SqlState.NOT_SUPPORTED,
            f"Nothing was rolled back: {count_of(writes)} since {since} took effect at once, as "
            "every write to Kalends does. To take rows back, DELETE them or write them again.",
        )


def count_of(writes: int) -> str:
    return "1 write" if writes == 1 else f"{writes:,} writes"
