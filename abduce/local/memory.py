"""Returning freed heap memory to the operating system."""

import ctypes

_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None)


def release_freed_memory() -> None:
    """Call `malloc_trim`, if the C library has it.

    Glibc keeps freed memory in per-thread arenas, so a server would retain an update's peak memory for every thread.
    """
    if _MALLOC_TRIM:
        _MALLOC_TRIM(0)
