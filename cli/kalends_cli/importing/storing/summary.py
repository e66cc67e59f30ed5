"""The report that an import prints when it is done."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from kalends_cli.terminal import display
from kalends_common.catalog.schema import Column


@dataclass
class ImportSummary:
    """The counts, columns, notes and warnings that the steps of an import collect."""

    rows: int = 0
    """The number of good rows in the file."""
    duplicates: int | None = None
    """The number of rows with an earlier row's key.

    It is None for line protocol, where rows of one key are merged field by field.
    """
    is_repeatable: bool = True
    """Whether every row has a key, so that storing it again changes nothing."""
    bad_rows: int = 0
    expired: int = 0
    """The number of good rows that reached their table's ttl before their turn to be stored."""
    columns: list[list[str]] = field(default_factory=list)
    """The rows of the printed table of columns: table, column, type and notes."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add_column(
        self, table: str, column: Column, is_new: bool, remarks: Iterable[str] = ()
    ) -> None:
        type_ = f"{column.type} TAG" if column.is_tag else str(column.type)
        notes = ["new", *remarks] if is_new else remarks
        self.columns.append([table, column.name, type_, "; ".join(notes)])

    def add_bad_rows(self, count: int, causes: Sequence[str], file: str) -> None:
        """Warns that `count` rows were skipped and copied to `file`, with the first few causes."""
        self.bad_rows = count
        lines = [f"Skipped {display.counted(count, 'bad row')}, now in {file}:", *causes]
        if count > len(causes):
            lines.append(f"... and {count - len(causes):,} more.")
        self.warnings.append("\n  ".join(lines))

    @property
    def stored(self) -> int:
        """The number of rows that the import stores."""
        return self.rows - (self.duplicates or 0) - self.expired

    def show(self) -> None:
        """Prints the summary, with its warnings on standard error and each of them only once."""
        noun = "line" if self.duplicates is None else "row"
        read = display.counted(self.rows + self.bad_rows, noun)
        clauses = [f"Read {read} and stored {self.stored:,}"]
        if self.duplicates is not None:
            clauses.append(f"{self.duplicates:,} repeated an earlier row's key")
        if self.bad_rows:
            clauses.append(f"{self.bad_rows:,} could not be stored")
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
