"""Continuous queries on a frontend: their bodies, and running their occurrences."""
