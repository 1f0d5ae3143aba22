"""The retry policy, and the conversion of a request's final outcome to a reply or an exception.

Every operation is idempotent, so any can be retried: an update that has been applied changes nothing the second time.
"""

import random
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeAlias

import httpx
from pydantic import ValidationError

from abduce.client.operations import Reply
from abduce.errors import ServiceError, UnreachableError
from abduce.schema.replies import Problem

Outcome: TypeAlias = httpx.Response | httpx.RequestError

_RETRYABLE_STATUSES = (408, 429, 502, 503, 504)
_INITIAL_BACKOFF_SECONDS, _MAX_BACKOFF_SECONDS = 0.25, 30.0
_MAX_RETRY_AFTER_SECONDS = 600.0  # a response with a longer Retry-After is final


def compute_retry_delay(outcome: Outcome, attempt: int, max_retries: int) -> float | None:
    """Return the seconds to wait after the zero-based `attempt`, or None if `outcome` is final."""
    if attempt >= max_retries:
        return None
    backoff = min(_MAX_BACKOFF_SECONDS, _INITIAL_BACKOFF_SECONDS * 2.0 ** min(attempt, 16)) * random.uniform(0.5, 1)
    if isinstance(outcome, httpx.RequestError):
        return None if isinstance(outcome, httpx.LocalProtocolError) else backoff
    retry_after = _parse_retry_after(outcome.headers.get("Retry-After", ""))
    is_retryable = outcome.status_code in _RETRYABLE_STATUSES and retry_after <= _MAX_RETRY_AFTER_SECONDS
    return retry_after + backoff if is_retryable else None


def _parse_retry_after(header: str) -> float:
    """Convert a Retry-After `header`, which holds seconds or a date, to seconds from now. An invalid one gives 0."""
    if header.isdecimal():
        return float(header)
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(header) - datetime.now(UTC)).total_seconds())
    return 0.0


def parse_response(outcome: Outcome, reply_type: type[Reply]) -> Reply:
    """Parse a successful `outcome` as `reply_type`. Raise `UnreachableError` or `ServiceError` for any other."""
    if isinstance(outcome, httpx.RequestError):
        server = outcome.request.url.netloc.decode()
        raise UnreachableError(f"No response from {server}: {str(outcome) or type(outcome).__name__}.") from outcome
    try:
        if outcome.is_success:
            return reply_type.model_validate_json(outcome.content)
        problem = Problem.model_validate_json(outcome.content)
    except ValidationError:
        detail = f"The response body is not an abduce reply: {outcome.text[:100]!r}."
        problem = Problem(title=outcome.reason_phrase, status=outcome.status_code, detail=detail)
    raise ServiceError(problem)
