"""The decorator that compiles every kernel with numba, and its on-disk cache."""

import inspect
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core.caching import UserProvidedCacheLocator
from numba.extending import register_jitable

from abduce.graphstore.edge_types import JITABLE_FUNCTIONS

P = ParamSpec("P")
R = TypeVar("R")

_CACHE_ERRORS = (OSError, EOFError, pickle.UnpicklingError)
_CACHE_LOCATORS = f"{__name__}.ReadOnlyCacheLocator,InTreeCacheLocator,UserWideCacheLocator"
_config_lock = threading.Lock()

for _function in JITABLE_FUNCTIONS:
    register_jitable(_function)


class ReadOnlyCacheLocator(UserProvidedCacheLocator):
    """Accepts an existing `NUMBA_CACHE_DIR` that is not writable, as in a read-only container. Numba would skip it."""

    def ensure_cache_path(self) -> None:
        if not Path(self.get_cache_path()).is_dir():
            super().ensure_cache_path()


class _FaultTolerantCache:
    """A proxy for a dispatcher's cache that treats a failed read as a miss and ignores a failed write."""

    def __init__(self, cache: Any) -> None:
        self._cache = cache

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cache, name)

    def load_overload(self, *arguments: Any) -> Any:
        """Return the cached compilation, or None if it is absent, unreadable or truncated."""
        with suppress(*_CACHE_ERRORS):
            return self._cache.load_overload(*arguments)
        return None

    def save_overload(self, *arguments: Any) -> None:
        """Cache a compilation, unless the disk is full or read-only."""
        with suppress(*_CACHE_ERRORS):
            self._cache.save_overload(*arguments)


@contextmanager
def _use_cache_locators() -> Iterator[None]:
    """Default numba's process-wide locator setting to `_CACHE_LOCATORS`, for the duration of the block only."""
    config: Any = numba.config
    with _config_lock:
        user_setting = config.CACHE_LOCATOR_CLASSES
        config.CACHE_LOCATOR_CLASSES = user_setting or _CACHE_LOCATORS
        try:
            yield
        finally:
            config.CACHE_LOCATOR_CLASSES = user_setting


def jit(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` on first use, cache the result on disk, and run it without the GIL.

    The cache detects edits only to the file that defines `function`; the Makefile clears it after edits to callees.
    In a kernel, `+ 0` widens an int32 to int64, which avoids compiling a second specialization of the callee.
    """
    dispatcher: Any = numba.njit(nogil=True)(function)
    if inspect.isfunction(dispatcher):  # NUMBA_DISABLE_JIT is set, so there is nothing to cache
        return function
    with _use_cache_locators(), suppress(RuntimeError):  # raised if there is no usable cache directory
        dispatcher.enable_caching()
    # Numba has no public way to survive a cache error. pyproject.toml bounds its version because of this attribute.
    dispatcher._cache = _FaultTolerantCache(dispatcher._cache)
    return cast(Callable[P, R], dispatcher)
