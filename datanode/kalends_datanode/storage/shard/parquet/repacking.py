"""Puts our own pages in place of Arrow's in a Parquet file, where they are smaller.

Any reader gets the same values from either file. Field ids are those of `parquet.thrift`.
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from kalends_common.files.disk import Bytes
from kalends_datanode.storage.shard.parquet import delta_pages, thrift
from kalends_datanode.storage.shard.parquet.delta_pages import EncodedPage

_MAGIC = b"PAR1"
_TRAILER_BYTES = 4 + len(_MAGIC)
_MIN_ROWS = 4_096
_MAX_SHARE = 0.95
"""A page from `delta_pages` replaces Arrow's if it is under this share of that one's size.

If a column's first page does not qualify, its others are not tried.
"""

_FILE_GROUPS = 4
_GROUP_CHUNKS, _GROUP_UNCOMPRESSED, _GROUP_START, _GROUP_COMPRESSED = 1, 2, 5, 6
_CHUNK_METADATA = 3
_UNCOMPRESSED, _COMPRESSED, _DATA_START, _DICTIONARY_START = 6, 7, 9, 11


def _split(parquet: memoryview) -> tuple[memoryview, memoryview]:
    size = int.from_bytes(parquet[-_TRAILER_BYTES : -len(_MAGIC)], "little") + _TRAILER_BYTES
    return parquet[:-size], parquet[-size:]


def repacked(parquet: memoryview, columns: Mapping[str, pa.Array]) -> tuple[Bytes, Bytes]:
    """Returns a Parquet file with smaller pages, as the bytes before its footer and the rest.

    `columns` has all the values of the columns to try. The file must use zstd, with one data page
    for each column of a row group, and no page index.
    """
    body, tail = _split(parquet)
    pages = _smaller_pages(pq.read_metadata(pa.BufferReader(tail)), columns)
    if not pages:
        return body, tail
    footer, out = thrift.decode(bytes(tail)), bytearray(_MAGIC)
    for number, group in enumerate(footer[_FILE_GROUPS].value.values):
        group_start = len(out)
        chunks = [chunk[_CHUNK_METADATA].value for chunk in group[_GROUP_CHUNKS].value.values]
        for position, chunk in enumerate(chunks):
            starts = {at: chunk[at].value for at in (_DICTIONARY_START, _DATA_START) if at in chunk}
            start = min(starts.values())
            for at, old in starts.items():
                _set(chunk, at, old - start + len(out))
            if page := pages.get((number, position)):
                _set(chunk, _UNCOMPRESSED, page.uncompressed_bytes)
                _set(chunk, _COMPRESSED, len(page.data))
            out += page.data if page else body[start : start + chunk[_COMPRESSED].value]
        _set(group, _GROUP_START, group_start)
        _set(group, _GROUP_UNCOMPRESSED, sum(chunk[_UNCOMPRESSED].value for chunk in chunks))
        _set(group, _GROUP_COMPRESSED, len(out) - group_start)
    encoded = thrift.encode(footer)
    return out, encoded + len(encoded).to_bytes(4, "little") + _MAGIC


def _smaller_pages(
    metadata: pq.FileMetaData, columns: Mapping[str, pa.Array]
) -> dict[tuple[int, int], EncodedPage]:
    """Returns the pages of ours that beat Arrow's, by row group number and column position."""
    pages: dict[tuple[int, int], EncodedPage] = {}
    if metadata.num_rows < _MIN_ROWS:
        return pages
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    for position, name in enumerate(metadata.schema.names):
        first = groups[0].column(position)
        is_delta = first.physical_type == "INT64" and "DELTA_BINARY_PACKED" in first.encodings
        if name not in columns or not is_delta:
            continue
        column, start = columns[name], 0
        for number, group in enumerate(groups):
            values, start = column.slice(start, group.num_rows), start + group.num_rows
            page = (
                None if values.null_count else delta_pages.encode(values.to_numpy().view(np.int64))
            )
            if page and len(page.data) < _MAX_SHARE * group.column(position).total_compressed_size:
                pages[number, position] = page
            elif not number:
                break
    return pages


def _set(struct: thrift.Struct, id_: int, value: int) -> None:
    struct[id_] = thrift.ThriftField(thrift.ThriftType.I64, value)
