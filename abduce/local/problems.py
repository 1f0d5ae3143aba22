"""The mapping from an error's cause to its status, for HTTP responses, failed batch items and `LocalGraph` alike."""

from pydantic import ValidationError

from abduce.errors import GraphUnavailableError, StorageError, UnresolvedNamesError, UserError
from abduce.schema.problems import build_problem, build_validation_problem
from abduce.schema.replies import Problem

# The first class that matches applies. An exceeded time limit is a 422 too, since a retry would exceed it again.
_STATUS_BY_CAUSE = {StorageError: 507, GraphUnavailableError: 503, UserError: 422}


def to_problem(error: UserError | ValidationError) -> Problem:
    """Convert `error` to a problem document with the status for its cause."""
    if isinstance(error, ValidationError):
        return build_validation_problem(error.errors(include_input=False))
    status = next(status for cause, status in _STATUS_BY_CAUSE.items() if isinstance(error, cause))
    return build_problem(status, str(error), unknown=error.names if isinstance(error, UnresolvedNamesError) else [])
