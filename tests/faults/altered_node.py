"""`python altered_node.py FOLDER ARGUMENTS...` is `kalends ARGUMENTS...`, with faults at its edges.

While FOLDER holds a file `full`, no file can grow. While it holds `clock`, the wall clock is that
many seconds ahead. If it holds a file named after one of `HALTS`, a frontend freezes when it next
gets there. If at the start it holds a file named after one of `DEFECTS`, the node has that defect.
"""

import errno
import os
import signal
import sys
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kalends_cli.main import main
from kalends_common.files import disk

BEFORE_A_DECISION = "before a decision"
"""Other datanodes have prepared their shares of a commit, and the lead has yet to decide it."""
AFTER_A_DECISION = "after a decision"
"""A commit is decided, and the other datanodes have yet to apply their shares."""
IN_A_BACKFILL = "in a backfill"
"""A ranged REFRESH has begun, and has yet to commit its windows."""
HALTS = (BEFORE_A_DECISION, AFTER_A_DECISION, IN_A_BACKFILL)


def fill_the_disk_on(flag):
    append = disk.AppendFile.append

    def append_if_there_is_room(file, data):
        with disk.room_for(file.path):
            if flag.exists():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        append(file, data)

    disk.AppendFile.append = append_if_there_is_room


def step_the_clock_by(step):
    true_ns = time.time_ns

    def stepped_ns():
        return true_ns() + (int(step.read_text()) * 10**9 if step.exists() else 0)

    time.time_ns, time.time = stepped_ns, lambda: stepped_ns() / 1e9


def halt_on_request(folder):
    """Makes a frontend freeze where a file asks, once. It adds a line to the file `halted`."""
    from kalends_frontend import commits
    from kalends_frontend.derived.triggers.schedule import EVERY_OCCURRENCE, Runs

    send, answer = commits._DatanodeCall.send, commits._DatanodeCall.answer
    backfill_some = Runs._backfill_some

    def halt(point):
        with suppress(FileNotFoundError):
            (folder / point).unlink()
            with (folder / "halted").open("a") as halted:
                print(point, file=halted)
            os.kill(os.getpid(), signal.SIGSTOP)

    def send_or_halt(call, end=None):
        if end is not None and end.prepared_region_ids:
            halt(BEFORE_A_DECISION)
        send(call, end)
        call.decides = end is not None and bool(end.prepared_region_ids)

    def answer_and_halt(call):
        response = answer(call)
        if getattr(call, "decides", False):
            halt(AFTER_A_DECISION)
        return response

    def backfill_or_halt(runs, wanted, *arguments):
        if wanted is not EVERY_OCCURRENCE:
            halt(IN_A_BACKFILL)
        return backfill_some(runs, wanted, *arguments)

    commits._DatanodeCall.send, commits._DatanodeCall.answer = send_or_halt, answer_and_halt
    Runs._backfill_some = backfill_or_halt


def remove_fencing():
    """A deposed primary carries on."""
    from kalends_datanode.replication.protocol import follower, leases, primary

    for owner, name, answer in (
        (leases.Leases, "holds", True),
        (primary.Primary, "depose", None),
        (follower, "is_fenced", False),
    ):
        _replace(owner, name, lambda *_, answer=answer: answer)


def tear_reads():
    """A reader takes each region as it finds it, and a writer is slow to apply its shares."""
    from kalends_frontend.cluster import shares

    resolve = shares.resolve

    def resolve_slowly(*arguments):
        time.sleep(1)
        return resolve(*arguments)

    _replace(shares, "check_whole", lambda *_: None)
    _replace(shares, "resolve", resolve_slowly)


def change_closed_rows():
    """A repair replaces the rows of a closed window, as if it were open."""
    _alter_adjustments(lambda scope, effects: replace(scope, effect=effects.REPLACE))


def lose_adjustments():
    """A repair leaves a closed window alone, and reports nothing."""
    _alter_adjustments(lambda scope, effects: None)


def _alter_adjustments(altered):
    from kalends_frontend import commits

    send = commits._CommitInSteps._send

    def send_altered(commit, scope):
        if scope.effect is commits.Effect.ADJUST:
            scope = altered(scope, commits.Effect)
        if scope is not None:
            send(commit, scope)

    _replace(commits._CommitInSteps, "_send", send_altered)


def abandon_backfills():
    """Nobody takes up a backfill that was interrupted."""
    from kalends_frontend.derived.triggers.schedule import Runs

    _replace(Runs, "keep_up", Runs.repair)


def ignore_cursors():
    """A subscriber that resumes is sent everything again."""
    from kalends_frontend.changelogs.subscription import Subscriptions

    follow = Subscriptions.follow

    def follow_from_the_start(subscriptions, table, since, *arguments, **options):
        return follow(subscriptions, table, "", *arguments, **options)

    _replace(Subscriptions, "follow", follow_from_the_start)


def _replace(owner, name, function):
    assert hasattr(owner, name), f"{name} is gone"
    setattr(owner, name, function)


DEFECTS = {
    "unfenced": remove_fencing,
    "torn-reads": tear_reads,
    "closed-rows-change": change_closed_rows,
    "adjustments-lost": lose_adjustments,
    "backfills-abandoned": abandon_backfills,
    "cursors-ignored": ignore_cursors,
}
"""Each breaks one promise, to show that the fault run notices."""

if __name__ == "__main__":
    folder = Path(sys.argv.pop(1))
    fill_the_disk_on(folder / "full")
    step_the_clock_by(folder / "clock")
    if folder.name.startswith("frontend"):
        halt_on_request(folder)
    for name, introduce in DEFECTS.items():
        if (folder / name).exists():
            introduce()
    main()
