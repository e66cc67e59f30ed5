"""Rounds of faults, drawn from a seed. A round strikes at most one node of each role, so that a
majority of each is left, and is undone before the next.
"""

import random
import time
from dataclasses import dataclass
from typing import NamedTuple

from tests.cluster.harness import wait_for
from tests.faults.altered_node import HALTS

ROLES = ("datanode", "confignode", "frontend")

CUTS = {
    "cut off": ROLES,
    "cut from all but frontends": ("datanode", "confignode"),
    "cut from config nodes": ("confignode",),
    "cut from datanodes": ("datanode",),
}

_KINDS = {
    "datanode": ("killed", "killed", "paused", "paused", "cut off", "cut from all but frontends"),
    "confignode": ("killed", "paused", "cut off"),
    "frontend": ("killed", "paused", "cut from config nodes"),
}
# After these no failover is owed, or none can help.
_ONLY_BRIEFLY = ("cut from config nodes", "cut from datanodes")


class Fault(NamedTuple):
    role: str
    kind: str
    draw: float = 0.0
    """Picks the victim once it is known who leads. At 0 that is a leader."""
    delay_s: float = 0.0
    halt: str | None = None
    """The one of `HALTS` at which a frontend is killed or paused, or None for wherever it is."""


@dataclass(frozen=True)
class Round:
    faults: tuple[Fault, ...]
    lasts_s: float | None = None
    """None to last until writes and reads have resumed."""


SPLIT = Round(
    (Fault("frontend", "cut from config nodes"), Fault("datanode", "cut from all but frontends"))
)
"""One frontend goes on asking a primary, and neither of them can learn that it was deposed."""


def rounds(seed, count, *, only_kills=False):
    """They hold `count` faults in all."""
    chance = random.Random(seed)

    def fault(role, more_kinds=()):
        kind = "killed" if only_kills else chance.choice(_KINDS[role] + more_kinds)
        can_halt = role == "frontend" and kind not in CUTS
        halt = chance.choice((None, *HALTS)) if can_halt else None
        return Fault(role, kind, chance.random(), chance.random() / 2, halt)

    while count:
        shape = chance.random()
        if shape < 0.15:
            drawn = Round((fault("datanode"),))
        elif shape < 0.25 and not only_kills:
            drawn = SPLIT
        else:
            lasts_s = 4 * chance.random() if shape < 0.65 else None
            first = fault("datanode", _ONLY_BRIEFLY if lasts_s else ())
            faults = [first, fault("confignode"), fault("frontend")]
            # A frontend gets to its halt only while the others serve, so it is struck first.
            faults = sorted(chance.sample(faults, len(faults)), key=lambda each: not each.halt)
            drawn = Round(tuple(faults), lasts_s)
        yield Round(drawn.faults[:count], drawn.lasts_s)
        count -= len(drawn.faults[:count])


class Nemesis:
    def __init__(self, stage, clients):
        self._stage, self._clients = stage, clients

    def strike(self, faults):
        """Returns the victims, and when the datanode among them was struck."""
        stage, struck_s = self._stage, None
        primaries = [region["primary"] for region in stage.regions()]
        choices = {
            "datanode": primaries,
            "confignode": [stage.config_leader()] * 3 + stage.names("confignode"),
            "frontend": stage.names("frontend"),
        }
        victims = [choices[each.role][int(each.draw * len(choices[each.role]))] for each in faults]
        for fault, name in zip(faults, victims, strict=True):
            time.sleep(fault.delay_s)
            if fault.halt:
                stage.halt(name, fault.halt)
            if fault.kind == "killed":
                stage.kill(name)
            elif fault.kind == "paused":
                stage.pause(name)
            else:
                stage.relays.cut(name, stage.names(*CUTS[fault.kind]))
            if fault.role == "datanode":
                struck_s = time.monotonic()
        return victims, struck_s or time.monotonic()

    def outlast(self, struck_s):
        """Returns the seconds until a write was acknowledged, once a read has followed it."""
        first_ok_since = self._clients.first_ok_since
        resumed_s = wait_for(lambda: first_ok_since("write", struck_s), "writes to resume")
        wait_for(lambda: first_ok_since("read", resumed_s), "reads to resume")
        return resumed_s - struck_s

    def mend(self):
        self._stage.relays.heal()
        self._stage.resume()
        self._stage.start()
        self._stage.wait_until_sound()
