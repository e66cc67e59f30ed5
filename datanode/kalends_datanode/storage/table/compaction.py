"""Chooses files to merge.

Of two rows with one key, that in the later file wins. So a merge must not move a row past a file
that it leaves out, if that file may hold the same key. A merge of neighbouring files includes any
file between them whose times overlap an older one's. A merge of late rows includes every
out-of-order file of its shards, and leaves out only ordered files, which share no key.
"""

from collections.abc import Collection, Container, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import TimeRange, clip, hull, meets
from kalends_common.catalog.schema import Table
from kalends_datanode.storage.rows import summaries
from kalends_datanode.storage.rows.deletions import InstantDeletion
from kalends_datanode.storage.rows.sorting import SPARSE_SHARD_ROWS, shard_ranges
from kalends_datanode.storage.shard.reader import ShardFile
from kalends_datanode.storage.table.contents import ShardFiles, TableContents
from kalends_datanode.storage.table.merging import Merge, decoded_bytes

MANY_FILES = 5
"""This many neighbouring files of similar size are worth merging."""
MANY_TOMBSTONES = 16
"""A file to which at least this many tombstones apply is worth writing again."""
MANY_DELETED_INSTANTS = 16_384
"""A file is worth writing again once this many exact pairs of a series and a time apply to it."""
DELETED_SHARE = 16
"""A smaller file is worth writing again once it has such a pair for every this many rows."""
LATE_SHARE = 16
"""Late rows are merged at once if the files that they overlap have at most this many times as many.

Fewer are *thin*, and wait their turn.
"""


class Repair(NamedTuple):
    """A merge that frees some files of the late rows that overlap them, or of their tombstones."""

    merge: Merge
    changed_rows: int
    """About how many rows are late or deleted."""
    other_rows: int
    """The rows that are written again for their sake."""

    @property
    def gain(self) -> float:
        return self.changed_rows / (self.changed_rows + self.other_rows)


def choose(
    contents: TableContents,
    table: Table,
    candidates: Collection[ShardFile],
    settled: Container[ShardFile],
    max_bytes: int,
) -> Merge | None:
    """Chooses a background merge that is worth its cost at once, or None if there is none.

    At least one of its files is among the `candidates`. A merge for the sake of having fewer files
    takes at most `max_bytes` of decoded rows. `late_rows` describes `settled`.
    """
    files = contents.files.all
    if contents.tombstones or contents.deletions:
        for file in files:
            if file in candidates and _is_worth_rewriting(file, contents):
                return _of_neighbours([file])
    for neighbours in _neighbouring_files(files, table):
        for similar in _similar_in_size(neighbours, max_bytes):
            if len(similar) >= MANY_FILES and any(file in candidates for file in similar):
                chosen = _with_those_between(similar, files)
                if decoded_bytes(chosen) <= max_bytes:
                    return _of_neighbours(chosen)
    for merge, late, others in late_rows(contents.files, table, settled):
        is_thick = late >= SPARSE_SHARD_ROWS and LATE_SHARE * late >= others > 0
        if is_thick and any(file in candidates for file in merge.files):
            return merge
    return None


def thin_repairs(
    contents: TableContents, table: Table, settled: Container[ShardFile]
) -> list[Repair]:
    """Returns each merge that would let scans use some pre-aggregates again, however few."""
    found = [*late_rows(contents.files, table, settled), *_deleted_rows(contents)]
    return [each for each in found if any(map(_has_summaries, each.merge.files))]


