"""The only way that a continuous query's progress moves: a compare-and-set of its next occurrence.

The command must also carry the query's token, so one from a dropped query changes nothing.
"""

import enum
from dataclasses import dataclass, replace
from typing import Self

from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigCommand
from kalends_confignode.state.model import QueryRecords


@dataclass(frozen=True, slots=True)
class Advance:
    """A request to move a query's next occurrence from the index `expected` to `target`."""

    cq_id: str
    token: int
    expected: int
    target: int
    succeeded_ns: int
    """When the occurrence `expected` succeeded, in nanoseconds since 1970."""

    def to_proto(self) -> ConfigCommand.Advance:
        return ConfigCommand.Advance(
            cq_id=self.cq_id,
            token=self.token,
            expected=self.expected,
            target=self.target,
            succeeded_ns=self.succeeded_ns,
        )

    @classmethod
    def from_proto(cls, message: ConfigCommand.Advance) -> Self:
        return cls(
            message.cq_id, message.token, message.expected, message.target, message.succeeded_ns
        )


class AdvanceResult(enum.Enum):
    """What became of an `Advance`. Every result but ADVANCED leaves the query as it was."""

    ADVANCED = ConfigAnswer.ADVANCED
    MISSING = ConfigAnswer.MISSING
    """The query has been dropped."""
    FENCED = ConfigAnswer.FENCED
    """The query has been dropped, and another has been created under its name."""
    STALE = ConfigAnswer.STALE
    """The query is past the expected occurrence already."""
    INCONSISTENT = ConfigAnswer.INCONSISTENT
    """The query has not reached the expected occurrence."""


def advance(queries: QueryRecords, command: Advance) -> AdvanceResult:
    """Moves a query on, if it still has the command's token and is at the expected occurrence."""
    query = queries.get(command.cq_id)
    if query is None:
        return AdvanceResult.MISSING
    if query.token != command.token:
        return AdvanceResult.FENCED
    if query.next_index > command.expected:
        return AdvanceResult.STALE
    if query.next_index < command.expected:
        return AdvanceResult.INCONSISTENT
    queries.update(replace(query, next_index=command.target, last_success_ns=command.succeeded_ns))
    return AdvanceResult.ADVANCED
