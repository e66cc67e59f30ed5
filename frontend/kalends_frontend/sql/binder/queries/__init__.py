"""Binds a query into a plan.

`select` takes the clauses in order. For FROM it calls `relations`, with `sources`, `history` and
`asof`. While it binds the expressions, `grouping` (with `buckets`), `windows` and `subqueries`
collect the parts that need operators of their own. `environment` is what a nested query inherits,
such as WITH.
"""
