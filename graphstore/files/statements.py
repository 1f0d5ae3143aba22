"""The additions or the removals of an update, read from rows or files but not yet matched to the graph's names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from abduce.errors import UserError
from abduce.graphstore.files.inputs import to_sources
from abduce.graphstore.files.name_cleaning import clean_name
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.reader import SourceReader
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.conversion import ConvertedTables
from abduce.graphstore.files.tables.stored_tables import StoredTables
from abduce.graphstore.store.directory import GraphStore

_BLANK_NODE_ID = re.compile(r"_:b([0-9]+)")


@dataclass
class Statements:
    """The facts, labels and relation types of one side of an update, by name."""

    facts: list[list[str]] = field(default_factory=list)
    entity_labels: dict[str, str] = field(default_factory=dict)  # these and `relation_labels` replace the graph's
    relation_labels: dict[str, str] = field(default_factory=dict)
    fallback_labels: dict[str, str] = field(default_factory=dict)  # this and the next are used only for new ids
    fallback_relation_labels: dict[str, str] = field(default_factory=dict)
    source_types: Mapping[str, str] = field(default_factory=dict)  # by relation id, as declared by the source
    requested_types: Mapping[str, str] = field(default_factory=dict)  # by relation name, from the options
    tables: ConvertedTables | None = None  # whose facts have exact ids, and are not among `facts`
    is_rdf: bool = False  # whether all facts came from RDF
    options: ReadOptions = field(default_factory=ReadOptions)
    report: IngestReport = field(default_factory=IngestReport)

    @classmethod
    def from_rows(
        cls, rows: Iterable[Sequence[str]], labels: Mapping[str, str], relation_labels: Mapping[str, str]
    ) -> "Statements":
        """Build statements from (head, relation, tail) `rows` and labels by id, rejecting empty names."""
        facts = [list(map(clean_name, row)) for row in rows]
        cleaned_labels = [
            {clean_name(id_): clean_name(text) for id_, text in mapping.items()}
            for mapping in (labels, relation_labels)
        ]
        if invalid_row := next(
            (row for row in chain(facts, cleaned_labels[0].items(), cleaned_labels[1].items()) if not all(row)), None
        ):
            raise UserError(f"A name in {list(invalid_row)!r:.200} is empty.")
        return cls(facts, cleaned_labels[0], cleaned_labels[1])

    @classmethod
    def from_source(
        cls,
        source: Any,
        store: GraphStore,
        *,
        labels: Any = None,
        relation_labels: Any = None,
        label_columns: str | Sequence[str | int] = (),
        is_removal: bool = False,
        **options: Any,
    ) -> "Statements":
        """Read `source` as `ingest` does, but with the schema mapping of `store`. Blank nodes are new."""
        entities, relations, mapping = (
            store.vocabulary.entities,
            store.vocabulary.relations,
            store.manifest.schema_mapping,
        )
        user_options = ReadOptions.from_keywords(**options)
        read_options = user_options.model_copy(
            update={
                "decimal": user_options.decimal or mapping.decimal,
                "day_first": mapping.day_first if user_options.day_first is None else user_options.day_first,
                "missing": list(dict.fromkeys(mapping.missing + user_options.missing)),
            }
        )
        blank_numbers = (
            int(match[1]) for id_ in entities.ids if id_[:1] == "_" and (match := _BLANK_NODE_ID.fullmatch(id_))
        )
        reader = SourceReader(
            read_options,
            ReadOptions.from_keywords("label_columns", columns=label_columns).columns,
            StoredTables(store.snapshot, mapping),
            max(blank_numbers, default=0) + 1,
        )
        reader.register_sources(sources := to_sources(source, "the table"))
        facts = list(chain.from_iterable(map(reader.read_facts, sources)))
        if aliases := reader.report.aliases:
            facts = [[aliases.get(head, head), relation, aliases.get(tail, tail)] for head, relation, tail in facts]
        tables = reader.convert_tables()
        if is_removal and reader.has_blank_nodes:
            raise UserError(
                "The facts to remove have blank nodes, whose names are local to their file. "
                "Remove those facts with a TSV file, by the ids that `abduce export` shows."
            )
        names = set(chain(chain.from_iterable(facts), tables.facts.entity_ids, tables.facts.relation_labels))
        table_labels = [
            reader.read_mapping(table, names.union(existing.ids) if table is not None else (), "Labels")
            for table, existing in ((labels, entities), (relation_labels, relations))
        ]
        return cls(
            facts,
            reader.get_stated_labels("entity") | table_labels[0],
            reader.get_stated_labels("relation") | table_labels[1],
            reader.get_fallback_labels("entity"),
            reader.get_fallback_labels("relation"),
            reader.source_types,
            reader.requested_types if sources else {},
            tables if tables.catalog.texts else None,
            reader.is_all_rdf and bool(facts),
            read_options,
            reader.report,
        )
