"""What an import says when it is done."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kalends_cli.terminal import display
from kalends_common.catalog.schema import Column


@dataclass
class ImportSummary:
    rows: int = 0
    """The good ones."""
    repeats: int | None = None
    """Rows with the key of an earlier row. None where rows of one key simply merge."""
    is_repeatable: bool = True
    """Whether every row has a key, so that storing it again changes nothing."""
    bad_rows: int = 0
    expired: int = 0
    """Good rows that reached their table's ttl before their turn to be stored."""
    columns: list[list[str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_column(
        self, table: str, column: Column, is_new: bool, remarks: Iterable[str] = ()
    ) -> None:
        type_ = f"{column.type} TAG" if column.is_tag else str(column.type)
        self.columns.append([table, column.name, type_, "; ".join([*["new"] * is_new, *remarks])])

    def add_bad_rows(self, count: int, causes: Sequence[str], file: str) -> None:
        self.bad_rows = count
        more = [f"... and {count - len(causes):,} more."] * (count > len(causes))
        heading = f"Skipped {display.counted(count, 'bad row')}, now in {file}:"
        self.warnings.append("\n  ".join([heading, *causes, *more]))

    @property
    def stored(self) -> int:
        return self.rows - (self.repeats or 0) - self.expired

    def show(self) -> None:
        read = display.counted(self.rows + self.bad_rows, "line" if self.repeats is None else "row")
        clauses = [f"Read {read} and stored {self.stored:,}"]
        clauses += (
            [f"{self.repeats:,} repeated an earlier row's key"] if self.repeats is not None else []
        )
        clauses += [f"{self.bad_rows:,} could not be stored"] * bool(self.bad_rows)
        if self.expired:
            clauses.append(f"{self.expired:,} reached the ttl during the import")
        display.say("; ".join(clauses) + ".")
        if self.columns:
            display.say("")
            display.table(["table", "column", "type", "notes"], self.columns)
        for note in self.notes:
            display.say(note)
        for warning in dict.fromkeys(self.warnings):
            display.warn(warning)
