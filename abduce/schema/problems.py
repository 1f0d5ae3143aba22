"""Building RFC 9457 problem documents."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import Any

from pydantic import ValidationError

from abduce.schema.replies import FieldError, Problem

_MAX_FIELD_ERRORS = 10
_OPS = ("entity", "any", "project", "and", "or", "not", "range", "below", "count", "sum", "min", "max")
_ENTITY_LIST_TAGS = ("names", "rows", "tree")
_TITLES = {413: "Content Too Large", 422: "Unprocessable Content"}  # from RFC 9110; Python has them from 3.13


def build_problem(status: int, detail: str, **members: Any) -> Problem:
    """Return a problem with the standard title for `status`. `members` sets its `errors` or `unknown`."""
    return Problem(title=_TITLES.get(status, HTTPStatus(status).phrase), status=status, detail=detail, **members)


def build_validation_problem(errors: Sequence[Mapping[str, Any]]) -> Problem:
    """Return a 422 problem that lists the first of pydantic's `errors`, up to `_MAX_FIELD_ERRORS`."""
    fields = [
        FieldError(
            field=_format_field_path(error["loc"]),
            message=_format_message(error),
            position=error.get("ctx", {}).get("position"),
        )
        for error in errors[:_MAX_FIELD_ERRORS]
    ]
    detail = " ".join(f"{field.field or 'The request'}: {field.message}." for field in fields)
    return build_problem(422, detail, errors=fields)


def format_validation_error(error: ValidationError) -> str:
    """Return one sentence for each invalid field in `error`."""
    return build_validation_problem(error.errors(include_input=False)).detail


def _format_field_path(location: Sequence[str | int]) -> str:
    """Format `location` as in `hypothesis.of.0.id`, without the union tags that pydantic inserts between fields."""
    location = [part for index, part in enumerate(location) if index != 1 or part not in _ENTITY_LIST_TAGS]
    if location and location[-1] in ("number", "date"):
        location.pop()
    last_index = len(location) - 1
    return ".".join(str(part)[:100] for index, part in enumerate(location) if index == last_index or part not in _OPS)


def _format_message(error: Mapping[str, Any]) -> str:
    """Return the message of pydantic's `error`, reworded where it would describe Python types and not JSON."""
    match error["type"]:
        case "extra_forbidden":
            return "unknown field"
        case "model_type" | "model_attributes_type":
            return "should be a JSON object"
        case "union_tag_invalid" | "union_tag_not_found":
            return f"`op` should be one of {', '.join(_OPS)}"
        case "string_unicode":
            return "is not valid Unicode"
    return str(error["msg"]).removeprefix("Value error, ")
