"""Matching a request's list of entities, which is either names or a `RowSelection`, to the entities of the graph."""

from collections.abc import Callable, Sequence
from itertools import chain, compress
from typing import TypeVar

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.names.list_matching import (
    NO_SCOPE,
    Column,
    Match,
    Scope,
    TableMatcher,
    format_table_advice,
    is_column_of_rows,
    match_names,
)
from abduce.graphstore.names.lookup import fold_name
from abduce.graphstore.store.row_index import RowIndex
from abduce.local.table_catalog import TableCatalog
from abduce.schema.name_conversion import join_key, split_key
from abduce.schema.requests import RowSelection

_Item = TypeVar("_Item")
_MAX_TABLES_IN_MESSAGE = 8


class ListResolver:
    """Matches the list in the request field `field`, within `scope`."""

    def __init__(self, catalog: TableCatalog, field: str, scope: Scope = NO_SCOPE) -> None:
        self._catalog, self._entities, self._field, self._scope = catalog, catalog.entities, field, scope

    def match(self, entities: list[str] | RowSelection) -> tuple[list[str], dict[str, Match]]:
        """Return a name for each item that `entities` selects, in order, and the match of each distinct name."""
        if isinstance(entities, list):
            self._check_is_not_indicator(entities)
            self._check_row_numbers(matches := match_names(self._entities, entities, self._scope))
            return entities, matches
        table = self._find_named_table(entities)
        if entities.values is not None:
            return self._match_values(entities, entities.values, table)
        if entities.index is not None and self._is_index_of_values(entities):
            return self._match_values(entities, list(map(str, entities.index)), table)
        if not self._catalog.mappings:
            raise self._build_error("a mask selects rows of a table, and this graph has no tables. Pass the names.")
        if entities.index and (keyed_table := self._find_table_keyed_by(entities.index, table or self._scope.table)):
            return self._match_values(entities, list(map(str, entities.index)), keyed_table)
        return self._match_rows(entities, table or self._choose_table(entities))

    def _find_named_table(self, selection: RowSelection) -> str | None:
        """Return the table that `selection` names, if it names one."""
        if selection.table is None or (table := self._catalog.find_table(selection.table)):
            return None if selection.table is None else table
        tables = _format_tables(list(self._catalog.mappings)) or "none"
        raise self._build_error(f"there is no table of rows called {selection.table!r}. The graph has {tables}.")

    def _is_index_of_values(self, selection: RowSelection) -> bool:
        """Return whether the integers of `selection.index` are names or a column's values, and not index labels."""
        if not self._catalog.mappings:
            return selection.mask is None or selection.column is not None
        if selection.column is None:
            return False
        if selection.column != "key":
            self._check_is_column(selection.column)
        return True

    def _find_table_keyed_by(self, labels: list[int], table: str) -> str | None:
        """Return the only table (`table`, unless it is "") of which `labels` are keys and cannot be row labels."""
        catalog, row_indexes = self._catalog, self._catalog.row_indexes
        tables = [table] if table else list(catalog.mappings)
        if any(np.isin(labels, row_indexes[name].labels).all() for name in tables if name in row_indexes):
            return None
        keyed_tables = [name for name in tables if catalog.has_keys(name, labels)]
        if len(keyed_tables) != 1 or max(labels) <= max(map(catalog.count_rows, tables)):
            return None
        # In a slice of a larger table, each row's key is often its label plus 1.
        return None if catalog.has_keys(keyed_tables[0], (label + 1 for label in labels)) else keyed_tables[0]

    def _check_is_column(self, name: str) -> None:
        """Raise if no table has the column `name`, so that its integers could be either keys or index labels."""
        if self._catalog.lacks_column(name):
            raise self._build_error(
                f"no table has a column {name!r}, so its numbers could be keys or index labels. Pass a list if they "
                "are keys, or a pandas Index without a name if they are labels."
            )

    def _check_is_not_indicator(self, names: list[str]) -> None:
        """Raise if `names` has a 0 or a 1 for each row of a table, which would be read as two keys."""
        if len(names) > 2 and all(name in ("0", "1") for name in names):
            for table, row_index in self._catalog.row_indexes.items():
                if len(row_index.keys) == len(names):
                    raise self._build_error(f"it has a 0 or a 1 for each row of {table}. For a mask, pass booleans.")

    def _check_row_numbers(self, matches: dict[str, Match]) -> None:
        """Raise if the names of `matches` were read as row numbers, but a unique column has them in other rows."""
        entities, facts = self._entities, self._entities.name_facts
        if not facts or not matches or not all(name.isdecimal() and match.keys for name, match in matches.items()):
            return
        keys = {match.keys[0] for match in matches.values()}
        table, row_key = entities.split_table_id(entities.ids[next(iter(matches.values())).keys[0]])
        if row_key != next(iter(matches)) or not (columns := self._catalog.find_candidate_keys(table)):
            return
        for name, column in columns.items():
            matcher = TableMatcher(entities, facts, list(matches), Scope(table), are_rows=True)
            owners = [match.keys for match in matcher.match_column(column, "").values()]
            if all(owners) and keys != set(chain(*owners)):
                raise self._build_error(
                    f"{table} has no key, and these numbers can be its row numbers or values of its column {name!r}. "
                    f"For row numbers, pass ids such as '{table}:{row_key}'. For values, pass a Series with that "
                    "name or a file with that heading, or ingest the table with that column as its key."
                )

    def _match_values(
        self, selection: RowSelection, values: list[str], table: str | None
    ) -> tuple[list[str], dict[str, Match]]:
        """Match those of `values` that `selection` selects, as cells of its column if the graph has that column."""
        catalog, entities, name = self._catalog, self._entities, selection.column or ""
        names, are_rows = list(compress(values, selection.mask or [True] * len(values))), selection.mask is not None
        scope = Scope(table) if table else self._scope
        if are_rows and catalog.mappings and len(set(values)) < len(values):
            if source_table := self._find_table_indexed_by(values, table):
                return self._match_rows(RowSelection(mask=selection.mask), source_table)
            if len(names) < len(values):
                raise self._build_error(
                    "the mask's index has repeated labels, so it identifies rows only if it has all of them, in the "
                    "order in which they were ingested. If it does, pass mask.to_numpy(). "
                    + self._format_key_advice(table)
                )
        if name == "index":  # as `reset_index` calls the labels
            self._check_is_column(name)
        if name == "key" and catalog.lacks_column(name):  # as `to_pandas` calls a key whose name is `id`
            name = "id"
        if key_columns := catalog.find_key_order(name):
            names, name = _reorder_keys(names, name.split(","), key_columns), ",".join(key_columns)
        columns = catalog.find_columns(name, table)
        if columns and entities.name_facts:
            matcher = TableMatcher(entities, entities.name_facts, sorted(set(names)), scope, are_rows=are_rows)
            counts = {column: matcher.count_matches(column) for column in columns}
            # A column of another source can share its name by chance. Numbers are never looked up elsewhere.
            if 2 * max(counts.values()) >= len(set(names)) or any(map(str.isdecimal, names)):
                column = self._choose_column(counts, selection)
                hint = f"It was looked up in the column {name!r}, among the rows of {column.table}."
                matches = matcher.match_column(column, hint)
                return self._disambiguate_by_index(selection, matches, column.table) or (names, matches)
        elif any(name in mapping.skipped_columns for mapping in catalog.mappings.values()):
            raise self._build_error(f"the column {name!r} was skipped at ingest. {self._format_key_advice(table)}")
        mask_tables = self._find_mask_tables(selection)
        tables = [table for table, mapping in catalog.mappings.items() if mapping.is_key_index and table in mask_tables]
        if len(tables) == 1 and not name and not scope.table:  # the mask has that table's unnamed index
            scope = Scope(tables[0])
        if not table and len(named_tables := catalog.find_unmapped_tables(name)) == 1:
            scope = Scope(named_tables[0])
        self._check_is_not_indicator(names)
        return names, match_names(entities, names, scope, are_rows=are_rows)

    def _find_table_indexed_by(self, values: list[str], table: str | None) -> str | None:
        """Return the only table (`table`, if given) that has a column of exactly `values`, in source order."""
        tables = [
            name
            for name, row_index in self._catalog.row_indexes.items()
            if table in (None, name) and is_column_of_rows(self._entities, values, row_index.keys)
        ]
        return tables[0] if len(tables) == 1 else None

    def _disambiguate_by_index(
        self, selection: RowSelection, matches: dict[str, Match], table: str
    ) -> tuple[list[str], dict[str, Match]] | None:
        """Match a Series by its index labels, if some values are ambiguous and each label's row has its value."""
        values, labels = selection.values, selection.index
        if values is None or labels is None or all(len(match.keys) < 2 for match in matches.values()):
            return None
        if (row_index := self._catalog.row_indexes.get(table)) is None or _may_be_reset(labels, row_index):
            return None
        key_by_label = dict(zip(row_index.labels.tolist(), row_index.keys.tolist(), strict=True))
        keys = [key_by_label.get(label, -1) for label in labels]
        if len(key_by_label) < len(row_index.keys) or any(
            key not in matches[value].keys for value, key in zip(values, keys, strict=True)
        ):
            return None
        return self._match_keys(keys)

    def _match_keys(self, keys: list[int]) -> tuple[list[str], dict[str, Match]]:
        """Return the id of each of `keys`, and the match of each id."""
        names = [self._entities.ids[key] for key in keys]
        return names, {name: Match([key]) for name, key in zip(names, keys, strict=True)}

    def _choose_column(self, counts: dict[Column, int], selection: RowSelection) -> Column:
        """Return the column that the values of `selection` are from, given how many of them each column has."""
        columns = _prefer(list(counts), lambda column: column.table == self._scope.table)
        columns = _prefer(columns, lambda column: column.table in self._find_mask_tables(selection))
        columns = _prefer(columns, lambda column: counts[column] == max(map(counts.__getitem__, columns)))
        if any(counts.values()) and len(tables := sorted({column.table for column in columns})) > 1:
            # A value that a table only repeats, such as the e-mail address on an order, is not what names its rows.
            columns = _prefer(columns, lambda column: column.role != "value")
            if all(column.role == "value" for column in columns) and (facts := self._entities.name_facts):
                return max(columns, key=lambda column: facts.get_unique_fraction(column.relation))
            if len(tables := sorted({column.table for column in columns})) > 1:
                raise self._build_ambiguity_error(f"the values of {selection.column!r} fit", tables)
        return columns[0]

    def _find_mask_tables(self, selection: RowSelection) -> list[str]:
        """Return the tables that have the column from which the mask of `selection` was computed."""
        return self._catalog.tables_by_column.get(fold_name(selection.mask_column or ""), [])

    def _choose_table(self, selection: RowSelection) -> str:
        """Return the only table whose rows the mask or the index labels of `selection` can refer to."""
        catalog = self._catalog
        tables, row_indexes = list(catalog.mappings), catalog.row_indexes
        if len(tables) == 1:
            return tables[0]
        if selection.mask is None and self._scope.table:
            return self._scope.table
        fitting = [table for table in tables if table in row_indexes and _fits(selection, row_indexes[table])]
        complete = [table for table in fitting if len(row_indexes[table].keys) == len(selection.mask or ())]
        numbered = [table for table in tables if selection.index and catalog.has_labels(table, selection.index)]
        complete = sorted({*complete, *(t for t in numbered if catalog.count_rows(t) == len(selection.mask or ()))})
        possible = [table for table in tables if table in (*fitting, *numbered) or table not in row_indexes]
        named = [table for table in possible if table in self._find_mask_tables(selection)]
        # A mask's length and its column are both evidence. Where they disagree, neither table is chosen.
        choices = [table for table in complete if table in named] or sorted({*complete, *named})
        if not choices and self._find_mask_tables(selection):
            possible = []
        choices = _prefer(choices or possible, lambda table: table == self._scope.table)
        if len(choices) > 1 and {*row_indexes, *numbered}.isdisjoint(choices):
            raise self._build_no_row_index_error(None)
        if len(choices) > 1:
            raise self._build_ambiguity_error("the mask fits" if selection.mask else "the index labels fit", choices)
        if not choices:
            subject = f"a mask of {len(selection.mask):,} items" if selection.mask else "these index labels"
            raise self._build_error(f"no table has the rows for {subject}. {self._format_key_advice(None)}")
        return choices[0]

    def _match_rows(self, selection: RowSelection, table: str) -> tuple[list[str], dict[str, Match]]:
        """Match the rows of `table` that the mask or the index labels of `selection` select."""
        advice, row_index = self._format_key_advice(table), self._catalog.row_indexes.get(table)
        is_outdated = row_index is None or not _fits(selection, row_index)
        if selection.index and is_outdated and self._catalog.has_labels(table, selection.index):
            return self._match_values(selection, list(map(str, selection.index)), table)
        if row_index is None:
            raise self._build_no_row_index_error(table)
        labels, mask, unknown_labels = selection.index, selection.mask, list[int]()
        if saved_index_values := self._convert_saved_index(selection, table, row_index):
            return self.match(saved_index_values)
        if mask is not None and not _fits(selection, row_index):
            problem = f"has {len(mask):,} items" if labels is None else "has index labels that are not in the table"
            raise self._build_error(
                f"the mask {problem}, and {table} was ingested with {len(row_index.keys):,} rows. Compute the mask "
                f"from the DataFrame that was ingested. {advice}"
            )
        if mask is not None and labels is not None and _may_be_reset(labels, row_index):
            raise self._build_error(
                f"the mask has {len(mask):,} items, and {table} was ingested with {len(row_index.keys):,} rows, so its "
                f"index may have been reset. If these are the first rows, pass mask.index[mask]. {advice}"
            )
        if labels is None or (mask is not None and np.array_equal(labels, row_index.labels)):
            keys = row_index.keys[np.array(mask, np.bool_)]
        else:
            selected = np.array(labels, np.int64)[slice(None) if mask is None else np.array(mask, np.bool_)]
            unknown_labels = np.unique(selected[~np.isin(selected, row_index.labels)]).tolist()
            keys = row_index.keys[self._find_positions(selected, row_index, table)]
        names, matches = self._match_keys(keys.tolist())
        hint = f"An Index without a name holds index labels, and {table} has no such label. To pass keys, use a list."
        matches |= {str(label): Match([], hint) for label in unknown_labels}
        if unknown_labels:  # restore the order of `selection`, in which each has its own item
            remaining = iter(names)
            names = [str(label) if str(label) in matches else next(remaining) for label in labels or ()]
        return names, matches

    def _convert_saved_index(self, selection: RowSelection, table: str, row_index: RowIndex) -> RowSelection | None:
        """Return `selection` as values of the index that the file of `table` has as a column, if its labels are those.

        Raise if they can also be the labels that pandas gives to that file without `index_col`.
        """
        column, labels, mask = self._catalog.mappings[table].saved_index_column, selection.index, selection.mask
        if not column or not labels or not self._catalog.find_columns(column, table):
            return None
        if mask is not None and np.array_equal(labels, row_index.labels):
            return None
        values, matches = self.match(RowSelection(values=list(map(str, labels)), column=column, table=table))
        if not all(match.keys for match in matches.values()):
            return None
        is_whole_index = [matches[value].keys for value in values] == row_index.keys[:, None].tolist()
        if _fits(selection, row_index) and not is_whole_index:
            raise self._build_error(
                f"the file of {table} has an index in its first column, so these labels can mean two sets of rows. "
                "Pass a mask of all rows, in the order of the file."
            )
        return RowSelection(values=values, column=column, table=table, mask=mask)

    def _find_positions(self, labels: np.ndarray, row_index: RowIndex, table: str) -> np.ndarray:
        """Return the position in `row_index` of each of `labels` that it has.

        A label that several rows share has to occur once for each of them, or it does not say which rows are meant.
        """
        order = np.argsort(row_index.labels, kind="stable")
        starts, ends = (np.searchsorted(row_index.labels[order], labels, side) for side in ("left", "right"))
        label_order = np.argsort(labels, kind="stable")
        firsts, lasts = (np.searchsorted(labels[label_order], labels, side) for side in ("left", "right"))
        if (is_ambiguous := lasts - firsts < ends - starts).any():
            raise self._build_error(
                f"several rows of {table} have the index label {labels[is_ambiguous][0]}. "
                "Pass a mask of all rows, in the order in which they were ingested."
            )
        occurrences = np.argsort(label_order) - firsts  # 0 for a label's first occurrence, 1 for its second
        positions: np.ndarray = order[np.minimum(starts + occurrences, ends - 1)[ends > starts]]
        return positions

    def _format_key_advice(self, table: str | None) -> str:
        """Return a sentence that says how to name rows of `table`, or of any table, without a row index."""
        if table and (key := self._catalog.mappings[table].primary_key):
            column = f"df.loc[mask, {key[0]!r}]" if len(key) == 1 else f"df[mask].set_index({key!r}).index"
            is_index = self._catalog.mappings[table].is_key_index
            return f"The rows can be named by their keys, as in {'df.index[mask]' if is_index else column}."
        return f"The rows can be named by their key column, or by a list of ids such as '{table or 'TABLE'}:12'."

    def _build_no_row_index_error(self, table: str | None) -> UserError:
        """Return the error for a mask or index labels of `table`, or of an unknown table, that has no row index."""
        return self._build_error(
            f"the graph does not have the order or the index labels of the rows of {table or 'the table'}, because an "
            f"update changed its rows, or an older version ingested it. {self._format_key_advice(table)} "
            "To use a mask or an index, ingest the table again."
        )

    def _build_ambiguity_error(self, subject: str, tables: Sequence[str]) -> UserError:
        """Return the error for a selection that fits all of `tables`."""
        advice = format_table_advice(tables[0])
        return self._build_error(f"{subject} several tables: {_format_tables(tables)}. {advice}")

    def _build_error(self, message: str) -> UserError:
        """Return an error with `message`, after the name of the request field."""
        return UserError(f"{self._field}: {message}")


