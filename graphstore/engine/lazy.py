"""Thread-safe lazy initialization."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from abduce.graphstore.engine.deadline import suspend_time_limit

T = TypeVar("T")


class KeyedCache(Generic[T]):
    """A cache that builds each key's value once, however many threads request it concurrently.

    It does not store the builder, so it forms no reference cycle with its owner, and a replaced graph is freed at once.
    """

    def __init__(self) -> None:
        self._locks: dict[Hashable, threading.Lock] = {}
        self._values: dict[Hashable, T] = {}

    def get_or_build(self, key: Hashable, build: Callable[[], T]) -> T:
        """Return the value of `key`, calling `build` on first use. The time limit is suspended for the build."""
        if key not in self._values:
            with self._locks.setdefault(key, threading.Lock()), suspend_time_limit():
                if key not in self._values:
                    self._values[key] = build()
        return self._values[key]


class Lazy(Generic[T]):
    """A callable that runs `load` on its first call and returns the same value on every call."""

    def __init__(self, load: Callable[[], T]) -> None:
        self._load, self._cache = load, KeyedCache[T]()

    def __call__(self) -> T:
        return self._cache.get_or_build(None, self._load)
