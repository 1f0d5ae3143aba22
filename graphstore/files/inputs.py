"""The source types (paths and in-memory tables), and opening of input files."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeAlias

from abduce.errors import UserError
from abduce.option_names import format_option

DEFAULT_TABLE_NAME = "row"  # of a DataFrame that is passed on its own


@dataclass(frozen=True)
class InMemorySource:
    """A DataFrame, Arrow table, dict or list of rows, with the `name` by which messages refer to it."""

    table: Any
    name: str
    table_name: str = DEFAULT_TABLE_NAME  # used if its rows are entities

    def __str__(self) -> str:
        return self.name


Source: TypeAlias = Path | InMemorySource


def get_format_suffix(path: Path) -> str:
    """Return the lower-case suffix of `path`, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def to_sources(value: Any, name: str) -> list[Source]:
    """Convert `value` (None, a path, a table, rows, or a list of paths or tables) to sources. `name` labels tables."""
    if value is None or isinstance(value, str | os.PathLike):
        return [] if value is None else [Path(value).expanduser()]
    if hasattr(value, "items") or hasattr(value, "__arrow_c_stream__"):
        return [InMemorySource(value, name)]
    items = list(value)
    if items and all(isinstance(item, str | os.PathLike) or hasattr(item, "columns") for item in items):
        return [source for item in items for source in to_sources(item, name)]
    return [InMemorySource(items, name)]


@contextmanager
def open_input(path: Path, encoding: str | None, newline: str | None = None) -> Iterator[IO[Any]]:
    """Open `path` for reading: in binary mode if `encoding` is None, and through gzip if it ends in ".gz".

    I/O, gzip and decoding errors within the `with` block are raised as `UserError`.
    """
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        "".encode(encoding or "ascii")
    except LookupError as error:
        raise UserError(f"{format_option('encoding', encoding)} is not a known text encoding.") from error
    try:
        with opener(path, "rt" if encoding else "rb", encoding=encoding, newline=newline) as file:
            yield file  # type: ignore[misc]
    except UnicodeError as error:
        with opener(path, "rt", encoding="utf-8", errors="replace") as lines:
            line_number = next((line_number for line_number, line in enumerate(lines, 1) if "\ufffd" in line), 1)
        encoding_name = (encoding or "utf-8").removesuffix("-sig").upper()
        raise UserError(
            f"{path}, line {line_number}: it is not {encoding_name} text. Save it as UTF-8, "
            f"or pass {format_option('encoding')}, such as cp1252 or utf-16. "
            "A gzipped file needs a name that ends in .gz."
        ) from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is truncated or is not a gzip file: {error}.") from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error
