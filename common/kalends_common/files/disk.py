"""The one module that makes files durable.

Whatever a node stores goes through a `Disk`, so that a test can put one in its place that fails,
fills up, or forgets all that was not synced.
"""

import ctypes
import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from kalends.errors import BusyError, LimitError, UnavailableError

TEMPORARY_SUFFIX = ".tmp"

Bytes = bytes | bytearray | memoryview

_sync_file_range = getattr(ctypes.CDLL(None), "sync_file_range", None)  # Only Linux has it.
_WHOLE_FILE = (ctypes.c_int64(0), ctypes.c_int64(0))
_SYNC_FILE_RANGE_WRITE = 2


class AppendFile:
    """A file that grows at its end. What it holds is durable only after `sync`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self.size = os.fstat(self._descriptor).st_size

    def append(self, data: Bytes) -> None:
        """Adds all of `data`, or none of it."""
        rest = memoryview(data).cast("B")
        total = len(rest)
        with room_for(self.path):
            try:
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
            except OSError:
                self.truncate(self.size)
                raise
        self.size += total

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)
        self.size = size

    def start_sync(self) -> None:
        """Has the disk begin to take what was appended, so that the next `sync` waits less.

        This makes nothing durable, and leaves any error for `sync` to report.
        """
        if _sync_file_range:
            _sync_file_range(self._descriptor, *_WHOLE_FILE, _SYNC_FILE_RANGE_WRITE)

    def sync(self) -> None:
        getattr(os, "fdatasync", os.fsync)(self._descriptor)

    def close(self) -> None:
        os.close(self._descriptor)


class Disk:
    """The operations that create, change and remove a node's files."""

    def open(self, path: Path) -> AppendFile:
        """Opens a file to append to. A new file's name is durable only after `sync_folder`."""
        with room_for(path):
            return AppendFile(path)

    def rename(self, source: Path, target: Path) -> None:
        source.replace(target)

    def remove(self, path: Path) -> None:
        """Removes a file or a whole folder, if it is there."""
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def sync_folder(self, folder: Path) -> None:
        """Makes the folder's list of names durable."""
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def make_folder(self, folder: Path) -> None:
        """Durably makes a folder and its parents, if they are missing.

        A new folder is for its owner alone, since it may come to hold rows or password hashes.
        """
        if not folder.parent.is_dir():
            self.make_folder(folder.parent)
        with room_for(folder):
            folder.mkdir(mode=0o700, exist_ok=True)
        self.sync_folder(folder.parent)

    def replace(self, path: Path, *parts: Bytes) -> None:
        """Atomically and durably makes `path` hold the parts, end to end.

        A crash leaves either the old contents or the new.
        """
        temporary = path.with_name(path.name + TEMPORARY_SUFFIX)
        self.remove(temporary)
        file = self.open(temporary)
        try:
            for part in parts:
                file.append(part)
            with room_for(path):
                file.sync()
                self.rename(temporary, path)
        except LimitError:
            self.remove(temporary)
            raise
        finally:
            file.close()
        self.sync_folder(path.parent)


def lock_folder(folder: Path) -> BinaryIO:
    """Keeps other processes out of `folder` until the result is closed or this process ends."""
    file = (folder / "lock").open("wb")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        raise UnavailableError(
            f"Another process is using {folder}. Stop it, or give this one its own directory."
        ) from None
    return file


@contextmanager
def room_for(path: Path) -> Iterator[None]:
    """Turns a full disk, met while writing `path`, into a `BusyError`."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise BusyError(f"The disk that holds {path.parent} is full. Free some space.") from None
