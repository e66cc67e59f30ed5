"""One member's rules: events go in, and requests and committed entries come out.

It has no clock, socket or thread. Nothing comes out until the journal that it reflects is synced.
"""

import math
import random
from dataclasses import dataclass, field

from kalends.errors import BusyError, DataError, IncompatibleError
from kalends_confignode.raft import wire
from kalends_confignode.raft.journal import Journal
from kalends_confignode.raft.leadership import HEARTBEAT_S, Leadership, is_majority
from kalends_confignode.raft.library import Library
from kalends_confignode.raft.messages import (
    Append,
    Body,
    Canvass,
    Entry,
    Kind,
    Members,
    Reply,
    Request,
    Snapshot,
    TakeOver,
    Vote,
)

# How long a member waits before it canvasses: a random time in one of these ranges.
_AFTER_LEADER_S = (1.0, 1.8)
_AFTER_VOTE_S = (0.5, 1.5)
_AFTER_CANVASS_S = (0.1, 0.4)

# A member that heard from its leader this recently backs nobody else.
_LOYALTY_S = _AFTER_LEADER_S[0] - HEARTBEAT_S


@dataclass
class Output:
    requests: list[Request] = field(default_factory=list)
    committed: list[Entry | Snapshot] = field(default_factory=list)
    """To be applied or restored, in this order."""


@dataclass
class _Poll:
    """A canvass or an election that this member has called."""

    body: Canvass | Vote
    term: int
    backers: set[str]

    def asked(self, request: Request) -> bool:
        return (request.term, request.body) == (self.term, self.body)


