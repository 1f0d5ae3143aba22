"""Cooperative time limits and cancellation for the current thread. Long loops and queries call `check_deadline`."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from abduce.errors import RequestCancelledError, TimeLimitError

_RESERVED_TIME_FRACTION = 0.5  # of a time limit, reserved for delivering a partial result


class _TimeLimit(NamedTuple):
    """A time limit, with its deadlines as `time.monotonic()` values. The default is no limit."""

    deadline: float = math.inf
    soft_deadline: float = math.inf
    error_message: str = ""
    cancel_event: threading.Event = threading.Event()


_current_limit: ContextVar[_TimeLimit] = ContextVar("time_limit", default=_TimeLimit())  # noqa: B039


def enforce_time_limit(
    seconds: float, hint: str, cancel_event: threading.Event | None = None
) -> AbstractContextManager[None]:
    """Limit a `with` block to `seconds`, or to the enclosing limit if that expires first.

    `hint` is appended to the error message. Setting `cancel_event` stops the block at its next `check_deadline`.
    """
    now, outer_limit = time.monotonic(), _current_limit.get()
    cancel_event = cancel_event or outer_limit.cancel_event
    if outer_limit.deadline < now + seconds:
        return _use_limit(outer_limit._replace(cancel_event=cancel_event))
    soft_deadline = now + seconds * (1 - _RESERVED_TIME_FRACTION)
    error_message = f"The request exceeded its time limit of {seconds:g} seconds. {hint}"
    return _use_limit(_TimeLimit(now + seconds, soft_deadline, error_message, cancel_event))


def suspend_time_limit() -> AbstractContextManager[None]:
    """Exempt a `with` block from the current time limit and from cancellation."""
    return _use_limit(_TimeLimit())


@contextmanager
def _use_limit(limit: _TimeLimit) -> Iterator[None]:
    """Make `limit` the current limit for the duration of the block."""
    token = _current_limit.set(limit)
    try:
        yield
    finally:
        _current_limit.reset(token)


def get_deadline() -> float:
    """Return the `time.monotonic()` value at which the current limit expires, or infinity if there is no limit."""
    return _current_limit.get().deadline


def get_remaining_seconds() -> float:
    """Return the positive number of seconds until the deadline, or raise as `check_deadline` does."""
    limit = _current_limit.get()
    if limit.cancel_event.is_set():
        raise RequestCancelledError("The request was cancelled.")
    if (remaining_seconds := limit.deadline - time.monotonic()) <= 0:
        raise TimeLimitError(limit.error_message, limit.deadline)
    return remaining_seconds


def check_deadline() -> None:
    """Raise `RequestCancelledError` if the work was cancelled, or `TimeLimitError` if the deadline has passed."""
    get_remaining_seconds()


def is_deadline_near() -> bool:
    """Return whether work that can stop early should stop now, so that its partial result is delivered in time."""
    limit = _current_limit.get()
    return time.monotonic() >= limit.soft_deadline or limit.cancel_event.is_set()
