"""Dispatches each source of an ingest or an update to the reader for its format."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import pyarrow as pa

from abduce.errors import UserError
from abduce.graphstore.files import rdf
from abduce.graphstore.files.biology import OBO_HIERARCHIES, read_gmt, read_obo
from abduce.graphstore.files.column_roles import FACTS, LABELS, RowSchema
from abduce.graphstore.files.columnar import get_column_names, is_parquet_dataset, read_columnar
from abduce.graphstore.files.delimited import read_delimited
from abduce.graphstore.files.inputs import InMemorySource, Source, get_format_suffix, to_sources
from abduce.graphstore.files.labels import rank_language, split_language_tag
from abduce.graphstore.files.layout import has_fact_columns
from abduce.graphstore.files.name_cleaning import normalize_unicode
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.relative_iris import compute_relative_paths
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.conversion import ConvertedTables, convert_tables
from abduce.graphstore.files.tables.naming import find_name, mentions_table
from abduce.graphstore.files.tables.row_keys import KeyTexts
from abduce.graphstore.files.tables.source_table import SourceTable
from abduce.graphstore.files.tables.sqlite import read_sqlite
from abduce.graphstore.files.tables.stored_tables import StoredTables
from abduce.graphstore.files.tables.workbook import read_workbook
from abduce.option_names import format_option

_DIRECTORY_TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")


class SourceReader:
    """Reads the sources of one ingest or update, and accumulates their labels, relation types and report."""

    def __init__(
        self,
        options: ReadOptions,
        label_columns: Sequence[str],
        stored: StoredTables | None = None,
        first_blank_number: int = 1,
    ) -> None:
        self.report = IngestReport()
        self.is_all_rdf = True  # whether all facts so far came from RDF
        self.source_types: dict[str, str] = {}  # by relation id: the type that its source declares
        self.requested_types: dict[str, str] = dict(options.types) | dict.fromkeys(options.hierarchy, "hierarchy")
        self._options, self._stored = options, stored
        # A label file has its own schema, so only these options apply to it.
        self._label_options = ReadOptions(
            encoding=options.encoding, quoting=options.quoting, columns=list(label_columns), language=options.language
        )
        self._rdf_reader, self._tables = rdf.RdfReader(first_blank_number), list[SourceTable]()
        self._labels: dict[str, dict[str, str]] = {"entity": {}, "derived": {}, "relation": {}, "obo": {}}

    def register_sources(self, sources: Iterable[Source]) -> None:
        """Register all `sources` of facts before any is read, so that their relative IRIs resolve consistently."""
        files = [source for source in sources if isinstance(source, Path) and not source.is_dir()]
        self._rdf_reader.relative_paths = compute_relative_paths(
            [path for path in files if self._options.detect_format(path) in rdf.FORMATS]
        )

    def read_facts(self, source: Source, *, held_out: bool = False) -> Iterator[list[str]]:
        """Yield the facts of `source`. Entity tables can refer to each other, so they wait for `convert_tables`."""
        fact_count, preview, old_table_count = 0, "", len(self._tables)
        for item in self._read_source(source, self._options):
            if isinstance(item, SourceTable):
                if held_out:
                    options = f"{format_option('valid')} and {format_option('test')}"
                    raise UserError(f"{source} is a table of entities, but {options} take facts.")
                self._tables += [item] if item.data.num_columns else []
                continue
            if not fact_count:
                self.is_all_rdf &= self._options.detect_format(source) in rdf.FORMATS
                preview = f", starting with {' | '.join(cell[:80] for cell in item)}"
            fact_count += 1
            yield item
        if fact_count or old_table_count == len(self._tables):
            self.report.source_summaries.append(f"Facts read from {source}: {fact_count:,}{preview}")

    def convert_tables(self) -> ConvertedTables:
        """Convert the entity tables that were read to facts, and record their labels and relation types."""
        options, has_stored_tables = self._options, self._stored and self._stored.names
        if (options.keys or options.links or options.names) and not (self._tables or has_stored_tables):
            raise UserError(
                f"{format_option('keys')}, {format_option('links')} and {format_option('names')} apply to tables "
                f"of entities, but none was read. If each row is an entity, pass {format_option('table', True)}."
            )
        converted = convert_tables(self._tables, options, self.report, self._stored)
        self.is_all_rdf &= not self._tables
        facts, self._tables = converted.facts, []
        labels = list(zip(facts.entity_ids, facts.entity_labels, strict=True))
        self._labels["entity"] = dict(compress(labels, facts.is_label_stated.tolist()))
        self._labels["derived"] = dict(compress(labels, (~facts.is_label_stated).tolist()))
        self._labels["relation"], self.source_types = facts.relation_labels, self.source_types | facts.relation_types
        for name in converted.column_type_names:
            if self.requested_types[name] != "hierarchy":
                del self.requested_types[name]
        return converted

    def resolve_labels(self, namespace: str, ids: list[str], table: Any) -> list[str]:
        """Return a label for each of `ids`: from `table`, or else from the sources of facts, or else the id itself."""
        table_labels = self.read_mapping(table, ids, "Labels")
        labels = self.get_fallback_labels(namespace) | self.get_stated_labels(namespace) | table_labels
        return [labels.get(id_) or labels.get(normalize_unicode(id_), id_) for id_ in ids]

    def get_stated_labels(self, namespace: str) -> dict[str, str]:
        """Return the labels that the sources of facts state for `namespace`, which is "entity" or "relation"."""
        row_labels = self._labels["entity"] if namespace == "entity" else {}
        return self.report.labels.get_stated_labels() | self._labels["obo"] | row_labels

    @property
    def has_blank_nodes(self) -> bool:
        return self._rdf_reader.has_blank_nodes

    def get_fallback_labels(self, namespace: str) -> dict[str, str]:
        """Return the labels for ids in `namespace` that have no other, including foreign and derived ones."""
        return self.report.labels.get_all_labels() | self._labels["derived" if namespace == "entity" else "relation"]

    def read_mapping(self, table: Any, ids: Collection[str], title: str) -> dict[str, str]:
        """Read `table` as a mapping from id to label or type, noting ids not in `ids`. Messages start with `title`."""
        mapping: dict[str, str] = {}
        if len(sources := to_sources(table, f"the table of {title.lower()}")) > 1:
            raise UserError(f"{title} must be one file, table or dict, but {len(sources)} were passed.")
        path = next(iter(sources), None)
        if path and self._label_options.detect_format(path) in (*rdf.FORMATS, "obo"):
            for _ in self._read_rows(path, LABELS, self._label_options):
                pass  # reading collects the labels; the facts are discarded
        elif path:
            rows = (row for row in self._read_rows(path, LABELS, self._label_options) if isinstance(row, list))
            ranks, conflict_count = dict[str, int](), 0
            for id_, cell in rows:
                label, tag = split_language_tag(cell) if str(path) not in self.report.verbatim_sources else (cell, "")
                rank = rank_language(tag, self._options.language)
                conflict_count += ranks.get(id_) == rank and mapping[id_] != label
                if label and rank < ranks.get(id_, rank + 1):
                    mapping[id_], ranks[id_] = label, rank
            self.report.source_summaries.append(f"{title} read from {path}: {len(mapping):,}")
            notes = self.report.notes
            if conflict_count:
                notes.append(f"{title} in {path} skipped because the id already had one: {conflict_count:,}.")
            if unused_count := len(mapping.keys() - ids):
                notes.append(
                    f"{title} in {path} skipped because no fact has the id: {unused_count:,} of {len(mapping):,}."
                )
        return mapping

    def _read_source(self, source: Source, options: ReadOptions) -> Iterable[list[str] | SourceTable]:
        """Return the facts and entity tables of `source`, which may be a directory, dict, database or workbook."""
        if isinstance(source, InMemorySource):
            if isinstance(source.table, Mapping):
                return self._read_tables(
                    [_wrap_named_table(str(name), table) for name, table in source.table.items()], source
                )
            stored = self._stored if self._may_extend_tables else None
            if names := stored and stored.names and stored.find_tables(get_column_names(source)):
                if len(names) > 1:
                    raise UserError(
                        f"{source} could hold rows of {names[0]} or of {names[1]}. "
                        f"Pass it in a dict that names its table, such as {{{names[0]!r}: frame}}."
                    )
                return self._read_tables([replace(source, table_name=names[0])], source)
        elif source.is_dir() and not is_parquet_dataset(source):
            members = (path for path in sorted(source.iterdir()) if not path.name.startswith((".", "~", "_")))
            return self._read_tables([path for path in members if _is_table_path(path)], source)
        elif options.detect_format(source) == "sqlite":
            return read_sqlite(source, self.report)
        elif options.detect_format(source) == "workbook":
            sheets = read_workbook(source, options, self.report)
            return (
                item for sheet in sheets for item in self._reinterpret_table(sheet, f"{source}, sheet {sheet.name}")
            )
        elif self._may_extend_tables and self._stored and find_name(source.name.partition(".")[0], self._stored.names):
            return self._read_tables([source], source)
        return (self._check_new_table(item, source) for item in self._read_rows(source, FACTS, options))

    def _check_new_table(
        self, item: list[str] | SourceTable, source: Source, *, is_member: bool = False
    ) -> list[str] | SourceTable:
        """Return `item` from `source`, unless it is a table that may be a stored one under another name.

        The name of a directory's member is trusted unless it contains the stored table's, as `staff_2024` does.
        """
        if not (isinstance(item, SourceTable) and self._stored and self._options.table is None):
            return item
        names = self._stored.find_similar_tables(item.data.column_names, is_unnamed=not isinstance(source, Path))
        names = [name for name in names if not is_member or mentions_table(item.name, name)]
        if not names or find_name(item.name, self._stored.names):
            return item
        if isinstance(source, Path):
            advice = f"name the file {names[0]}{''.join(source.suffixes)}"
        else:
            advice = f"pass it in a dict, as {{{names[0]!r}: frame}}"
        raise UserError(
            f"{source} may hold rows of {names[0]}. To update that table, {advice}. "
            f"To add a new table, pass {format_option('table', True)}."
        )

    @property
    def _may_extend_tables(self) -> bool:
        """Whether the options leave it open that a lone file or DataFrame holds rows of a table in the graph."""
        return self._options.table is not False and not (self._options.columns or self._options.relation)

    def _read_tables(self, sources: Sequence[Source], container: Source) -> Iterator[list[str] | SourceTable]:
        """Yield the tables or facts of `sources`, which are the members of the directory or dict `container`."""
        if not sources:
            raise UserError(f"{container} contains no CSV, TSV or Parquet tables.")
        file_stems = [member.name.partition(".")[0] for member in sources if isinstance(member, Path)]
        if (
            "train" in file_stems
            and self._options.table is None
            and not (self._stored and "train" in self._stored.names)
        ):
            raise UserError(
                f"{container} appears to contain splits of facts. Pass its files individually, "
                f"or pass {format_option('table', True)} if they are tables."
            )
        for source in sources:
            for table in self._read_rows(source, FACTS, self._options.model_copy(update={"table": True})):
                for item in self._reinterpret_table(table, str(source)) if isinstance(table, SourceTable) else [table]:
                    yield self._check_new_table(item, source, is_member=True) if isinstance(source, Path) else item

    def _reinterpret_table(self, table: SourceTable, location: str) -> Iterable[list[str] | SourceTable]:
        """Return the rows of `table` as facts if the options or its header indicate facts, or else the table itself."""
        if not has_fact_columns(table.data.column_names, self._options):
            return [table]
        options, texts = self._options.model_copy(update={"table": False}), KeyTexts(table)
        cells = pa.table({column: texts.get_raw_text(column) for column in table.data.column_names})
        return read_columnar(InMemorySource(cells, location), FACTS, options, self.report)

    def _read_rows(self, source: Source, schema: RowSchema, options: ReadOptions) -> Iterator[list[str] | SourceTable]:
        """Read the single file or in-memory table `source` in `schema`, with the reader for its format."""
        format_ = options.detect_format(source)
        if not isinstance(source, Path) or format_ == "parquet" or (schema is FACTS and source.is_dir()):
            return read_columnar(source, schema, options, self.report)
        if format_ in rdf.FORMATS:
            return self._rdf_reader.read_facts(source, options, self.report)
        if format_ == "obo":
            self.source_types |= dict.fromkeys(OBO_HIERARCHIES, "hierarchy")
            return read_obo(source, options, self.report, self._labels["obo"])
        if format_ == "gmt" and schema is FACTS:
            return read_gmt(source, options, self.report)
        if format_ in ("sqlite", "workbook", "gmt"):
            raise UserError(
                f"{source} has the format {format_}, which is not supported for this input. Save it as CSV."
            )
        return read_delimited(source, schema, options, self.report)


def _is_table_path(path: Path) -> bool:
    """Return whether `path`, a member of a directory, is a table: a CSV, TSV or Parquet file, or a Parquet dataset."""
    return is_parquet_dataset(path) if path.is_dir() else get_format_suffix(path) in _DIRECTORY_TABLE_SUFFIXES


def _wrap_named_table(name: str, table: Any) -> InMemorySource:
    """Wrap the dict entry `table` as a source called `name`, raising `UserError` if it is not a table."""
    if not (hasattr(table, "columns") or (isinstance(table, list) and all(isinstance(row, Mapping) for row in table))):
        raise UserError(
            f"The table {name!r} must be a DataFrame, an Arrow table or a list of dicts, "
            f"but is of type {type(table).__name__}. "
            "Convert a dict of columns to a DataFrame first."
        )
    return InMemorySource(table, f"the table {name}", name)
