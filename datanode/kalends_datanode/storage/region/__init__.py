"""One region on one node, which is the unit of logging, flushing and replication.

The `store` checks a change (`admission`, `request_ids`, `expiry` by the region's `clock`), logs it,
and applies it to its tables. The `flusher` moves rows into shard files and names them in the
`manifest`, while `pins` keep replaced files for their readers. `recovery` starts from the manifest.
"""
