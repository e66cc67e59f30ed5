"""Chooses files to merge, and reads the rows of them that are neither deleted nor expired.

Of two rows with one key, that in the later file wins, and a merge's output takes the place of its
newest input. So a merge includes any file between its inputs whose times overlap an older one's.
Otherwise the older rows would come to override that file's.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, groupby

import numpy as np

from kalends_common.calendar import MAX_TICKS
from kalends_common.calendar.ranges import TimeRange, clip, hull, subtract
from kalends_common.catalog.schema import TIME, Table
from kalends_datanode.storage.rows.deletions import Deletion, InstantDeletion, without
from kalends_datanode.storage.rows.runs import SortedRun
from kalends_datanode.storage.rows.sorting import SPARSE_SHARD_ROWS, merge_streams, shard_ranges
from kalends_datanode.storage.shard.reader import ShardFile, present_columns
from kalends_datanode.storage.table.contents import TableContents

MANY_FILES = 5
"""This many neighbouring files of similar size are worth merging."""
MANY_TOMBSTONES = 16
"""A file to which at least this many tombstones apply is worth writing again."""
MANY_DELETED_INSTANTS = 16_384
"""A file is worth writing again once this many exact pairs of a series and a time apply to it."""
DELETED_SHARE = 16
"""A smaller file is worth writing again once it has such a pair for every this many rows."""
LATE_SHARE = 16
"""Sets when a file of late rows is merged with the ordered files that it overlaps.

It is once they have no more than this many times its rows.
"""
_SEGMENT_BYTES = 32
"""What a merge holds for each segment, beside its rows. It matters where a series has few rows."""


def choose(
    contents: TableContents, table: Table, candidates: Collection[ShardFile], max_bytes: int
) -> list[ShardFile]:
    """Chooses the files for one background merge, oldest first, or none if no merge is worthwhile.

    At least one of them is among the `candidates`. If there are several, their rows together take
    at most `max_bytes` when decoded.
    """
    files = contents.files.all
    if contents.tombstones or contents.deletions:
        for file in files:
            if file in candidates and _is_worth_rewriting(file, contents):
                return [file]
    for neighbours in _neighbouring_files(files, table):
        for similar in _similar_in_size(neighbours, max_bytes):
            if len(similar) >= MANY_FILES and any(file in candidates for file in similar):
                chosen = _with_those_between(similar, files)
                if _merged_bytes(chosen) <= max_bytes:
                    return chosen
    for file in files:
        if file in candidates and not file.entry.is_ordered:
            overlapped = [
                each for each in contents.files.touching([file.times]) if each.entry.is_ordered
            ]
            if LATE_SHARE * file.entry.rows >= sum(each.entry.rows for each in overlapped) > 0:
                chosen = _with_those_between(
                    [f for f in files if f is file or f in overlapped], files
                )
                if file.entry.rows >= SPARSE_SHARD_ROWS and _merged_bytes(chosen) <= max_bytes:
                    return chosen
    return []


def plan(
    contents: TableContents, table: Table, expired_before: int, max_bytes: int
) -> Iterator[list[ShardFile]]:
    """Yields the files of each merge of a COMPACT.

    Together the merges remove every deleted row and every row before `expired_before`, and leave
    each shard in few files. Each is of neighbouring files, as many as can be decoded in
    `max_bytes`. Ordered files are read whole. Where a shard has late rows, its files are read a row
    group at a time, which lets many more be merged at once.
    """
    for group in _sharing_shards(contents.files.all, table.shard_duration):
        streamed = table.is_keyed and not all(file.entry.is_ordered for file in group)
        for files in _split_to_fit(group, max_bytes, streamed=streamed):
            first = files[0]
            if (
                len(files) > 1
                or first.times.first < expired_before
                or contents.hidden(first.times, first.entry.offset)
                or contents.deleted(first.times, first.entry.offset)
            ):
                yield files


def merged_rows(
    files: Sequence[ShardFile],
    contents: TableContents,
    table: Table,
    expired_before: int,
    max_bytes: int,
) -> Iterator[list[SortedRun]]:
    """Yields the files' rows that are neither deleted nor earlier than `expired_before`.

    They come in lists of runs of about `max_bytes`, and no key is in two lists. A table without a
    key gives one list, whatever its size.
    """
    streams = [_live_rows(file, contents, table, expired_before) for file in files]
    if _merged_bytes(files) <= max_bytes or not table.is_keyed:
        yield list(chain.from_iterable(streams))
        return
    runs: list[SortedRun] = []
    nbytes = 0
    for run in merge_streams(streams, table):
        runs.append(run)
        nbytes += run.nbytes
        if nbytes >= max_bytes:
            yield runs
            runs, nbytes = [], 0
    yield runs


def _live_rows(
    file: ShardFile, contents: TableContents, table: Table, expired_before: int
) -> Iterator[SortedRun]:
    hidden = contents.hidden(file.times, file.entry.offset)
    live = subtract(clip([file.times], TimeRange(expired_before, MAX_TICKS)), hidden)
    if not live:
        return
    deletions = contents.deleted(file.times, file.entry.offset)
    if gone := subtract([file.times], live):
        deletions.append(Deletion(gone))
    footer, group_rows = file.read_footer(), file.entry.group_rows
    segments = footer.segments
    names = present_columns(footer, (column.name for column in table.stored_fields))
    for group, start in enumerate(range(0, file.entry.rows, group_rows)):
        stop = min(start + group_rows, file.entry.rows)
        low, high = segments.bounds.searchsorted([start, stop])
        fields = dict(
            zip(names, file.read_groups(footer, range(group, group + 1), names), strict=True)
        )
        time = fields.pop(TIME).to_numpy() if TIME in fields else np.zeros(stop - start, np.int64)
        run = SortedRun(
            segments.series[low:high], segments.bounds[low : high + 1] - start, time, fields
        )
        if len(run := without(run, deletions)):
            yield run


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


def _split_to_fit(
    files: Sequence[ShardFile], max_bytes: int, *, streamed: bool
) -> list[list[ShardFile]]:
    groups: list[list[ShardFile]] = []
    nbytes = 0
    for file in files:
        entry, cost = file.entry, _cost_bytes(file)
        if streamed:
            cost = cost * min(entry.group_rows, entry.rows) // entry.rows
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
        if similar and (file.entry.rows > 2 * rows or _merged_bytes([file, *similar]) > max_bytes):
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


def _merged_bytes(files: Sequence[ShardFile]) -> int:
    return sum(map(_cost_bytes, files))


def _cost_bytes(file: ShardFile) -> int:
    return file.entry.decoded_bytes + _SEGMENT_BYTES * file.entry.segments
