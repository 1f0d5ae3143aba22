"""Converts mapped tables to facts: a row is an entity, a foreign key is a relation, and any other cell is a value."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from abduce.errors import UserError
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.catalog import TableCatalog
from abduce.graphstore.files.tables.naming import get_table_stem, is_ordinal_name, squeeze_name
from abduce.graphstore.files.tables.row_keys import build_default_labels, prepend_text
from abduce.graphstore.files.values.columns import encode_column
from abduce.graphstore.names.phrases import derive_row_noun, split_identifier
from abduce.graphstore.names.terms import ROW_OF
from abduce.graphstore.store.schema_mapping import ForeignKey, TableMapping

_KEY_SUFFIX = re.compile(r" (id|key|fk|ref|code|no)$", re.IGNORECASE)
_Indices = NDArray[np.integer]


@dataclass
class TableFacts:
    """The facts of tables, as indices into `entity_ids` and into the keys of `relation_labels`."""

    entity_ids: list[str] = field(default_factory=list)
    entity_labels: list[str] = field(default_factory=list)
    is_label_stated: NDArray[np.bool_] = field(default_factory=lambda: np.zeros(0, np.bool_))  # by a label column
    relation_labels: dict[str, str] = field(default_factory=dict)  # by id
    relation_types: dict[str, str] = field(default_factory=dict)  # by id
    triples: Keys = field(default_factory=lambda: np.zeros((0, 3), np.int32))
    rows: dict[str, Keys] = field(default_factory=dict)  # by table: the entity of each source row

    def list_facts(self) -> list[tuple[str, str, str]]:
        """Return the facts as ids."""
        ids, relation_ids = self.entity_ids, list(self.relation_labels)
        return [(ids[head], relation_ids[relation], ids[tail]) for head, relation, tail in self.triples.tolist()]


class TableConverter:
    """Converts the source tables of `catalog`, and stores the format of each column in its mapping."""

    def __init__(
        self,
        catalog: TableCatalog,
        requested_types: Mapping[str, Mapping[str, str]],
        options: ReadOptions,
        report: IngestReport,
    ) -> None:
        self._catalog, self._requested_types, self._options, self._report = catalog, requested_types, options, report
        self._facts, self._triples = TableFacts(), list[Keys]()
        # Blocks of entities, each with ids, labels, and whether these are stated. An id can occur in several blocks.
        self._blocks, self._entity_count = list[tuple[pa.Array, pa.Array, bool]](), 0

    def convert(self) -> TableFacts:
        """Return the facts of all source tables, and add a summary of each table to the report."""
        for name in self._catalog.texts:
            mapping = self._catalog.mappings[name]
            parts = self._add_junction(name, mapping) if mapping.is_junction else self._add_rows(name, mapping)
            column_names = self._catalog.texts[name].table.data.column_names
            if skipped_columns := [column for column in column_names if column in mapping.skipped_columns]:
                parts.append(f"skipped {', '.join(skipped_columns)}")
            self._report.source_summaries.append(f"Table {name}: {'; '.join(parts)}")
        facts = self._facts
        if not self._triples:
            return facts
        id_blocks, label_blocks, are_stated = zip(*self._blocks, strict=True)
        encoded_ids = pa.concat_arrays([ids.cast(pa.large_string()) for ids in id_blocks]).dictionary_encode()
        keys, is_stated = encoded_ids.indices.to_numpy(), np.repeat(are_stated, list(map(len, id_blocks)))
        label_indices = np.empty(len(encoded_ids.dictionary), np.int64)
        for indices in (np.flatnonzero(~is_stated), np.flatnonzero(is_stated)):  # a stated label wins
            label_indices[keys[indices]] = indices
        labels = pa.concat_arrays([labels.cast(pa.large_string()) for labels in label_blocks])
        facts.entity_ids, facts.entity_labels = (
            encoded_ids.dictionary.to_pylist(),
            labels.take(label_indices).to_pylist(),
        )
        facts.is_label_stated, facts.triples = is_stated[label_indices], np.concatenate(self._triples)
        facts.triples[:, ::2] = keys[facts.triples[:, ::2]]
        facts.rows = {name: keys[rows] for name, rows in facts.rows.items()}
        return facts

    def _add_rows(self, name: str, mapping: TableMapping) -> list[str]:
        """Add the facts of each row of the table `name`, and return the parts of its summary."""
        table, local_ids = self._catalog.texts[name].table, self._catalog.get_row_ids(name).local_ids
        labels, columns = build_default_labels(name, mapping.primary_key, local_ids), table.data.column_names
        if has_labels := not set(columns).isdisjoint(mapping.label_columns):
            parts = [self._catalog.get_column(name, column).fill_null("") for column in mapping.label_columns]
            names = pc.utf8_trim(pc.binary_join_element_wise(*parts, " "), " ")
            labels = pc.if_else(pc.equal(names, ""), labels, names)
        rows = self._add_entities(prepend_text(f"{name}:", local_ids), labels, is_stated=has_labels)
        self._facts.rows[name] = rows
        if len(rows):
            table_entity = self._add_entities(pa.array([name]), pa.array([name]))
            self._add_facts(ROW_OF, "row of", "plain", rows, table_entity.repeat(len(rows)))

        columns_by_role = {
            "key": mapping.primary_key or ["the row's number"],
            "named by": mapping.label_columns,
            "links": [],
        }
        for foreign_key in list_present_foreign_keys(mapping, columns):
            column_text, target_name = ",".join(foreign_key.columns), foreign_key.target_table
            label = _KEY_SUFFIX.sub("", split_identifier(foreign_key.columns[0]))
            is_descriptive = len(foreign_key.columns) == 1 and label.lower() != "id"
            references = self._resolve_references(name, foreign_key)
            self._add_facts(
                f"{name}.{column_text}",
                label if is_descriptive else derive_row_noun(target_name),
                "plain",
                rows[references.is_valid().to_numpy(zero_copy_only=False)],
                self._add_referenced_rows(target_name, references.drop_null()),
            )
            columns_by_role["links"].append(f"{column_text} → {target_name}")
        for column in list_value_columns(mapping, columns, self._requested_types[name]):
            if (type_ := self._add_values(name, mapping, column, rows)) != "plain":
                columns_by_role.setdefault(f"{type_}s", []).append(column)
        return [
            f"{len(table):,} rows",
            *(f"{role} {', '.join(names)}" for role, names in columns_by_role.items() if names),
        ]

    def _add_values(self, name: str, mapping: TableMapping, column: str, rows: Keys) -> str:
        """Add the facts that `column` of the table `name` gives for its `rows`, and return their relation's type."""
        table, relation_id = self._catalog.texts[name].table, f"{name}.{column}"
        encoded = encode_column(
            relation_id,
            table.data[column],
            is_untyped=column in table.untyped_columns,
            requested_type=self._requested_types[name].get(column),
            stored_format=mapping.formats.get(column),
            options=self._options,
            report=self._report,
            prefers_decimal_comma=table.prefers_decimal_comma,
            is_mixed=column in table.untyped_columns and not table.is_text_file,
        )
        if not encoded.format:
            return "plain"
        mapping.formats[column] = encoded.format
        type_ = "plain" if encoded.format.type == "text" else encoded.format.type
        literals = self._add_entities(encoded.ids, encoded.labels)
        label = split_identifier(column) + (f" in {encoded.format.unit}" if encoded.format.unit else "")
        self._add_facts(relation_id, label, type_, rows[encoded.row_indices], literals[encoded.literal_indices])
        return type_

    def _add_junction(self, name: str, mapping: TableMapping) -> list[str]:
        """Add a fact for each row of the junction table `name`, and return the parts of its summary."""
        table, (first, second) = self._catalog.texts[name].table, mapping.foreign_keys
        if absent_columns := sorted({*first.columns, *second.columns} - {*table.data.column_names}):
            raise UserError(f"{name} is stored as links, not rows, so its source needs the column {absent_columns[0]}.")
        heads, tails = (self._resolve_references(name, foreign_key) for foreign_key in (first, second))
        is_complete = pc.and_(heads.is_valid(), tails.is_valid())
        is_named_for_both = first.target_table != second.target_table and all(
            get_table_stem(key.target_table).removesuffix("y") in squeeze_name(name) for key in (first, second)
        )
        self._add_facts(
            name,
            derive_row_noun(second.target_table) if is_named_for_both else split_identifier(name),
            "plain",
            self._add_referenced_rows(first.target_table, heads.filter(is_complete)),
            self._add_referenced_rows(second.target_table, tails.filter(is_complete)),
        )
        return [f"{len(table):,} links from {first.target_table} to {second.target_table}"]

    def _resolve_references(self, name: str, foreign_key: ForeignKey) -> pa.Array:
        """Return the local id to which `foreign_key` refers in each row of the table `name`, and note dangling ones."""
        local_ids, dangling_count = self._catalog.resolve_references(name, foreign_key)
        if dangling_count:
            self._report.notes.append(
                f"References in {name}.{','.join(foreign_key.columns)} to rows that {foreign_key.target_table} lacks: "
                f"{dangling_count:,}. They are kept, and such a row has no values."
            )
        return local_ids

    def _add_referenced_rows(self, table_name: str, local_ids: pa.Array) -> Keys:
        """Add the rows of `table_name` that have `local_ids`, and return the entity for each element."""
        encoded, primary_key = local_ids.dictionary_encode(), self._catalog.mappings[table_name].primary_key
        labels = build_default_labels(table_name, primary_key, encoded.dictionary)
        rows = self._add_entities(prepend_text(f"{table_name}:", encoded.dictionary), labels)
        return np.asarray(rows[encoded.indices.to_numpy()])

    def _add_entities(self, ids: pa.Array, labels: pa.Array, *, is_stated: bool = False) -> Keys:
        """Add a block of entities, and return their provisional indices."""
        self._blocks.append((ids, labels, is_stated))
        self._entity_count += len(ids)
        return np.arange(self._entity_count - len(ids), self._entity_count, dtype=np.int32)

    def _add_facts(self, relation_id: str, label: str, type_: str, heads: _Indices, tails: _Indices) -> None:
        """Add the facts of `relation_id` from `heads` to `tails`. A relation with no facts is not created."""
        if len(heads):
            facts = self._facts
            facts.relation_labels[relation_id], facts.relation_types[relation_id] = label, type_
            relations = np.full(len(heads), list(facts.relation_labels).index(relation_id))
            self._triples.append(np.column_stack([heads, relations, tails]).astype(np.int32))


def list_present_foreign_keys(mapping: TableMapping, columns: list[str]) -> list[ForeignKey]:
    """Return the foreign keys of `mapping` that a source with `columns` sets."""
    return [
        foreign_key
        for foreign_key in mapping.foreign_keys
        if not set(foreign_key.columns).isdisjoint(columns)
        and set(foreign_key.columns).isdisjoint(mapping.skipped_columns)
    ]


def list_value_columns(mapping: TableMapping, columns: list[str], requested_types: Mapping[str, str]) -> list[str]:
    """Return those of `columns` whose cells become values.

    A column that alone is the key or the label does not, unless it holds times or the user gave it a type.
    """
    linked_columns = [foreign_key.columns[0] for foreign_key in mapping.foreign_keys if len(foreign_key.columns) == 1]
    return [
        column
        for column in columns
        if column not in (*mapping.skipped_columns, *linked_columns)
        and (
            [column] not in (mapping.primary_key, mapping.label_columns)
            or column in (*mapping.formats, *requested_types)
            or is_ordinal_name(column)
        )
    ]
