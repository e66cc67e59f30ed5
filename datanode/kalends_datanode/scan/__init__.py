"""Runs a fragment on snapshots. `docs/storage.md` says what a scan can skip.

Each part imports only those below it:

    executor       one fragment over several regions, as a stream of batches
    scopes         reads stored rows for the datanode's own commits and rewrites
    early_stop     reads from the latest or earliest rows, for LIMIT, `first` and `last`
    pipeline       one region's segments, merged, filtered and aggregated
    statistics     counts what was read
    seeking        a shorter way to a few rows of a few series
    evenly_spaced  a shorter way through rows whose times need not be read
    aggregation/   partial states, from rows or from pre-aggregates
    pruning/       decides which files, series and segments to read
    evaluation     expressions on runs
    reading/       files and memtables alike as sources, and the cache of their columns
"""
