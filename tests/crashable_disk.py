"""A disk that can lose power: killing a process does not show whether it synced.

    disk = CrashableDisk(folder, crash_at=7)   # the 7th operation, and each later one, fails
    ...                                        # run until CrashError, then stop every thread
    disk = disk.power_cycle()                  # `folder` now holds only what was synced
    disk = disk.power_cycle(seed=3)            # or that, and a random part of the rest

To visit every crash point, run once without `crash_at`, and count up to `operations`.
The files are real, so they are read in the ordinary way. Whatever is under the folder when the
disk is made counts as synced.
"""

import errno
import os
import random
import shutil
import threading
from contextlib import contextmanager
from pathlib import Path

from kalends_common.files.disk import AppendFile, Disk


class CrashError(OSError):
    def __init__(self):
        super().__init__(errno.EIO, "The disk has lost power")


class CrashableDisk(Disk):
    def __init__(self, root: Path, crash_at: int | None = None):
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.crash_at = crash_at
        self.operations = 0
        self.crashed = False
        self._lock = threading.RLock()
        self._tree = _scan(root)

    def crash(self):
        """Makes every later operation fail."""
        with self._lock:
            self.crashed = True

    def power_cycle(self, seed: int | None = None, crash_at: int | None = None):
        """Crashes, leaves under the root what survives, and returns the disk to restart with.

        Without a seed nothing unsynced survives. With one, each unsynced creation, rename and
        removal may, and a file's unsynced end may be whole, cut short, or end in zeros.
        """
        with self._lock:
            self.crashed = True
            shutil.rmtree(self.root)
            self._tree.write_survivors(self.root, None if seed is None else random.Random(seed))
        return CrashableDisk(self.root, crash_at)

    def open(self, path):
        with self._operation():
            return _OpenFile(path, self)

    def rename(self, source, target):
        with self._operation():
            moved = self._find(source)
            super().rename(source, target)
            if source.parent == target.parent:
                self._find(source.parent).change({source.name: None, target.name: moved})
            else:
                self._find(source.parent).change({source.name: None})
                self._find(target.parent).change({target.name: moved})

    def remove(self, path):
        with self._operation():
            if path.exists():
                super().remove(path)
                self._find(path.parent).change({path.name: None})

    def sync_folder(self, folder):
        with self._operation():
            if folder != self.root.parent:
                for child in folder.iterdir():
                    self._find(child)
                self._find(folder).sync()

    def make_folder(self, folder):
        if not folder.parent.is_dir():
            self.make_folder(folder.parent)
        with self._operation():
            folder.mkdir(exist_ok=True)
            self._find(folder)
        self.sync_folder(folder.parent)

    @contextmanager
    def _operation(self):
        with self._lock:
            if not self.crashed:
                self.operations += 1
                self.crashed = self.operations == self.crash_at
            if self.crashed:
                raise CrashError
            yield

    def _find(self, path):
        """What stands for `path`, which exists. A name not seen before is an unsynced creation."""
        if path == self.root:
            return self._tree
        assert path.is_relative_to(self.root), f"{path} is not on this disk"
        parent = self._find(path.parent)
        if parent.names.get(path.name) is None:
            parent.change({path.name: _Folder({}) if path.is_dir() else _File(path.read_bytes())})
        return parent.names[path.name]


class _OpenFile(AppendFile):
    def __init__(self, path, disk):
        super().__init__(path)
        self._operation = disk._operation
        self._file = disk._find(path)

    def append(self, data):
        with self._operation():
            super().append(data)
            self._file.content += memoryview(data).cast("B")

    def truncate(self, size):
        with self._operation():
            super().truncate(size)
            self._file.content = self._file.content[:size].ljust(size, b"\0")

    def sync(self):
        with self._operation():
            self._file.sync()


class _File:
    def __init__(self, content):
        self.content = bytearray(content)
        self.synced = b""

    def sync(self):
        self.synced = bytes(self.content)

    def write_survivors(self, path, chance):
        path.write_bytes(self.synced if chance is None else self._torn(chance))

    def _torn(self, chance):
        content = bytes(self.content)
        if content.startswith(self.synced):
            safe = len(self.synced)
        else:
            safe = len(os.path.commonprefix([self.synced, content]))  # noqa: RUF071 (not paths)
        part = content[: chance.randint(safe, len(content))]
        return chance.choice([self.synced, content, part, part.ljust(len(content), b"\0")])


class _Folder:
    """Maps each name to a file or a folder, or to None once it is removed."""

    def __init__(self, names):
        self.names = names
        self.sync()

    def change(self, names):
        self.names |= names
        self.unsynced.append(names)

    def sync(self):
        self.synced = dict(self.names)
        self.unsynced = []

    def write_survivors(self, path, chance):
        names = dict(self.synced)
        for change in self.unsynced:
            if chance is not None and chance.random() < 0.5:
                names |= change
        path.mkdir()
        for name, child in sorted(names.items()):
            if child is not None:
                child.write_survivors(path / name, chance)


def _scan(path):
    if path.is_dir():
        return _Folder({child.name: _scan(child) for child in path.iterdir()})
    file = _File(path.read_bytes())
    file.sync()
    return file
