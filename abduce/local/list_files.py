"""Reading a file of names for a graph, whose entities tell a name from a comment, a heading or a row of cells."""

from pathlib import Path

from abduce.errors import UserError
from abduce.graphstore.files.name_lists import STANDARD_STREAM, read_names
from abduce.graphstore.names.lookup import fold_name
from abduce.graphstore.names.spellings import has_several_cells, is_common_heading
from abduce.local.table_catalog import TableCatalog
from abduce.schema.requests import RowSelection

_SAMPLE_LINE_COUNT = 20


def read_entity_list(path: Path, encoding: str, catalog: TableCatalog) -> list[str] | RowSelection:
    """Read the names in `path`. A heading is dropped, and says which column or table of `catalog` they are from."""
    entities = catalog.entities
    names = read_names(path, encoding, lambda line: bool(entities.find_matching_keys(line)))
    sample = names[:_SAMPLE_LINE_COUNT]
    split_lines = [
        line for line in sample if not entities.find_matching_keys(line) and has_several_cells(line, entities)
    ]
    if split_lines and 2 * len(split_lines) >= len(sample):
        raise UserError(
            f"{'Standard input' if path == STANDARD_STREAM else path} has several columns, or several names on a "
            f"line, as in {split_lines[0][:60]!r}. Give one name a line."
        )
    heading, *values = names
    table, matches = catalog.find_table(heading), entities.find_matching_keys(heading)
    if not values or any(entities.ids[key] != table for key in matches):
        return names
    if fold_name(heading) in catalog.tables_by_column:
        return RowSelection(values=values, column=heading)
    if table:
        return RowSelection(values=values, table=table)
    return values if is_common_heading(heading) else names
