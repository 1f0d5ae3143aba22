"""Gives one spelling to text cells that a program or a person wrote in several."""

import pyarrow as pa
from pyarrow import compute as pc

from abduce.graphstore.files.values.arrays import flag_members, match_cells, replace_cells
from abduce.graphstore.files.values.inference import flag_missing_words
from abduce.graphstore.store.column_format import ColumnFormat

_TRUTH_WORDS = ("true", "false")
_BOOLEAN_PAIRS = (_TRUTH_WORDS, ("yes", "no"), ("y", "n"), ("t", "f"), ("ja", "nein"), ("oui", "non"), ("sí", "no"))
_MAX_SPELLING_COUNT = 32
_WHOLE_FLOAT = r"-?\d+\.0"


def normalize_texts(cells: pa.StringArray, format_: ColumnFormat, *, is_untyped: bool) -> tuple[pa.Array, ColumnFormat]:
    """Return the canonical spelling of the distinct `cells`, or null if one is missing, and the settled `format_`."""
    is_missing_word = flag_missing_words(cells)
    if not format_.text_kind and not is_missing_word.all():
        format_ = _settle_format(cells.filter(~is_missing_word), format_, is_untyped=is_untyped)
    if format_.text_kind == "integer" and is_untyped:
        # pandas writes the integers of a column with gaps as floats.
        integers = pc.if_else(match_cells(cells, _WHOLE_FLOAT), pc.utf8_slice_codeunits(cells, 0, -2), cells)
        return pc.if_else(is_missing_word, None, integers), format_
    if format_.boolean_words:
        true_word, false_word = format_.boolean_words
        spellings = dict.fromkeys((true_word.lower(), "true", "1"), true_word)
        spellings |= dict.fromkeys((false_word.lower(), "false", "0"), false_word)
        is_boolean = flag_members(pc.utf8_lower(cells), list(spellings))
        return replace_cells(cells, is_boolean, lambda cell: spellings[cell.lower()]), format_
    return cells, format_


def describe_case_variants(name: str, cells: pa.StringArray) -> list[str]:
    """Return a note if two of `cells`, the categories of the column `name`, differ only in case."""
    spelling_by_word = dict[str, str]()
    for cell in filter(None, cells.to_pylist() if len(cells) <= _MAX_SPELLING_COUNT else ()):
        if len(cell) > 2 and (other := spelling_by_word.setdefault(cell.casefold(), cell)) != cell:
            return [f"{name} has both {other[:40]!r} and {cell[:40]!r}, which are kept as two values."]
    return []


def _settle_format(cells: pa.StringArray, format_: ColumnFormat, *, is_untyped: bool) -> ColumnFormat:
    """Return `format_` with the kind of text that `cells` hold, and their spelling if they are booleans."""
    words = cells.to_pylist() if len(cells) <= _MAX_SPELLING_COUNT else []
    has_digits = any(map(str.isdecimal, words))
    for pair in _BOOLEAN_PAIRS:
        matches = [word for word in words if word.lower() in pair]
        # Beside other answers such as "Maybe", both words have to occur, and one of them in two spellings.
        is_answer = len(matches) > len(set(map(str.lower, matches))) == 2 and len(pair[0]) > 1 and not has_digits
        if matches and (matches == words or is_answer):
            spellings = pair if pair == _TRUTH_WORDS else tuple(_select_spelling(word, matches) for word in pair)
            return format_.model_copy(update={"text_kind": "boolean", "boolean_words": spellings})
    is_integer = match_cells(cells, r"-?\d+").all() or (is_untyped and match_cells(cells, _WHOLE_FLOAT).all())
    return format_.model_copy(update={"text_kind": "integer" if is_integer else "plain"})


def _select_spelling(word: str, cells: list[str]) -> str:
    """Return `word` in the first of title, lower and upper case that `cells` have for it, or else for any word."""
    examples = [cell for cell in cells if cell.lower() == word] or cells
    cases = (str.title, str.lower, str.upper)
    return next((to_case(word) for to_case in cases if any(to_case(cell) == cell for cell in examples)), word)
