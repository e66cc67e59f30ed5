"""Computes parts of a derived table from one snapshot of its sources, and commits them.

A `step` pins the snapshot, reads the journals and makes the commit. `invalidations` turns the
journals into boxes of the table, and `pieces` computes a box in pieces that fit in memory, cut by
time and by `key_lists`. A body's plan gets its rows from `sources`, which finds a row's
`neighbours`, adds the `expired_rows` that are still needed, and gives each window the `lookups`
that it keeps. `extents` asks where a table has rows. `parts` asks for the hidden tables that hold
the engine's own rows. A dynamic table keeps the `former_rows` of its lookup tables, and if it is a
large aggregate, partial states in a `tree` over `slices` of time.
"""
