"""Distinguish a misspelled option, which would be silently ignored, from a custom field."""

import re
from functools import lru_cache

from rapidfuzz.distance import OSA

from abduce.schema.requests import Controls, HypothesesRequest, ScoreRequest

# Both map the name of an option to its path in a request.
_TOP_LEVEL_OPTIONS = {name: name for name in (*HypothesesRequest.model_fields, *ScoreRequest.model_fields)}
_CONTROL_OPTIONS = {name: f"controls.{name}" for name in Controls.model_fields}
_ALLOWED_FIELDS = {"pattern", "change", "grape"}  # ordinary words that resemble options; `sample` writes "pattern"
_MIN_LENGTH_FOR_TWO_EDITS = 10  # a shorter option matches only names that are one edit away


@lru_cache(1024)
def find_intended_option(field_name: str) -> str | None:
    """Return the path of the option that `field_name` misspells, or None if it is an option or a custom field."""
    normalized_name = _normalize_name(field_name)
    if field_name in _TOP_LEVEL_OPTIONS or normalized_name in _ALLOWED_FIELDS:
        return None
    for option, path in (_TOP_LEVEL_OPTIONS | _CONTROL_OPTIONS).items():
        normalized_option = _normalize_name(option)
        has_suffix = re.fullmatch(rf"{option}(\d+|_\w+)", field_name)  # such as observation_id or graph2
        has_same_initial = normalized_name[:1] == normalized_option[0]  # "preference" and "adjective" are not typos
        max_distance = 1 + (len(normalized_option) >= _MIN_LENGTH_FOR_TWO_EDITS)
        if has_same_initial and not has_suffix and OSA.distance(normalized_name, normalized_option) <= max_distance:
            return path
    return None


def _normalize_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", name.lower())
