"""Converting Python values to names, and pandas objects to a list of names or the JSON form of a `RowSelection`.

Objects are recognized by their attributes, so that neither pandas nor NumPy is imported.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from pydantic import BaseModel

SELECTION_FIELDS = ("table", "values", "column", "index", "mask", "mask_column")
# Neither a name, a list, a mask's item nor a selection, so validation fails and reports its position.
INVALID_VALUE: dict[str, Any] = {}


def to_name(value: Any, *, allow_fraction: bool = False) -> Any:
    """Return the name that `value` stands for, or a JSON value that fails validation if it stands for none.

    A whole number is its digits, a tuple is a composite key, and an entity from an earlier reply is its id.
    """
    if isinstance(value, str):
        return str(value) if hasattr(value, "dtype") else value
    if type(value) is int:
        return str(value)
    value = _to_builtin(getattr(value, "start_time", value))  # a pandas Period is ingested as its start
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, int | UUID | time) or type(value).__name__ == "Interval":
        return str(value)
    if isinstance(value, timedelta):
        return f"{to_name(value.total_seconds(), allow_fraction=True)} seconds"
    if isinstance(value, float):
        if value.is_integer():
            return str(int(value))
        return repr(value) if allow_fraction and math.isfinite(value) else INVALID_VALUE
    if isinstance(value, Decimal) and value.is_finite():
        return text.rstrip("0").rstrip(".") if "." in (text := f"{value:f}") else text
    if isinstance(value, date) and not _is_missing(value):
        is_midnight = isinstance(value, datetime) and value.tzinfo is None and value.time() == time()
        return value.isoformat().partition("T")[0] if is_midnight else value.isoformat()
    if isinstance(value, tuple):
        parts = [to_name(part, allow_fraction=True) for part in value]
        return join_key(parts) if parts and all(isinstance(part, str) for part in parts) else INVALID_VALUE
    return getattr(value, "id", INVALID_VALUE) if isinstance(value, BaseModel) else INVALID_VALUE


def join_key(parts: Sequence[str]) -> str:
    """Return the key in a row's id, given the `parts` of its primary key."""
    return parts[0] if len(parts) == 1 else ",".join(part.replace("%", "%25").replace(",", "%2C") for part in parts)


def split_key(key: str, part_count: int) -> list[str]:
    """Return the parts of the primary key of `part_count` columns that `join_key` made into `key`."""
    return [key] if part_count == 1 else [part.replace("%2C", ",").replace("%25", "%") for part in key.split(",")]


def to_entity_list(value: Any, column: str = "") -> Any:
    """Convert the iterable `value` to a list of names, or to a selection if names alone would lose its meaning.

    `column` is the name of the column that `value` is, if it does not have that name itself.
    """
    if isinstance(value, Mapping):
        return _convert_mapping(value)
    if hasattr(value, "columns"):
        columns = list(getattr(value, "column_names", value.columns))
        if len(columns) != 1:
            return INVALID_VALUE
        return to_entity_list(value[columns[0]], _format_column_name(columns[0]))
    if hasattr(value, "nlevels"):
        selection = _convert_index(value)
        if value.is_unique or (value.name is None and value.inferred_type == "integer"):
            return selection
        # An index with repeats is not the result of grouping, so it selects rows, as a mask does.
        return {"mask": [True] * len(value), **({"values": selection} if isinstance(selection, list) else selection)}
    items = _to_builtin(value)
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        return items if isinstance(items, str) else INVALID_VALUE
    items = list(items)
    if hasattr(value, "dtype"):
        column = _format_column_name(getattr(value, "name", None))
    index: Any = value.index if hasattr(getattr(value, "index", None), "nlevels") else None
    if (mask := _to_mask(items)) is not None:
        labels = {} if index is None else _convert_index(index)
        selection = {"mask": mask, **({"values": labels} if isinstance(labels, list) else labels)}
        if "values" in selection:  # a missing label matters only if it is selected
            selection["values"] = [name if isinstance(name, str) else "" for name in selection["values"]]
        return selection | ({"mask_column": column} if column else {})
    if column:
        selection = {"values": [to_name(item, allow_fraction=True) for item in items], "column": column}
        has_labels = index is not None and index.name is None and index.dtype == "int64"
        return selection | ({"index": index.tolist()} if has_labels else {})
    return list(map(to_name, items))


def _convert_mapping(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
    """Convert `mapping`, which is either a selection or has one table's name and some of its rows."""
    if len(mapping) == 1 and (table := next(iter(mapping))) not in SELECTION_FIELDS:
        rows = to_entity_list(mapping[table])
        return {"table": table, **(rows if isinstance(rows, dict) else {"values": rows})}
    selection = {field: _to_builtin(item) for field, item in mapping.items()}
    if isinstance(values := selection.get("values"), Iterable) and not isinstance(values, str):
        selection["values"] = [to_name(item, allow_fraction=True) for item in values]
    return selection


def _convert_index(index: Any) -> Any:
    """Convert the pandas `index`. Only integers can be row labels; any other index holds the values of columns."""
    labels, level_names = index.tolist(), list(map(_format_column_name, index.names))
    column = {"column": ",".join(level_names)} if all(level_names) else {}
    if index.inferred_type == "integer":
        return {"index": labels, **column}
    names = [to_name(label, allow_fraction=True) for label in labels]
    return {"values": names, **column} if column else names


def _to_mask(items: list[Any]) -> list[bool] | None:
    """Return `items` as a mask, in which a missing value is false, or None unless they are booleans."""
    mask, has_boolean = [], False
    for item in items:
        if isinstance(item, bool) or isinstance(item := _to_builtin(item), bool):
            has_boolean = True
        elif not _is_missing(item):
            return None
        mask.append(item is True)
    return mask if has_boolean else None


def _to_builtin(value: Any) -> Any:
    """Return a NumPy, pandas or Arrow array as a list, and such a scalar as a Python value."""
    if type(value).__module__ == "numpy" and getattr(getattr(value, "dtype", None), "kind", "") == "M":
        value = value.astype("datetime64[us]")  # `tolist` gives integers for nanoseconds
    convert = getattr(value, "tolist", None) or getattr(value, "to_pylist", None) or getattr(value, "as_py", None)
    return convert() if convert else value


def _is_missing(value: Any) -> bool:
    """Return whether `value` is None, NaN, or pandas' NA or NaT."""
    is_nan = isinstance(value, float) and math.isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _format_column_name(label: Any) -> str:
    """Return the name under which the column `label` of a DataFrame is ingested, or "" if `label` is None."""
    return " ".join(filter(None, map(str, label))) if isinstance(label, tuple) else "" if label is None else str(label)
