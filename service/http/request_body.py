"""Read a request body on the event loop, and parse it in a worker thread."""

import asyncio
import json
import re
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any, TypeVar

from fastapi import Request
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from abduce.schema.limits import MAX_BODY_ELEMENTS, MAX_OBJECT_FIELDS

Model = TypeVar("Model", bound=BaseModel)

_JSON_MEDIA_TYPE = re.compile(r"\s*application/([^;]*\+)?json\s*(;|$)", re.IGNORECASE)
_ELEMENT_TOKENS = (b"[", b"{", b'":', b'" :')  # each marks a list, an object or a field
_MIN_TIMEOUT_SECONDS = 1.0  # for reading a body, however short the server's time limit is


class BodyReader:
    """Reads request bodies under a timeout, a size limit for each body, and a memory limit for all of them.

    The size limit is the larger of `max_bytes` and `get_graph_max_bytes()`, and the memory limit is `capacity` bodies.
    Above it, the least recently active upload is evicted with status 408. An upload holds no slot in a worker pool.
    """

    def __init__(
        self, max_bytes: int, get_graph_max_bytes: Callable[[], int], capacity: int, timeout_seconds: float
    ) -> None:
        self._max_bytes = max_bytes
        self._get_graph_max_bytes = get_graph_max_bytes
        self._capacity = capacity
        self._timeout_seconds = max(timeout_seconds, _MIN_TIMEOUT_SECONDS)
        self._bytes_by_upload: dict[asyncio.Timeout, int] = {}  # least recently active first
        self._buffered_bytes = 0

    async def read_body(self, request: Request) -> bytes:
        """Return the body of `request`. Raise status 413 if it is too large, or 408 if it times out or is evicted."""
        self._check_size(int(request.headers.get("content-length", 0)))
        chunks, timeout = [], asyncio.timeout(self._timeout_seconds)
        try:
            async with timeout:
                async for chunk in request.stream():  # a chunked body has no Content-Length
                    chunks.append(chunk)
                    self._record_chunk(timeout, len(chunk))
        except TimeoutError:
            detail = (
                f"The request body did not arrive within {self._timeout_seconds:g} seconds, "
                "or stalled while the upload buffer was full."
            )
            raise HTTPException(408, detail, {"Connection": "close"}) from None
        finally:
            self._buffered_bytes -= self._bytes_by_upload.pop(timeout, 0)
        return b"".join(chunks)

    def _record_chunk(self, upload: asyncio.Timeout, byte_count: int) -> None:
        """Add `byte_count` to the size of `upload`, and evict uploads until the total is within the memory limit."""
        self._bytes_by_upload[upload] = size = self._bytes_by_upload.pop(upload, 0) + byte_count
        self._buffered_bytes += byte_count
        self._check_size(size)
        while self._buffered_bytes > self._capacity * max(self._max_bytes, size):
            least_recently_active = next(iter(self._bytes_by_upload))
            self._buffered_bytes -= self._bytes_by_upload.pop(least_recently_active)
            if not least_recently_active.expired():
                least_recently_active.reschedule(0)

    def _check_size(self, byte_count: int) -> None:
        """Raise status 413 if `byte_count` exceeds the size limit of a body."""
        if byte_count > self._max_bytes and byte_count > (limit := max(self._max_bytes, self._get_graph_max_bytes())):
            raise HTTPException(
                413, f"The request body has at least {byte_count:,} bytes. This route allows at most {limit >> 20} MiB."
            )


def parse_body(body: bytes, content_type: str, model_class: type[Model]) -> Model:
    """Parse the JSON `body`, and validate it as `model_class`.

    Parsing and validation hold the GIL, which blocks the event loop, so element and field counts are limited first.
    """
    if body and not _JSON_MEDIA_TYPE.match(content_type):  # also blocks cross-site form posts
        raise HTTPException(
            415, f"Content-Type is {content_type[:100]!r}. Send JSON, with the header `Content-Type: application/json`."
        )
    # `labels` maps ids to labels, so it can have any number of fields.
    hooks: dict[str, Any] = {} if "labels" in model_class.model_fields else {"object_hook": _check_field_count}
    if len(body) > MAX_BODY_ELEMENTS:
        remaining_elements = count(MAX_BODY_ELEMENTS - sum(map(body.count, _ELEMENT_TOKENS)), -1)

        def parse_counted_number(convert: Callable[[str], float], text: str) -> float:
            if next(remaining_elements) < 0:
                raise HTTPException(
                    413, f"The body exceeds the limit of {MAX_BODY_ELEMENTS:,} lists, objects, fields and numbers."
                )
            return convert(text)

        parse_counted_number(int, "0")  # raises if lists, objects and fields alone exceed the limit
        hooks |= {"parse_int": partial(parse_counted_number, int), "parse_float": partial(parse_counted_number, float)}
    try:
        fields = json.loads(body, **hooks)
    except json.JSONDecodeError as error:
        raise HTTPException(422, f"The body is not valid JSON: {error.msg} (character {error.pos}).") from error
    except RecursionError:
        raise HTTPException(422, "The body is nested too deeply.") from None
    except ValueError as error:
        raise HTTPException(400, "The body is not JSON in UTF-8, or has a number with too many digits.") from error
    return model_class.model_validate(_check_field_count(fields) if isinstance(fields, dict) else fields)


def _check_field_count(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields`, or raise status 422 if there are too many: validation would report each unknown field."""
    if len(fields) > MAX_OBJECT_FIELDS:
        example = next(reversed(fields))[:100]
        raise HTTPException(
            422, f"An object has {len(fields):,} fields, such as {example!r}. The limit is {MAX_OBJECT_FIELDS:,}."
        )
    return fields
