"""The query of a derived table, bound and planned once for all that will be computed from it.

`body` is what the engine needs of both. `continuous` makes one from a continuous query, whose
plan `windowing` rewrites to serve any windows, and `stored` finds such a query. `dynamic` makes one
from a dynamic table's SELECT: `shapes` and `keys` find a key for its rows, `layout` stores them
under it, and `states` splits a large aggregate into partial ones.
"""
