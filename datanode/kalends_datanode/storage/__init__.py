"""Where rows live. `docs/storage.md` describes every file.

From the bottom up: `columns`, `runs` and `sorting` hold rows in memory; `series` numbers their
tags, and `postings` and `matching` find them again; `shard_writer` and `shard_file` put rows in
files, packed by `parquet`, indexed by `segments` and `summaries` and kept apart by `ordering`; a
`table` is a `memtable`, files and `deletions`; a `region` changes its tables through its `log` and
shows them as `snapshots`; `flushing` and `compaction` move them to its `manifest`, from which
`recovery` starts; the `store` is a node's regions.
"""
