"""Turns what clients send into rows, and stores them.

Line protocol is cut into `points` by `uniform_lines`, `fast_lines` or `exact_lines`, whichever is
the first that fits; `line_binding` checks them against a table and `line_writes` drives the whole.
`arrow_reading` and `arrow_writes` do the same for Arrow. Both convert values in `conversion`, apply
`constraints`, look for `duplicates`, add tables and columns in `growth`, and end in `writer`, which
sends each row to the region that `sharding` gives it.
"""
