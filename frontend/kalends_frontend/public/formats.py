"""Spells a result's cells as the HTTP API does, and gives the rules for reading its CSV back."""

from kalends_frontend.api.formats.cells import (
    csv_column,
    csv_rows,
    json_column,
    json_lines,
    json_rows,
    text_cells,
)
from kalends_frontend.api.formats.csv_text import NUMBER_LIKE, needs_quotes, unescaped
from kalends_frontend.api.formats.csv_text import header as csv_header

__all__ = [
    "NUMBER_LIKE",
    "csv_column",
    "csv_header",
    "csv_rows",
    "json_column",
    "json_lines",
    "json_rows",
    "needs_quotes",
    "text_cells",
    "unescaped",
]
