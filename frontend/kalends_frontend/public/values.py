"""Converts values to a column's type as a write does, and gives the same errors and warnings."""

from kalends_frontend.ingest.values.conversion import (
    abbreviated,
    convert,
    misfit_message,
    refuse_rounded,
    rounding_warning,
)
from kalends_frontend.ingest.values.numbers import Converted

__all__ = [
    "Converted",
    "abbreviated",
    "convert",
    "misfit_message",
    "refuse_rounded",
    "rounding_warning",
]
