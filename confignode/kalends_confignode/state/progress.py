"""The only way that a query's progress moves: a compare-and-set, fenced by the query's token."""

import enum
from dataclasses import dataclass, replace
from typing import Self

from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigCommand
from kalends_confignode.state.model import Queries


@dataclass(frozen=True, slots=True)
class Advance:
    cq_id: str
    token: int
    expected: int
    target: int
    succeeded_ns: int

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


class Result(enum.Enum):
    ADVANCED = ConfigAnswer.ADVANCED
    MISSING = ConfigAnswer.MISSING
    FENCED = ConfigAnswer.FENCED
    STALE = ConfigAnswer.STALE
    INCONSISTENT = ConfigAnswer.INCONSISTENT


def advance(queries: Queries, command: Advance) -> Result:
    query = queries.get(command.cq_id)
    if query is None:
        return Result.MISSING
    if query.token != command.token:
        return Result.FENCED
    if query.next_index > command.expected:
        return Result.STALE
    if query.next_index < command.expected:
        return Result.INCONSISTENT
    queries.update(replace(query, next_index=command.target, last_success_ns=command.succeeded_ns))
    return Result.ADVANCED
