"""The choices that a user makes for one import."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kalends_common.catalog.types import Type


@dataclass(frozen=True)
class ImportOptions:
    """The values of the flags of `kalends import`. Where a field is None, the file decides.

    Columns are named as in the file's header, in any letter case.
    """

    time: str | None = None
    """The column that becomes `time`, or up to three with commas between them that are joined."""
    tags: Sequence[str] | None = None
    types: Mapping[str, Type] = field(default_factory=dict)
    precision: str | None = None
    """The unit of times that are given as numbers since 1970: `s`, `ms`, `us` or `ns`."""
    time_format: str | None = None
    has_zone: bool = False
    """Whether `--tz` was given. The zone itself is a setting of the connection."""
    ambiguous: Literal["earlier", "later"] | None = None
    """Which instant a time in a repeated hour means, where the rows' order does not tell."""
    decimal: Literal["point", "comma"] | None = None
    null: Sequence[str] = ()
    """The texts that stand for no value, beside the empty cell."""
    escape_formulas: bool = True
    """Whether a CSV file that Kalends wrote has apostrophes before its formulas."""
    header_line: int | None = None
    encoding: str | None = None
    on_duplicate: Literal["refuse", "last"] = "refuse"
    """What to do about rows that have one key and different values."""
    append: bool = False
    """Whether a table that keeps every row may take rows at times that it has already."""
    skip_bad_rows: bool = False
    bad_rows: Path | None = None
    """The file that skipped rows are copied to, or None for a new one in the working directory."""
