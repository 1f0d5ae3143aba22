"""The FastAPI application."""

import gc
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from anyio import to_thread
from fastapi import Depends, FastAPI, HTTPException, Response
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from abduce.client.operations import OPERATIONS
from abduce.local.graph import LocalGraph
from abduce.local.memory import release_freed_memory
from abduce.option_names import set_option_style
from abduce.schema.replies import Problem, Status
from abduce.service.http.auth_middleware import AllowedHostMiddleware, AllowedNetworkMiddleware, ApiKeyMiddleware
from abduce.service.http.exception_handlers import PROBLEM_MEDIA_TYPE, add_exception_handlers
from abduce.service.http.monitoring import PROBE_PATHS, Metrics, MetricsMiddleware
from abduce.service.http.routes import V1_PATHS, add_v1_routes
from abduce.service.http.settings import ServerSettings
from abduce.service.http.worker_pools import WorkerPools
from abduce.service.page import add_page


def warm_up(graph: LocalGraph) -> None:
    """Load the models of `graph` and compile the kernels, so that no request has to wait for them."""
    graph.ready()
    gc.freeze()  # every full collection would otherwise traverse all imported and compiled objects
    release_freed_memory()


def create_app(graph: LocalGraph, settings: ServerSettings) -> FastAPI:
    """Create the application that serves `graph`. With several workers, the caller must have called `warm_up`."""
    ready_event = threading.Event()

    def run_warm_up() -> None:
        set_option_style("cli")  # a failure is reported by `abduce serve`, and a new thread starts with the default
        try:
            warm_up(graph)
        except Exception as error:
            app.state.warm_up_error = error  # the server stops, since it would never be ready
        else:
            ready_event.set()

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        # The first start compiles the search. Requests that arrive meanwhile are slow, but are handled.
        thread = threading.Thread(target=ready_event.set if settings.worker_count > 1 else run_warm_up, name="warm-up")
        thread.start()
        yield
        await to_thread.run_sync(thread.join)

    app = _App(
        title="abduce",
        summary="Post a set of entities, and get back the logical hypotheses that explain it.",
        version=version("abduce"),
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        responses={"default": {"model": Problem, "description": "A problem document."}},
    )
    app.state.warm_up_error = None
    add_exception_handlers(app)
    metrics, dependencies = Metrics(is_shared=settings.worker_count > 1), []
    pools = WorkerPools.from_settings(
        settings, ready_event.is_set, lambda: graph.cached_handler.entity_names_byte_count, metrics.in_flight
    )
    if settings.api_key:
        app.add_middleware(ApiKeyMiddleware, api_key=settings.api_key)  # later middleware wraps earlier middleware
        dependencies.append(Depends(HTTPBearer()))  # declares the key in the OpenAPI document
    else:
        if settings.allowed_hosts or not settings.allow_anonymous:
            app.add_middleware(AllowedHostMiddleware, allowed_hosts=settings.allowed_hosts)
        if settings.allowed_networks:
            app.add_middleware(AllowedNetworkMiddleware, networks=settings.allowed_networks)
    add_v1_routes(app, graph, pools, dependencies, is_writable=settings.writable)

    @app.get("/healthz")
    async def check_health() -> Status:
        """200 while the process is alive."""
        return Status()

    readiness = OPERATIONS["ready"]

    @app.get(readiness.path, name=readiness.operation_id, description=readiness.description)
    async def check_readiness() -> Status:
        if not ready_event.is_set():
            raise HTTPException(503, "Warming up.", {"Retry-After": "1"})
        return Status()

    @app.get("/metrics", include_in_schema=False)
    async def report_metrics() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    add_page(app)
    app.add_middleware(MetricsMiddleware, metrics=metrics, routes=V1_PATHS.union(PROBE_PATHS))
    return app


class _App(FastAPI):
    """An application whose OpenAPI document gives problem documents their own media type."""

    def openapi(self) -> dict[str, Any]:
        """Return the OpenAPI document, with the application/json that FastAPI assigns to error responses replaced."""
        document = super().openapi()
        for path_item in document["paths"].values():
            for operation in path_item.values():
                error_response = operation["responses"]["default"]
                error_response["content"] = {PROBLEM_MEDIA_TYPE: next(iter(error_response["content"].values()))}
        return document
