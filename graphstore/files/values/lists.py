"""Detects and splits text cells that hold several values."""

import json
import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.values.arrays import get_first_cell, match_cells, sample_cells, to_mask
from abduce.graphstore.files.values.inference import flag_missing_words
from abduce.graphstore.files.values.notation import is_sufficient
from abduce.graphstore.files.values.numbers import has_number_lists
from abduce.graphstore.store.column_format import ListSeparator
from abduce.option_names import format_option

_DELIMITERS: tuple[ListSeparator, ...] = (";", "|", ",")
_ARRAY = r"\[.*\]|\{[^:]*\}"  # or a PostgreSQL array
_QUOTED_MEMBER = re.compile(r"""'([^'\\]*)'|"([^"\\]*)\"""")
# As Python writes a list or a set of strings, and as NumPy writes an array, without commas.
_QUOTED_MEMBERS = re.compile(rf"[\[{{](?:(?:{_QUOTED_MEMBER.pattern}),? *)*[\]}}]")
_POSTGRES_MEMBER = re.compile(r'"([^"\\]*)"|([^\s",{}]+)')
_POSTGRES_ARRAY = re.compile(rf"\{{(?:{_POSTGRES_MEMBER.pattern})(?:,(?:{_POSTGRES_MEMBER.pattern}))*\}}")
_SAMPLE_SIZE = 20_000
_MIN_DELIMITED_SHARE = 0.1  # of a column's distinct cells
_MAX_MEAN_MEMBER_LENGTH = 60  # longer members are clauses of prose
_NUMBER_WITH_COMMAS = r"\D{0,4}\d[\d.,]*\D{0,4}"
_UNBALANCED = r"[^()]*\).*|.*\([^()]*|.*&#?\w+"  # the delimiter was in parentheses, or ended an HTML entity


def select_separator(cells: pa.StringArray) -> ListSeparator | None:
    """Return the separator of `cells`, which are known to be lists, or None if none of them has one."""
    if _has_arrays(cells):
        return "json"
    counts = {delimiter: to_mask(pc.match_substring(cells, delimiter)).sum() for delimiter in _DELIMITERS}
    best = max(_DELIMITERS, key=lambda delimiter: (counts[delimiter] > 0 and delimiter != ",", counts[delimiter]))
    return best if counts[best] else None


def detect_separator(name: str, cells: pa.StringArray, report: IngestReport) -> ListSeparator | None:
    """Return the separator if the distinct `cells` of `name` are evidently lists. If they may be, add a note."""
    cells = sample_cells(cells, _SAMPLE_SIZE)
    if not match_cells(cells, r"[\[{].*|.*[;|,].*").any() or not (separator := select_separator(cells)):
        return None
    keep_advice = f"Pass {format_option('types', {name: 'text'})} to keep them whole."
    if separator == "json":
        report.notes.append(f"The cells of {name} are arrays, and give a fact for each member. {keep_advice}")
        return separator
    is_delimited = to_mask(pc.match_substring(cells, separator))
    are_number_lists = separator == "," and has_number_lists(cells)
    if separator == "," and not are_number_lists:
        is_delimited = is_delimited & ~match_cells(cells, _NUMBER_WITH_COMMAS)
    if is_delimited.mean() < _MIN_DELIMITED_SHARE and not are_number_lists:
        return None
    lists = split_cells(cells, separator)[0]
    members, lengths = pc.utf8_trim_whitespace(lists.flatten()), np.asarray(lists.value_lengths())
    if pc.mean(pc.utf8_length(members)).as_py() > _MAX_MEAN_MEMBER_LENGTH or match_cells(
        members, _UNBALANCED
    ).mean() > (_MIN_DELIMITED_SHARE):
        return None
    indices, is_in_list = np.asarray(members.dictionary_encode().indices), np.repeat(is_delimited, lengths)
    is_recurring = (np.bincount(indices)[indices] > 1) & to_mask(pc.not_equal(members, ""))
    # Cells that all have the same length are more often records, such as "Smith; John", than lists.
    has_many_lengths = np.ptp(lengths[~flag_missing_words(cells) | is_delimited]) > 0
    is_list = is_recurring[is_in_list].mean() >= 0.5 and is_delimited.sum() > 1 and has_many_lengths
    if is_list and separator != ",":
        report.notes.append(f"The cells of {name} were split at {separator!r}, with a fact for each. {keep_advice}")
        return separator
    if (
        are_number_lists
        or (is_list and is_delimited.mean() >= 0.5)
        or (separator != "," and is_delimited.mean() >= 0.25)
    ):
        report.notes.append(
            f"The cells of {name}, such as {get_first_cell(cells, is_delimited)!r}, may hold several values. "
            f"Pass {format_option('types', {name: 'list'})} to split them."
        )
    return None


def split_cells(cells: pa.StringArray, separator: ListSeparator) -> tuple[pa.ListArray, bool]:
    """Split `cells` into lists of text, and return whether the type of the members has to be inferred."""
    if separator != "json":
        return pc.split_pattern(cells, separator), True
    arrays = [[cell] if (array := _parse_array(cell)) is None else array for cell in cells.to_pylist()]
    texts = [
        [item if isinstance(item, str) else json.dumps(item) for item in array if item is not None] for array in arrays
    ]
    is_untyped = any(not isinstance(item, str | None) for array in arrays for item in array)
    return pa.array(texts, pa.list_(pa.string())), is_untyped


def _has_arrays(cells: pa.StringArray) -> bool:
    """Return whether nearly all `cells` that are not missing are arrays."""
    if not (is_bracketed := match_cells(cells, _ARRAY)).any():
        return False
    if not match_cells(cells, r"\[.*|.*,.*").any():  # a GUID or a placeholder in braces is not an array
        return False
    if not is_sufficient(is_bracketed.sum(), cell_count := int((~flag_missing_words(cells)).sum())):
        return False
    arrays = map(_parse_array, cells.filter(is_bracketed).to_pylist())
    return is_sufficient(sum(array is not None for array in arrays), cell_count)


def _parse_array(cell: str) -> list[object] | None:
    """Return the members of `cell` if it is a list of scalars, as JSON, Python or PostgreSQL has it, or else None."""
    array = None
    with suppress(ValueError, RecursionError):
        try:
            array = json.loads(cell)
        except ValueError:
            if _QUOTED_MEMBERS.fullmatch(cell):
                array = ["".join(groups) for groups in _QUOTED_MEMBER.findall(cell)]
            elif _POSTGRES_ARRAY.fullmatch(cell):
                array = ["".join(groups) for groups in _POSTGRES_MEMBER.findall(cell) if groups[1] != "NULL"]
        array = [] if array == {} else array
        json.dumps(array, ensure_ascii=False).encode()  # rejects a lone surrogate, which Arrow cannot hold
        if isinstance(array, list) and all(isinstance(item, str | int | float | None) for item in array):
            return array
    return None
