"""Recovery of a table's mapping from its facts, for a graph that was built before mappings were stored.

The graph does not say which source columns were the key, the label or skipped: none of them became a relation.
"""

import re
from itertools import permutations

import pyarrow as pa
import pyarrow.compute as pc

from abduce.errors import UserError
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.files.tables.catalog import UNKNOWN_KEY, UNKNOWN_LABEL
from abduce.graphstore.files.tables.key_inference import infer_label_columns, infer_primary_key
from abduce.graphstore.files.tables.naming import KEY_SUFFIXES, find_name, list_key_names, squeeze_name
from abduce.graphstore.files.tables.row_keys import KeyTexts, build_default_labels, escape_key_part, normalize_keys
from abduce.graphstore.files.tables.stored_tables import StoredTables
from abduce.graphstore.store.column_format import ColumnFormat
from abduce.graphstore.store.schema_mapping import ForeignKey, TableMapping
from abduce.option_names import format_option

_SAMPLE_SIZE = 100  # of the rows from which a composite key or label is recovered
_MAX_LABEL_PARTS = 3
_MIN_MATCHING_KEYS = 3  # fewer values can equal stored ids by chance
_LABEL_NAME = re.compile(r"name|nick|alias|handle|pseudonym|title|label|symbol")


def recover_relations(stored: StoredTables, table_name: str) -> TableMapping:
    """Return a mapping with the stored columns and foreign keys of `table_name`, and an unknown key and label."""
    mapping = TableMapping(primary_key=[UNKNOWN_KEY], label_columns=[UNKNOWN_LABEL], is_recovered=True)
    for column, relation in stored.list_relations(table_name).items():
        target_table, _ = stored.entities.split_table_id(stored.vocabulary.example_endpoints[relation][1])
        if target_table:
            mapping.foreign_keys.append(ForeignKey(columns=tuple(column.split(",")), target_table=target_table))
            mapping.columns += column.split(",")
        else:
            type_ = stored.vocabulary.relation_types[relation]
            mapping.formats[column] = ColumnFormat(type="text" if type_ in ("plain", "hierarchy") else type_)
            mapping.columns.append(column)
    return mapping


def recover_primary_key(stored: StoredTables, texts: KeyTexts, mapping: TableMapping, columns: list[str]) -> list[str]:
    """Return those of `columns` whose values made the ids of the stored rows, or [] if the rows were numbered."""
    name, rows = texts.table.name, stored.get_rows(texts.table.name)
    local_ids = normalize_keys(stored.get_local_ids(rows))

    # The columns of a composite key, and a key that is a foreign key or a time, are relations too.
    sample_ids = [id_.split(",") for id_ in local_ids[:_SAMPLE_SIZE].to_pylist()]
    samples = {
        column: escape_key_part(normalize_keys(stored.get_column(name, column, rows[:_SAMPLE_SIZE]))).to_pylist()
        for column in mapping.columns
    }
    stored_key: list[str] = []
    for parts in zip(*sample_ids, strict=False):
        matches = (column for column, values in samples.items() if values == list(parts) and column not in stored_key)
        stored_key.append(next(matches, ""))
    if len(stored_key) > 1 and all(stored_key):
        return stored_key

    # Otherwise the key is a column with values of the same form as the ids. A guess could put a skipped column in them.
    inferred_key = list(texts.table.primary_key) or infer_primary_key(texts, columns, stored.names)
    if inferred_key and inferred_key == stored_key:
        return inferred_key
    match_counts = {
        column: pc.is_in(normalize_keys(texts.get_distinct(column)), local_ids).true_count
        for column in columns
        if column not in mapping.columns
        and (texts.is_unique([column]) or [column] == inferred_key)
        and _has_same_form(normalize_keys(texts.get_distinct(column)), local_ids)
    }
    best_count = max(match_counts.values(), default=0)
    best_columns = [column for column, count in match_counts.items() if count == best_count]
    has_numeric_ids = pc.all(pc.utf8_is_decimal(local_ids)).as_py()
    is_conclusive = best_count >= (min(_MIN_MATCHING_KEYS, len(rows)) if has_numeric_ids else 1)
    if is_conclusive and (len(best_columns) == 1 or inferred_key in ([column] for column in best_columns)):
        return best_columns if len(best_columns) == 1 else inferred_key
    if len(inferred_key) == 1 and inferred_key[0] in match_counts:
        is_named_as_key = squeeze_name(inferred_key[0]) in (*KEY_SUFFIXES, *list_key_names(name))
        if texts.table.primary_key or is_named_as_key or len(match_counts) == 1:
            return inferred_key
    if stored_key and all(stored_key):
        return stored_key
    if has_numeric_ids and not match_counts and ("1" in local_ids.to_pylist() or texts.table.row_numbers is not None):
        return []
    alternative = f" If the rows were numbered, pass {format_option('keys', {name: ''})}." if has_numeric_ids else ""
    raise UserError(
        f"The graph does not record which column is the key of {name}, whose rows have ids such as "
        f"{local_ids[0].as_py()!r}. Pass {format_option('keys', {name: 'COLUMN'})} once, and it will be stored."
        + alternative
    )


