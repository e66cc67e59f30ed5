"""Turns SQL text into a typed plan.

`parser` turns text into the tree of `syntax`, and `binder` turns that tree into a plan. `upgrading`
rewrites the stored queries of an earlier release. `locations` gives an error its line and column,
and `array_literals` reads the lists that PostgreSQL's drivers send.
"""
