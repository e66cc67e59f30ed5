"""One Raft member's rules: events go in, and requests and committed entries come out.

It has no clock, socket or thread. Nothing comes out until the journal that it reflects is synced.
"""

import math
import random
from dataclasses import dataclass, field

from kalends.errors import BusyError, DataError, IncompatibleError
from kalends_confignode.raft import wire
from kalends_confignode.raft.journal import RaftJournal
from kalends_confignode.raft.library import PySyncObjAdapter
from kalends_confignode.raft.messages import (
    AppendEntries,
    EntryKind,
    Members,
    PreVote,
    RaftEntry,
    RaftReply,
    RaftRequest,
    RaftSnapshot,
    RequestBody,
    TimeoutNow,
    Vote,
)
from kalends_confignode.raft.progress import HEARTBEAT_S, Leadership, is_majority

# A member waits for a random time in one of these ranges before it asks for pre-votes.
_AFTER_LEADER_S = (1.0, 1.8)
_AFTER_VOTE_S = (0.5, 1.5)
_AFTER_PRE_VOTE_S = (0.1, 0.4)

# A member that heard from its leader this recently grants no pre-vote.
_LEADER_LEASE_S = _AFTER_LEADER_S[0] - HEARTBEAT_S


@dataclass
class Ready:
    """What a core asks of its driver after a step: requests to send, and entries to apply."""

    requests: list[RaftRequest] = field(default_factory=list)
    committed: list[RaftEntry | RaftSnapshot] = field(default_factory=list)
    """These entries are to be applied, and these snapshots restored, in this order."""


@dataclass
class _Election:
    """A pre-vote or a vote that this member has called, and the members that have said yes."""

    body: PreVote | Vote
    term: int
    supporters: set[str]

    def asked(self, request: RaftRequest) -> bool:
        return (request.term, request.body) == (self.term, self.body)


