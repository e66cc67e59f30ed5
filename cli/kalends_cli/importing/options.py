"""The flags of an import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kalends_common.catalog.types import Type


@dataclass(frozen=True)
class ImportOptions:
    """Columns are named as in the file's header, in any letter case."""

    time: str | None = None
    tags: Sequence[str] | None = None
    types: Mapping[str, Type] = field(default_factory=dict)
    precision: str | None = None
    time_format: str | None = None
    has_zone: bool = False
    """Whether --tz gives the zone. It is the connection that holds it."""
    ambiguous: Literal["earlier", "later"] | None = None
    decimal: Literal["point", "comma"] | None = None
    null: Sequence[str] = ()
    escape_formulas: bool = True
    """Whether a CSV file that Kalends wrote has apostrophes before its formulas."""
    header_line: int | None = None
    encoding: str | None = None
    on_duplicate: Literal["refuse", "last"] = "refuse"
    append: bool = False
    skip_bad_rows: bool = False
    bad_rows: Path | None = None
