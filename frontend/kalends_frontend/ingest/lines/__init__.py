"""Writes of InfluxDB's line protocol. Start at `writer`, which drives the other modules.

`parsing` has a kernel cut a request into `points`. `binding` checks the points against a table and
makes rows, and `field_types` reads and converts their values.
"""
