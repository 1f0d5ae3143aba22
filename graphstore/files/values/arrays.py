"""Operations on Arrow arrays that the parsers share."""

import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from abduce.graphstore.engine.adjacency import Floats

Mask = NDArray[np.bool_]

# A call to Arrow has a fixed cost, which adds up in a wide table. Below this length, a Python loop is faster.
_MIN_ARROW_LENGTH = 100
_MAX_BACKTRACKING_LENGTH = 40  # of a cell for Python's `re`, whose time is not linear in it


def to_mask(flags: pa.BooleanArray) -> Mask:
    """Convert `flags` to NumPy, with False for null."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags)


def match_cells(cells: pa.StringArray, pattern: str) -> Mask:
    """Flag the `cells` that match `pattern` in full. It has to be valid in both RE2 and Python."""
    if len(cells) < _MIN_ARROW_LENGTH and not cells.null_count:
        texts = cells.to_pylist()
        if max(map(len, texts), default=0) <= _MAX_BACKTRACKING_LENGTH:
            return np.fromiter(map(bool, map(re.compile(pattern, re.ASCII).fullmatch, texts)), np.bool_, len(texts))
    return to_mask(pc.match_substring_regex(cells, f"^(?:{pattern})$"))


def flag_members(cells: pa.StringArray, texts: Collection[str]) -> Mask:
    """Flag the `cells` that are in `texts`."""
    if len(cells) < _MIN_ARROW_LENGTH:
        return np.fromiter(map(frozenset(texts).__contains__, cells.to_pylist()), np.bool_, len(cells))
    return to_mask(pc.is_in(cells, pa.array(texts, cells.type)))


def filter_cells(cells: pa.Array, mask: Mask) -> pa.Array:
    """Return the `cells` that `mask` selects, without a copy if that is all of them."""
    return cells if mask.all() else cells.filter(mask)


def sample_cells(cells: pa.StringArray, size: int) -> pa.StringArray:
    """Return `size` evenly spaced `cells`, or all if there are no more than that."""
    return cells if len(cells) <= size else cells.take(np.arange(size) * len(cells) // size)


def get_first_cell(cells: pa.StringArray, mask: Mask) -> str:
    """Return the start of the first of `cells` that `mask` selects, as an example for a message."""
    return str(cells[int(mask.argmax())].as_py()[:40])


def replace_cells(cells: pa.StringArray, mask: Mask, convert: Callable[[Any], str], source: Any = None) -> pa.Array:
    """Replace the `cells` that `mask` selects with `convert` of the same items of `source`, or of `cells`."""
    if not mask.any():
        return cells
    items = pa.array(cells if source is None else source).filter(mask).to_pylist()
    return pc.replace_with_mask(cells, pa.array(mask), pa.array(map(convert, items), cells.type))


def parse_distinct(cells: pa.StringArray, parse: Callable[[str], float | None]) -> Floats:
    """Return `parse` of each of `cells`, calling it once for each distinct one. None and null give NaN."""
    encoded = cells.dictionary_encode()
    values = np.array([*map(parse, encoded.dictionary.to_pylist()), None], np.float64)
    return values[np.asarray(encoded.indices.fill_null(-1), np.intp)]


def to_floats(numerals: pa.Array) -> Floats:
    """Cast `numerals` to float64, with NaN for nulls and infinities, and without negative zeros."""
    values = np.asarray(numerals.cast(pa.float64(), safe=False))
    return np.where(np.isfinite(values), values + 0, np.nan)
