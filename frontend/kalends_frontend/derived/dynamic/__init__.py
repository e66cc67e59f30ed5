"""Dynamic tables, each of which equals its query.

`body` binds the query. `shapes`, with `keys` and `periods`, finds how far a change can reach in its
output, and `layout` stores that output under a key to match. `refresh` takes a `checkpoint`. In
that `step`, `dirt` says what has changed since the last, and `source` reads that much again. A
large aggregate also keeps partial `states`, in a `tree` over `slices` of time. `status` is what
users see.
"""
