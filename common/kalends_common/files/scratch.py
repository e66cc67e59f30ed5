"""Temporary folders for rows, which only this account can read and which end with the process.

A process that is killed cannot tidy up, so a small second process removes the folder once the pipe
between the two closes. If both die at once, as in a power cut, the next call of `scratch_folder` in
any process removes it.
"""

import fcntl
import os
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_SUFFIX = ".scratch"
_ANY_FOLDER = f"kalends-*-{'[0-9a-f]' * 32}{_SUFFIX}"
_SHELL = "/bin/sh"
# The path is an argument, so the shell never reads it as a command.
_REMOVER = """trap '' HUP INT TERM; read -r _; command -p rm -rf -- "$0" """


@contextmanager
def scratch_folder(purpose: str) -> Iterator[Path]:
    """Yields a new folder in `TMPDIR`, with `purpose` in its name, and removes it afterwards.

    The folder is locked meanwhile, so that no other process takes it for abandoned.
    """
    parent = Path(tempfile.gettempdir()).absolute()
    _remove_abandoned(parent)
    with ExitStack() as held:
        draft = parent / f"kalends-{purpose}-{uuid.uuid4().hex}"
        draft.mkdir(0o700)
        held.enter_context(_locked(draft))
        # Only now may it have the name by which abandoned folders are found.
        folder = draft.rename(f"{draft}{_SUFFIX}")
        with suppress(OSError):  # Where there is no shell, the next folder's maker removes it.
            held.enter_context(_start_remover(folder))  # Leaving it closes the pipe, and waits.
        held.callback(shutil.rmtree, folder, ignore_errors=True)
        yield folder


def _start_remover(folder: Path) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [_SHELL, "-c", _REMOVER, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={},
        start_new_session=True,
    )


def _remove_abandoned(parent: Path) -> None:
    for folder in parent.glob(_ANY_FOLDER):
        with suppress(OSError), _locked(folder):
            if folder.lstat().st_uid == os.getuid():
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Holds a lock on the folder. Raises `OSError` if another process has it."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)
