"""The example requests that a graph directory offers on the web page."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from abduce.errors import UserError
from abduce.graphstore.store.manifest import EXAMPLES_FILE
from abduce.schema.problems import format_validation_error
from abduce.schema.replies import Example


def read_examples(directory: Path) -> list[Example]:
    """Read the examples file of the graph `directory`. Return an empty list if there is none."""
    if not (path := directory / EXAMPLES_FILE).exists():
        return []
    try:
        return TypeAdapter(list[Example]).validate_json(path.read_text(encoding="utf-8-sig"))
    except (ValidationError, UnicodeError) as error:
        detail = format_validation_error(error) if isinstance(error, ValidationError) else "Save it as UTF-8."
        raise UserError(f"{path} is not a JSON list of examples. {detail}") from error
