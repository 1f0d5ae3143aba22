"""Converts typed Arrow arrays to numbers, encoded dates and canonical text."""

from uuid import UUID

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.files.values.arrays import replace_cells, to_floats, to_mask
from abduce.graphstore.files.values.literals import format_dates, format_decimal, format_numbers
from abduce.graphstore.files.values.timestamps import encode_seconds

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_SECONDS_BY_UNIT = {"days": 86_400, "hours": 3600, "minutes": 60, "seconds": 1}
_MIN_SCIENTIFIC_NUMBER = 1e15  # from here on, `format_numbers` does not give an integer's digits


def is_string_type(type_: pa.DataType) -> bool:
    """Return whether `type_` holds text."""
    return type_ in (pa.string(), pa.large_string(), pa.string_view())


def is_number_type(type_: pa.DataType) -> bool:
    """Return whether `type_` holds integers, floats or decimals."""
    return bool(pa.types.is_integer(type_) or pa.types.is_floating(type_) or pa.types.is_decimal(type_))


def is_date_type(type_: pa.DataType) -> bool:
    """Return whether `type_` holds dates or timestamps."""
    return bool(pa.types.is_date(type_) or pa.types.is_timestamp(type_))


def is_binary_type(type_: pa.DataType) -> bool:
    """Return whether `type_` holds bytes."""
    return type_ in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(type_)


def is_list_type(type_: pa.DataType) -> bool:
    """Return whether `type_` holds lists."""
    return isinstance(
        type_, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    ) and not pa.types.is_map(type_)


def has_text_form(type_: pa.DataType) -> bool:
    """Return whether `format_cells` supports `type_`."""
    other_checks = (pa.types.is_boolean, pa.types.is_null, pa.types.is_time, pa.types.is_duration)
    return any(check(type_) for check in (is_string_type, is_number_type, is_date_type, is_binary_type, *other_checks))


def decode_array(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as one array of a plain type: without dictionaries or run-end encoding, and UUIDs as text."""
    type_ = column.type
    if pa.types.is_dictionary(type_):
        chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
        decoded = [decode_array(chunk.dictionary).take(chunk.indices) for chunk in chunks]
        return pa.concat_arrays(decoded) if decoded else pa.nulls(0)
    if pa.types.is_run_end_encoded(type_):
        return decode_array(pc.run_end_decode(column))
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if is_string_type(type_) and not isinstance(column, pa.StringArray):
        column = column.cast(pa.large_string() if column.nbytes >= 2**31 - 1 else pa.string())
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if isinstance(type_, pa.UuidType):
        return pa.array([item and str(UUID(bytes=item)) for item in array.storage.to_pylist()], pa.string())
    if isinstance(type_, pa.JsonType):
        return decode_array(array.storage)
    if isinstance(type_, pa.Bool8Type):
        return array.storage.cast(pa.bool_())
    if pa.types.is_float16(type_):
        return pa.array(np.asarray(array).astype(str).astype(np.float64))
    if pa.types.is_decimal32(type_) or pa.types.is_decimal64(type_):
        return array.cast(pa.decimal128(type_.precision, type_.scale))
    return array


def to_text(column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Return the canonical text of each cell of `column`, or None if its type is unsupported.

    Strings are unchanged. Nulls, NaN and infinities give null.
    """
    if column.type in (pa.string(), pa.large_string()):
        return column
    cells = decode_array(column)
    return pa.chunked_array([format_cells(cells)]) if has_text_form(cells.type) else None


def format_cells(cells: pa.Array) -> pa.StringArray:
    """Apply `to_text` to a supported array that `decode_array` has returned."""
    type_ = cells.type
    if is_string_type(type_):
        return cells
    if pa.types.is_floating(type_):
        numbers = to_numbers(cells)
        is_large = np.abs(numbers) >= _MIN_SCIENTIFIC_NUMBER
        return replace_cells(format_numbers(numbers), is_large, lambda number: f"{number:.0f}", numbers)
    if pa.types.is_decimal(type_):
        texts = cells.cast(pa.string())
        return _trim_fraction(replace_cells(texts, to_mask(pc.match_substring(texts, "E")), format_decimal))
    if pa.types.is_time(type_):
        return _trim_fraction(cells.cast(pa.string()))
    if is_date_type(type_):
        texts = format_dates(to_dates(cells))
        if pa.types.is_date(type_) or type_.unit == "s":
            return texts
        # Keys that differ by a fraction of a second must stay distinct.
        has_fraction = np.asarray(cells.cast(pa.int64()).fill_null(0)) % _TICKS_PER_SECOND[type_.unit] != 0
        exact = pc.if_else(has_fraction, cells.cast(pa.timestamp(type_.unit)), None).cast(pa.string())
        return pc.coalesce(pc.replace_substring(_trim_fraction(exact), " ", "T"), texts)
    if pa.types.is_duration(type_):
        return pc.binary_join_element_wise(format_numbers(to_durations(cells, "seconds")), "seconds", " ")
    if is_binary_type(type_):
        return pa.array([None if item is None else item.hex() for item in cells.to_pylist()], pa.string())
    return cells.cast(pa.string())


def to_numbers(cells: pa.Array) -> Floats:
    """Convert numeric `cells` to the nearest float64. A float32 gives the shortest decimal that identifies it."""
    if pa.types.is_decimal(cells.type):
        return to_floats(cells.cast(pa.string()))  # a direct cast is not correctly rounded
    numbers = to_floats(cells)
    if pa.types.is_float32(cells.type):
        return np.where(numbers == np.floor(numbers), numbers, to_floats(cells.cast(pa.string())))
    return numbers


def to_dates(cells: pa.Array) -> Floats:
    """Convert the dates or timestamps `cells` to encoded dates. Zoned timestamps are in UTC."""
    timestamps = cells.to_numpy(zero_copy_only=False).astype("datetime64[s]")
    return encode_seconds(np.where(np.isnat(timestamps), np.nan, timestamps.astype(np.int64)))


def select_duration_unit(cells: pa.Array) -> str:
    """Return the largest unit in which all the durations `cells` are whole, or else "seconds"."""
    ticks, ticks_per_second = np.asarray(cells.drop_null().cast(pa.int64())), _TICKS_PER_SECOND[cells.type.unit]
    return next(
        (unit for unit, seconds in _SECONDS_BY_UNIT.items() if not (ticks % (seconds * ticks_per_second)).any()),
        "seconds",
    )


def to_durations(cells: pa.Array, unit: str) -> Floats:
    """Convert the durations `cells` to numbers of `unit`."""
    return to_floats(cells.cast(pa.int64())) / (_TICKS_PER_SECOND[cells.type.unit] * _SECONDS_BY_UNIT[unit])


def _trim_fraction(texts: pa.StringArray) -> pa.StringArray:
    """Remove the trailing zeros after a decimal point from `texts`, and the point if nothing follows it."""
    return pc.replace_substring_regex(texts, r"\.0*$|(\.\d*[1-9])0+$", r"\1")
