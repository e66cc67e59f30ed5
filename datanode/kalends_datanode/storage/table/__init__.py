"""One table in one region.

The `store` applies committed log records to the table's memtable, its `contents` (shard files and
tombstones), its `watermarks` of expiry and its change `journal`, which is made of `boxes`. Scans
read `snapshots` of all those. `compaction` chooses which files to merge.
"""
