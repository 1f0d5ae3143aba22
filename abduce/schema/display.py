"""Making text safe to print to a terminal."""

import re
from collections.abc import Iterable

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def escape_control_characters(line: str) -> str:
    """Replace the control characters in `line` with backslash escapes, so that a label cannot control the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], line)


def join_escaped_lines(lines: Iterable[str]) -> str:
    """Join `lines` with newlines, after escaping the control characters within each."""
    return "\n".join(map(escape_control_characters, lines))
