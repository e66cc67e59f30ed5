"""Shard files: immutable Parquet files of one table's sorted rows, with an index of their segments.

The `writer` encodes one, and `parquet` makes it smaller. The `reader` checks and decodes one.
`ordering` keeps late rows in files of their own.
"""
