import math
import threading

import pytest

from abduce.errors import RequestCancelledError, TimeLimitError
from abduce.graphstore.engine.deadline import (
    check_deadline,
    enforce_time_limit,
    get_deadline,
    get_remaining_seconds,
    is_deadline_near,
    suspend_time_limit,
)


def test_deadline_is_infinite_without_a_limit():
    assert get_deadline() == get_remaining_seconds() == math.inf and not is_deadline_near()


@pytest.mark.parametrize(("outer_seconds", "inner_seconds", "hint"), [(0, 60, "Outer"), (60, 0, "Inner")])
def test_time_limit_error_identifies_the_earlier_of_nested_limits(outer_seconds, inner_seconds, hint):
    with enforce_time_limit(outer_seconds, "Outer"):
        with (
            enforce_time_limit(inner_seconds, "Inner"),
            pytest.raises(TimeLimitError, match=rf"limit of 0 seconds\. {hint}") as caught,
        ):
            check_deadline()
        assert (caught.value.deadline == get_deadline()) == (hint == "Outer")


@pytest.mark.parametrize("inner_seconds", [30, 90])
def test_cancel_event_applies_to_nested_limits(inner_seconds):
    with enforce_time_limit(60, "", cancel_event := threading.Event()), enforce_time_limit(inner_seconds, ""):
        check_deadline()
        cancel_event.set()
        assert is_deadline_near()
        with pytest.raises(RequestCancelledError):
            check_deadline()


def test_suspended_limit_neither_expires_nor_is_cancelled():
    with enforce_time_limit(0, "", cancel_event := threading.Event()), suspend_time_limit():
        cancel_event.set()
        assert get_remaining_seconds() == math.inf
