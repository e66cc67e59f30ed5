"""Where rows live. `docs/storage.md` describes every file on disk, and how to add a format.

Each part imports only those below it:

    writes       takes a write or a delete to a committed record in each region
    images       reads and receives a region's files, for followers and backups
    maintenance  decides when to flush and merge, and stalls writes if memory is short
    store        the node's regions, in step with the catalog
    region/      one region: its log's records applied to tables, its manifest, flushes, recovery
    table/       one table in one region: files, tombstones, watermarks, journal, snapshots
    memtable     rows that are not yet in files
    shard/       shard files
    index/       series ids, and the inverted index of tags
    wal/         the write-ahead log
    rows/        batches and sorted runs in memory, and their segments and pre-aggregates
"""
