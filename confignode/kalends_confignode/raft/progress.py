"""What a leader knows of its followers during one term.

Each follower has at most one request in flight, and a reply counts only for the very request
that it answers. So nothing is reordered or counted twice, whatever the network does.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from kalends_confignode.raft.messages import AppendEntries, RaftReply, RaftRequest, RaftSnapshot

HEARTBEAT_S = 0.2
"""A leader sends each follower a request at least this often."""
STEP_DOWN_S = 2.5
"""A leader that has not heard from a majority for this long stops leading."""


def is_majority(names: Collection[str], members: Collection[str]) -> bool:
    """Returns whether `names` includes more than half of `members`."""
    return 2 * sum(name in names for name in members) > len(members)


@dataclass
class FollowerProgress:
    """How much of the leader's log one follower holds, and when it last answered."""

    next_position: int
    """The next request sends the log from this position on."""
    answered_at_s: float
    matched: int = 0
    """The follower's log is known to equal the leader's up to this position."""
    in_flight: RaftRequest | None = None
    reachable: bool = True
    sent_at_s: float = -math.inf
    sent_round: int = 0
    """The last request to the follower was sent in this round. See `Leadership.start_round`."""
    answered_round: int = 0


class Leadership:
    """The state that a member keeps while it leads, and drops when it steps down."""

    def __init__(self, name: str, term: int, first_position: int) -> None:
        self.name = name
        self.term = term
        self.first_position = first_position
        self.followers: dict[str, FollowerProgress] = {}
        self.learner: tuple[str, str] | None = None
        """This is the name and address of a node that gets the log before it is made a member."""
        self.transferee = ""
        """The name of the follower that is being asked to take over as leader, or "" if none is.

        Meanwhile the log must not grow.
        """
        self._round = 0

    def track(self, members: Collection[str], last_position: int, now_s: float) -> None:
        """Makes `followers` hold one entry for each other member, and one for the `learner`."""
        names = [*members, self.learner[0]] if self.learner else members
        self.followers = {
            name: self.followers.get(name) or FollowerProgress(last_position + 1, now_s)
            for name in names
            if name != self.name
        }

    def add_learner(self, name: str, address: str) -> None:
        self.learner = name, address
        # What is known under this name was learned at another address.
        self.followers.pop(name, None)

    def start_round(self) -> int:
        """Has a new request sent to every follower, and returns the number of that round.

        A follower that answers in the round was still following after this call, which is how a
        read proves that it is not stale.
        """
        self._round += 1
        return self._round

    def answered(self, round_number: int) -> set[str]:
        """Returns the leader and the followers that have answered in that round or since."""
        followers = self.followers.items()
        return {self.name} | {name for name, f in followers if f.answered_round >= round_number}

    def holds(self, name: str, position: int) -> bool:
        """Returns whether the named follower is known to hold the log up to `position`."""
        return name in self.followers and self.followers[name].matched >= position

    def has_lost_majority(self, members: Collection[str], now_s: float) -> bool:
        """Returns whether fewer than a majority have answered within `STEP_DOWN_S`."""
        followers = self.followers.items()
        recent = {name for name, f in followers if now_s - f.answered_at_s < STEP_DOWN_S}
        return not is_majority(recent | {self.name}, members)

    def due(self, last_position: int, now_s: float) -> Iterator[tuple[str, FollowerProgress]]:
        """Yields the followers to send to now: those that are behind, or are due a heartbeat."""
        for name, follower in self.followers.items():
            behind = follower.next_position <= last_position or follower.sent_round < self._round
            idle = now_s >= follower.sent_at_s + HEARTBEAT_S
            if follower.in_flight is None and (idle or (behind and follower.reachable)):
                yield name, follower

    def next_heartbeat_s(self, now_s: float) -> float:
        waiting = (f.sent_at_s for f in self.followers.values() if f.in_flight is None)
        return min(waiting, default=now_s) + HEARTBEAT_S

    def note_sent(self, request: RaftRequest, now_s: float) -> None:
        follower = self.followers[request.recipient]
        follower.in_flight, follower.sent_at_s, follower.sent_round = request, now_s, self._round

    def note_reply(self, request: RaftRequest, reply: RaftReply | None, now_s: float) -> None:
        """Updates a follower's progress from its reply, which is None if the request failed."""
        follower = self.followers.get(request.recipient)
        if follower is None or follower.in_flight is not request:
            return
        follower.in_flight, follower.reachable = None, reply is not None
        if reply is None:
            return
        follower.answered_at_s, follower.answered_round = now_s, follower.sent_round
        match request.body:
            case AppendEntries(previous_position=previous) if not reply.accepted:
                # Every log has the same first entry.
                follower.next_position = max(2, min(reply.next_position, previous))
                return
            case AppendEntries(previous_position=previous, entries=entries):
                follower.matched = previous + len(entries)
            case RaftSnapshot(position=position):
                follower.matched = position
        follower.next_position = follower.matched + 1