def late_rows(
    files: ShardFiles, table: Table, settled: Container[ShardFile], *, whole_shards: bool = False
) -> Iterator[Repair]:
    """Yields a merge for each shard whose late rows overlap another file, earliest first.

    It takes the ordered files that the late rows reach, or with `whole_shards` all of them. Of a
    file of late rows that spans several shards, it takes that shard's rows alone. So each merge
    is only valid until another is done.

    The `settled` files are out of order though they came from such a merge, as when the rows of
    one time were too many for one file. Merging them again would not help.
    """
    pending = {file for file in files.all if not file.entry.is_ordered and file not in settled}
    if not (table.is_keyed and pending):
        return
    duration = table.shard_duration
    pending_shards = {shard for file in pending for shard in file.entry.shards}
    for shards in _merged_together(files.all, duration):
        if not any(shard in shards for shard in pending_shards):
            continue
        first, last = shards.start * duration, shards.stop * duration - 1
        window = TimeRange(max(MIN_TICKS, first), min(MAX_TICKS, last))
        near = {file: rows for file in files.touching([window]) if (rows := _rows_in(file, shards))}
        late = [file for file in near if file in pending]
        chosen = list(near) if whole_shards else _reached(list(near), window)
        if len(chosen) > 1:
            ordered = [file for file in chosen if file.entry.is_ordered]
            changed_rows = sum(near[file] for file in late)
            other_rows = sum(near[file] for file in chosen) - changed_rows
            yield Repair(Merge(chosen, (ordered or chosen)[-1], window), changed_rows, other_rows)


def plan(
    contents: TableContents, table: Table, expired_before: int, max_bytes: int
) -> Iterator[Merge]:
    """Yields the merges that finish a COMPACT, once its `late_rows` are merged.

    Together they remove every deleted row and every row before `expired_before`, and leave each
    shard in few files. Each is of neighbouring files, as many as can be decoded in `max_bytes`.
    """
    for group in _sharing_shards(contents.files.all, table.shard_duration):
        for files in _split_to_fit(group, max_bytes):
            first = files[0]
            if (
                len(files) > 1
                or first.times.first < expired_before
                or contents.hidden(first.times, first.entry.offset)
                or contents.deleted(first.times, first.entry.offset)
            ):
                yield _of_neighbours(files)


def _of_neighbours(files: Sequence[ShardFile]) -> Merge:
    return Merge(files, place=files[-1])


