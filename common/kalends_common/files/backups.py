"""Names the files that backups share. A shard file never changes, so it is stored only once."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from kalends.v1.replication_pb2 import Image

SHARDS = "shards"


def shared_name(region_id: int, file: Image.File) -> str | None:
    """Returns the name under which all backups share a shard file, or None for any other file.

    The name includes the file's digest, which is made of CRCs. A manifest, a log or a series file
    cannot be shared so: each of its records ends in its own CRC, and a CRC over such a record does
    not depend on the contents. The digest shows damage to such a file, but does not tell two of one
    size apart.
    """
    path = PurePosixPath(file.name)
    if path.suffix != ".parquet":
        return None
    return f"{SHARDS}/{region_id}/{path.with_stem(f'{path.stem}-{file.digest.hex()}')}"


def is_stored(region_id: int, file: Image.File, sizes: Mapping[str, int]) -> bool:
    """Returns whether an earlier backup has stored this shard file already.

    `sizes` has the size of each stored file, by its `shared_name`. The size must match too.
    """
    name = shared_name(region_id, file)
    return name is not None and sizes.get(name) == file.size_bytes
