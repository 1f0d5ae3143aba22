"""Inference of the primary keys, foreign keys and label columns that neither the source nor the user declares."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

import pyarrow as pa
import pyarrow.compute as pc

from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.catalog import TableCatalog
from abduce.graphstore.files.tables.naming import (
    KEY_SUFFIXES,
    find_name,
    get_table_stem,
    is_key_name,
    is_ordinal_name,
    list_key_names,
    split_words,
    squeeze_name,
)
from abduce.graphstore.files.tables.row_keys import KeyTexts, flag_matches
from abduce.graphstore.store.schema_mapping import ForeignKey
from abduce.option_names import format_option

_GENERIC_KEY_NAMES = (*KEY_SUFFIXES[:6], "name", "title", "label")  # which any table could have
_SELF_REFERENCE = re.compile(r"(parent|manager|supervisor|boss|reportsto)(id)?")
_ROLE_WORDS = ("a", "b", "from", "to", "source", "target", "src", "dst")  # as in `user_a_id` and `to_account`
# In order of preference. {} is the table's stem.
_LABEL_COLUMNS = (
    *("fullname", "displayname", "{}name", "name", "firstname lastname", "namefirst namelast", "givenname familyname"),
    *("firstname surname", "forename surname", "{}title", "title", "label", "{}", "symbol", "username", "companyname"),
)
_MAJORITY, _NEARLY_ALL = 0.5, 0.9
_MIN_DISTINCT_REFERENCES = 3  # for a foreign key that its name does not support
_MIN_SEQUENCE_LENGTH = 10  # below this, a column can hold 1 to n by chance
_MANY_LABELS = 200
_MIN_PREFIX_LENGTH = 3


def infer_primary_key(texts: KeyTexts, columns: Sequence[str], other_tables: Collection[str]) -> list[str]:
    """Return those of `columns` that identify the rows of `texts.table`, or [] if rows have to be numbered.

    A column that is named for one of `other_tables` is never chosen.
    """
    table, column_by_name = texts.table, {squeeze_name(column): column for column in reversed(columns)}
    own_names = list_key_names(table.name)
    names = sorted([*KEY_SUFFIXES, *own_names], key=lambda name: [*map(name.endswith, KEY_SUFFIXES)].index(True))
    candidates = [column_by_name[name] for name in names if name in column_by_name]
    foreign_names = tuple(
        name
        for other in other_tables
        for name in (get_table_stem(other), *list_key_names(other))
        if name and get_table_stem(other) != get_table_stem(table.name)
    )
    first_columns = [column for column in columns[:1] if not squeeze_name(column).endswith(foreign_names)]
    id_columns = [column for column in (*candidates, *first_columns) if squeeze_name(column).endswith("id")]

    def is_key(column: str) -> bool:
        """An id column stays the key despite a few gaps or repeats, so that its numbers never mean row numbers."""
        is_nearly_unique = len(texts.get_distinct(column)) >= min(_NEARLY_ALL * len(table), max(len(table) - 1, 3))
        is_id = column in id_columns and is_key_name(column)
        return texts.is_unique([column]) or (is_id and is_nearly_unique)

    for column in sorted(candidates, key=lambda column: not (column in id_columns and texts.is_unique([column]))):
        if is_key(column):
            return [column]
    # `teamID` in `teams` repeats if there is a row for each team and year.
    for column in (column for column in candidates if squeeze_name(column) in own_names and column in id_columns):
        others = [other for other in columns if other != column and is_ordinal_name(other)]
        for extra_columns in (*combinations(others, 1), *combinations(others[:4], 2)):
            if texts.is_unique(key := [name for name in columns if name in (column, *extra_columns)]):
                return key
    for column in first_columns:
        if is_key(column) and (is_key_name(column) or _has_key_values(texts, column)):
            return [column]
    return []


def _has_key_values(texts: KeyTexts, column: str) -> bool:
    """Return whether the unique `column` holds text, codes or a sequence from 0 or 1, and so is not a quantity."""
    table, values = texts.table, texts.get_distinct(column)
    if pa.types.is_boolean(table.data[column].type):
        return False
    if texts.has_words(column) or pc.any(flag_matches(values, r"^0\d+$")).as_py():
        return True
    if not texts.has_whole_numbers(column):
        return False
    is_declared_text = pa.types.is_string(table.data[column].type) and column not in table.untyped_columns
    minimum, maximum = pc.min_max(values.cast(pa.int64())).as_py().values()
    is_sequence = minimum <= 1 and maximum - minimum + 1 == len(table) >= _MIN_SEQUENCE_LENGTH
    return bool(is_declared_text or is_sequence or squeeze_name(column) == get_table_stem(table.name))


def infer_label_columns(texts: KeyTexts, columns: Sequence[str]) -> list[str]:
    """Return those of `columns` that name the rows. A title that often repeats, as a job's does, names nothing."""
    column_by_name, table = {squeeze_name(column): column for column in columns}, texts.table
    for pattern in _LABEL_COLUMNS:
        matches = [column_by_name.get(name.format(get_table_stem(table.name)), "") for name in pattern.split()]
        if not all(matches) or (pattern == "{}" and not texts.has_words(matches[0])):
            continue
        is_varied = len(texts.get_distinct(matches[0])) > min(_MAJORITY * len(table), _MANY_LABELS)
        if "name" in pattern or is_varied or not len(table):
            return matches
    return []


