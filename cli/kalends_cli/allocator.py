"""Sets up how a node's process allocates and collects memory."""

import ctypes
import gc
import platform

from kalends_common.limits import MIB

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


def configure() -> None:
    """Call before any thread starts. Only glibc has these settings."""
    if platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    # By default there are eight arenas for each core. Requests move between threads, so each
    # arena would come to keep the memory of a large request.
    mallopt(_M_ARENA_MAX, 2)
    # Each arena keeps this much for the next request. Fresh pages cost as much as parsing them.
    mallopt(_M_TRIM_THRESHOLD, 64 * MIB)
    mallopt(_M_MMAP_THRESHOLD, 32 * MIB)


def settle() -> None:
    """Call once the roles are imported, so that no collection stalls a request to walk them."""
    gc.freeze()
