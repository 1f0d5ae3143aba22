"""Matching the names of a list together, so that the list settles which table and which column they are from."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.names.lookup import normalize_name
from abduce.graphstore.names.name_facts import NameFacts
from abduce.graphstore.names.spellings import list_alternative_spellings
from abduce.graphstore.names.terms import is_literal
from abduce.graphstore.names.vocabulary import Names
from abduce.option_names import get_option_style

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_MIN_DOMINANT_FRACTION = 0.9  # of a list's names that must match one table or column for it to be preferred
_MIN_UNIQUE_FRACTION = 0.9  # of a column's cells that must be unique for it to identify rows, whatever the list
_MAX_OWNERS = 20  # rows that are kept of a shared value, to be shown in an error

_NOT_A_KEY_HINT = (
    "A number is read as a row's key, and the list's table has no such key. "
    "If the numbers are index labels, pass them as a pandas Index, or as `index` in JSON."
)
_SHARED_VALUE_HINT = "The list is read as rows, and several rows have this value. Pass their keys, or a boolean mask."


class Column(NamedTuple):
    """A column of `table` in which a name can occur: its primary key, its labels, or the values of `relation`."""

    table: str
    role: Literal["key", "label", "value"]
    relation: int = -1


_get_column = lru_cache(maxsize=1024)(Column)  # a list refers to a few columns thousands of times


class Scope(NamedTuple):
    """What a list is expected to hold, because the list that it is compared with does."""

    table: str = ""
    has_literals: bool = False


NO_SCOPE = Scope()


class Match(NamedTuple):
    """The entities that a name can refer to. Unless there is exactly one, `hint` may say why."""

    keys: list[int]
    hint: str | None = None


@dataclass(slots=True)
class _Occurrences:
    """Where one name occurs."""

    name: str  # in the spelling that matched
    id_key: int | None = None  # the entity whose id is `name`
    candidates: list[int] = field(default_factory=list)  # those of `Names.find_candidates`
    rows: dict[Column, list[int]] = field(default_factory=dict)  # by key, by label, or by an identifying value
    values: dict[Column, tuple[int, Keys]] = field(default_factory=dict)  # the literal, and the rows that have it
    is_number: bool = False
    hint: str | None = None


def format_table_advice(table: str) -> str:
    """Return a sentence that says how to confine a whole list to one table, with `table` as the example."""
    if get_option_style() == "cli":
        return f"To choose a table, give the list in a file whose first line is the table's name, such as {table}."
    return f"To choose a table, pass {{{table!r}: rows}} in Python, or an object with `table` in JSON."


def infer_scope(entities: Names, keys: Keys) -> Scope:
    """Return the scope that the entities `keys` give to the lists that they are compared with."""
    if not entities.tables or not entities.name_facts or not len(keys := keys[keys >= 0]):
        return NO_SCOPE
    table_keys, counts = np.unique(entities.name_facts.table_keys[keys], return_counts=True)
    if counts.max() < _MIN_DOMINANT_FRACTION * len(keys):
        return NO_SCOPE
    if (table_key := table_keys[counts.argmax()]) >= 0:
        return Scope(entities.ids[table_key])
    return Scope(has_literals=all(is_literal(entities.ids[key]) for key in keys.tolist()))


def match_names(
    entities: Names, names: Iterable[str], scope: Scope = NO_SCOPE, *, are_rows: bool = False
) -> dict[str, Match]:
    """Return the match of each of `names`, in sorted order. With `are_rows`, a value always stands for its rows."""
    names = sorted(set(names))
    if entities.tables and (facts := entities.name_facts):
        return (
            _match_unambiguous_rows(entities, facts, names, scope)
            or TableMatcher(entities, facts, names, scope, are_rows=are_rows).match_any_column()
        )
    matches = {}
    for name in names:
        if not (keys := entities.find_matching_keys(name)):
            keys = next(filter(None, map(entities.find_matching_keys, list_alternative_spellings(name))), [])
        matches[name] = Match(keys)
    return matches


def _match_unambiguous_rows(
    entities: Names, facts: NameFacts, names: Sequence[str], scope: Scope
) -> dict[str, Match] | None:
    """Return the matches of `names` if each can only be one row, all of one table, and otherwise None.

    This is a fast path, which gives the same result as `TableMatcher`.
    """
    keys = list(map(entities.find_id, names))
    other_names = [name.strip() for name, key in zip(names, keys, strict=True) if key is None]
    candidate_lists, matches = entities.iter_candidates(other_names), {}
    expected_table_key = entities.key_by_id[scope.table] if scope.table else None
    for name, key in zip(names, keys, strict=True):
        if len(candidates := next(candidate_lists) if key is None else [key]) != 1:
            return None
        if (table_key := facts.table_keys.item(candidates[0])) < 0 or expected_table_key not in (None, table_key):
            return None
        matches[name], expected_table_key = Match(candidates), table_key
    return matches


def is_column_of_rows(entities: Names, values: Sequence[str], rows: Keys) -> bool:
    """Return whether one relation leads from each of `rows` to its item of `values`. An empty value is ignored."""
    if len(values) != len(rows) or not (facts := entities.name_facts):
        return False
    rows_by_value = defaultdict[str, set[int]](set)
    for value, row in zip(values, rows.tolist(), strict=True):
        rows_by_value[value].add(row)
    rows_by_value.pop("", None)
    relations: set[int] | None = None
    for value, value_rows in rows_by_value.items():
        spellings = (value, *list_alternative_spellings(value))
        matching_relations = {
            relation
            for key in chain.from_iterable(map(entities.find_candidates, spellings))
            for relation, owners in facts.find_owners(key).items()
            if len(owners) == len(value_rows) and value_rows.issuperset(owners.tolist())
        }
        if not (relations := matching_relations if relations is None else relations & matching_relations):
            break
    return bool(relations)


class TableMatcher:
    """Matches the distinct `names` of one list in a graph that has tables. Call one `match_` method, once."""

    def __init__(self, entities: Names, facts: NameFacts, names: Sequence[str], scope: Scope, *, are_rows: bool):
        self._entities, self._facts, self._scope, self._are_rows = entities, facts, scope, are_rows
        self._occurrences = dict(zip(names, self._find_occurrences(names), strict=True))

    def count_matches(self, column: Column) -> int:
        """Return how many of the names occur in `column`."""
        items = self._occurrences.values()
        if column.role != "value":
            return sum(column in item.rows for item in items)
        return sum(column in self._load_values(item) for item in items)

    def match_column(self, column: Column, hint: str) -> dict[str, Match]:
        """Match the names as cells of `column`, or else as ids. One that is neither gets `hint`."""
        items = list(self._occurrences.values())
        if column.role == "value":
            members = [item for item in items if column in self._load_values(item)]
            if self._identifies_rows(column, members):
                self._convert_to_rows(column, members)
        matches = {}
        for name, item in self._occurrences.items():
            if column in item.rows:
                matches[name] = Match(self._select_closest(item, item.rows[column]), item.hint)
            elif column in item.values:
                matches[name] = Match([item.values[column][0]])
            else:
                matches[name] = Match([], hint) if item.id_key is None else Match([item.id_key])
        return matches

    def match_any_column(self) -> dict[str, Match]:
        """Match each name as an id, a key, a label or a value, whichever agrees with the rest of the list."""
        items = [item for item in self._occurrences.values() if item.id_key is None and item.candidates]
        ids = [item.id_key for item in self._occurrences.values() if item.id_key is not None]
        self._apply_scope(items)
        self._interpret_values(items, ids)
        counts = Counter(tuple(item.rows) for item in items if item.rows or not item.is_number)
        tables, roles = Counter(frozenset([self._get_table(key)]) for key in ids), Counter[frozenset[str]]()
        for columns, count in counts.items():
            tables[frozenset(column.table for column in columns)] += count
        table = self._scope.table or _find_dominant(tables)
        for columns, count in counts.items():
            if table_roles := frozenset(column.role for column in columns if column.table == table):
                roles[table_roles] += count
        role = _find_dominant(roles)
        return {name: self._select_match(item, table, role) for name, item in self._occurrences.items()}

    def _find_occurrences(self, names: Sequence[str]) -> list[_Occurrences]:
        """Look each of `names` up as an id, and among the keys and labels of rows."""
        entities = self._entities
        items = [_Occurrences(name.strip(), entities.find_id(name)) for name in names]
        open_items = [item for item in items if item.id_key is None or not self._get_table(item.id_key)]
        candidate_lists = entities.iter_candidates([item.name for item in open_items])
        for item, candidates in zip(open_items, candidate_lists, strict=True):
            if item.id_key is None and not candidates:
                spellings = filter(entities.find_matching_keys, list_alternative_spellings(item.name))
                if spelling := next(spellings, None):
                    item.name, item.id_key = spelling, entities.find_id(spelling)
                    candidates = entities.find_candidates(spelling)
            item.candidates, item.is_number = candidates, bool(_NUMBER.fullmatch(name := item.name))
            for key in candidates:
                if table := self._get_table(key):
                    row_key, label = entities.ids[key][len(table) + 1 :], entities.labels[key]
                    is_key = row_key == name or (label != name and normalize_name(row_key) == normalize_name(name))
                    if is_key:
                        item.rows.setdefault(_get_column(table, "key"), []).append(key)
                    if not is_key or label == row_key:
                        item.rows.setdefault(_get_column(table, "label"), []).append(key)
        return items

    def _get_table(self, key: int) -> str:
        """Return the table that the entity `key` is a row of, or ""."""
        return "" if (table_key := self._facts.table_keys.item(key)) < 0 else self._entities.ids[table_key]

    def _load_values(self, item: _Occurrences) -> dict[Column, tuple[int, Keys]]:
        """Fill in and return `item.values`. In each column, the literal that is closest to the name counts."""
        entities = self._entities
        if not item.values and (literals := [key for key in item.candidates if is_literal(entities.ids[key])]):
            closest = literals if len(literals) == 1 else entities.select_closest(item.name, literals)
            for literal in [*closest, *(key for key in literals if key not in closest)]:
                for relation, owners in self._facts.find_owners(literal).items():
                    if table := self._get_table(owners.item(0)):
                        item.values.setdefault(_get_column(table, "value", relation), (literal, owners))
        return item.values

    def _apply_scope(self, items: list[_Occurrences]) -> None:
        """Load the values of `items`, and keep only the occurrences within the scope where there are any."""
        table = self._scope.table
        numbers = [item for item in items if item.is_number]
        has_keys = any(column.role == "key" and table in ("", column.table) for item in numbers for column in item.rows)
        for item in items:
            if not (item.is_number and has_keys) or self._scope.has_literals:
                self._load_values(item)
            if self._scope.has_literals and item.values:
                item.rows = {}
            elif table:
                rows = {column: keys for column, keys in item.rows.items() if column.table == table}
                values = {column: value for column, value in item.values.items() if column.table == table}
                if rows or values or item.is_number:
                    item.rows, item.values = rows, values

    def _interpret_values(self, items: list[_Occurrences], ids: list[int]) -> None:
        """Decide which of `items` are values, and convert those that identify rows to their rows."""
        counts = Counter(column for item in items for column in item.values)
        number_counts = Counter(column for item in items if item.is_number for column in item.values)
        number_count = sum(item.is_number for item in self._occurrences.values())
        # A key or a label wins over a value, unless the list as a whole is one column's values.
        are_values = max(counts.values(), default=0) >= _MIN_DOMINANT_FRACTION * len(items)
        are_values = are_values and 2 * sum(bool(item.rows) for item in items) <= len(items)
        members = defaultdict[Column, list[_Occurrences]](list)
        for item in items:
            if not item.values:
                continue
            if len(columns := list(item.values)) > 1:
                best_count = max(map(counts.__getitem__, columns))
                columns = [column for column in columns if counts[column] == best_count]
            if item.is_number:  # scattered over several columns, numbers are more likely to be wrong keys
                columns = [c for c in columns if number_counts[c] >= _MIN_DOMINANT_FRACTION * number_count]
            if not columns or (item.rows and not are_values):
                item.values = {}
                continue
            item.rows.clear()
            for column in columns:
                members[column].append(item)
        literal_ids = (key for key in ids if is_literal(self._entities.ids[key]) and not self._scope.table)
        literal_relations = {relation for key in literal_ids for relation in self._facts.find_owners(key)}
        for column, column_items in members.items():
            if column.relation not in literal_relations and self._identifies_rows(column, column_items):
                self._convert_to_rows(column, column_items)
                if number_count == len(column_items) == 1 and (item := column_items[0]).is_number:
                    item.rows[column].append(item.values[column][0])
                    item.hint = "No row has this number as its key, but one has it as a value."

    def _identifies_rows(self, column: Column, items: Collection[_Occurrences]) -> bool:
        """Return whether `items`, which are values of `column`, stand for their rows, as e-mail addresses do."""
        if self._are_rows or column.table == self._scope.table or self._scope.has_literals:
            return not self._scope.has_literals or self._are_rows
        if (unique_count := sum(map(_has_one_owner, items))) == len(items):
            return True
        unique_fraction = self._facts.get_unique_fraction(column.relation)
        return unique_fraction >= (0.5 if 2 * unique_count > len(items) else _MIN_UNIQUE_FRACTION)

    def _convert_to_rows(self, column: Column, items: Iterable[_Occurrences]) -> None:
        """Make each of `items` refer to the rows that have it in `column`."""
        for item in items:
            item.rows[column] = item.values[column][1][:_MAX_OWNERS].tolist()
            if len(item.rows[column]) > 1:
                item.hint = _SHARED_VALUE_HINT

    def _select_match(self, item: _Occurrences, table: str, role: str) -> Match:
        """Return the match of `item` in a list that is mostly from `table` and `role`, either of which can be ""."""
        entities = self._entities
        if item.id_key is not None:
            return Match([item.id_key])
        if len(item.rows) == 1:
            [(column, keys)] = item.rows.items()
            if column.table == table:
                return Match(self._select_closest(item, keys), item.hint)
        rows = {column: keys for column, keys in item.rows.items() if column.table == table}
        rows = {column: keys for column, keys in rows.items() if column.role == role} or rows
        if rows or any(column.role == "value" for column in item.rows):
            groups = (self._select_closest(item, keys) for keys in (rows or item.rows).values())
            return Match(list(dict.fromkeys(key for keys in groups for key in keys)), item.hint)
        if item.values:
            return Match(entities.select_matches(item.name, sorted({key for key, _ in item.values.values()})))
        if item.is_number:
            others = [key for key in item.candidates if not self._is_from_table(key)]
            if not others and all(table and column.role == "key" for column in item.rows):
                return Match([], _NOT_A_KEY_HINT)
            # A label that is a number does not win over a key.
            keys = [key for keys in item.rows.values() for key in keys] or entities.select_matches(item.name, others)
            tables = [column.table for column in item.rows if column.role == "key"]
            return Match(list(dict.fromkeys(keys)), format_table_advice(tables[0]) if len(tables) > 1 else None)
        return Match(entities.select_matches(item.name, item.candidates))

    def _is_from_table(self, key: int) -> bool:
        """Return whether the entity `key` is a row, a missing row or a cell's value."""
        if is_literal(id_ := self._entities.ids[key]):
            return any(self._get_table(owners[0]) for owners in self._facts.find_owners(key).values())
        return bool(self._entities.split_table_id(id_)[0])

    def _select_closest(self, item: _Occurrences, keys: list[int]) -> list[int]:
        """Return those of `keys`, which match `item` in one column, whose spelling is closest to it."""
        if len(keys) == 1 or item.hint:
            return keys
        exact = [key for key in keys if self._entities.split_table_id(self._entities.ids[key])[1] == item.name]
        return exact or self._entities.select_closest(item.name, keys)


def _has_one_owner(item: _Occurrences) -> bool:
    """Return whether one row, in all tables together, has the value `item`."""
    first_owners, *other_owners = (keys for _, keys in item.values.values())
    return len(first_owners) == 1 and all(len(keys) == 1 and keys[0] == first_owners[0] for keys in other_owners)


def _find_dominant(name_counts: Counter[frozenset[str]]) -> str:
    """Return the option that nearly all names have, and more than have any other, or "" if there is none.

    `name_counts` has the number of names that have each set of options.
    """
    counts = Counter[str]()
    for options, count in name_counts.items():
        counts.update(dict.fromkeys(options, count))
    (option, top_count), (_, second_count), *_ = [*counts.most_common(2), ("", 0), ("", 0)]
    return option if second_count < top_count >= _MIN_DOMINANT_FRACTION * name_counts.total() else ""
