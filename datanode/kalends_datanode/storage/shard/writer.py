"""Encodes a run as a shard file: plain Parquet, with an index just before its footer.

Parquet readers find everything from the footer, so they never see the index.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kalends.v1 import storage_pb2
from kalends_common.calendar import Precision
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import DOUBLE, STRING, TIMESTAMP, Type
from kalends_common.files.disk import Bytes
from kalends_common.kernels.runs import are_evenly_spaced
from kalends_datanode.storage.rows import summaries
from kalends_datanode.storage.rows.runs import SortedRun, is_narrow_decimal, to_stored
from kalends_datanode.storage.rows.segments import SPARE_CUTS, Segments, rows_per_group
from kalends_datanode.storage.rows.sorting import shards_of
from kalends_datanode.storage.rows.summaries import FieldSummary
from kalends_datanode.storage.shard.parquet.repacking import repacked
from kalends_datanode.storage.shard.reader import (
    INDEX_HEADER,
    INDEX_MAGIC,
    INDEX_VERSION,
    checksums,
)

_DICTIONARY = "RLE_DICTIONARY"
_IDS = "DELTA_LENGTH_BYTE_ARRAY"
"""The encoding of a text key column. Ids seldom repeat, so a dictionary is wasted on them."""

_DOUBLE_ENCODINGS = ("PLAIN", _DICTIONARY, "BYTE_STREAM_SPLIT")
_SAMPLE_ROWS = 32_768
_MIN_SAMPLE_ROWS = 1_024


def encode_shard_file(
    run: SortedRun,
    tags: Mapping[str, pa.Array],
    table: Table,
    precision: Precision,
    *,
    is_ordered: bool,
) -> tuple[bytes, storage_pb2.FileEntry]:
    """Returns the bytes of a shard file that holds a run, and the file's manifest entry.

    The entry lacks its number and offset. `tags` has each tag's values, indexed by series id.
    """
    group_rows = rows_per_group(run)
    groups = (
        _row_group(run.slice(start, min(start + group_rows, len(run))), tags, table, precision)
        for start in range(0, len(run), group_rows)
    )
    group = next(groups)
    encodings = {
        name: _encoding(table.stored[name], values)
        for name, values in zip(group.column_names, group.columns, strict=True)
    }
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(sink, group.schema, **_options(encodings)) as writer:
        writer.write_batch(group)
        for group in groups:
            writer.write_batch(group)
    body, footer = repacked(memoryview(sink.getvalue()).cast("B"), run.fields)

    segments = Segments.of(run, group_rows, precision, 0 if is_ordered else SPARE_CUTS)
    parts: list[Bytes] = [body]
    is_even = np.packbits(are_evenly_spaced(run.time, segments.bounds), bitorder="little")
    index = storage_pb2.FileIndex(segments=segments.encode(), evenly_spaced=is_even.tobytes())
    position = len(body)
    has_summaries = summaries.are_worthwhile(len(run), len(segments))
    for name, values in run.fields.items():
        if has_summaries and summaries.numpy_type(table.stored[name].type) is not None:
            parts.append(FieldSummary.of(values, run.time, segments).encode(segments))
            index.summaries[name].start, position = position, position + len(parts[-1])
            index.summaries[name].stop = position
    parts += INDEX_HEADER.pack(INDEX_MAGIC, INDEX_VERSION), index.SerializeToString()
    data = b"".join((*parts, footer))
    return data, storage_pb2.FileEntry(
        times=run.times.to_proto(),
        shards=shards_of(run, table.shard_duration),
        rows=len(run),
        chunks=len(run.series),
        segments=len(segments),
        first_series=run.series[0],
        last_series=run.series[-1],
        is_ordered=is_ordered,
        group_rows=group_rows,
        decoded_bytes=run.nbytes,
        size_bytes=len(data),
        index_start=position,
        footer_start=len(data) - len(footer),
        checksums=checksums(data),
    )


def _row_group(
    run: SortedRun, tags: Mapping[str, pa.Array], table: Table, precision: Precision
) -> pa.RecordBatch:
    series = pa.array(run.series)
    columns = {name: _repeated(values.take(series), run) for name, values in tags.items()}
    if table.has_time:
        columns[TIME] = pa.array(run.time)
    columns |= run.fields
    if not columns:
        # Parquet cannot count rows that have no column.
        columns[table.columns[0].name] = to_stored(pa.nulls(len(run), table.columns[0].type.arrow))
    typed = [_typed(values, table.stored[name].type, precision) for name, values in columns.items()]
    return pa.record_batch(typed, names=list(columns))


def _repeated(tag: pa.Array, run: SortedRun) -> pa.Array:
    """Returns a tag's value for each row, from that for each chunk, without copying any text."""
    if not pa.types.is_string(tag.type):
        return to_stored(tag).take(pa.array(np.arange(len(tag)).repeat(run.lengths)))
    encoded = pc.dictionary_encode(tag)
    indices = encoded.indices.fill_null(-1).to_numpy().repeat(run.lengths)
    codes = pa.array(indices, mask=indices < 0 if tag.null_count else None)
    return pa.DictionaryArray.from_arrays(codes, encoded.dictionary, safe=False)


def _typed(values: pa.Array, type_: Type, precision: Precision) -> pa.Array:
    """Gives stored integers the Arrow type that tells another Parquet reader what they mean."""
    if type_ == TIMESTAMP:
        return values.view(pa.timestamp(precision.value, "UTC"))
    if is_narrow_decimal(type_.arrow):
        return values.view(pa.decimal64(type_.digits, type_.scale))
    return values


def _encoding(column: Column, values: pa.Array) -> str:
    type_ = column.type
    if type_.is_integer or type_ == TIMESTAMP or is_narrow_decimal(type_.arrow):
        return "DELTA_BINARY_PACKED"
    if type_ == STRING:
        return _IDS if column.is_key else _DICTIONARY
    if type_ == DOUBLE and len(values) >= _MIN_SAMPLE_ROWS:
        # Rounded readings repeat and computed ones do not; the wrong choice can triple the size.
        sample = pa.table({"sample": values.slice(0, _SAMPLE_ROWS)})
        return min(_DOUBLE_ENCODINGS, key=lambda encoding: _encoded_bytes(sample, encoding))
    return "PLAIN"


def _encoded_bytes(sample: pa.Table, encoding: str) -> int:
    sink = pa.MockOutputStream()
    pq.write_table(sample, sink, **_options({"sample": encoding}))
    return int(sink.size())


def _options(encodings: Mapping[str, str]) -> dict[str, Any]:
    direct = {name: encoding for name, encoding in encodings.items() if encoding != _DICTIONARY}
    return {
        "compression": "zstd",
        # Level 3 searches random ids for matches, which takes four times as long and saves nothing.
        "compression_level": {name: 1 if each == _IDS else 3 for name, each in encodings.items()},
        "use_dictionary": [name for name in encodings if name not in direct],
        "column_encoding": direct,
        "write_statistics": [name for name, each in direct.items() if each != _IDS],
        "max_rows_per_page": 1 << 20,
        "store_decimal_as_integer": True,
        "write_page_index": False,
        "store_schema": False,
    }
