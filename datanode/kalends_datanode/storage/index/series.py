"""The series index of one table in one region: a number for each distinct set of tags.

Numbers are dense, and are the same on every replica. The primary gives them out, and lists the new
ones in the table's next log record. Only a flush saves them to the `series` file, so that holds
none that is uncommitted.
"""

import threading
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends import ipc
from kalends_common.catalog.types import Type
from kalends_common.columnar.arrays import as_array, binary_buffers
from kalends_common.files import records
from kalends_common.files.disk import Disk
from kalends_common.kernels.series import KeyNumbering
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.index.postings import Postings
from kalends_datanode.storage.rows.runs import SeriesIds

FILE_NAME = "series"

_FORMAT = records.Format(b"KALSERIE", 1)
_REINDEX_SHARE = 16
"""A tag's postings are built again once they lack one series in this many."""
_KEYS_AT_ONCE = 65_536
"""The keys of stored series are made in batches of this many, which bounds their memory."""
_ID = ""
"""The name of the column that holds series ids, chosen so that no tag can have it."""

# Neither byte occurs in UTF-8, so no two sets of tags have one key.
_SEPARATOR = pa.scalar(b"\xff")
_JOINING = pc.JoinOptions("replace", b"\xfe")


@dataclass(frozen=True, eq=False)
class SeriesSnapshot:
    """A table's series and their tags in one region, as they were at one moment."""

    count: int = 0
    tags: Mapping[str, pa.Array] = field(default_factory=dict)
    """Each tag's values, indexed by series id. A tag that is left out is NULL."""
    max_bytes: int = 0
    """An upper bound on the bytes that the text tags of any one series take together."""
    inverted: dict[str, Postings] = field(default_factory=dict)
    """Each tag's postings, built on demand and shared with earlier and later snapshots."""

    def tag(self, name: str, type_: Type, ids: SeriesIds | None = None) -> pa.Array:
        """Returns a tag's value for each of the series `ids`, or for all if that is None."""
        if name not in self.tags:
            return pa.nulls(self.count if ids is None else len(ids), type_.arrow)
        return self.tags[name] if ids is None else self.tags[name].take(pa.array(ids))

    def postings(self, name: str, type_: Type) -> Postings:
        """Returns a tag's inverted index, building it if need be.

        It may lack the newest series, up to a sixteenth of all, or have some that came after this
        snapshot.
        """
        found = self.inverted.get(name)
        if found is None or _REINDEX_SHARE * (self.count - len(found.series)) > self.count:
            found = self.inverted[name] = Postings.of(self.tag(name, type_))
        return found


