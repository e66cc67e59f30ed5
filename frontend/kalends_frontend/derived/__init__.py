"""Continuous queries on a frontend: their statements, their bodies, and running occurrences."""
