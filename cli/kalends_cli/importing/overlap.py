"""Refuses to add rows to a table that keeps every row, at times that it has rows of already.

No key would absorb them, so a file that was imported twice would count twice.
"""

import numpy as np

from kalends.errors import DataError
from kalends_cli.importing.destination import Destination
from kalends_common.calendar import Ticks
from kalends_common.catalog import names
from kalends_common.catalog.schema import Table

_MAX_HELD_TIMES = 4 << 20


class Overlap:
    def __init__(self, destination: Destination, *, append: bool) -> None:
        self._destination, self._append = destination, append
        self._times: dict[str, list[Ticks]] = {}
        self._count = 0

    def add(self, table: Table, times: Ticks) -> None:
        """These are checked by now, or else at the next call of `check`."""
        if table.keeps_every_row and len(times) and not self._append:
            self._times.setdefault(table.name, []).append(times)
            self._count += len(times)
            if self._count > _MAX_HELD_TIMES:
                self.check()

    def check(self) -> None:
        held, self._times, self._count = self._times, {}, 0
        for name, times in held.items():
            stored = self._destination.first_stored(name, np.sort(np.concatenate(times)))
            if stored is not None:
                raise DataError(
                    f"{names.quote(name)} keeps every row, and has rows at times of this file "
                    f"already, such as {self._destination.calendar.format(stored)}. If the file "
                    "was imported before, its rows would count twice. If they are other rows, "
                    "add them with --append."
                )