def infer_foreign_keys(
    catalog: TableCatalog, table_name: str, columns: Sequence[str], report: IngestReport, *, by_name_only: bool
) -> Iterator[ForeignKey]:
    """Yield the foreign keys among `columns` of `table_name`. With `by_name_only`, values alone never make one."""
    texts = catalog.texts[table_name]
    for column in columns:
        if foreign_key := _infer_simple_foreign_key(catalog, table_name, column, report, by_name_only=by_name_only):
            yield foreign_key
    for target_name, target in catalog.mappings.items():
        if len(target.primary_key) > 1 and target_name != table_name:
            matches = [match for name in target.primary_key if (match := find_name(name, columns))]
            if len(matches) == len(target.primary_key):
                references = texts.get_joined_text(matches).drop_null().unique()
                if catalog.compute_containment(references, target_name) >= _MAJORITY:
                    yield ForeignKey(columns=tuple(matches), target_table=target_name)


def _infer_simple_foreign_key(
    catalog: TableCatalog, table_name: str, column: str, report: IngestReport, *, by_name_only: bool
) -> ForeignKey | None:
    """Return the foreign key that `column` is, if any. Small numbers are some table's keys, so they need a name too."""
    texts, name = catalog.texts[table_name], squeeze_name(column)
    is_own_key = catalog.mappings[table_name].primary_key == [column]
    key_by_table = {
        target_name: target.primary_key[0]
        for target_name, target in sorted(catalog.mappings.items(), key=lambda item: -len(get_table_stem(item[0])))
        if len(target.primary_key) == 1 and not target.is_junction and not (is_own_key and target_name == table_name)
    }

    words = split_words(column)
    core_words = [word for word in words if not word.isdecimal() and word not in _ROLE_WORDS]
    # Whole words have to match, since `report_id` does not refer to ports. A name such as `hometeamid` shows none.
    endings = {"".join(parts[start:]) for parts in (words, core_words) for start in range(len(parts))}
    endings.update(name[start:] for start in range(_MIN_PREFIX_LENGTH, len(name)) if len(words) == 1)

    def compute_containment(target_name: str, target_columns: tuple[str, ...] = ()) -> float:
        return catalog.compute_containment(texts.get_distinct(column), target_name, target_columns)

    for target_name, key in key_by_table.items():
        is_self, stem = target_name == table_name, get_table_stem(target_name)
        is_named_as_key = not endings.isdisjoint(list_key_names(target_name)) or (
            name == squeeze_name(key)
            and name not in _GENERIC_KEY_NAMES
            and not is_own_key
            and (is_key_name(key) or texts.has_words(column))
        )
        if is_self:
            is_named_as_row = bool(_SELF_REFERENCE.fullmatch(name))
        else:  # `home_team` is a team if it holds text, but `top_floor` may be a quantity
            is_named_as_row = stem in (name, "".join(core_words)) or (
                stem in endings and texts.has_mostly_words(column)
            )
        if is_named_as_key or (is_named_as_row and not by_name_only):
            label_columns = tuple(catalog.mappings[target_name].label_columns)
            # The target may be a sample, so an exact name needs only some of the references to exist.
            containment = compute_containment(target_name)
            if containment >= _MAJORITY or (containment > 0 and name in list_key_names(target_name)):
                return ForeignKey(columns=(column,), target_table=target_name)
            if is_named_as_row and len(label_columns) == 1:
                labels = catalog.get_targets(target_name, label_columns)[0]
                if len(labels.unique()) == len(labels) and compute_containment(target_name, label_columns) >= _MAJORITY:
                    return ForeignKey(columns=(column,), target_table=target_name, target_columns=label_columns)
    is_text = pa.types.is_string(texts.table.data[column].type) or not pa.types.is_primitive(
        texts.table.data[column].type
    )
    if by_name_only or is_own_key or not key_by_table or not (is_key_name(column) or is_text):
        return None
    has_words = texts.has_mostly_words(column)
    if not (has_words or is_key_name(column)):
        return None
    target_names = [target_name for target_name in key_by_table if compute_containment(target_name) >= _NEARLY_ALL]
    if len(target_names) == 1 and has_words and len(texts.get_distinct(column)) >= _MIN_DISTINCT_REFERENCES:
        return ForeignKey(columns=(column,), target_table=target_names[0])
    if set(target_names) - {table_name} and is_key_name(column):
        option = format_option("links", {f"{table_name}.{column}": "TABLE"})
        report.notes.append(f"{table_name}.{column} could refer to a table. If it does, pass {option}.")
    return None
