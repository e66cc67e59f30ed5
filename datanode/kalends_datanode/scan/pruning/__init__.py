"""Decides what a scan need not read.

The `pruner` goes by time and tags, `bounds` by the least and greatest values of fields, and
`dynamic` by the filters that arrive while the scan runs.
"""