class Replica:
    def __init__(self, journal: Journal, chance: random.Random, now_s: float) -> None:
        self.journal = journal
        self.leadership: Leadership | None = None
        self._name = journal.name
        self._library = Library(journal)
        self._chance = chance
        self._output = Output()
        self._released = self._library.committed
        self._poll: _Poll | None = None
        self._heard_leader_at_s = -math.inf
        self._canvass_at_s = now_s
        if len(journal.members) > 1:
            self._wait(_AFTER_CANVASS_S, now_s)

    @property
    def leader(self) -> str:
        return self._library.leader

    @property
    def committed(self) -> int:
        return self._library.committed

    def wake_at_s(self, now_s: float) -> float:
        """When to call `advance` if nothing else happens."""
        return self.leadership.next_heartbeat_s(now_s) if self.leadership else self._canvass_at_s

    def advance(self, now_s: float) -> Output:
        """Acts on the time, and on all that has happened since the last call."""
        if self.leadership is None and now_s >= self._canvass_at_s:
            self._canvass(now_s)
        if self.leadership is not None:
            self._lead(self.leadership, now_s)
        self.journal.sync()
        self._output.committed += self.journal.between(self._released, self.committed)
        self._released = self.committed
        output, self._output = self._output, Output()
        return output

    def stall(self, now_s: float) -> None:
        """Its journal cannot be synced, so it leaves the lead to any member that can take it."""
        if self._others():
            self._step_down(self.journal.term)
            self._wait(_AFTER_LEADER_S, now_s)

    def propose(self, command: bytes) -> Entry:
        """Leader only."""
        self._library.append(Kind.COMMAND.value + command)
        return self.journal.last

    def propose_members(self, members: Members) -> Entry:
        """Leader only. They differ from the present ones by one member, who is not the leader."""
        if not self.members_are_settled():
            raise BusyError("Another change of config nodes is under way. Try again shortly.")
        self._library.append(wire.encode_members(members))
        return self.journal.last

    def members_are_settled(self) -> bool:
        """Two changes at once, even from two terms, could leave majorities that share nobody."""
        return self.leadership is not None and self.committed >= max(
            self.leadership.first_position, self.journal.members_position
        )

    def compact(self, snapshot: Snapshot, keep: int) -> None:
        """Stores a snapshot of this member's own machine, unless a leader's has overtaken it."""
        if self.journal.snapshot is None or self.journal.snapshot.position < snapshot.position:
            self.journal.store(snapshot, keep)

    def check(self, request: Request) -> None:
        """Refuses a request that `receive` must not be given."""
        if request.recipient != self._name:
            raise IncompatibleError(
                f"This is the config node {self._name!r}, not {request.recipient!r}. "
                "Check the names and addresses of the peers."
            )
        if self.journal.group not in ("", request.group):
            raise IncompatibleError(
                f"The config nodes {self._name!r} and {request.sender!r} were founded with "
                "different peers. A node that joins needs an empty directory, and must not be "
                "among its own peers."
            )
        if request.term >= self.journal.term and self._contradicts(request):
            raise DataError(f"The Raft message contradicts what {self._name!r} knows for certain.")

    def receive(self, request: Request, now_s: float) -> Reply:
        accepted, next_position = False, 0
        if request.term >= self.journal.term:
            match request.body:
                case Canvass() as canvass:
                    accepted = self._would_vote(canvass, now_s)
                case Vote() as vote:
                    accepted = self._vote(request, vote, now_s)
                case Append() as append:
                    self._follow(request, now_s)
                    accepted, next_position = self._append(request, append)
                case Snapshot() as snapshot:
                    self._follow(request, now_s)
                    self._install(snapshot)
                    accepted, next_position = True, snapshot.position + 1
                case TakeOver():
                    self._follow(request, now_s)
                    if accepted := self._name in self.journal.members:
                        self._campaign(now_s)
        self.journal.sync()
        return Reply(self.journal.term, accepted, next_position)

    def note_reply(self, request: Request, reply: Reply | None, now_s: float) -> None:
        """`reply` is None if the request failed, in which case it may still have arrived."""
        poll = self._poll
        if reply is not None and reply.term > self.journal.term:
            self._step_down(reply.term)
            self._wait(_AFTER_VOTE_S, now_s)
        elif self.leadership is not None:
            self.leadership.note_reply(request, reply, now_s)
        elif reply and reply.accepted and poll and poll.asked(request):
            self._count(poll, request.recipient, now_s)

    # Following

    def _contradicts(self, request: Request) -> bool:
        """Whether it claims this member's own term, or would replace a committed entry."""
        match request.body:
            case Append(position, term, entries):
                claims = [(position, term), *((entry.position, entry.term) for entry in entries)]
            case Snapshot(position, term):
                claims = [(position, term)]
            case TakeOver():
                claims = []
            case Canvass() | Vote():
                return False
        return (self.leadership is not None and request.term == self.journal.term) or any(
            position <= self.committed and not self.journal.holds(position, term)
            for position, term in claims
        )

    def _follow(self, request: Request, now_s: float) -> None:
        if not self.journal.group:
            self.journal.join(request.group)
        self._step_down(request.term)
        self._library.follow(request.sender, request.term)
        self._heard_leader_at_s = now_s
        self._wait(_AFTER_LEADER_S, now_s)

    def _append(self, request: Request, append: Append) -> tuple[bool, int]:
        journal = self.journal
        if append.previous_position > journal.last.position:
            return False, journal.last.position + 1
        if not journal.holds(append.previous_position, append.previous_term):
            return False, self.committed + 1
        # The library cuts the log wherever an append starts, so it sees only what is new.
        if new := [e for e in append.entries if not journal.holds(e.position, e.term)]:
            previous = journal.entry(new[0].position - 1)
            self._library.replace_after(request.sender, request.term, previous, new)
        # Entries past these may be an earlier leader's, whatever this one has committed.
        matched = append.previous_position + len(append.entries)
        self._library.commit(min(append.committed, matched))
        return True, matched + 1

    def _install(self, snapshot: Snapshot) -> None:
        # If the log reaches that far, it may hold acknowledged entries past the snapshot.
        if not self.journal.holds(snapshot.position, snapshot.term):
            self.journal.store(snapshot)
            self._output.committed.append(snapshot)
            self._released = snapshot.position
        self._library.commit(snapshot.position)

    def _step_down(self, term: int) -> None:
        self._library.step_down(term)
        self.leadership = self._poll = None

    # Electing

    def _would_vote(self, canvass: Canvass, now_s: float) -> bool:
        last = self.journal.last
        return (
            self.leadership is None
            and now_s - self._heard_leader_at_s >= _LOYALTY_S
            and (canvass.last_term, canvass.last_position) >= (last.term, last.position)
            and bool(self.journal.group)
        )

    def _vote(self, request: Request, vote: Vote, now_s: float) -> bool:
        # A node that no leader has reached may be a member that lost its disk, and its vote.
        if not self.journal.group:
            return False
        if request.term > self.journal.term:
            self._step_down(request.term)
            self._wait(_AFTER_VOTE_S, now_s)
        return self._library.grants(request.sender, request.term, vote)

    def _canvass(self, now_s: float) -> None:
        """Only a member that could win raises the term, so one that cannot disturbs nobody."""
        self._step_down(self.journal.term)
        self._wait(_AFTER_CANVASS_S, now_s)
        if self._name in self.journal.members:
            self._call(Canvass(self.journal.last.position, self.journal.last.term), now_s)

    def _campaign(self, now_s: float) -> None:
        vote = Vote(self.journal.last.position, self.journal.last.term)
        self._wait(_AFTER_VOTE_S, now_s)
        self._library.set_voters(self._others())
        self._library.campaign()
        self._call(vote, now_s)

    def _call(self, body: Canvass | Vote, now_s: float) -> None:
        self._poll = _Poll(body, self.journal.term, {self._name})
        for name in self._others():
            self._send(name, body)
        self._conclude(self._poll, now_s)

    def _count(self, poll: _Poll, backer: str, now_s: float) -> None:
        # The library counts votes without asking whose they are.
        if backer not in poll.backers:
            poll.backers.add(backer)
            if isinstance(poll.body, Vote):
                self._library.count_vote(backer, poll.term)
            self._conclude(poll, now_s)

    def _conclude(self, poll: _Poll, now_s: float) -> None:
        if self._library.leads:
            self._poll = None
            self.leadership = Leadership(self._name, poll.term, self.journal.last.position)
            self.leadership.track(self.journal.members, self.journal.last.position - 1, now_s)
        elif isinstance(poll.body, Canvass) and is_majority(poll.backers, self.journal.members):
            self._campaign(now_s)

    def _wait(self, range_s: tuple[float, float], now_s: float) -> None:
        self._canvass_at_s = now_s + self._chance.uniform(*range_s)

    # Leading

    def _lead(self, leadership: Leadership, now_s: float) -> None:
        members, last = self.journal.members, self.journal.last.position
        leadership.track(members, last, now_s)
        if leadership.has_lapsed(members, now_s):
            self._step_down(leadership.term)
            self._wait(_AFTER_CANVASS_S, now_s)
            return
        self._library.set_voters(self._others())
        self._library.advance_commit({n: f.matched for n, f in leadership.followers.items()})
        for name, follower in leadership.due(last, now_s):
            body: Body
            if name == leadership.successor and follower.matched == last and follower.reachable:
                body = TakeOver()
            else:
                # A follower that may be down is only probed.
                position = follower.next_position if follower.reachable else last + 1
                body = self._library.request_from(position)
            leadership.note_sent(self._send(name, body), now_s)

    def _others(self) -> list[str]:
        return [name for name in self.journal.members if name != self._name]

    def _send(self, recipient: str, body: Body) -> Request:
        request = Request(self.journal.group, self._name, recipient, self.journal.term, body)
        self._output.requests.append(request)
        return request
