"""Reads rows for a scan.

`sources` makes shard files and memtable runs look alike, and `selections` reads some of a source's
segments. The `cache` keeps columns in their `decoded` form.
"""
