"""The command, on a machine whose clock and disk a test controls through files in a folder.

| File | Effect |
| --- | --- |
| `ahead_s` | The wall clock is ahead by this many seconds. |
| `full` | A file whose path holds this text cannot grow. |
| `unsyncable` | Such a file fails to sync. |
"""

import errno
import runpy
import sys
import time
from contextlib import suppress
from pathlib import Path

from kalends_common.files.disk import AppendFile, room_for


def install(folder):
    def setting(name):
        with suppress(FileNotFoundError):
            return (folder / name).read_text()

    def is_struck(file, name):
        return (part := setting(name)) and part in str(file.path)

    def append(file, data, real=AppendFile.append):
        if is_struck(file, "full"):
            with room_for(file.path):
                raise OSError(errno.ENOSPC, "No space left on device")
        real(file, data)

    def sync(file, real=AppendFile.sync):
        if is_struck(file, "unsyncable"):
            raise OSError(errno.EIO, "Input/output error")
        real(file)

    def time_ns(real=time.time_ns):
        return real() + int(setting("ahead_s") or 0) * 10**9

    AppendFile.append, AppendFile.sync, time.time_ns = append, sync, time_ns


if __name__ == "__main__":
    install(Path(sys.argv.pop(1)))
    runpy.run_module("kalends_cli", run_name="__main__")
