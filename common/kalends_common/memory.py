"""Gives freed memory back to the system, which the allocators would otherwise keep.

Each allocator keeps what its own last large job took, so together they can hold far more than any
job needs. Fresh pages are costly too, so a busy process returns them only after a large flush or
merge, or when past its budget.
"""

import ctypes
import mmap
from pathlib import Path

import pyarrow as pa

_LARGE_JOB_BYTES = 32 << 20
_GROWTH_DIVISOR = 32
"""A process past its budget returns freed memory each time it grows by the budget over this."""

_least_resident_bytes = 0
"""The least that the process has had resident since it last returned memory for its budget."""


def return_freed() -> None:
    """Gives back what Arrow's allocator and the C library's hold unused."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


def return_after(job_bytes: int) -> None:
    """Returns freed memory after a job on so many bytes, unless it was too small to leave much."""
    if job_bytes >= _LARGE_JOB_BYTES:
        return_freed()


def keep_within(budget_bytes: int) -> None:
    """Returns freed memory if the process is past a budget, and has grown since it last did so.

    Call it between the steps of a large job. A race between threads can only repeat the work.
    """
    global _least_resident_bytes
    resident_bytes = _resident_bytes()
    _least_resident_bytes = min(_least_resident_bytes, resident_bytes)
    grown_bytes = resident_bytes - _least_resident_bytes
    if resident_bytes > budget_bytes and grown_bytes > budget_bytes // _GROWTH_DIVISOR:
        return_freed()
        _least_resident_bytes = _resident_bytes()


def _resident_bytes() -> int:
    """Returns the memory that the process has resident, or 0 on a system other than Linux."""
    try:
        _, pages, *_ = Path("/proc/self/statm").read_text().split()
    except OSError:
        return 0
    return int(pages) * mmap.PAGESIZE
