"""The one path from source tables to facts, which `ingest` and `update` share."""

from collections.abc import Sequence
from typing import NamedTuple

from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.catalog import TableCatalog
from abduce.graphstore.files.tables.facts import TableConverter, TableFacts
from abduce.graphstore.files.tables.mapping import MappingBuilder
from abduce.graphstore.files.tables.source_table import SourceTable
from abduce.graphstore.files.tables.stored_tables import StoredTables
from abduce.graphstore.store.schema_mapping import SchemaMapping


class ConvertedTables(NamedTuple):
    """Source tables, with their facts and the mapping that gave them."""

    catalog: TableCatalog
    mapping: SchemaMapping
    facts: TableFacts
    column_type_names: set[str]  # the names in the option `types` that were applied to columns


def convert_tables(
    tables: Sequence[SourceTable], options: ReadOptions, report: IngestReport, stored: StoredTables | None
) -> ConvertedTables:
    """Map `tables` under `options` and convert them to facts. In an update, `stored` has the graph's tables."""
    builder = MappingBuilder(tables, options, report, stored)
    mapping = builder.build_mapping()
    facts = TableConverter(builder.catalog, builder.requested_types, options, report).convert()
    return ConvertedTables(builder.catalog, mapping, facts, builder.column_type_names)
