"""Parse lines of input, and format the corresponding lines of output."""

import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from abduce.schema.json_conversion import to_json_value
from abduce.schema.problems import build_problem
from abduce.schema.replies import FieldError, Problem
from abduce.schema.requests import HypothesesRequest, ScoreRequest
from abduce.service.batch.misspellings import find_intended_option

VERSION_FIELD = "graph_version"
_RESERVED_FIELDS = ("result", "error", VERSION_FIELD)
_MAX_DEPTH = 200


@dataclass(frozen=True)
class InputLine:
    """A parsed line of the input file."""

    number: int
    fields: dict[str, Any]  # copied to the output
    problem: Problem | None = None  # set if the line is invalid and must not be sent

    @property
    def is_score_request(self) -> bool:
        """Whether the line has a hypothesis to score. Otherwise its observation is explained."""
        return not _is_null(self.fields.get("hypothesis"))

    @property
    def request(self) -> dict[str, Any]:
        """The batch item to send: the line's request fields, without those that the user added."""
        field_names = _get_request_field_names(self.fields)
        request: dict[str, Any] = to_json_value(
            _normalize_value({name: value for name, value in self.fields.items() if name in field_names})
        )
        return request

    @property
    def output_prefix(self) -> bytes:
        """The start of the output line for any outcome. A resumed run uses it to match the output to the input."""
        return _encode_json(self.fields | {"result": 0}).removesuffix(b'result": 0}')

    def format_output(self, outcome: Mapping[str, Any]) -> bytes:
        """Return the output line: the input's fields followed by those of `outcome`."""
        return _encode_json({**self.fields, **outcome}) + b"\n"


def parse_lines(raw_lines: Iterable[bytes], defaults: Mapping[str, Any]) -> Iterator[InputLine]:
    """Parse the non-blank `raw_lines`, and fill in the `defaults` that apply to each line's type of request."""
    for number, raw_line in enumerate(raw_lines, 1):
        try:
            if not (text := raw_line.decode("utf-8-sig").strip()):
                continue
            fields = json.loads(text)
            if not isinstance(fields, dict):
                raise ValueError(f"its type is {type(fields).__name__}")
            _check_depth(fields)
        except (ValueError, RecursionError) as error:
            problem = build_problem(422, f"Line {number} is not a JSON object in UTF-8: {error}.")
            yield InputLine(number, {"line": number, "text": raw_line.decode(errors="replace").strip()}, problem)
            continue
        for name in _RESERVED_FIELDS:
            _rename_conflicting_field(fields, name)
        applicable_names = sorted(defaults.keys() & _get_request_field_names(fields))
        missing_fields = {name: defaults[name] for name in applicable_names if _is_null(fields.get(name))}
        yield InputLine(number, fields | missing_fields, _find_misspelled_option(number, fields))


def _normalize_value(value: Any) -> Any:
    """Recursively drop nulls and NaNs from `value`, and convert integral floats to integers.

    A DataFrame writes null or NaN for a missing value, and writes 3 as 3.0 in a column that has one.
    """
    if isinstance(value, dict):
        return {name: _normalize_value(child) for name, child in value.items() if not _is_null(child)}
    if isinstance(value, list) and any(isinstance(child, bool) for child in value):
        return [False if _is_null(child) else child for child in value]  # in a mask, each position is a row
    if isinstance(value, list):
        return [_normalize_value(child) for child in value if not _is_null(child)]
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _is_null(value: object) -> bool:
    """Return whether `value` is None or NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def _find_misspelled_option(line_number: int, fields: Mapping[str, Any]) -> Problem | None:
    """Return a problem for the first of `fields` that appears to be a misspelled option, if there is one."""
    for name in fields:
        if (option := find_intended_option(name)) and option not in fields:
            hint = f"Write {option!r}, or give a custom field a less similar name."
            return build_problem(
                422,
                f"Line {line_number} has the field {name!r}, which is not an option. {hint}",
                errors=[FieldError(field=name, message="unknown field")],
            )
    return None


def _get_request_field_names(fields: Mapping[str, Any]) -> Collection[str]:
    """Return the field names of the type of request that `fields` represents."""
    return (HypothesesRequest if _is_null(fields.get("hypothesis")) else ScoreRequest).model_fields


def _check_depth(fields: dict[str, Any]) -> None:
    """Raise `ValueError` if `fields` is too deeply nested. Near the recursion limit, it could not be serialized."""
    level: list[Any] = [fields]
    for _ in range(_MAX_DEPTH):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
        if not level:
            return
    raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")


def _rename_conflicting_field(fields: dict[str, Any], name: str) -> None:
    """Add the prefix `input_` to the field `name`, after renaming any field that has the new name in the same way."""
    if name in fields:
        _rename_conflicting_field(fields, f"input_{name}")
        fields[f"input_{name}"] = fields.pop(name)


def _encode_json(value: object) -> bytes:
    """Serialize `value` as JSON in UTF-8. An unpaired surrogate is written as the escape that it was read from."""
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace")