class RaftCore:
    """One member's part in elections and replication, as a follower, a candidate or the leader."""

    def __init__(self, journal: RaftJournal, rng: random.Random, now_s: float) -> None:
        self.journal = journal
        self.leadership: Leadership | None = None
        self._name = journal.name
        self._library = PySyncObjAdapter(journal)
        self._rng = rng
        self._output = Ready()
        self._released = self._library.committed
        self._election: _Election | None = None
        self._heard_leader_at_s = -math.inf
        self._pre_vote_at_s = now_s
        if len(journal.members) > 1:
            self._wait(_AFTER_PRE_VOTE_S, now_s)

    @property
    def leader(self) -> str:
        return self._library.leader

    @property
    def committed(self) -> int:
        return self._library.committed

    def wake_at_s(self, now_s: float) -> float:
        """Returns the time at which to call `advance` if nothing else happens."""
        return self.leadership.next_heartbeat_s(now_s) if self.leadership else self._pre_vote_at_s

    def advance(self, now_s: float) -> Ready:
        """Acts on the time and on every event since the last call, and syncs the journal."""
        if self.leadership is None and now_s >= self._pre_vote_at_s:
            self._start_pre_vote(now_s)
        if self.leadership is not None:
            self._lead(self.leadership, now_s)
        self.journal.sync()
        self._output.committed += self.journal.between(self._released, self.committed)
        self._released = self.committed
        output, self._output = self._output, Ready()
        return output

    def stall(self, now_s: float) -> None:
        """Steps down because the journal cannot be synced, unless it is the only member."""
        if self._others():
            self._step_down(self.journal.term)
            self._wait(_AFTER_LEADER_S, now_s)

    def propose(self, command: bytes) -> RaftEntry:
        """Appends a command to the log, and returns its entry. Only the leader may call this."""
        self._library.append(EntryKind.COMMAND.value + command)
        return self.journal.last

    def propose_members(self, members: Members) -> RaftEntry:
        """Appends a new set of members to the log. Only the leader may call this.

        The set must differ from the present one by one member, who is not the leader.
        """
        if not self.members_are_settled():
            raise BusyError("Another change of config nodes is under way. Try again shortly.")
        self._library.append(wire.encode_members(members))
        return self.journal.last

    def members_are_settled(self) -> bool:
        """Returns whether this member leads, and may begin a change of members.

        It must have committed an entry of its own term, and every earlier change of members. Two
        changes at once, even from two terms, could leave majorities that share nobody.
        """
        return self.leadership is not None and self.committed >= max(
            self.leadership.first_position, self.journal.members_position
        )

    def compact(self, snapshot: RaftSnapshot, keep: int) -> None:
        """Stores a snapshot of this member's state machine, and trims the log up to it.

        Up to `keep` entries before it stay, for slow followers. Nothing happens if the stored
        snapshot is as new, as when a leader has sent one meanwhile.
        """
        if self.journal.snapshot is None or self.journal.snapshot.position < snapshot.position:
            self.journal.store(snapshot, keep)

    def check(self, request: RaftRequest) -> None:
        """Refuses a request for another member or group, or one that contradicts a committed entry.

        Call it before `receive`.
        """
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

    def receive(self, request: RaftRequest, now_s: float) -> RaftReply:
        """Handles another member's request, and returns the reply once the journal is synced."""
        accepted, next_position = False, 0
        if request.term >= self.journal.term:
            match request.body:
                case PreVote() as pre_vote:
                    accepted = self._would_vote(pre_vote, now_s)
                case Vote() as vote:
                    accepted = self._vote(request, vote, now_s)
                case AppendEntries() as append:
                    self._follow(request, now_s)
                    accepted, next_position = self._append(request, append)
                case RaftSnapshot() as snapshot:
                    self._follow(request, now_s)
                    self._install(snapshot)
                    accepted, next_position = True, snapshot.position + 1
                case TimeoutNow():
                    self._follow(request, now_s)
                    accepted = self._name in self.journal.members
                    if accepted:
                        self._campaign(now_s)
        self.journal.sync()
        return RaftReply(self.journal.term, accepted, next_position)

    def note_reply(self, request: RaftRequest, reply: RaftReply | None, now_s: float) -> None:
        """Handles the reply to a request.

        It is None if the call failed, though it may have arrived.
        """
        election = self._election
        if reply is not None and reply.term > self.journal.term:
            self._step_down(reply.term)
            self._wait(_AFTER_VOTE_S, now_s)
        elif self.leadership is not None:
            self.leadership.note_reply(request, reply, now_s)
        elif reply and reply.accepted and election and election.asked(request):
            self._count(election, request.recipient, now_s)

    # Following

    def _contradicts(self, request: RaftRequest) -> bool:
        """Returns whether a request claims this leader's own term, or would replace a committed
        entry.
        """
        match request.body:
            case AppendEntries(position, term, entries):
                claims = [(position, term), *((entry.position, entry.term) for entry in entries)]
            case RaftSnapshot(position, term):
                claims = [(position, term)]
            case TimeoutNow():
                claims = []
            case PreVote() | Vote():
                return False
        return (self.leadership is not None and request.term == self.journal.term) or any(
            position <= self.committed and not self.journal.holds(position, term)
            for position, term in claims
        )

    def _follow(self, request: RaftRequest, now_s: float) -> None:
        if not self.journal.group:
            self.journal.join(request.group)
        self._step_down(request.term)
        self._library.follow(request.sender, request.term)
        self._heard_leader_at_s = now_s
        self._wait(_AFTER_LEADER_S, now_s)

    def _append(self, request: RaftRequest, append: AppendEntries) -> tuple[bool, int]:
        """Returns whether the entries were accepted, and the position that the leader should send
        next.
        """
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

    def _install(self, snapshot: RaftSnapshot) -> None:
        # If the log reaches that far, it may hold acknowledged entries past the snapshot.
        if not self.journal.holds(snapshot.position, snapshot.term):
            self.journal.store(snapshot)
            self._output.committed.append(snapshot)
            self._released = snapshot.position
        self._library.commit(snapshot.position)

    def _step_down(self, term: int) -> None:
        self._library.step_down(term)
        self.leadership = self._election = None

    # Electing

    def _would_vote(self, pre_vote: PreVote, now_s: float) -> bool:
        last = self.journal.last
        return (
            self.leadership is None
            and now_s - self._heard_leader_at_s >= _LEADER_LEASE_S
            and (pre_vote.last_term, pre_vote.last_position) >= (last.term, last.position)
            and bool(self.journal.group)
        )

    def _vote(self, request: RaftRequest, vote: Vote, now_s: float) -> bool:
        # A node that no leader has reached may be a member that lost its disk, and its vote.
        if not self.journal.group:
            return False
        if request.term > self.journal.term:
            self._step_down(request.term)
            self._wait(_AFTER_VOTE_S, now_s)
        return self._library.grants(request.sender, request.term, vote)

    def _start_pre_vote(self, now_s: float) -> None:
        """Asks the others whether they would vote for this member, before it raises the term.

        So a member that cannot win disturbs nobody.
        """
        self._step_down(self.journal.term)
        self._wait(_AFTER_PRE_VOTE_S, now_s)
        if self._name in self.journal.members:
            self._call(PreVote(self.journal.last.position, self.journal.last.term), now_s)

    def _campaign(self, now_s: float) -> None:
        vote = Vote(self.journal.last.position, self.journal.last.term)
        self._wait(_AFTER_VOTE_S, now_s)
        self._library.set_voters(self._others())
        self._library.campaign()
        self._call(vote, now_s)

    def _call(self, body: PreVote | Vote, now_s: float) -> None:
        self._election = _Election(body, self.journal.term, {self._name})
        for name in self._others():
            self._send(name, body)
        self._conclude(self._election, now_s)

    def _count(self, election: _Election, voter: str, now_s: float) -> None:
        # The library counts votes without asking whose they are.
        if voter not in election.supporters:
            election.supporters.add(voter)
            if isinstance(election.body, Vote):
                self._library.count_vote(voter, election.term)
            self._conclude(election, now_s)

    def _conclude(self, election: _Election, now_s: float) -> None:
        if self._library.leads:
            self._election = None
            self.leadership = Leadership(self._name, election.term, self.journal.last.position)
            self.leadership.track(self.journal.members, self.journal.last.position - 1, now_s)
        elif isinstance(election.body, PreVote) and is_majority(
            election.supporters, self.journal.members
        ):
            self._campaign(now_s)

    def _wait(self, range_s: tuple[float, float], now_s: float) -> None:
        self._pre_vote_at_s = now_s + self._rng.uniform(*range_s)

    # Leading

    def _lead(self, leadership: Leadership, now_s: float) -> None:
        members, last = self.journal.members, self.journal.last.position
        leadership.track(members, last, now_s)
        if leadership.has_lost_majority(members, now_s):
            self._step_down(leadership.term)
            self._wait(_AFTER_PRE_VOTE_S, now_s)
            return
        self._library.set_voters(self._others())
        self._library.advance_commit({n: f.matched for n, f in leadership.followers.items()})
        for name, follower in leadership.due(last, now_s):
            body: RequestBody
            if name == leadership.transferee and follower.matched == last and follower.reachable:
                body = TimeoutNow()
            else:
                # A follower that may be down is only probed.
                position = follower.next_position if follower.reachable else last + 1
                body = self._library.request_from(position)
            leadership.note_sent(self._send(name, body), now_s)

    def _others(self) -> list[str]:
        return [name for name in self.journal.members if name != self._name]

    def _send(self, recipient: str, body: RequestBody) -> RaftRequest:
        request = RaftRequest(self.journal.group, self._name, recipient, self.journal.term, body)
        self._output.requests.append(request)
        return request
