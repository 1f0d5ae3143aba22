"""Exports a graph as TSV files that `ingest` reads back unchanged."""

import re
from collections.abc import Sequence
from itertools import chain, compress, islice
from pathlib import Path

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.engine.splits import SPLITS
from abduce.graphstore.files.column_roles import FACTS, LABELS, RowSchema
from abduce.graphstore.files.dialects import unquote_cells
from abduce.graphstore.files.labels import split_language_tag
from abduce.graphstore.files.layout import COMMENT_PREFIXES, SAMPLE_ROW_COUNT, TextSample, detect_layout
from abduce.graphstore.files.name_cleaning import normalize_unicode
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.row_selection import LABEL_RELATIONS
from abduce.graphstore.files.sanity_checks import has_tails_as_relations
from abduce.graphstore.store.atomic_write import create_directory_atomically
from abduce.graphstore.store.graph_data import SPLIT, GraphData, flag_isolated_facts
from abduce.schema.csv_escaping import ESCAPE_NOTICE, escape_cell, escape_formula

EXPORTED_FILES = (*(f"{split}.tsv" for split in SPLITS), "labels.tsv", "relation_labels.tsv", "relation_types.tsv")

_STRIPPED_PUNCTUATION = re.compile(r"""^'.*'$|(^|[\s>"]|"@\w\w)\.$""")  # enclosing single quotes, or a final dot


def export_graph(graph_data: GraphData, output_directory: Path, *, replace: bool = False) -> None:
    """Write the splits, labels and relation types of `graph_data` to `output_directory`, atomically."""
    entities, relations = (np.array(ids, object) for ids in (graph_data.entity_ids, graph_data.relation_ids))
    is_isolated, (has_facts, is_used) = flag_isolated_facts(graph_data.facts), graph_data.compute_usage_masks()
    may_need_escaping = any(map(_needs_escaping, (*entities, *relations))) or not LABEL_RELATIONS.isdisjoint(relations)
    seems_misordered = has_tails_as_relations(graph_data.entity_ids, graph_data.relation_ids, graph_data.facts)
    with create_directory_atomically(output_directory, replace=replace, replaceable_names=EXPORTED_FILES) as directory:
        for split_index, split in enumerate(SPLITS):
            is_in_split = graph_data.facts[:, SPLIT] == split_index
            heads, relation_keys, tails, _ = graph_data.facts[is_in_split].T
            rows = list(zip(entities[heads], relations[relation_keys], entities[tails], strict=True))
            write_rows(
                directory / f"{split}.tsv",
                FACTS,
                rows,
                needs_header=seems_misordered or bool(is_isolated[is_in_split][:1].any()),
                may_need_escaping=may_need_escaping,
            )
        for name, ids, texts, is_exported in (
            ("labels", entities, graph_data.entity_labels, has_facts),
            ("relation_labels", relations, graph_data.relation_labels, is_used),
            ("relation_types", relations, graph_data.relation_types, is_used),
        ):
            write_rows(directory / f"{name}.tsv", LABELS, list(compress(zip(ids, texts, strict=True), is_exported)))


def _needs_row_escaping(row: Sequence[str], schema: RowSchema) -> bool:
    """Return whether `row` has a cell that needs escaping, or a label that would be read as language-tagged."""
    is_tagged_label = (schema is LABELS or row[1] in LABEL_RELATIONS) and bool(split_language_tag(row[-1])[1])
    return is_tagged_label or any(map(_needs_escaping, row))


def _needs_escaping(name: str) -> bool:
    """Return whether a spreadsheet would evaluate `name` as a formula, or `ingest` would alter it."""
    return escape_formula(name) != name or normalize_unicode(name) != name or bool(_STRIPPED_PUNCTUATION.search(name))


def write_rows(
    path: Path,
    schema: RowSchema,
    rows: Sequence[tuple[str, ...]],
    *,
    needs_header: bool = False,
    may_need_escaping: bool = True,
) -> None:
    """Write `rows` to `path` as TSV, with a header, quotes or escapes only where they prevent misreading.

    `needs_header` forces a header. `may_need_escaping=False` skips the scan for cells that need escaping.
    """
    starts_as_comment = bool(rows) and rows[0][0].startswith(COMMENT_PREFIXES)
    is_escaped = starts_as_comment or (may_need_escaping and any(_needs_row_escaping(row, schema) for row in rows))
    preamble = [ESCAPE_NOTICE + "\n"] * is_escaped
    lines = (_format_line(tuple(map(escape_cell, row)) if is_escaped else row) for row in rows)
    sample = list(islice(lines, SAMPLE_ROW_COUNT))
    if needs_header or not _is_readable_without_header(path, preamble + sample, schema):
        header = schema.roles
        while header in rows:  # a row that equals the header would be skipped
            header = (*header[:-1], header[-1] + "_")
        preamble.append(_format_line(header))
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(chain(preamble, sample, lines))


def _format_line(row: Sequence[str]) -> str:
    """Return `row` as a line of TSV, with its cells quoted if `ingest` would otherwise remove quotes from them."""
    line = "\t".join(row)
    if '"' in line and unquote_cells(row) != list(row):
        line = "\t".join('"' + cell.replace('"', '""') + '"' for cell in row)
    return line + "\n"


def _is_readable_without_header(path: Path, lines: Sequence[str], schema: RowSchema) -> bool:
    """Return whether `ingest` reads each row of a file at `path` that starts with `lines` as a row of `schema`."""
    try:
        layout = detect_layout(TextSample(path, iter(lines)), schema, ReadOptions(format="tsv"))
    except UserError:
        return False
    return layout.row_kind == "facts" and not layout.header and not layout.notes
