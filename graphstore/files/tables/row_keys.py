"""The canonical text of key columns, and the ids and default labels of rows."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from abduce.graphstore.files.name_cleaning import clean_column
from abduce.graphstore.files.tables.source_table import SourceTable
from abduce.graphstore.files.values.columns import MISSING_WORDS, to_text
from abduce.graphstore.names.phrases import derive_row_noun
from abduce.graphstore.store.schema_mapping import KeyType

_WHOLE_NUMBER = r"^-?\d+(\.0+)?$"
_NUMBER_OR_DATE = r"^[-+]?[\d.]+([eE][-+]?\d+)?$|^\d{4}-\d\d(-\d\d([T ].*)?)?$"
_MISSING_WORDS = pa.array(sorted(MISSING_WORDS))
_NULL = pa.scalar(None, pa.string())
_KEY_TYPE_TESTS: dict[KeyType, Callable[[pa.DataType], bool]] = {
    "integer": pa.types.is_integer,
    "float": pa.types.is_floating,
    "decimal": pa.types.is_decimal,
    "date": pa.types.is_date,
    "utc_timestamp": lambda type_: pa.types.is_timestamp(type_) and type_.tz is not None,
    "timestamp": pa.types.is_timestamp,
}


class KeyTexts:
    """The columns of `table` as canonical text, so that a key is the same in every source type: 7, 7.0 and "7"."""

    def __init__(self, table: SourceTable, missing_texts: Sequence[str] = ()) -> None:
        self.table, self._missing_texts = table, pa.array(["", *missing_texts])
        self._texts: dict[str, pa.Array] = {}
        self._distinct_texts: dict[str, pa.Array] = {}

    def get_raw_text(self, column: str) -> pa.Array:
        """Return `column` as text with its padding intact. A type that has no text gives nulls."""
        text = to_text(self.table.data[column])
        return pa.nulls(len(self.table), pa.string()) if text is None else text.cast(pa.string()).combine_chunks()

    def get_text(self, column: str) -> pa.Array:
        """Return `column` as clean text, with a null for a missing cell."""
        if column not in self._texts:
            encoded = self.get_raw_text(column).dictionary_encode()
            texts = encoded.dictionary
            if column not in self.table.untyped_columns:
                texts = clean_column(texts)
            elif (is_whole := flag_matches(texts, _WHOLE_NUMBER)).true_count and pc.all(
                pc.or_(is_whole, flag_missing_words(texts))
            ).as_py():
                # A gap makes programs write whole numbers as floats, and the gap itself as NA.
                texts = pc.if_else(is_whole, pc.replace_substring_regex(texts, r"\.0+$", ""), _NULL)
            texts = pc.if_else(pc.is_in(texts, self._missing_texts), _NULL, texts)
            self._texts[column], self._distinct_texts[column] = texts.take(encoded.indices), texts.drop_null().unique()
        return self._texts[column]

    def get_distinct(self, column: str) -> pa.Array:
        """Return the distinct texts of `column`, without a null."""
        self.get_text(column)
        return self._distinct_texts[column]

    def get_joined_text(self, columns: Sequence[str]) -> pa.Array:
        """Return the text of the key made of `columns`, with a null where any of them is missing."""
        return join_key_parts([self.get_text(column) for column in columns])

    def is_unique(self, columns: Sequence[str]) -> bool:
        """Return whether `columns` together have a different value in each row, and no gap."""
        distinct = self.get_distinct(columns[0]) if len(columns) == 1 else self.get_joined_text(columns).unique()
        return bool(len(distinct) - distinct.null_count == len(self.table))

    def infer_key_type(self, column: str) -> KeyType:
        """Return the type in which the source's owner holds `column`, so that results can give keys back in it."""
        type_ = self.table.data[column].type
        if column in self.table.uuid_columns:
            return "uuid"
        if column in self.table.untyped_columns:
            is_integer = pc.all(flag_matches(self.get_distinct(column), r"^(0|-?[1-9]\d*)$")).as_py()
            return "integer" if is_integer else "text"
        return next((name for name, has_type in _KEY_TYPE_TESTS.items() if has_type(type_)), "text")

    def has_whole_numbers(self, column: str) -> bool:
        """Return whether every cell of `column` is a non-negative integer that fits in 64 bits."""
        return bool(pc.all(flag_matches(self.get_distinct(column), r"^\d{1,18}$")).as_py())

    def has_words(self, column: str) -> bool:
        """Return whether `column` has a cell that is not a number, a date or a word for a missing value."""
        return self._count_words(column) > 0

    def has_mostly_words(self, column: str) -> bool:
        """Return whether most distinct cells of `column` are words, unlike those of numbers with a remark."""
        return bool(word_count := self._count_words(column)) and 2 * word_count > len(self.get_distinct(column))

    def _count_words(self, column: str) -> int:
        """Return how many distinct cells of `column` are not a number, a date or a word for a missing value."""
        if (
            column in self.table.untyped_columns
            and not flag_matches(self.table.data[column].unique(), _NUMBER_OR_DATE).false_count
        ):
            return 0  # without building the canonical text, which is slow for a table of thousands of columns
        texts = self.get_distinct(column)
        return int(pc.or_(flag_missing_words(texts), flag_matches(texts, _NUMBER_OR_DATE)).false_count)


