"""Runs a fragment on pinned snapshots.

`pruning` picks `selections` of segments from `sources`, whose `decoded` columns a `cache` keeps;
`bounds` and `narrowing` drop more of them, by fields and by dynamic filters. `overlaps` finds
those that must be merged, `reading` turns them into runs, and `region_scan` drives all that for one
region. `seeking` is a shorter way to a few rows, and `cadence` to evenly spaced ones.
`fragment_scan` ships rows, or the partial states of `aggregation`, which come from `reductions`
over `slices` or from `preaggregates`. `ends` orders the scans that can stop early, and the `tally`
counts what was read.
"""
