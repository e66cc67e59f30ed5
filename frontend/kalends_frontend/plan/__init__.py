"""The query plan, and what both the binder and the planner need to know of one.

`nodes` defines the operators: the binder makes a tree of them, the planner rewrites it, and
execution runs it. `changelog` describes what a `Changes` leaf reads. `folding`, `safety`,
`row_order` and `time_ranges` analyse plans and expressions, and `time_calls` builds calls of the
time UDFs. Nothing here knows SQL's syntax or calls another node.
"""
