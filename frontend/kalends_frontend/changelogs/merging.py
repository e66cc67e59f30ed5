"""Merges the regions of a log into one stream, holding one page of each region at a time.

The order is that of commit time, then of the region's place, and then of position. It depends on
nothing but the rows, so one row marks the same point in every region for every reader.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from kalends_common.catalog.changelog import COMMITTED_NS

PLACE = "place"
"""The name of a merged page's column that holds the place of each row's region."""

_MAX_PAGE_ROWS = 16_384
_MIN_PAGE_ROWS = 256
_HELD_ROWS = 65_536
"""The rows that the pages of all the regions have together, unless each is at its least."""


def page_rows(region_count: int) -> int:
    """Returns how many rows of each region to read at a time."""
    return min(max(_HELD_ROWS // region_count, _MIN_PAGE_ROWS), _MAX_PAGE_ROWS)


def in_commit_order(regions: Sequence[Iterator[pa.Table]]) -> Iterator[pa.Table]:
    """Yields the rows of all the regions' pages in order, with the column `PLACE` added."""
    held = {place: page for place, pages in enumerate(regions) if (page := next(pages, None))}
    while held:
        # No row that is still unread comes before the end of the page that ends first.
        leader = min(held, key=lambda place: (held[place][COMMITTED_NS][-1].as_py(), place))
        until_ns = held[leader][COMMITTED_NS][-1].as_py()
        ready = []
        for place, page in held.items():
            count = len(page)
            if place != leader:
                times = page[COMMITTED_NS].to_numpy()
                count = int(times.searchsorted(until_ns, "right" if place < leader else "left"))
            if count:
                places = pa.array(np.full(count, place, np.int64))
                ready.append(page.slice(0, count).append_column(PLACE, places))
                held[place] = page.slice(count)
        # The sort is stable. One region needs none, and the first release's times can fall.
        yield ready[0] if len(ready) == 1 else pa.concat_tables(ready).sort_by(COMMITTED_NS)
        if page := next(regions[leader], None):
            held[leader] = page
        else:
            del held[leader]
