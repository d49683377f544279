"""Each task needs about the memory that the last one freed. Fresh pages would add up to half to its cost."""

import ctypes
import functools

_M_TOP_PAD, _M_MMAP_THRESHOLD = -2, -3


@functools.cache
def keep_freed_memory() -> None:
    """Have glibc keep 256 MB of this process's freed memory for reuse. Other C libraries have no such setting."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TOP_PAD, 2**28)  # unlike the threshold for trimming, this also holds for the heaps of threads
