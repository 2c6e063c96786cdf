"""Keeping a process's memory in bounds."""

import ctypes
import gc
import sys
from pathlib import Path


def release_memory() -> None:
    """Free what is unused. The C library would keep it, while another process needs it."""
    gc.collect()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def limit_memory(extra_bytes: int) -> None:
    """In a worker: make allocations fail once they exceed what is in use now by this much."""
    if sys.platform == "linux":
        import resource

        data_pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = data_pages * resource.getpagesize() + extra_bytes
        ceiling = resource.getrlimit(resource.RLIMIT_DATA)[1]
        if ceiling != resource.RLIM_INFINITY:
            limit = min(limit, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, ceiling))
