"""`python altered_node.py FOLDER ARGUMENTS...` is `kalends ARGUMENTS...`, with faults at its edges.

While FOLDER holds a file `full`, no file can grow. While it holds `clock`, the wall clock is that
many seconds ahead. If it holds `unfenced` at the start, a deposed primary carries on.
"""

import errno
import os
import sys
import time
from pathlib import Path

from kalends_cli.main import main
from kalends_common.files import disk


def fill_the_disk_on(flag):
    append = disk.AppendFile.append

    def append_if_there_is_room(file, data):
        with disk.room_for(file.path):
            if flag.exists():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        append(file, data)

    disk.AppendFile.append = append_if_there_is_room


def step_the_clock_by(step):
    true_ns = time.time_ns

    def stepped_ns():
        return true_ns() + (int(step.read_text()) * 10**9 if step.exists() else 0)

    time.time_ns, time.time = stepped_ns, lambda: stepped_ns() / 1e9


def remove_fencing():
    from kalends_datanode.replication.protocol import follower, leases, primary

    for owner, name, answer in (
        (leases.Leases, "holds", True),
        (primary.Primary, "depose", None),
        (follower, "is_fenced", False),
    ):
        assert hasattr(owner, name), f"{name} is gone"
        setattr(owner, name, lambda *_, answer=answer: answer)


if __name__ == "__main__":
    folder = Path(sys.argv.pop(1))
    fill_the_disk_on(folder / "full")
    step_the_clock_by(folder / "clock")
    if (folder / "unfenced").exists():
        remove_fencing()
    main()
