"""Conversion of Arrow's encodings and extension types, including those of pandas, to plain Arrow types."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_NUMPY_TIME_UNITS = {"min": "m", "H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_PLAIN_TYPES = {
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
}
_LIST_ARRAYS = (pa.ListArray, pa.LargeListArray, pa.FixedSizeListArray, pa.ListViewArray, pa.LargeListViewArray)


def to_plain_column(
    column: pa.Array | pa.ChunkedArray, metadata: Mapping[bytes, bytes] | None = None
) -> pa.ChunkedArray:
    """Return `column` with a plain type, and with nulls for NaN.

    `metadata` is that of the column's field. It names an extension type that is not registered, as those of pandas are
    not in a process that has not imported them.
    """
    chunks = (column.chunks or [pa.nulls(0, column.type)]) if isinstance(column, pa.ChunkedArray) else [column]
    return pa.chunked_array([_to_plain_array(chunk, metadata or {}) for chunk in chunks])


def build_list_array(lengths: pa.Array, members: pa.Array) -> pa.Array:
    """Return the lists that consume `members` in order. A null in `lengths` gives a null list."""
    offsets = np.concatenate([[0], np.cumsum(lengths.fill_null(0).to_numpy())])
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), members, mask=lengths.is_null())


def _to_plain_array(array: pa.Array, metadata: Mapping[bytes, bytes]) -> pa.Array:
    type_ = array.type
    if pa.types.is_dictionary(type_):
        return _to_plain_array(array.dictionary, metadata).take(array.indices)
    if pa.types.is_run_end_encoded(type_):
        return _to_plain_array(pc.run_end_decode(array), metadata)
    if isinstance(type_, pa.BaseExtensionType):
        parameters = type_.__arrow_ext_serialize__() if isinstance(type_, pa.ExtensionType) else b""
        return _convert_extension(array.storage, type_.extension_name, parameters)
    if extension_name := metadata.get(b"ARROW:extension:name"):
        return _convert_extension(array, extension_name.decode(), metadata.get(b"ARROW:extension:metadata", b""))
    if isinstance(array, _LIST_ARRAYS) and not pa.types.is_map(type_):
        members = _to_plain_array(array.flatten(), type_.value_field.metadata or {})
        return build_list_array(pc.list_value_length(array), members)
    if pa.types.is_fixed_size_binary(type_):
        return array.cast(pa.binary())
    if pa.types.is_decimal(type_) and type_.bit_width < 128:
        return array.cast(pa.decimal128(type_.precision, type_.scale))
    array = array.cast(_PLAIN_TYPES.get(type_, type_), safe=False) if type_ in _PLAIN_TYPES else array
    return pc.if_else(pc.is_nan(array), None, array) if pa.types.is_floating(type_) else array


def _convert_extension(storage: pa.Array, extension_name: str, parameters: bytes) -> pa.Array:
    """Return the plain equivalent of the extension array that has `storage` and the serialized `parameters`."""
    match extension_name:
        case "arrow.uuid":
            return _format_uuids(storage)
        case "arrow.bool8":
            return storage.cast(pa.bool_())
        case "pandas.period":
            return _convert_periods(storage, json.loads(parameters)["freq"])
        case "pandas.interval":
            return _format_intervals(storage, json.loads(parameters)["closed"])
    return _to_plain_array(storage, {})


def _format_uuids(storage: pa.Array) -> pa.Array:
    """Return the hyphenated text of each 16-byte value of `storage`."""
    octets = memoryview(storage.buffers()[1] or b"")[16 * storage.offset : 16 * (storage.offset + len(storage))]
    digits = np.frombuffer(octets.hex().encode(), np.uint8).reshape(-1, 32)
    characters = np.ascontiguousarray(np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1))
    texts = pa.array(characters.view("S36").ravel(), pa.binary()).cast(pa.string())
    return pc.if_else(storage.is_valid(), texts, None)


def _convert_periods(storage: pa.Array, frequency: str) -> pa.Array:
    """Return the start of each period, given its ordinal in `storage` and a pandas `frequency` such as "Q-MAR"."""
    unit, _, end = frequency.lstrip("0123456789").partition("-")
    ordinals = storage.fill_null(0).to_numpy()
    if month_count := {"Y": 12, "A": 12, "Q": 3, "M": 1}.get(unit.removesuffix("E")):
        months = ordinals * month_count + _MONTHS.index(end or "DEC") - 11
        starts = months.astype("datetime64[M]").astype("datetime64[D]")
    elif unit == "W":
        starts = (ordinals * 7 - 10 + _WEEKDAYS.index(end or "SUN")).astype("datetime64[D]")
    elif unit == "B":  # business days; day 0 is a Thursday
        starts = ((ordinals + 3) // 5 * 7 + (ordinals + 3) % 5 - 3).astype("datetime64[D]")
    else:
        starts = ordinals.astype(f"datetime64[{_NUMPY_TIME_UNITS.get(unit, unit)}]")
        starts = starts if unit == "D" else starts.astype("datetime64[us]")
    return pa.array(starts, mask=storage.is_null().to_numpy(zero_copy_only=False))


def _format_intervals(storage: pa.Array, closed: str) -> pa.Array:
    """Return each interval of `storage` as pandas prints it, such as "(500, 1000]"."""
    opening, closing = "[" if closed in ("left", "both") else "(", "]" if closed in ("right", "both") else ")"
    bounds = zip(*(side.to_pylist() for side in storage.flatten()), strict=True)
    texts = [None if left is None else f"{opening}{left}, {right}{closing}" for left, right in bounds]
    return pa.array(texts, pa.string())
