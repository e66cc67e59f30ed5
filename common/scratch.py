"""Temporary folders for rows, which only this account can read and which end with the process.

A process that is killed cannot tidy up, so a small second process removes the folder once the pipe
between the two closes. If both die at once, as in a power cut, the next folder's maker does it.
"""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SUFFIX = ".scratch"
_REMOVER = """trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0" """


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    """Makes a folder in `TMPDIR`, and holds a lock on it for as long as it is in use."""
    _remove_abandoned()
    with ExitStack() as held:
        draft = Path(tempfile.mkdtemp(prefix=f"kalends-{purpose}-"))
        held.enter_context(_locked(draft))
        # Only now may it have the name by which abandoned folders are found.
        folder = draft.rename(f"{draft}{_SUFFIX}")
        remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVER, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={},
            start_new_session=True,
        )
        held.enter_context(remover)  # Leaving it closes the pipe, and waits.
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def _remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"kalends-*{_SUFFIX}"):
        with suppress(OSError), _locked(folder):
            if folder.lstat().st_uid == os.getuid():
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Raises `OSError` if the folder is in use."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
