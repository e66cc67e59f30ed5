"""Which files backups share. A shard file never changes, so it is stored once for all of them."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from kalends.v1.replication_pb2 import Image

SHARDS = "shards"


def shared_name(region_id: int, file: Image.File) -> str | None:
    """None for a manifest, a log or a series file.

    Their records end in CRCs, which cancel the CRCs of a digest: it shows damage to such a file,
    and does not tell two of one size apart.
    """
    path = PurePosixPath(file.name)
    if path.suffix != ".parquet":
        return None
    return f"{SHARDS}/{region_id}/{path.with_stem(f'{path.stem}-{file.digest.hex()}')}"


def is_stored(region_id: int, file: Image.File, sizes: Mapping[str, int]) -> bool:
    name = shared_name(region_id, file)
    return name is not None and sizes.get(name) == file.size_bytes