class SeriesIndex:
    """The growing map between a table's sets of tags and their series ids, in one region.

    A new series is first numbered, then logged, and then saved to the `series` file. `count`,
    `logged_count` and `saved_count` say how many have come that far.
    """

    def __init__(self, disk: Disk, folder: Path) -> None:
        self.count = self.logged_count = self.saved_count = 0
        self._disk = disk
        self._path = folder / FILE_NAME
        self._lock = threading.Lock()
        self._types: dict[str, pa.DataType] = {}
        self._ids: KeyNumbering | None = None
        self._whole = SeriesSnapshot()
        self._added: list[pa.Table] = []
        self._unlogged: list[pa.Table] = []
        self._saved_bytes = 0

    def count_new(self, rows: Rows) -> int:
        """Counts the series of `rows` that have no id yet, and adds none."""
        with self._lock:
            keys = self._keys_of(rows.tags, rows.series_count)
            is_new = self._ids_by_key().find(*binary_buffers(keys)) < 0
        return len(pc.unique(keys.filter(is_new)))

    def find(self, tags: Mapping[str, pa.Array], count: int) -> SeriesIds:
        """Returns the id of each of `count` series, given by their tags, or -1 if it is unknown."""
        with self._lock:
            keys = self._keys_of(tags, count)
            return self._ids_by_key().find(*binary_buffers(keys))

    def number(self, rows: Rows) -> SeriesIds:
        """Returns the id of each series of `rows`, and adds those that were not seen before."""
        with self._lock:
            keys = self._keys_of(rows.tags, rows.series_count)
            # If this fails halfway, the map has ids that the index lacks, and must be made again.
            known, self._ids = self._ids_by_key(), None
            ids = known.number(*binary_buffers(keys))
            if len(known) > self.count:
                positions = np.flatnonzero(ids >= self.count)
                examples = np.empty(len(known) - self.count, np.intp)
                examples[ids[positions] - self.count] = positions
                tags = {name: values.take(examples) for name, values in rows.tags.items()}
                self._add(pa.table({_ID: np.arange(self.count, len(known)), **tags}))
                self._unlogged.append(self._added[-1])
            self._ids = known
            return ids

    def current(self) -> SeriesSnapshot:
        with self._lock:
            return self._current()

    def unlogged(self) -> tuple[bytes, int]:
        """Returns the series that are not yet logged, encoded for a log record's `new_series`.

        The second result is the number of all series, to give to `note_logged` once that record is
        appended.
        """
        with self._lock:
            tables, count = [*self._unlogged], self.count
        if not tables:
            return b"", count
        return _encode(pa.concat_tables(tables, promote_options="default"), None), count

    def note_logged(self, count: int) -> None:
        """Notes that the log now holds the first `count` series."""
        with self._lock:
            while self.logged_count < count:
                self.logged_count += len(self._unlogged.pop(0))

    def learn(self, new_series: bytes) -> None:
        """Adds the series in a log record's `new_series`, except those already in the index."""
        series = ipc.decode(new_series)
        first = series[_ID][0].as_py()
        with self._lock:
            if self._unlogged or first > self.count:
                raise records.damaged(self._path, f"the log numbers new series from {first}")
            if len(series := series.slice(self.count - first)):
                tags = {name: as_array(series[name]) for name in series.column_names if name != _ID}
                keys = self._keys_of(tags, len(series))
                self._ids_by_key().number(*binary_buffers(keys))
                self._add(series)
            self.logged_count = self.count

    def save(self, count: int) -> None:
        """Makes the first `count` series durable. It is called by one flush at a time."""
        start = self.saved_count
        if count <= start:
            return
        tags = {name: values[start:count] for name, values in self.current().tags.items()}
        payload = _encode(pa.table({_ID: np.arange(start, count), **tags}), "zstd")
        if not start:
            self._disk.make_folder(self._path.parent)
            _FORMAT.write(self._disk, self._path, payload)
        else:
            with closing(self._disk.open(self._path)) as file:
                file.truncate(self._saved_bytes)  # An earlier try may have failed to sync.
                file.append(records.frame(payload))
                file.sync()
        self.saved_count, self._saved_bytes = count, self._path.stat().st_size

    def read_saved(self) -> bytes:
        """Returns the checked bytes of the `series` file. It must not run during a `save`."""
        if not self.saved_count:
            return b""
        if not self._path.exists() or self._path.stat().st_size < self._saved_bytes:
            raise records.damaged(self._path, "it is missing or cut short")
        if self._path.stat().st_size == self._saved_bytes:  # Else a failed save left a torn tail.
            _FORMAT.read(self._path)
        return self._path.read_bytes()[: self._saved_bytes]

    def load(self) -> None:
        """Reads the `series` file, if there is one, into an index that is still empty."""
        if not self._path.exists():
            return
        contents = _FORMAT.read_log(self._path)
        # Whatever the tail held is still in the log, or else `require_saved` misses it.
        contents.reopen(self._disk, may_set_aside=True).close()
        for payload in contents.payloads:
            self._add(ipc.decode(payload))
        self.logged_count = self.saved_count = self.count
        self._saved_bytes = contents.end

    def require_saved(self, count: int) -> None:
        """Reports damage if the `series` file has fewer series than the manifest's `count`."""
        if self.saved_count < count:
            cause = f"it has {self.saved_count} series, and should have {count}"
            raise records.damaged(self._path, cause)

    def _add(self, series: pa.Table) -> None:
        self._types |= {each.name: each.type for each in series.schema if each.name != _ID}
        self._added.append(series)
        self.count += len(series)

    def _current(self) -> SeriesSnapshot:
        if self._added:
            old = self._whole
            added = pa.concat_tables(self._added, promote_options="default")
            before = pa.table({_ID: np.arange(old.count), **old.tags})
            both = pa.concat_tables([before, added], promote_options="default").drop_columns(_ID)
            tags = dict(zip(both.column_names, map(as_array, both.columns), strict=True))
            texts = [values for values in added.columns if pa.types.is_string(values.type)]
            max_bytes = sum(pc.max(pc.binary_length(values)).as_py() or 0 for values in texts)
            self._whole = SeriesSnapshot(
                self.count, tags, max(old.max_bytes, max_bytes), old.inverted
            )
            self._added = []
        return self._whole

    def _keys_of(self, tags: Mapping[str, pa.Array], count: int) -> pa.BinaryArray:
        if not tags.keys() <= self._types.keys():
            # Every key gains a part, so they are all made again.
            self._types |= {name: values.type for name, values in tags.items()}
            self._ids = None
        return self._keys(tags, count)

    def _ids_by_key(self) -> KeyNumbering:
        if self._ids is None:
            series, ids = self._current(), KeyNumbering(self.count)
            for first in range(0, series.count, _KEYS_AT_ONCE):
                count = min(_KEYS_AT_ONCE, series.count - first)
                tags = {name: values.slice(first, count) for name, values in series.tags.items()}
                ids.number(*binary_buffers(self._keys(tags, count)))
            self._ids = ids
        return self._ids

    def _keys(self, tags: Mapping[str, pa.Array], count: int) -> pa.BinaryArray:
        if not self._types:
            return pa.repeat(b"", count)
        parts = [
            _as_bytes(tags[name]) if name in tags else pa.nulls(count, pa.binary())
            for name in self._types
        ]
        return pc.binary_join_element_wise(*parts, _SEPARATOR, options=_JOINING)


def _as_bytes(values: pa.Array) -> pa.Array:
    text = values if pa.types.is_string(values.type) else values.cast(pa.string())
    return text.view(pa.binary())


def _encode(series: pa.Table, compression: str | None) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(sink, series.schema, options=options) as writer:
        writer.write(series)
    return bytes(sink.getvalue().to_pybytes())
