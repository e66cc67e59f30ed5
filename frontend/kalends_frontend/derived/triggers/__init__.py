"""Decides which parts of a derived table a step computes.

`freshness` keeps a dynamic table equal to its query. `schedule` runs a continuous query's windows:
when they fall due, when they are backfilled, and when they need repair. It learns from `progress`
which have run and which await repair, from `upstream` what must run before them, and from `closing`
which are closed. `batches` commits them as `window_rows` computes them, with `periods` where
buckets have anchors of their own. `checkpoints` is what each kind commits with its rows, and
`deletions` tells either of a DELETE of rows that have expired.
"""
