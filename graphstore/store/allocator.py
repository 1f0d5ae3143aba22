"""Zero-initialized heap allocations, for native code that writes uninitialized memory to a file."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_M_PERTURB = -6  # a parameter of glibc's `mallopt`: `malloc` fills each block with the complement of its value
_FILL_WITH_ZEROS, _DO_NOT_FILL = 0xFF, 0

_lock = threading.Lock()
_active_count = 0


@contextmanager
def zero_allocations() -> Iterator[None]:
    """Make `malloc` zero the memory that it returns, in every thread, for the block. It has no effect without glibc."""
    _add_to_active_count(1)
    try:
        yield
    finally:
        _add_to_active_count(-1)


def _add_to_active_count(change: int) -> None:
    """Add `change` to the number of active `zero_allocations` blocks, and configure `malloc` accordingly."""
    global _active_count
    with _lock:
        _active_count += change
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            mallopt(_M_PERTURB, _FILL_WITH_ZEROS if _active_count else _DO_NOT_FILL)
