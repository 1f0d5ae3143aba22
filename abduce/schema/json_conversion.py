"""Converting Python arguments, such as a Series, an array or a generator, to JSON values."""

from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from abduce.schema.name_conversion import to_entity_list, to_name

_FACT_FIELDS = ("add", "remove")
_ENTITY_LIST_FIELDS = ("observation", "counterexamples", "population", "negatives", "exclude", "names")
_NAME_LIST_FIELDS = ("require_entities", "require_relations", "forbid_entities", "forbid_relations", *_FACT_FIELDS)


def to_json_value(value: Any, field: str = "") -> Any:
    """Convert `value`, which belongs to the request field `field`, to built-in JSON types, recursively."""
    if value is None or type(value) in (str, bool):
        return value
    is_tree = isinstance(value, Mapping) and "op" in value
    if field in _ENTITY_LIST_FIELDS and not is_tree and not isinstance(value, BaseModel):
        return to_entity_list(value)
    # Iterating over a DataFrame would yield its column names.
    is_iterable = isinstance(value, Iterable) and not isinstance(value, str | bytes | BaseModel)
    is_iterable = is_iterable and not hasattr(value, "columns") and getattr(value, "ndim", 1) > 0
    if field in _NAME_LIST_FIELDS and not is_iterable:
        return to_name(value, allow_fraction=field in _FACT_FIELDS)
    if to_builtin := getattr(value, "tolist", None) or getattr(value, "to_pylist", None):  # NumPy, pandas and Arrow
        value = to_builtin()
    if isinstance(value, str | int | float):
        return value
    if isinstance(value, BaseModel):
        return value.model_dump()
    if isinstance(value, Mapping):
        if field in ("labels", "relation_labels"):
            return {to_json_value(name, "add"): to_json_value(label, "add") for name, label in value.items()}
        return {name: to_json_value(item, name) for name, item in value.items()}
    if is_iterable:
        return [to_json_value(item, field) for item in value]
    raise TypeError(f"{field or 'The request'} has a value of the unsupported type {type(value).__name__}.")
