"""Splits the lines of a text file into cells, in a given dialect."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from abduce.errors import UserError
from abduce.graphstore.files.name_cleaning import clean_name, normalize_unicode
from abduce.option_names import format_option
from abduce.schema.csv_escaping import unescape_cell

DELIMITER_NAMES = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "pipe", " ": "space"}
QUOTED_CELL = re.compile(r'"(?:[^"]|"")*"')
# What R and pandas leave unquoted where they quote all text.
NON_TEXT_CELL = re.compile(r"[-+.\deE]*|NA|NaN|nan|-?[Ii]nf|NULL|\\N|TRUE|FALSE|True|False|\d{4}-\d\d-\d\d[ T\d:.+Z-]*")
FINAL_DOT = re.compile(r"""(?:\s+|(?<=>)|(?<=")|(?<="@\w\w))\.\s*$""")  # as in N-Triples
CODE_FENCE = re.compile(r"\s*(?:```|~~~)(\w*)\s*")  # as in Markdown
_BACKSLASH_QUOTED_CELL = re.compile(r'"(?:[^"\\]|\\.)*"')  # as R escapes a quote
_MAX_CELL_LENGTH = 2**31 - 1


class Row(NamedTuple):
    """A row of a text file or a sheet."""

    line_number: int  # from 1
    cells: list[str]  # cleaned, and without trailing empty cells
    width: int  # the number of cells, including trailing empty ones

    @classmethod
    def from_cells(cls, line_number: int, cells: list[str]) -> "Row":
        """Build a row that takes ownership of `cells`, and removes the trailing empty ones."""
        width = len(cells)
        while cells and not cells[-1]:
            cells.pop()
        return cls(line_number, cells, width)


@dataclass(frozen=True)
class Dialect:
    """How a text file encodes its cells."""

    delimiter: str = "\t"
    quote: str = ""  # the character that encloses cells as in RFC 4180, if any
    is_quoting_inferred: bool = False  # if so, `unquote_cells` applies without a `quote`, and stray quotes are errors
    final_dots: Literal["none", "bracketed", "all"] = "none"  # the lines from which a final dot is removed
    is_escaped: bool = False  # whether abduce wrote the file, with `escape_cell`
    is_fenced: bool = False  # whether a closing code fence ends the rows
    starts_with_quote: bool = False
    first_line_number: int = 1  # after any skipped lines, comments and opening code fence


def stop_at_fence(lines: Iterator[str], path: Path, notes: list[str]) -> Iterator[str]:
    """Yield `lines` up to a closing code fence, and add a note on any text after it."""
    for line in lines:
        if CODE_FENCE.fullmatch(line):
            break
        yield line
    remaining_lines = list(filter(str.strip, lines))
    if any(map(CODE_FENCE.fullmatch, remaining_lines)):
        raise UserError(f"{path} has several fenced blocks. Save each as a file of its own.")
    if remaining_lines:
        notes.append(f"Lines of {path} skipped after the closing code fence: {len(remaining_lines):,}.")


def split_rows(lines: Iterable[str], dialect: Dialect, path: Path, notes: list[str]) -> Iterator[Row]:
    """Yield a row for each of `lines` that is not blank. They start at `dialect.first_line_number`."""
    lines = lines if dialect.is_escaped else map(normalize_unicode, lines)
    if dialect.final_dots != "none":
        lines = _remove_final_dots(lines, dialect, path, notes)
    for row in _split_quoted(lines, dialect, path) if dialect.quote else _split_unquoted(lines, dialect, path, notes):
        if row.cells or row.width > 1:
            yield row._replace(cells=list(map(unescape_cell, row.cells))) if dialect.is_escaped else row


def unquote_cells(cells: Sequence[str]) -> list[str]:
    """Remove the enclosing quotes that a program evidently added to `cells`, a row of TSV. Other quotes are kept.

    Spreadsheets quote the cells that contain a quote or a comma, and R and pandas can quote all text.
    """
    texts = list(map(_unquote_cell, cells))
    if all(text is not None or NON_TEXT_CELL.fullmatch(cell) for cell, text in zip(cells, texts, strict=True)):
        return [cell if text is None else text for cell, text in zip(cells, texts, strict=True)]
    if any('"' in cell and not QUOTED_CELL.fullmatch(cell) for cell in cells):
        return list(cells)
    return [text if text and ('"' in text or "," in text) else cell for cell, text in zip(cells, texts, strict=True)]


def _unquote_cell(cell: str) -> str | None:
    """Return the text between the quotes of `cell`, or None if it is not quoted."""
    if QUOTED_CELL.fullmatch(cell):
        return cell[1:-1].replace('""', '"').strip()
    return cell[1:-1].replace('\\"', '"').strip() if _BACKSLASH_QUOTED_CELL.fullmatch(cell) else None


def _remove_final_dots(lines: Iterable[str], dialect: Dialect, path: Path, notes: list[str]) -> Iterator[str]:
    changed_count, applies_to_all = 0, dialect.final_dots == "all"
    for line in lines:
        if (
            (applies_to_all or line[:1] == "<")
            and (match := FINAL_DOT.search(line))
            and line.count("\t", 0, match.start()) > 1
        ):
            line, changed_count = line[: match.start()], changed_count + 1
        yield line
    if changed_count:
        option = format_option("quoting", "none")
        notes.append(f"Rows of {path} whose final dot was removed: {changed_count:,}. {option} keeps it.")


def _split_unquoted(lines: Iterable[str], dialect: Dialect, path: Path, notes: list[str]) -> Iterator[Row]:
    changed_count, delimiter = 0, dialect.delimiter
    clean_cell = str.strip if delimiter == "\t" else clean_name
    for line_number, line in enumerate(lines, dialect.first_line_number):
        cells = list(map(clean_cell, line.split(delimiter)))
        if '"' in line and dialect.is_quoting_inferred and (unquoted_cells := unquote_cells(cells)) != cells:
            cells, changed_count = unquoted_cells, changed_count + 1
        yield Row.from_cells(line_number, cells)
    if changed_count:
        option = format_option("quoting", "none")
        notes.append(f"Rows of {path} whose enclosing quotes were removed: {changed_count:,}. {option} keeps them.")


def _split_quoted(lines: Iterable[str], dialect: Dialect, path: Path) -> Iterator[Row]:
    # Strict parsing detects stray quotes, but would reject padding after a closing quote.
    delimiter, line_number = dialect.delimiter, dialect.first_line_number
    padding = re.compile(rf'(?<!")("(?:"")*) +(?={re.escape(delimiter)}|$)')
    lines = (padding.sub(r"\1", line) if '"' in line else line for line in lines)
    csv.field_size_limit(_MAX_CELL_LENGTH)
    reader = csv.reader(lines, delimiter=delimiter, quotechar=dialect.quote, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            next_line_number = dialect.first_line_number + reader.line_num
            if next_line_number > line_number + 1 and dialect.is_quoting_inferred and _contains_rows(cells, delimiter):
                option = format_option("quoting", "csv")
                raise csv.Error(f"it runs on over what look like other rows; {option} accepts that")
            yield Row.from_cells(line_number, list(map(clean_name, cells)))
            line_number = next_line_number
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line_number}: a quoted cell is not closed properly ({error}). "
            f"If quotes are ordinary characters in this file, pass {format_option('quoting', 'none')}."
        ) from error


def _contains_rows(cells: Sequence[str], delimiter: str) -> bool:
    """Return whether `cells` would be several rows of one width without their quotes, as between two stray quotes."""
    if not any("\n" in cell and cell.count(delimiter) >= max(1, len(cells) - 1) for cell in cells):
        return False
    text = delimiter.join(cell if "\n" in cell else "x" for cell in cells)
    counts = [line.count(delimiter) for line in text.split("\n") if line.strip()]
    return counts.count(counts[0]) >= max(2, 0.75 * len(counts))
