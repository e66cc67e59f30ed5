"""Writes of InfluxDB's line protocol. Start at `writer`, which drives the other modules.

`parsing` cuts a request into `points` with the first parser that fits: `uniform_lines`,
`fast_lines` or `exact_lines`. `binding` checks the points against a table and makes rows.
"""
