"""The trainers' clock. It is paused during JIT compilation, which takes most of a minute on a new installation."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from numba.core import event


class _PausableClock(event.Listener):
    """A monotonic clock in seconds that excludes the time between `on_start` and `on_end`. Pauses can be nested."""

    def __init__(self) -> None:
        self._pause_depth, self._pause_start_time, self._paused_seconds = 0, 0.0, 0.0

    def __call__(self) -> float:
        return (self._pause_start_time if self._pause_depth else time.monotonic()) - self._paused_seconds

    def on_start(self, _: object = None) -> None:
        """Pause the clock, because a compilation has started."""
        self._pause_start_time = self._pause_start_time if self._pause_depth else time.monotonic()
        self._pause_depth += 1

    def on_end(self, _: object = None) -> None:
        """End the innermost pause."""
        self._pause_depth -= 1
        self._paused_seconds += 0 if self._pause_depth else time.monotonic() - self._pause_start_time

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Pause the clock for the duration of the block."""
        self.on_start()
        try:
            yield
        finally:
            self.on_end()


clock = _PausableClock()
event.register("numba:compiler_lock", clock)


@cache
def register_torch_compile_callbacks() -> None:
    """Pause `clock` during every later `torch.compile` compilation. Repeated calls have no effect."""
    # Private, since `torch.compiler` has no callbacks; test_torch_internals.py covers it. It is also slow to import.
    from torch._dynamo.callback import on_compile_end, on_compile_start

    on_compile_start(clock.on_start)
    on_compile_end(clock.on_end)
