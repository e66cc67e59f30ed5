"""What clients asked and were told, and whether one copy of the data could have told them that.

The data is cells: batch `n` has one for each site. A cell is a few rows of one series, so it lies
in one region and changes all at once. Each batch is written once, however often its
request is sent, and deleted at most once. A site belongs to one table.
"""

import enum
import functools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

SITES = [f"s{number}" for number in range(24)]
SITES_BY_TABLE = {"readings": SITES, "usage": ["u0", "u1", "u2", "u3"], "ledger": ["l0", "l1"]}
"""The table usage has key columns, and ledger keeps every row."""
ROWS_A_CELL = 3

_EVERY_SITE = [site for sites in SITES_BY_TABLE.values() for site in sites]


class Outcome(enum.Enum):
    OK = "ok"
    FAILED = "failed"
    """Promised to have had no effect."""
    UNKNOWN = "unknown"


@dataclass
class Operation:
    kind: str
    """`write`, `retry`, `delete`, `read` or `flush`."""
    batch: int
    width: int = 1
    """How many batches a read asks for, from `batch` on."""
    began_s: float = field(default_factory=time.monotonic)
    ended_s: float = math.inf
    outcome: Outcome = Outcome.UNKNOWN
    cells: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict)
    """A read's answer: the count and the sum of each site and batch."""
    sites: Sequence[str] = tuple(SITES)
    """Those for which a write has a cell."""

    @property
    def done_by_s(self):
        """From when it has surely taken effect."""
        return self.ended_s if self.outcome is Outcome.OK else math.inf

    @property
    def possible_from_s(self):
        return math.inf if self.outcome is Outcome.FAILED else self.began_s


def values(site, batch):
    return [(batch * 31 + _EVERY_SITE.index(site) * 7 + row) % 997 for row in range(ROWS_A_CELL)]


@functools.cache
def _total(site, batch):
    return sum(values(site, batch))


def violations(history):
    """Yields a sentence for each cell that a read got wrong."""
    writes = {each.batch: each for each in history if each.kind == "write"}
    deletes = defaultdict(lambda: Operation("delete", 0, outcome=Outcome.FAILED))
    deletes |= {each.batch: each for each in history if each.kind == "delete"}
    reads = [each for each in history if each.kind == "read" and each.outcome is Outcome.OK]
    first_seen_s, first_missed_s = {}, {}
    # In order of their ends, so that whatever ended before a read began has been judged.
    for read in sorted(reads, key=lambda each: each.ended_s):
        asked = [batch for batch in range(read.batch, read.batch + read.width) if batch in writes]
        for cell in read.cells.keys() - {(site, n) for n in asked for site in writes[n].sites}:
            yield f"invented: the read at {read.began_s:.3f} has {cell}"
        for batch in asked:
            write, delete = writes[batch], deletes[batch]
            for site in write.sites:
                cell = site, batch
                there_by_s = min(write.done_by_s, first_seen_s.get(cell, math.inf))
                gone_by_s = min(delete.done_by_s, first_missed_s.get(cell, math.inf))
                if cell not in read.cells:
                    if there_by_s < read.began_s:
                        if delete.possible_from_s > read.ended_s:
                            yield f"lost or stale: the read at {read.began_s:.3f} lacks {cell}"
                        else:
                            first_missed_s.setdefault(cell, read.ended_s)
                    continue
                first_seen_s.setdefault(cell, read.ended_s)
                if read.cells[cell] != (ROWS_A_CELL, _total(site, batch)):
                    yield f"partial: the read at {read.began_s:.3f} has too few or many of {cell}"
                elif write.possible_from_s > read.ended_s:
                    yield f"refused, yet stored: the read at {read.began_s:.3f} has {cell}"
                elif gone_by_s < read.began_s:
                    yield f"deleted, yet there: the read at {read.began_s:.3f} has {cell}"
