"""Checks that a /v1 request must pass before its body is read: host, client address, API key and query string."""

import re
import secrets
from collections.abc import Sequence
from ipaddress import ip_address

from fastapi import Request
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from abduce.schema.problems import build_problem
from abduce.service.http.exception_handlers import build_problem_response
from abduce.service.http.networks import Network

_LOOPBACK_HOST_PATTERNS = (r"localhost", r"127(\.\d+){3}", r"\[::1\]")


class AllowedHostMiddleware:
    """Responds with 403 unless the Host header is a loopback name or is in `allowed_hosts`.

    This prevents DNS rebinding, in which a web page reads the graph by resolving its domain to 127.0.0.1.
    """

    def __init__(self, app: ASGIApp, allowed_hosts: Sequence[str]) -> None:
        self._app = app
        alternatives = "|".join([*_LOOPBACK_HOST_PATTERNS, *map(re.escape, allowed_hosts)])
        self._host_pattern = re.compile(rf"({alternatives})(:\d+)?", re.IGNORECASE)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if is_v1_request(scope):
            host = Headers(scope=scope).get("host", "localhost")
            if not self._host_pattern.fullmatch(host):
                detail = (
                    f"Host {host[:100]!r} is not allowed. "
                    "Address this server as localhost, or start it with ABDUCE_API_KEY or --allowed-host."
                )
                app = build_problem_response(build_problem(403, detail))
        await app(scope, receive, send)


class AllowedNetworkMiddleware:
    """Responds with 403 unless the client's address is a loopback address or is in `networks`.

    Before version 28, Docker lets the local network reach a port that is published on loopback. Such a connection
    keeps its source address, while those from the host and other containers come from the container's network.
    """

    def __init__(self, app: ASGIApp, networks: Sequence[Network]) -> None:
        self._app, self._networks = app, networks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if is_v1_request(scope):
            address = ip_address((scope["client"] or ["0.0.0.0"])[0])
            if not (address.is_loopback or any(address in network for network in self._networks)):
                detail = (
                    f"Client address {address} is not allowed. "
                    "Start the server with ABDUCE_API_KEY, or add the address with --allowed-network."
                )
                app = build_problem_response(build_problem(403, detail))
        await app(scope, receive, send)


class ApiKeyMiddleware:
    """Responds with 401 unless the request has `api_key` as its bearer token."""

    def __init__(self, app: ASGIApp, api_key: str) -> None:
        self._app = app
        self._api_key = api_key.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if is_v1_request(scope):
            scheme, _, token = Headers(scope=scope).get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(token.strip().encode("latin-1"), self._api_key):
                problem = build_problem(401, "Send the API key as `Authorization: Bearer KEY`.")
                app = build_problem_response(problem, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)


def is_v1_request(scope: Scope) -> bool:
    """Return whether `scope` is an HTTP request for a path under /v1."""
    return bool(scope["type"] == "http" and scope["path"].startswith("/v1"))


def reject_unknown_parameters(request: Request, *allowed_names: str) -> None:
    """Raise status 422 for a query parameter not in `allowed_names`, so that `?top_k=1` is not silently ignored."""
    if request.scope["query_string"] and (unknown_names := sorted(request.query_params.keys() - allowed_names)):
        raise HTTPException(422, f"Unknown query parameter {unknown_names[0][:100]!r}.")