def recover_label_columns(
    stored: StoredTables, texts: KeyTexts, mapping: TableMapping, columns: list[str], local_ids: pa.Array
) -> list[str]:
    """Return the columns that labeled the stored rows, or [] if there are none or they are not among `columns`.

    `local_ids` identifies the rows of `texts.table`.
    """
    name, rows = texts.table.name, stored.get_rows(texts.table.name)
    stored_ids, labels = stored.get_local_ids(rows), stored.get_labels(rows)
    is_stated = pc.not_equal(labels, build_default_labels(name, mapping.primary_key, stored_ids))
    if not is_stated.true_count:
        return []
    if stored_columns := _find_stored_label_columns(stored, name, rows[is_stated.to_numpy(zero_copy_only=False)]):
        return stored_columns

    # A lone label column is not a relation, and neither is a skipped column.
    unstored_columns = [column for column in columns if column not in (*mapping.columns, *mapping.primary_key)]
    old_labels = labels.take(pc.index_in(local_ids, stored_ids))
    match_counts = {column: pc.equal(texts.get_text(column), old_labels).true_count for column in unstored_columns}
    if any(match_counts.values()):
        return [max(match_counts, key=match_counts.__getitem__)]
    inferred_columns = infer_label_columns(texts, unstored_columns)
    candidates = [
        column for column in unstored_columns if column in inferred_columns or _LABEL_NAME.search(squeeze_name(column))
    ]
    is_refuted = len(old_labels) - old_labels.null_count >= _MIN_MATCHING_KEYS  # or else all these rows were renamed
    if len(candidates) == 1 and candidates == inferred_columns and not is_refuted:
        return candidates
    has_label_form = any(_has_same_form(texts.get_distinct(column), labels) for column in unstored_columns)
    if not candidates and (is_refuted or not has_label_form):
        return []
    raise UserError(
        f"The graph does not record which column names the rows of {name}, which have labels such as "
        f"{labels.filter(is_stated)[0].as_py()!r}. Pass {format_option('names', {name: 'COLUMN'})} once, and it will "
        f"be stored. If this source has no such column, pass {format_option('names', {name: ''})}."
    )


def _find_stored_label_columns(stored: StoredTables, table_name: str, rows: Keys) -> list[str]:
    """Return the stored columns of `table_name` whose values, joined by spaces, are the labels of `rows`, or []."""
    labels, parts = stored.get_labels(rows[:_SAMPLE_SIZE]).to_pylist(), {}
    for column in stored.list_relations(table_name):
        values = stored.get_column(table_name, column, rows[:_SAMPLE_SIZE]).fill_null("").to_pylist()
        if any(values) and all(map(str.__contains__, labels, values)):
            parts[column] = values
    for count in range(1, _MAX_LABEL_PARTS + 1):
        for columns in permutations(parts, count):
            if labels == [" ".join(row).strip(" ") for row in zip(*map(parts.__getitem__, columns), strict=True)]:
                return list(columns)
    return []


def _has_same_form(texts: pa.Array, stored_texts: pa.Array) -> bool:
    """Return whether most of `texts` have the kinds of characters of some of `stored_texts`, and numbers their size."""

    def describe_form(text: str) -> tuple[bool, ...]:
        return text.isdecimal(), any(map(str.isalpha, text)), any(map(str.isdigit, text)), "@" in text

    stored_sample, sample = stored_texts.to_pylist(), texts[:_SAMPLE_SIZE].to_pylist()
    forms, max_length = set(map(describe_form, stored_sample)), max(map(len, stored_sample), default=0) + 2
    matches = [describe_form(text) in forms and not (text.isdecimal() and len(text) > max_length) for text in sample]
    return 2 * sum(matches) > len(matches)


def recover_target_columns(stored: StoredTables, texts: KeyTexts, foreign_key: ForeignKey) -> tuple[str, ...]:
    """Return the stored column or the label that `foreign_key` refers to, or () if it refers to the key."""
    target_name, column = foreign_key.target_table, find_name(foreign_key.columns[0], texts.table.data.column_names)
    if not column or len(foreign_key.columns) > 1:
        return ()
    rows, references = stored.get_rows(target_name), texts.get_distinct(column)
    if not texts.has_words(column) or pc.any(pc.is_in(references, stored.get_local_ids(rows))).as_py():
        return ()
    for target_column in (UNKNOWN_LABEL, *stored.list_relations(target_name)):
        is_label = target_column == UNKNOWN_LABEL
        values = stored.get_labels(rows) if is_label else stored.get_column(target_name, target_column, rows)
        if pc.any(pc.is_in(references, values)).as_py():
            return (target_column,)
    return ()
