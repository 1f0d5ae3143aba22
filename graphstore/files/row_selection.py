"""Extracts facts or labels from rows: selects the relevant columns, and skips rows that assert nothing."""

import re
from collections import Counter
from collections.abc import Sequence

from abduce.graphstore.files.column_roles import FACTS, LABELS, NEO4J_ID, PAIRS
from abduce.graphstore.files.labels import split_language_tag
from abduce.graphstore.files.layout import Layout
from abduce.graphstore.files.name_cleaning import clean_name
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport

_NEGATION_HEADING = re.compile(r"(is[ _]?)?(negated|negation|negative)|not|qualifiers?", re.IGNORECASE)
_NEGATION_VALUES = {"true", "t", "yes", "y", "1", "1.0", "not"}
LABEL_RELATIONS = {"label", "rdfs:label", "<rdfs:label>", "skos:prefLabel", "<skos:prefLabel>"}
_EMPTY_REASON = "the columns that were read are all empty"
_NEGATED_REASON = "they are negated, and a graph holds only what is so"


class RowSelector:
    """Selects the cells of `layout` from each row of `source`."""

    def __init__(self, layout: Layout, options: ReadOptions, report: IngestReport, source: str) -> None:
        self._options, self._report, self._source = options, report, source
        schema, header, self.role_columns = layout.schema, layout.header, layout.role_columns
        id_spaces = (
            [match[2] if (match := NEO4J_ID.fullmatch(header[index])) else None for index in self.role_columns]
            if header
            else []
        )
        self._id_prefixes = [(role, f"{id_space}:") for role, id_space in enumerate(id_spaces) if id_space]
        other_columns = [index for index in range(layout.column_count) if index not in self.role_columns]
        # With no header, as in GAF, any other column can hold the word NOT.
        self._negation_columns = (
            [index for index in other_columns if not header or _NEGATION_HEADING.fullmatch(header[index])]
            if schema is not LABELS
            else []
        )
        self._negation_values = _NEGATION_VALUES if header else {"not"}
        # GAF's qualifier, such as NOT|enables, can itself be selected as the relation.
        self._has_qualified_relations = bool(
            schema is FACTS
            and other_columns
            and (not header or _NEGATION_HEADING.fullmatch(header[self.role_columns[1]]))
        )
        is_kgtk = schema is LABELS and [cell for cell in header if cell != "id"][:3] == ["node1", "label", "node2"]
        self._kgtk_property_columns = [header.index("label")] if is_kgtk else []
        self.required_columns = sorted({*self.role_columns, *self._negation_columns, *self._kgtk_property_columns})
        self._relation = clean_name(options.relation or "") if schema is PAIRS else ""
        self._has_labels = schema is FACTS and source not in report.verbatim_sources
        self._skipped_counts = Counter[str]()
        if schema is FACTS and not options.columns and not schema.is_header(header):
            report.headerless_sources.append(source)

    def select_cells(self, cells: Sequence[str]) -> list[str] | None:
        """Return the fact or the id and label in `cells`, with "" for a missing cell; None if the row is skipped.

        Only the cells at `required_columns` are read.
        """
        selected = [cells[index] if index < len(cells) else "" for index in self.role_columns]
        for index in self._negation_columns:
            if index < len(cells) and cells[index].partition("|")[0].lower() in self._negation_values:
                return self._skip_row(_NEGATED_REASON)
        if self._has_qualified_relations and selected[1].partition("|")[0] == "NOT":
            return self._skip_row(_NEGATED_REASON)
        if "" in selected:
            return selected if any(selected) else self._skip_row(_EMPTY_REASON)
        if self._kgtk_property_columns and cells[self._kgtk_property_columns[0]] != "label":
            return self._skip_row("they give something other than a label")
        for role, prefix in self._id_prefixes:
            selected[role] = prefix + selected[role]
        if self._has_labels and selected[1] in LABEL_RELATIONS and (label := split_language_tag(selected[2]))[1]:
            self._report.labels.add_candidate(selected[0], *label, self._options.language)
            return self._skip_row("they were read as labels")
        return [selected[0], self._relation, selected[1]] if self._relation else selected

    def _skip_row(self, reason: str) -> list[str] | None:
        """Count a row as skipped for `reason`, and return None."""
        self._skipped_counts[reason] += 1
        return None

    def report_skipped_rows(self) -> None:
        """Add a note to the report for each reason for which rows were skipped."""
        for reason, count in self._skipped_counts.items():
            self._report.notes.append(f"Rows of {self._source} skipped because {reason}: {count:,}.")
