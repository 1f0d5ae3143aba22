"""Read an input file as JSON Lines, converting gene sets (GMT) and lists of names."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from abduce.errors import UserError
from abduce.graphstore.files.biology import parse_gmt_sets
from abduce.graphstore.files.inputs import get_format_suffix, open_input
from abduce.graphstore.files.name_lists import WORKBOOK_SUFFIXES, parse_names, read_names

_FORMAT_HINT = (
    'Expected a JSON object on each line, such as {"observation": ["Ann", "Bo"]}; one name per line; or a .gmt file.'
)
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def iter_json_lines(path: Path, encoding: str) -> Iterator[bytes]:
    """Yield the requests in `path` as lines of JSON. A GMT file has one per gene set, and a list of names has one."""
    if get_format_suffix(path) in WORKBOOK_SUFFIXES:
        yield json.dumps({"observation": read_names(path, encoding)}).encode()
        return
    # A UTF-8 file is read as bytes and decoded line by line, so that an invalid byte fails only its line.
    with open_input(path, None if encoding == "utf-8" else encoding) as file:
        lines = (line if isinstance(line, bytes) else line.encode() for line in file)
        leading_lines: list[bytes] = []
        for line in lines:
            leading_lines.append(line)
            if first_line := line.decode("utf-8-sig", "replace").strip():
                break
        else:
            return
        if first_line in ("{", "[") or first_line.startswith(("[{", '["')):
            raise UserError(f"{path} is a single JSON document. {_FORMAT_HINT}")
        if first_line.startswith("{") or get_format_suffix(path) in _JSON_SUFFIXES:
            yield from chain(leading_lines, lines)
            return
        decoded_lines = [line.decode() for line in chain(leading_lines, lines)]
    if get_format_suffix(path) == ".gmt":
        for name, description, members in parse_gmt_sets(decoded_lines, path):
            yield json.dumps({"name": name, "description": description, "observation": members}).encode()
    elif "\t" in first_line and not first_line.startswith("#"):
        raise UserError(f"{path} has several columns. {_FORMAT_HINT}")
    else:
        names = parse_names("".join(decoded_lines).replace("\r", "\n").split("\n"), str(path))
        yield json.dumps({"observation": names}).encode()
