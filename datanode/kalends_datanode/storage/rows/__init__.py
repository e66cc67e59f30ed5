"""Rows in memory, which every layer above works with. Nothing here touches a disk.

`runs` defines write batches and sorted runs, `sorting` turns the one into the other, and
`deletions` removes rows from either. `segments` indexes a run, and `summaries` pre-aggregates it.
"""
