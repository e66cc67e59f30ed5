"""Derived tables on a frontend: the targets of continuous queries, and dynamic tables.

`continuous` and `dynamic` each compute their own kind, and know nothing of the other. `upkeep`
refreshes a chain of both kinds, upstream first, and `commits` stores the rows that either computes.
"""
