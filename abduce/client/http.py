"""The HTTP client, blocking and asynchronous."""

import asyncio
import json
import os
import time
from itertools import count
from typing import Any, Generic

import httpx

from abduce.client.methods import AsyncMethods, BlockingMethods
from abduce.client.operations import Fields, Operation, Reply
from abduce.client.retry import Outcome, compute_retry_delay, parse_response
from abduce.errors import AbduceError
from abduce.proxies import HttpClient, create_http_client
from abduce.schema.limits import BATCH_TIME_FACTOR, TIME_LIMIT_SECONDS

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TIMEOUT = 2 * BATCH_TIME_FACTOR * TIME_LIMIT_SECONDS + 10.0  # a batch can be queued for as long as it can run
DEFAULT_RETRIES = 6
_CONNECT_TIMEOUT = 10


def _build_client_options(url: str, api_key: str | None, timeout: float, version: str | None) -> dict[str, Any]:
    """Validate `url` and `api_key`, and return the keyword arguments for an httpx client."""
    try:
        base_url = httpx.URL(url)
    except httpx.InvalidURL:
        base_url = httpx.URL()
    if base_url.scheme not in ("http", "https") or not base_url.host or not 0 <= (base_url.port or 0) < 1 << 16:
        raise AbduceError(f"Invalid server URL {url!r}. Expected an http or https URL, such as {DEFAULT_URL}.")
    key = (os.environ.get("ABDUCE_API_KEY", "") if api_key is None else api_key).strip()
    if not key.isprintable():
        raise AbduceError(f"{'ABDUCE_API_KEY' if api_key is None else '`api_key`'} contains a control character.")
    headers = {b"Content-Type": b"application/json"} | ({b"Authorization": f"Bearer {key}".encode()} if key else {})
    if version:
        headers[b"If-Match"] = json.dumps(version).encode()
    timeouts = httpx.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT))
    return {"base_url": base_url, "headers": headers, "timeout": timeouts}


def _build_request_options(operation: Operation[..., Any], fields: Fields) -> dict[str, Any]:
    """Return the keyword arguments for httpx's `request`, with `fields` in the query string or the body."""
    payload = {"params": fields} if operation.http_method == "GET" else {"content": json.dumps(fields)}
    return {"method": operation.http_method, "url": operation.path} | payload


class _BaseClient(Generic[HttpClient]):
    """The constructor of both clients."""

    _http_client_class: type[HttpClient]

    def __init__(
        self,
        url: str = DEFAULT_URL,
        *,
        api_key: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        retries: int = DEFAULT_RETRIES,
        version: str | None = None,
    ) -> None:
        options = _build_client_options(url, api_key, timeout, version)
        self._http_client: HttpClient = create_http_client(self._http_client_class, options["base_url"], **options)
        self._max_retries = retries


class Client(_BaseClient[httpx.Client], BlockingMethods):
    """A thread-safe, blocking client for the server at `url`. `api_key` defaults to ABDUCE_API_KEY, if that is set.

    With `version`, the server rejects every call once its graph has a different version.
    """

    _http_client_class = httpx.Client

    def close(self) -> None:
        self._http_client.close()

    def _execute(self, operation: Operation[..., Reply], fields: Fields) -> Reply:
        outcome: Outcome
        for attempt in count():
            try:
                outcome = self._http_client.request(**_build_request_options(operation, fields))
            except httpx.RequestError as error:
                outcome = error
            if (delay := compute_retry_delay(outcome, attempt, self._max_retries)) is None:
                break
            time.sleep(delay)
        return parse_response(outcome, operation.reply_type)


class AsyncClient(_BaseClient[httpx.AsyncClient], AsyncMethods):
    """The asyncio counterpart of `Client`, with the same options and methods."""

    _http_client_class = httpx.AsyncClient

    async def aclose(self) -> None:
        await self._http_client.aclose()

    async def _execute(self, operation: Operation[..., Reply], fields: Fields) -> Reply:
        outcome: Outcome
        for attempt in count():
            try:
                outcome = await self._http_client.request(**_build_request_options(operation, fields))
            except httpx.RequestError as error:
                outcome = error
            if (delay := compute_retry_delay(outcome, attempt, self._max_retries)) is None:
                break
            await asyncio.sleep(delay)
        return parse_response(outcome, operation.reply_type)
