"""Keeps derived tables up to date with their sources, on the leader only.

`watcher` learns from datanodes which tables have changed. `core` decides, with no clock, socket or
thread inside: it has a `charge` for each derived table. `driver` carries out what it says. Nothing
here is durable: a new leader has each table brought up to date once, and so misses nothing.
"""
