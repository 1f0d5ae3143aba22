"""Exception handlers that convert a failed request to a problem document."""

from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from abduce.errors import UserError
from abduce.local.problems import to_problem
from abduce.schema.problems import build_problem, build_validation_problem
from abduce.schema.replies import Problem
from abduce.service.http.worker_pools import CLIENT_CLOSED_REQUEST

PROBLEM_MEDIA_TYPE = "application/problem+json"


def build_problem_response(problem: Problem, headers: Mapping[str, str] | None = None) -> Response:
    """Return a response with `problem` as its body, and with the problem's status."""
    return Response(problem.model_dump_json(), problem.status, headers, PROBLEM_MEDIA_TYPE)


def add_exception_handlers(app: FastAPI) -> None:
    """Register a handler on `app` for each expected exception. `MetricsMiddleware` handles the unexpected ones."""

    @app.exception_handler(UserError)
    async def handle_user_error(_: Request, error: UserError) -> Response:
        return build_problem_response(to_problem(error))

    @app.exception_handler(RequestValidationError)
    async def handle_invalid_query(_: Request, error: RequestValidationError) -> Response:
        field_errors = [{**details, "loc": details["loc"][1:]} for details in error.errors()]  # drops "query"
        return build_problem_response(build_validation_problem(field_errors))

    @app.exception_handler(ClientDisconnect)
    async def handle_client_disconnect(_: Request, __: ClientDisconnect) -> Response:
        return Response(status_code=CLIENT_CLOSED_REQUEST)

    @app.exception_handler(HTTPException)
    async def handle_http_exception(_: Request, error: HTTPException) -> Response:
        detail = "There is no such route. /docs lists the routes." if error.status_code == 404 else error.detail
        return build_problem_response(build_problem(error.status_code, detail), error.headers)
