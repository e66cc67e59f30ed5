"""Measures Kalends beside its peers, on the same data and questions, and checks every answer."""

from pathlib import Path

ROOT = Path(__file__).parents[1]


class BenchmarkError(Exception):
    """The run cannot give figures that deserve trust."""