class RowIds(NamedTuple):
    """The ids of a table's rows."""

    local_ids: pa.Array  # without the table's name
    # Whether the id depends on the row's position: the table has no key, or the row's key is missing or repeated.
    is_positional: NDArray[np.bool_]


def build_row_ids(texts: KeyTexts, primary_key: Sequence[str]) -> RowIds:
    """Identify each row of `texts.table` by `primary_key`. A missing or repeated key gets a suffix such as "#2"."""
    table = texts.table
    if not primary_key:
        numbers = np.arange(1, len(table) + 1) if table.row_numbers is None else table.row_numbers
        return RowIds(pa.array(numbers).cast(pa.string()), np.ones(len(table), np.bool_))
    keys = join_key_parts([texts.get_text(column).fill_null("") for column in primary_key])
    codes = keys.dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    occurrences = np.empty(len(table), np.int64)
    occurrences[order] = np.arange(len(table)) - np.searchsorted(codes[order], codes[order]) + 1
    is_positional = (occurrences > 1) | (pc.utf8_length(keys).to_numpy() == 0)
    if is_positional.any():
        suffixed_keys = pc.binary_join_element_wise(keys, pa.array(occurrences).cast(pa.string()), "#")
        keys = pc.if_else(pa.array(is_positional), suffixed_keys, keys)
    return RowIds(keys, is_positional)


def join_key_parts(parts: Sequence[pa.Array]) -> pa.Array:
    """Join the `parts` of a composite key with commas, escaping the commas within them."""
    if len(parts) == 1:
        return parts[0]
    return pc.binary_join_element_wise(*map(escape_key_part, parts), ",")


def escape_key_part(texts: pa.Array) -> pa.Array:
    """Return `texts` as they appear within a composite key."""
    return pc.replace_substring(pc.replace_substring(texts, "%", "%25"), ",", "%2C")


def normalize_keys(keys: pa.Array, *, ignores_padding: bool = False) -> pa.Array:
    """Return `keys` without what varies between source formats: the form of a time, and a fraction of zeros.

    `ignores_padding` also removes leading zeros, which a numeric column cannot have.
    """
    replacements = [
        (r"(\d{4}-\d\d-\d\d) (\d\d:\d\d)", r"\1T\2"),
        (r"(\d)\.0+(,|$)", r"\1\2"),
        (r"(T\d\d:\d\d)(?::00)?(?:Z|\+00:00)?(,|$)", r"\1\2"),
        (r"(\d)T00:00(,|$)", r"\1\2"),
        *([(r"(^|,)0+(\d)", r"\1\2")] if ignores_padding else []),
    ]
    for pattern, replacement in replacements:
        keys = pc.replace_substring_regex(keys, pattern, replacement)
    return keys


def prepend_text(prefix: str, texts: pa.Array) -> pa.Array:
    """Return each of `texts` with `prefix` before it."""
    return pc.binary_join_element_wise(prefix, texts, "")


def build_default_labels(table_name: str, primary_key: Sequence[str], local_ids: pa.Array) -> pa.Array:
    """Label rows that have no name: by a key that is text, or else such as "Invoice 12"."""
    noun = derive_row_noun(table_name) or table_name
    numbered_labels = prepend_text(f"{noun[0].upper()}{noun[1:]} ", local_ids)
    if len(primary_key) != 1:
        return numbered_labels
    return pc.if_else(pc.utf8_is_decimal(local_ids), numbered_labels, local_ids)


def flag_matches(texts: pa.Array, pattern: str) -> pa.Array:
    """Return a mask of the `texts` that match the regular expression `pattern`."""
    return pc.match_substring_regex(texts, pattern)


def flag_missing_words(texts: pa.Array) -> pa.Array:
    """Return a mask of the `texts` that are words for a missing value, such as NA."""
    return pc.is_in(pc.utf8_lower(texts), _MISSING_WORDS)
