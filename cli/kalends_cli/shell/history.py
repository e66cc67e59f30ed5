"""Keeps what was typed in a file that only its owner can read, but nothing that holds a secret."""

import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from prompt_toolkit.history import FileHistory, History, InMemoryHistory

from kalends_cli.terminal import display

_MAX_RECALLED = 10_000
# USER too, since a statement with PASSWORD mistyped holds the secret all the same.
_SECRET = re.compile(
    r"password|\b(?:create|alter)\s+(?:user|role)\b|://[^/\s]*:[^/\s]*@|kalends_[0-9a-f]{12}_", re.I
)


class _HistoryWithoutSecrets(FileHistory):
    def load_history_strings(self) -> Iterable[str]:
        return islice(super().load_history_strings(), _MAX_RECALLED)

    def append_string(self, string: str) -> None:
        if not _SECRET.search(string):
            super().append_string(string)


def open_history(path: Path | None) -> History:
    """Opens the history file. If it cannot be written, this warns and keeps history in memory."""
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
    path = path or state / "kalends" / "history"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_APPEND | os.O_RDWR, 0o600))
        if path.is_file():
            path.chmod(0o600)  # It may have been made by hand.
    except OSError as error:
        display.warn(f"{path}: {error.strerror}. Give another place for history in --history.")
        return InMemoryHistory()
    return _HistoryWithoutSecrets(path)
