"""What the `kalends` command may use of the datanode, beside `kalends_datanode.node`.

A backup holds images of regions. The command checks each of their files against its `Digest`, and
places it with `path_of`, which refuses any name that no region's file has.
"""

from kalends_datanode.storage.images import Digest, path_of

__all__ = ["Digest", "path_of"]
