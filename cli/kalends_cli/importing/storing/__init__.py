"""The database's side of an import: its tables, the writing of checked rows, and the summary."""