def _fits(selection: RowSelection, row_index: RowIndex) -> bool:
    """Return whether `row_index` has all labels of `selection`, or a row for each item of a mask without labels."""
    if selection.index is None:
        return len(selection.mask or ()) == len(row_index.keys)
    return bool(np.isin(np.array(selection.index, np.int64), row_index.labels).all())


def _may_be_reset(labels: list[int], row_index: RowIndex) -> bool:
    """Return whether `labels` are what `reset_index` gives to a part of the rows of `row_index`."""
    return len(labels) < len(row_index.keys) and labels == list(range(len(labels)))


def _prefer(items: list[_Item], condition: Callable[[_Item], bool]) -> list[_Item]:
    """Return those of `items` that meet `condition`, or all of them if none does."""
    return list(filter(condition, items)) or items


def _reorder_keys(keys: list[str], columns: list[str], key_columns: list[str]) -> list[str]:
    """Return the composite `keys`, whose parts are in the order of `columns`, in the order of `key_columns`."""
    positions = list(map(columns.index, key_columns))
    split_keys = (split_key(key, len(columns)) for key in keys)
    return [
        join_key([parts[position] for position in positions]) if len(parts) == len(columns) else key
        for key, parts in zip(keys, split_keys, strict=True)
    ]


def _format_tables(tables: Sequence[str]) -> str:
    """Join the first of `tables`, and count the rest."""
    omitted_count = len(tables) - _MAX_TABLES_IN_MESSAGE
    return ", ".join(tables[:_MAX_TABLES_IN_MESSAGE]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