def _merged_together(files: Sequence[ShardFile], shard_duration: int) -> list[range]:
    """Returns the ranges of shards whose late rows go into one merge, earliest first.

    A shard that has a file to itself stands alone. Sparse shards go with those that they share
    ordered files with.
    """
    alone = {file.entry.shards[0] for file in files if len(file.entry.shards) == 1}
    sparse = [
        file
        for file in files
        if file.entry.is_ordered
        and len(file.entry.shards) > 1
        and not any(file.entry.shards[0] <= shard <= file.entry.shards[-1] for shard in alone)
    ]
    found = [range(shard, shard + 1) for shard in alone]
    for group in _sharing_shards(sparse, shard_duration):
        first, last = hull(file.times for file in group)
        found.append(range(first // shard_duration, last // shard_duration + 1))
    return sorted(found, key=lambda shards: shards.start)


def _rows_in(file: ShardFile, shards: range) -> int:
    """Estimates a file's rows in some shards. The result is 0 only if it has none there."""
    own = file.entry.shards
    return file.entry.rows * sum(shard in shards for shard in own) // len(own)


def _reached(files: Sequence[ShardFile], window: TimeRange) -> list[ShardFile]:
    """Returns the out-of-order files, and the others that lie among their series and times.

    It also takes any file between two of the latter, or the merged rows would be out of order.
    """
    unordered = [file for file in files if not file.entry.is_ordered]
    times = clip([hull(file.times for file in unordered)], window)
    start = min(file.series.start for file in unordered)
    stop = max(file.series.stop for file in unordered)
    reached = {
        file
        for file in files
        if meets(times, file.times) and file.series.start < stop and start < file.series.stop
    }
    ordered = [at for at, file in enumerate(files) if file in reached and file.entry.is_ordered]
    if ordered:
        reached.update(files[ordered[0] : ordered[-1]])
    return [file for file in files if file in reached]


def _deleted_rows(contents: TableContents) -> Iterator[Repair]:
    """Yields a merge for each file in which a tombstone may hide rows of some series or keys."""
    for file in contents.files.all if contents.deletions else ():
        count = 0
        for each in contents.deleted(file.times, file.entry.offset):
            if isinstance(each, InstantDeletion):
                count += int(each.within(file.series, file.times, file.entry.offset).sum())
            else:
                count += 1
        if count:
            yield Repair(_of_neighbours([file]), count, file.entry.rows)


def _has_summaries(file: ShardFile) -> bool:
    return summaries.are_worthwhile(file.entry.rows, file.entry.segments)


def _sharing_shards(files: Sequence[ShardFile], shard_duration: int) -> list[list[ShardFile]]:
    """Groups files so that no two groups reach into one shard. Each group is oldest first."""
    groups: list[list[int]] = []
    reached = 0
    for position in sorted(range(len(files)), key=lambda at: files[at].times):
        first, last = (time // shard_duration for time in files[position].times)
        if not groups or first > reached:
            groups.append([])
            reached = last
        groups[-1].append(position)
        reached = max(reached, last)
    return [[files[position] for position in sorted(group)] for group in groups]


def _split_to_fit(files: Sequence[ShardFile], max_bytes: int) -> list[list[ShardFile]]:
    groups: list[list[ShardFile]] = []
    nbytes = 0
    for file in files:
        cost = decoded_bytes([file])
        if not groups or nbytes + cost > max_bytes:
            groups.append([])
            nbytes = 0
        groups[-1].append(file)
        nbytes += cost
    return groups


def _is_worth_rewriting(file: ShardFile, contents: TableContents) -> bool:
    """Says whether a file is worth writing again to remove its deleted rows.

    It is if `MANY_TOMBSTONES` apply to it, if deletions touch segments with over a quarter of its
    rows, or if tombstones hide over half of its range of time. Deletions of exact instants hardly
    slow a scan, so those count by their rows: removing one row must not cost a whole file.
    """
    hidden = clip(contents.hidden(file.times, file.entry.offset), file.times)
    hidden_ticks = sum(last - first + 1 for first, last in hidden)
    deletions, instant_count = [], 0
    for each in contents.deleted(file.times, file.entry.offset):
        if isinstance(each, InstantDeletion):
            instant_count += int(each.within(file.series, file.times, file.entry.offset).sum())
        else:
            deletions.append(each)
    if instant_count >= min(MANY_DELETED_INSTANTS, file.entry.rows / DELETED_SHARE):
        return True
    if len(hidden) + len(deletions) >= MANY_TOMBSTONES:
        return True
    if deletions:
        index = file.read_footer().segments
        touched = [each.touches(index.series, index.first, index.last) for each in deletions]
        touched_rows = np.diff(index.bounds)[np.logical_or.reduce(touched)].sum()
        if touched_rows > file.entry.rows // 4:
            return True
    return hidden_ticks > (file.times.last - file.times.first + 1) // 2


def _neighbouring_files(files: Sequence[ShardFile], table: Table) -> Iterator[list[ShardFile]]:
    """Yields lists of files that could be merged together, each oldest first.

    First come the files of each shard. Then come consecutive files, of any shards, that each have
    under half of `SPARSE_SHARD_ROWS` rows.
    """
    for _, positions in shard_ranges([file.times for file in files], table.shard_duration):
        yield [files[position] for position in positions]
    for tiny, group in groupby(files, lambda file: 2 * file.entry.rows < SPARSE_SHARD_ROWS):
        if tiny:
            yield list(group)


def _similar_in_size(files: Sequence[ShardFile], max_bytes: int) -> Iterator[list[ShardFile]]:
    """Splits `files` into groups of consecutive files to merge, and yields the newest first.

    A group grows from its newest file backwards. It ends before a file that has over twice the
    group's rows (counted as at least `SPARSE_SHARD_ROWS`), or that would take its decoded size past
    `max_bytes`. So a large file is not written again just to add a few rows.
    """
    similar: list[ShardFile] = []
    for file in reversed(files):
        rows = max(SPARSE_SHARD_ROWS, sum(each.entry.rows for each in similar))
        if similar and (file.entry.rows > 2 * rows or decoded_bytes([file, *similar]) > max_bytes):
            yield similar
            similar = []
        similar.insert(0, file)
    yield similar


def _with_those_between(similar: list[ShardFile], files: Sequence[ShardFile]) -> list[ShardFile]:
    """Returns `similar`, and the files between them whose times overlap the older ones chosen.

    The merge's output takes its newest input's place in `files`. If such a file were left out,
    older rows would come to override its own.
    """
    chosen, times = [similar[0]], similar[0].times
    for file in files[files.index(similar[0]) + 1 : files.index(similar[-1]) + 1]:
        if file in similar or clip([times], file.times):
            chosen.append(file)
            times = hull([times, file.times])
    return chosen
