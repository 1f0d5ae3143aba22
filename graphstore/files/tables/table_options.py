"""The user's `keys`, `names`, `links` and `types` options, resolved to tables and columns."""

from collections.abc import Mapping, Sequence

from abduce.errors import UserError
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.tables.naming import find_name
from abduce.graphstore.files.tables.source_table import clean_table_name
from abduce.graphstore.store.schema_mapping import ForeignKey
from abduce.option_names import format_option

_MAX_TABLES_IN_ERROR = 20


class TableOptions:
    """The `options` for the tables in `columns_by_table`. A name that matches no table or column raises an error."""

    def __init__(self, options: ReadOptions, columns_by_table: Mapping[str, Sequence[str]]) -> None:
        self._columns_by_table = columns_by_table
        self.primary_keys = self._resolve_column_lists(options.keys, "keys")
        self.label_columns = self._resolve_column_lists(options.names, "names")
        # By table and columns. None says that the columns are not a foreign key.
        self.foreign_keys: dict[str, dict[tuple[str, ...], ForeignKey | None]] = {name: {} for name in columns_by_table}
        for source, target in options.links.items():
            table_name, columns = self._resolve_reference(source)
            target_name, target_columns = self._resolve_reference(target) if target else ("", ())
            if not columns or len(target_columns) not in (0, len(columns)):
                raise build_link_error(source, target)
            self.foreign_keys[table_name][columns] = (
                ForeignKey(columns=columns, target_table=target_name, target_columns=target_columns) if target else None
            )

    def _resolve_column_lists(self, columns_by_name: Mapping[str, Sequence[str]], keyword: str) -> dict[str, list[str]]:
        """Return `columns_by_name`, the value of the option `keyword`, in the tables' own spelling."""
        table_names = [self._resolve_table(name, keyword) for name in columns_by_name]
        return {
            table_name: self._resolve_columns(table_name, columns, keyword)
            for table_name, columns in zip(table_names, columns_by_name.values(), strict=True)
        }

    def _resolve_reference(self, text: str) -> tuple[str, tuple[str, ...]]:
        """Split `text`, which is `Table` or `Table.column,column`, into the table and its columns."""
        name, _, columns = (text, "", "") if text in self._columns_by_table else text.partition(".")
        table_name = self._resolve_table(name, "links")
        return table_name, tuple(self._resolve_columns(table_name, columns.split(",") if columns else [], "links"))

    def _resolve_table(self, name: str, keyword: str) -> str:
        """Return the table that `name` means in the option `keyword`."""
        if not (table_name := find_name(clean_table_name(name), self._columns_by_table)):
            table_names = ", ".join(list(self._columns_by_table)[:_MAX_TABLES_IN_ERROR])
            raise UserError(f"{format_option(keyword)}: there is no table {name!r} among {table_names}.")
        return table_name

    def _resolve_columns(self, table_name: str, names: Sequence[str], keyword: str) -> list[str]:
        """Return the columns of `table_name` that `names` mean in the option `keyword`."""
        columns = self._columns_by_table[table_name]
        if len(matches := [match for name in names if (match := find_name(name, columns))]) < len(names):
            raise UserError(
                f"{format_option(keyword)}: {table_name} has no column {','.join(names)!r}. "
                f"It has {', '.join(columns)}."
            )
        return matches


def build_link_error(source: str, target: str) -> UserError:
    """Return the error for a link from `source` to `target` whose two sides have different numbers of columns."""
    return UserError(
        f"Write {format_option('links', {source: target})} as {format_option('links', {'Table.column': 'Other'})}, "
        f"or as {format_option('links', {'Table.column': 'Other.column'})}."
    )


def match_types(types: Mapping[str, str], table_name: str, columns: Sequence[str]) -> dict[str, str]:
    """Return the name in `types` that applies to each of `columns`. `Table.column` overrides a bare `column`."""
    name_by_column, prefix = {}, f"{table_name.lower()}."
    for name in sorted(types, key=lambda name: name.lower().startswith(prefix)):
        column_name = name[len(prefix) :] if name.lower().startswith(prefix) else name
        if types[name] != "hierarchy" and (column := find_name(column_name, columns)):
            name_by_column[column] = name
    return name_by_column
