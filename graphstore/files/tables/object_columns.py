"""Conversion of Python values, which can be of several types, to one Arrow column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.files.name_cleaning import clean_column
from abduce.graphstore.files.tables.arrow_types import build_list_array, to_plain_column
from abduce.graphstore.files.values.columns import to_text

_LIST_TYPES = (list, tuple, set, frozenset)
_NATIVE_TYPES = (str, bytes, bytearray, bool, float, date, time, timedelta, np.generic, Mapping)
_NULL_TYPE_NAMES = ("NoneType", "NAType", "NaTType")  # by name, since pandas is optional


class Column(NamedTuple):
    """The cells of one column, in a plain Arrow type."""

    cells: pa.ChunkedArray
    is_untyped: bool = False  # whether they are cleaned text whose type has to be inferred
    is_uuid: bool = False  # whether they are the text of UUIDs


def convert_objects(values: Sequence[Any]) -> Column:
    """Convert `values` to one column. Raise `pa.ArrowException` if some have neither an Arrow type nor text."""
    types = {type_ for type_ in set(map(type, values)) if type_.__name__ not in _NULL_TYPE_NAMES}
    if np.ndarray in types:
        return convert_objects([value.tolist() if type(value) is np.ndarray else value for value in values])
    if any(issubclass(type_, _LIST_TYPES) for type_ in types):
        return Column(_convert_lists(values))
    parts: list[pa.ChunkedArray] = []
    for type_ in sorted(types, key=str):
        cells = [value if type(value) is type_ else None for value in values]
        parts += map(to_plain_column, _convert_cells(cells, type_))
    column = merge_parts(parts or [pa.chunked_array([pa.nulls(len(values))])])
    return column._replace(is_uuid=types == {UUID})


def merge_parts(parts: Sequence[pa.ChunkedArray]) -> Column:
    """Merge `parts`, of which at most one has a value in each row, into their common type or else into untyped text."""
    parts = [part for part in parts if part.null_count < len(part)] or parts[:1]
    if len({part.type for part in parts}) == 1:
        return Column(pc.coalesce(*parts) if len(parts) > 1 else parts[0])
    try:
        if _are_all(parts, pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal):
            return Column(_merge_numbers(parts))
        if _are_all(parts, pa.types.is_date, lambda type_: pa.types.is_timestamp(type_) and not type_.tz):
            return Column(pc.coalesce(*(part.cast(pa.timestamp("us"), safe=False) for part in parts)))
        if _are_all(parts, lambda type_: pa.types.is_timestamp(type_) and bool(type_.tz)):
            return Column(pc.coalesce(*(part.cast(parts[0].type, safe=False) for part in parts)))
        if _are_all(parts, pa.types.is_duration):
            return Column(pc.coalesce(*parts))
    except pa.ArrowInvalid:  # no numeric type has enough digits
        pass
    return to_untyped_column(pc.coalesce(*map(format_cells, parts)))


def to_untyped_column(texts: pa.ChunkedArray) -> Column:
    """Return `texts` as an untyped column: cleaned, and with nulls for empty cells."""
    texts = pa.chunked_array([clean_column(texts)])
    return Column(pc.if_else(pc.equal(texts, ""), None, texts), is_untyped=True)


def format_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the canonical text of `cells`. Raise `pa.ArrowException` if their type has none."""
    if pa.types.is_string(cells.type):
        return cells
    if (texts := to_text(cells)) is None:
        raise pa.ArrowTypeError(f"{cells.type} cannot be read as text")
    return texts


def _are_all(parts: Iterable[pa.ChunkedArray], *predicates: Callable[[pa.DataType], bool]) -> bool:
    """Return whether the type of each of `parts` satisfies one of `predicates`."""
    return all(any(predicate(part.type) for predicate in predicates) for part in parts)


def _convert_cells(cells: list[Any], type_: type) -> list[pa.Array]:
    """Convert `cells`, which are None or of `type_`, to parts for `merge_parts`."""
    if issubclass(type_, datetime):  # Arrow would ignore the zones of all but the first
        return [
            pa.array([cell if cell and (cell.tzinfo is None) == is_naive else None for cell in cells])
            for is_naive in (True, False)
        ]
    if type_ in (np.datetime64, np.timedelta64):  # Arrow would reject a mix of units
        return [pa.array(np.array(cells, f"{type_.__name__}[us]"))]
    if issubclass(type_, _NATIVE_TYPES):
        return [pa.array(cells)]
    if issubclass(type_, int | Decimal):
        return [_convert_exact_numbers(cells, type_)]
    if type_.__name__ == "Period":
        return [pa.array([cell and cell.start_time for cell in cells], pa.timestamp("us"))]
    if type_.__str__ is object.__str__:
        raise pa.ArrowTypeError(f"{type_.__name__} cannot be read as text")
    return [pa.array([None if cell is None else str(cell) for cell in cells], pa.string())]


def _convert_exact_numbers(cells: list[Any], type_: type) -> pa.Array:
    """Convert integers or Decimals without rounding: to int64, else to a decimal type, else to text."""
    if issubclass(type_, int):
        try:
            return pa.array(cells, pa.int64())
        except (OverflowError, pa.ArrowInvalid):
            cells = [None if cell is None else Decimal(cell) for cell in cells]
    cells = [cell if cell is not None and cell.is_finite() else None for cell in cells]
    try:
        return pa.array(cells)
    except pa.ArrowInvalid:
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _merge_numbers(parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    """Merge numeric `parts` as integers or floats if that loses no digits, and else as decimals."""
    if not any(pa.types.is_decimal(part.type) for part in parts):
        try:
            if _are_all(parts, pa.types.is_integer):
                return pc.coalesce(*(part.cast(pa.int64()) for part in parts))
            return pc.coalesce(*(part.cast(pa.float64()) for part in parts))
        except pa.ArrowInvalid:
            pass
    texts = pc.coalesce(*(part.cast(pa.string()) for part in parts)).combine_chunks().dictionary_encode()
    numbers = [number if number.is_finite() else None for number in map(Decimal, texts.dictionary.to_pylist())]
    return pa.chunked_array([pa.array(numbers).take(texts.indices)])


def _convert_lists(values: Sequence[Any]) -> pa.ChunkedArray:
    """Convert `values` to a list column, in which a scalar is a list of one member."""
    lengths, members = list[int | None](), list[Any]()
    for value in values:
        if type(value).__name__ in _NULL_TYPE_NAMES or (isinstance(value, float) and np.isnan(value)):
            lengths.append(None)
            continue
        items = value if isinstance(value, _LIST_TYPES) else [value]
        lengths.append(len(items))
        members.extend(sorted(items, key=str) if isinstance(items, set | frozenset) else items)
    member_cells = convert_objects(members).cells.combine_chunks()
    return pa.chunked_array([build_list_array(pa.array(lengths, pa.int32()), member_cells)])
