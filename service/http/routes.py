"""The /v1 routes, built from the table of operations.

Each request is parsed, handled and serialized off the event loop, and sees a single version of the graph.
"""

from collections.abc import Callable, Coroutine, Iterable
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response, params
from fastapi.routing import APIRoute
from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException

from abduce.client.operations import OPERATIONS, Operation
from abduce.errors import UserError
from abduce.local.graph import LocalGraph
from abduce.local.problems import to_problem
from abduce.local.request_handler import BatchRequest, RequestHandler
from abduce.schema import limits
from abduce.schema.requests import FactsRequest
from abduce.schema.tabular import Tabular
from abduce.service.http.auth_middleware import reject_unknown_parameters
from abduce.service.http.exception_handlers import build_problem_response
from abduce.service.http.request_body import parse_body
from abduce.service.http.worker_pools import WorkerPools

VERSION_HEADER = "X-Graph-Version"
_V1_OPERATIONS = [operation for operation in OPERATIONS.values() if operation.path.startswith("/v1/")]
V1_PATHS = frozenset(operation.path for operation in _V1_OPERATIONS)

_Endpoint = Callable[..., Any]


def add_v1_routes(
    app: FastAPI, graph: LocalGraph, pools: WorkerPools, dependencies: list[params.Depends], *, is_writable: bool
) -> None:
    """Add a route to `app` for each /v1 operation, which runs on `graph` in one of `pools`."""
    endpoints = _EndpointFactory(graph, pools, is_writable=is_writable)
    for operation in _V1_OPERATIONS:
        is_post = operation.http_method == "POST"
        offers_csv = is_post and issubclass(operation.reply_type, Tabular)
        app.router.add_api_route(
            operation.path,
            endpoints.create_post_endpoint(operation) if is_post else endpoints.create_get_endpoint(operation),
            methods=[operation.http_method],
            name=operation.operation_id,
            description=operation.description,
            response_model=operation.reply_type,
            responses={200: {"content": {"text/csv": {}}}} if offers_csv else None,
            dependencies=dependencies,
            route_class_override=_UnparsedBodyRoute if is_post else None,
        )


class _UnparsedBodyRoute(APIRoute):
    """A route that documents its endpoint's `request` parameter, but leaves reading the body to the endpoint.

    FastAPI would parse and validate the body on the event loop. Dependencies, too, are documented and not run.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Return the endpoint itself, in place of FastAPI's wrapper."""
        return partial(self.endpoint, request=None)


class _EndpointFactory:
    """Creates the endpoint functions for operations on `graph`."""

    def __init__(self, graph: LocalGraph, pools: WorkerPools, *, is_writable: bool) -> None:
        self._graph, self._pools, self._is_writable = graph, pools, is_writable

    def create_post_endpoint(self, operation: Operation[..., Any]) -> _Endpoint:
        """Return an endpoint that parses its body as `operation.request_type` and handles it, in a worker thread."""
        request_type, pools = operation.request_type, self._pools
        is_update = request_type is FactsRequest
        pool = pools.update if is_update else pools.batch if issubclass(request_type, BatchRequest) else pools.single

        def handle_body(http_request: Request, body: bytes) -> Response:
            try:
                request = parse_body(body, http_request.headers.get("content-type", ""), request_type)
            except ValidationError as error:
                return build_problem_response(to_problem(error))
            return self._handle_request(request, http_request)

        async def handle_post(http_request: Request, request: request_type) -> Response:  # type: ignore[valid-type]
            if is_update and not self._is_writable:
                raise HTTPException(403, "This server is read-only. Start it with --writable to allow updates.")
            reject_unknown_parameters(http_request)
            return await pool.run_request(http_request, partial(handle_body, http_request))

        return handle_post

    def create_get_endpoint(self, operation: Operation[..., Any]) -> _Endpoint:
        """Return an endpoint whose query parameters are the fields of `operation.request_type`."""
        request_type = operation.request_type

        async def handle_query(
            http_request: Request,
            request: Annotated[request_type, Query()],  # type: ignore[valid-type]
        ) -> Response:
            reject_unknown_parameters(http_request, *request_type.model_fields)
            return await self._pools.single.run_request(
                http_request, lambda _: self._handle_request(request, http_request)
            )

        # Metadata is cheap, so it is served from FastAPI's threads, even while the worker pools are full.
        def handle_metadata(http_request: Request) -> Response:
            reject_unknown_parameters(http_request)
            handler = self._get_handler(http_request)
            return _build_response(handler.handle_request(request_type()).model_dump_json(), handler.version)

        return handle_query if request_type.model_fields else handle_metadata

    def _get_handler(self, http_request: Request) -> RequestHandler:
        """Return the handler for the latest version. Raise a 412 if `http_request`'s If-Match excludes that version."""
        handler, expected = self._graph.get_current_handler(), http_request.headers.get("if-match", "*")
        if expected != "*" and handler.version not in expected:
            raise HTTPException(412, f"The graph has changed: its version is now {handler.version}.")
        return handler

    def _handle_request(self, request: BaseModel, http_request: Request) -> Response:
        """Handle the validated `request`, and serialize its reply as JSON or, if `http_request` accepts it, as CSV."""
        if isinstance(request, FactsRequest):
            update_reply = self._graph.handle_update(request, lambda: self._get_handler(http_request))
            return _build_response(update_reply.model_dump_json(), update_reply.version)
        handler = self._get_handler(http_request)
        if isinstance(request, BatchRequest):
            results = handler.iter_batch_results(request, self._pools.single.limit_time)
            return _build_response(_serialize_batch(results), handler.version)
        reply = handler.handle_request(request)
        if isinstance(reply, Tabular) and http_request.headers.get("accept", "").startswith("text/csv"):
            return _build_response(reply.to_csv(), handler.version, "text/csv")
        return _build_response(reply.model_dump_json(), handler.version)


def _build_response(content: str | bytes, version: str, media_type: str = "application/json") -> Response:
    """Return a 200 response with `content`, and the graph's `version` in a header."""
    return Response(content, headers={VERSION_HEADER: version}, media_type=media_type)


def _serialize_batch(results: Iterable[BaseModel]) -> bytes:
    """Serialize `results` one at a time, since a whole batch takes many times more memory as objects than as JSON."""
    encoded_results, byte_count = [], 0
    for result in results:
        encoded_results.append(result.model_dump_json().encode())
        byte_count += len(encoded_results[-1])
        if byte_count > limits.MAX_BATCH_REPLY_BYTES:
            raise UserError(
                f"The reply exceeds the limit of {limits.MAX_BATCH_REPLY_BYTES >> 20} MiB after "
                f"{len(encoded_results):,} items. Send fewer items at once."
            )
    return b'{"results":[%b]}' % b",".join(encoded_results)
