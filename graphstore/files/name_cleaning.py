"""Normalization of the Unicode form and whitespace of names read from sources."""

import re
import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyarrow as pa

_LINE_BREAKS = re.compile(r"[\t\r\n\0]+")
_MAY_NEED_CLEANING = r"[^ -~]|^ | $"  # anything but printable ASCII without padding


def normalize_unicode(text: str) -> str:
    """Return `text` in NFC, without byte-order marks or no-break spaces, so that identical-looking names are equal.

    Concatenated files have byte-order marks after their first line too.
    """
    return text if text.isascii() else unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\xa0", " "))


def clean_name(text: str) -> str:
    """Normalize `text`, strip it, and replace its tabs and line breaks, so that it can always be exported as TSV."""
    text = normalize_unicode(text)
    return (text if text.isprintable() else replace_line_breaks(text)).strip()


def clean_column(column: "pa.Array | pa.ChunkedArray") -> "pa.Array":
    """Apply `clean_name` to each cell of the string or large_string `column`. Nulls and empty strings are kept."""
    import pyarrow as pa  # deferred: the other functions are used without Arrow
    import pyarrow.compute as pc

    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if not (is_candidate := pc.match_substring_regex(column, _MAY_NEED_CLEANING)).true_count:
        return column
    candidates = column.filter(is_candidate).dictionary_encode()
    texts = candidates.dictionary.to_pylist()
    if (cleaned_texts := list(map(clean_name, texts))) == texts:
        return column
    return pc.replace_with_mask(column, is_candidate, pa.array(cleaned_texts, column.type).take(candidates.indices))


def replace_line_breaks(text: str) -> str:
    """Replace each run of tabs, line breaks and NULs in `text` with one space."""
    return _LINE_BREAKS.sub(" ", text)
