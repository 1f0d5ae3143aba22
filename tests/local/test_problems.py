"""The status for each cause of failure, and which causes fail a whole batch."""

import threading
from contextlib import contextmanager

import pytest

from abduce import errors
from abduce.graphstore.engine.deadline import check_deadline, enforce_time_limit, get_deadline
from abduce.local.problems import to_problem
from abduce.local.request_handler import RequestHandler
from abduce.model.reasoner import Reasoner
from abduce.schema.requests import ScoreBatchRequest

BATCH = ScoreBatchRequest(items=[{"hypothesis": "e1", "observation": ["e1"]}])


@pytest.mark.parametrize(
    ("error_class", "status"),
    [
        (errors.UserError, 422),
        (errors.TimeLimitError, 422),
        (errors.CorruptFileError, 422),
        (errors.GraphChangedError, 422),
        (errors.GraphUnavailableError, 503),
        (errors.StorageError, 507),
    ],
)
def test_cause_determines_status(error_class, status):
    problem = to_problem(error_class("Message."))
    assert (problem.status, problem.detail) == (status, "Message.")


def run_batch(store, item_seconds, interrupt):
    """Return the results of a batch that calls `interrupt` within its item's time limit."""

    @contextmanager
    def limit_item_time():
        with enforce_time_limit(item_seconds, "Item hint."):
            interrupt()
            yield

    return list(RequestHandler(Reasoner(store)).iter_batch_results(BATCH, limit_item_time))


def test_item_time_limit_fails_only_the_item(random_store):
    with enforce_time_limit(600, "Batch hint."):
        [result] = run_batch(random_store, 0, check_deadline)
    assert "Item hint." in result.error.detail


def test_batch_time_limit_fails_the_batch(random_store):
    def expire():
        raise errors.TimeLimitError("Expired.", get_deadline())

    with enforce_time_limit(600, "Batch hint."), pytest.raises(errors.TimeLimitError, match="Expired"):
        run_batch(random_store, 1200, expire)


def test_cancellation_fails_the_batch(random_store):
    cancel_event = threading.Event()

    def cancel():
        cancel_event.set()
        check_deadline()

    with enforce_time_limit(600, "Batch hint.", cancel_event), pytest.raises(errors.RequestCancelledError):
        run_batch(random_store, 60, cancel)
