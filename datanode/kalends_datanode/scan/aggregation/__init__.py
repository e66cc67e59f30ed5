"""Computes the partial aggregate states that a datanode sends in place of rows.

`slices` cuts rows by time, and `reductions` has the functions. The `summariser` makes states from
pre-aggregates without reading rows. The `aggregator` combines states across runs and regions.
"""
