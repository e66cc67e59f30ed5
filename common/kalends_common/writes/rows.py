"""Rows on their way to storage, with each series' tags held once however many rows it has."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends import ipc
from kalends.v1 import datanode_pb2
from kalends_common.calendar import Calendar, Ticks
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Table
from kalends_common.columnar.arrays import decode_columns, decoded, encode_columns, wrapped
from kalends_common.columnar.grouping import number_distinct

_CODEC = pa.Codec("lz4_raw")


@dataclass(frozen=True, eq=False)
class Rows:
    """Rows of one table, in the order written: of two with one key, the later wins.

    Every array has its column's exact type. A column that is left out is NULL.
    """

    tags: Mapping[str, pa.Array]
    """Each tag's value for each series.

    Two series may have the same values. With no tags, there is one series.
    """
    series: NDArray[np.int32]
    """Each row's series, as a position in the arrays of `tags`."""
    time: Ticks
    """Each row's time in ticks, which is 0 throughout a lookup table."""
    fields: Mapping[str, pa.Array]
    """Each field's value for each row."""
    defaults: Mapping[str, pa.Array] = field(default_factory=dict)
    """The DEFAULT values of some fields, each as an array of one value.

    A row takes the default in place of NULL only if its key is new to the table. Only a region
    knows which keys are new, so the defaults travel in the request, beside the rows.
    """

    def __len__(self) -> int:
        return len(self.time)

    @property
    def series_count(self) -> int:
        return len(next(iter(self.tags.values()))) if self.tags else 1

    @property
    def nbytes(self) -> int:
        """The size of the rows in memory, not counting their tags."""
        fields = sum(int(values.nbytes) for values in self.fields.values())
        return self.series.nbytes + self.time.nbytes + fields

    def take(self, positions: NDArray[np.intp]) -> "Rows":
        """Returns the rows at these positions, with only the series that they use."""
        series = self.series[positions]
        used = np.zeros(self.series_count, dtype=np.bool_)
        used[series] = True
        renumbered = np.cumsum(used, dtype=np.int32) - 1
        kept, indices = pa.array(np.flatnonzero(used)), pa.array(positions)
        return Rows(
            {name: values.take(kept) for name, values in self.tags.items()},
            renumbered[series],
            self.time[positions],
            {name: values.take(indices) for name, values in self.fields.items()},
            self.defaults,
        )

    @classmethod
    def from_columns(cls, table: Table, columns: Mapping[str, pa.Array]) -> Self:
        """Makes rows from equally long arrays of the columns' exact types. No time is NULL.

        A tag may be dictionary-encoded, with no NULL in its dictionary.
        """
        count = len(next(iter(columns.values())))
        tags = {tag.name: columns[tag.name] for tag in table.tags if tag.name in columns}
        series, examples = number_distinct(list(tags.values()), count)
        return cls(
            {name: decoded(values.take(examples)) for name, values in tags.items()},
            series,
            columns[TIME].to_numpy() if table.has_time else np.zeros(count, dtype=np.int64),
            {each.name: columns[each.name] for each in table.fields if each.name in columns},
        )

    def to_columns(self, table: Table) -> dict[str, pa.Array]:
        """Returns every column of the table, with a value for each row."""
        series = pa.array(self.series)
        given = {name: values.take(series) for name, values in self.tags.items()}
        given |= {TIME: pa.array(self.time), **self.fields}
        return {
            name: given[name] if name in given else pa.nulls(len(self), column.type.arrow)
            for name, column in table.by_name.items()
        }

    def to_proto(self, *, is_compressed: bool) -> datanode_pb2.Rows:
        """Encodes the rows. Compressing them costs less than copying, sending and syncing them.

        The first release reads them only compressed in a log, and only uncompressed in a request.
        """
        batch = pa.record_batch(
            [wrapped(self.series), wrapped(self.time), *self.fields.values()],
            names=["", TIME, *self.fields],
        )
        series, values = encode_columns(self.tags), _as_stream(batch)
        if not is_compressed:
            return datanode_pb2.Rows(series=series, values=values.to_pybytes())
        block = _CODEC.compress(values).to_pybytes()
        return datanode_pb2.Rows(series=series, values=block, values_bytes=len(values))

    @classmethod
    def from_proto(cls, message: datanode_pb2.Rows) -> Self:
        values = message.values
        if message.values_bytes:
            values = _CODEC.decompress(values, message.values_bytes)
        tags, fields = decode_columns(message.series), decode_columns(values)
        return cls(tags, fields.pop("").to_numpy(), fields.pop(TIME).to_numpy(), fields)


def _as_stream(batch: pa.RecordBatch) -> pa.Buffer:
    """Returns a batch as an IPC stream. Measuring it first costs less than growing a buffer."""
    measure = pa.MockOutputStream()
    ipc.write(batch, measure)
    stream = pa.allocate_buffer(measure.size())
    ipc.write(batch, pa.FixedSizeBufferWriter(stream))
    return stream


def describe_expired_row(table_name: str, calendar: Calendar, time: int, oldest_kept: int) -> str:
    """Says why a row that is older than its table's ttl is refused.

    The result is the rest of a sentence that begins by naming the row's time.
    """
    return (
        f"is {calendar.format(time)}, and the ttl of {names.quote(table_name)} keeps nothing "
        f"before {calendar.format(oldest_kept)}. Check the time and its unit, leave the row out, "
        "or lengthen the ttl."
    )
