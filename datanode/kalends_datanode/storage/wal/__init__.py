"""A region's write-ahead log.

`log` appends, syncs and replays `log_records`. It asks its `quorum` when a record is committed, and
keeps a history of `epochs` by which two replicas find where their logs differ.
"""
