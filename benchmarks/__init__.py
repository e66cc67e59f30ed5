"""Kalends beside its peers: the same bytes in, the same questions asked, every answer checked."""

from pathlib import Path

ROOT = Path(__file__).parents[1]


class BenchmarkError(Exception):
    """The run cannot give figures that deserve trust."""
