"""Infers the type of each relation and the value of each entity from the facts that were read."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.errors import UserError
from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.schema import VALUE_TYPES, RelationType
from abduce.graphstore.engine.sets import Keys, sort_unique, subsample_evenly
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.values import codes, inference
from abduce.graphstore.files.values.arrays import Mask, flag_members, match_cells, to_mask
from abduce.graphstore.files.values.literals import parse_literals
from abduce.graphstore.files.values.notation import ParsedColumn, count_values
from abduce.graphstore.files.values.numbers import parse_numbers, prefer_decimal_comma
from abduce.graphstore.files.values.timestamps import parse_dates
from abduce.graphstore.names.terms import is_hierarchy
from abduce.graphstore.names.vocabulary import Names
from abduce.graphstore.store.column_format import ColumnFormat
from abduce.graphstore.store.graph_data import HEAD, RELATION, TAIL
from abduce.graphstore.store.snapshot import Snapshot

_MAX_NAMES_IN_NOTE = 8
_VALUE_SAMPLE_SIZE = 500


def resolve_declared_types(relations: Names, types_by_name: Mapping[str, str]) -> dict[int, str]:
    """Return `types_by_name` by relation key. A name is an id or a label, and can match several `relations`."""
    types: dict[int, str] = {}
    for name, type_ in types_by_name.items():
        if not (keys := relations.find_matching_keys(name)):
            suggestions = ", ".join(repr(relations.ids[key]) for key in relations.search(name, 3))
            raise UserError(
                f"There is no relation {name!r} to read as {type_}." + f" Try {suggestions}." * bool(suggestions)
            )
        types |= dict.fromkeys(keys, type_)
    return types


def infer_types_and_values(
    entity_ids: list[str],
    relations: Names,
    facts: Keys,
    declared_types: Mapping[int, str],
    options: ReadOptions,
    report: IngestReport,
    *,
    is_rdf: bool,
) -> tuple[list[RelationType], Floats]:
    """Return the type of each relation, inferred unless it is in `declared_types`, and the values of the entities.

    The values have a row of numbers and a row of dates, with NaN for no value. They have no columns if no relation has
    a value type.
    """
    types: list[RelationType] = []
    values = np.full((2, len(entity_ids)), np.nan)
    names_by_inferred_type = {type_: list[str]() for type_ in (*VALUE_TYPES, "hierarchy")}
    options = prefer_decimal_comma(options) if report.prefers_decimal_comma else options
    parser = _TailParser(entity_ids, facts, options, report, is_rdf=is_rdf)
    tail_relations, tails = np.divmod(
        sort_unique(facts[:, RELATION].astype(np.int64) * len(entity_ids) + facts[:, TAIL]), len(entity_ids)
    )
    for key, tail_keys in enumerate(np.split(tails, np.flatnonzero(np.diff(tail_relations)) + 1)):
        name, declared_type = relations.labels[key], declared_types.get(key)
        type_: RelationType = "plain"
        if declared_type == "hierarchy" or (not declared_type and is_hierarchy(relations.ids[key])):
            type_ = "hierarchy"
        elif not declared_type or declared_type in VALUE_TYPES:
            type_, tail_values = parser.parse_tails(key, name, tail_keys, declared_type)
            has_value = ~np.isnan(tail_values)
            values[int(type_ == "date"), tail_keys[has_value]] = tail_values[has_value]
        types.append(type_)
        if not declared_type and type_ != "plain":
            names_by_inferred_type[type_].append(name)
    for inferred_type, names in names_by_inferred_type.items():
        if names:
            overflow = f" and {len(names) - _MAX_NAMES_IN_NOTE:,} more" * (len(names) > _MAX_NAMES_IN_NOTE)
            plural = "hierarchies" if inferred_type == "hierarchy" else f"{inferred_type}s"
            report.notes.append(
                f"Relations read as {plural}: {', '.join(sorted(names)[:_MAX_NAMES_IN_NOTE])}{overflow}."
            )
    return types, values[:, : 0 if set(types).isdisjoint(VALUE_TYPES) else None]


class _TailParser:
    """Finds the values of each relation's tails: typed literals if it has any, or else text."""

    def __init__(
        self, entity_ids: list[str], facts: Keys, options: ReadOptions, report: IngestReport, *, is_rdf: bool
    ) -> None:
        self._ids, self._facts = pa.array(entity_ids, pa.large_string()), facts
        self._options, self._report, self._is_rdf = options, report, is_rdf
        self._literal_values = parse_literals(self._ids)

    def parse_tails(
        self, relation: int, name: str, keys: Keys, declared_type: str | None
    ) -> tuple[RelationType, Floats]:
        """Return the type of `relation`, which is labeled `name`, and the value or NaN for each of its tails `keys`."""
        numbers, dates = self._literal_values[:, keys]
        if declared_type == "date" or (not declared_type and count_values(dates) > count_values(numbers)):
            if count_values(dates):
                return "date", dates
        elif count_values(numbers):
            is_whole = not ((numbers < 0) | (numbers % 1 > 0)).any()
            if declared_type or not (is_whole and codes.is_code_name(name, is_column=False)):
                return "number", numbers
        values = np.full(len(keys), np.nan)
        if self._is_rdf and not declared_type:
            return "plain", values
        is_present, parsed = ~self._is_missing[keys], None
        if declared_type:
            format_ = ColumnFormat(type="date" if declared_type == "date" else "number")
            parsed = inference.parse_values(
                name, self._take_ids(keys[is_present]), format_, self._options, self._report
            )
        elif 2 * self._may_have_value[keys[is_present]].sum() > is_present.sum():
            find_text_reason = partial(_find_text_reason, name, has_numeric_heads=self._has_numeric_heads[relation])
            cells = self._take_ids(keys[is_present])
            parsed = inference.infer_values(name, cells, self._options, self._report, find_text_reason)
        if not parsed:
            return "plain", values
        values[is_present] = parsed.values
        if parsed.format.type == "date":
            return "date", values
        return "number", np.where(inference.flag_missing_numbers(values, self._options), np.nan, values)

    def _take_ids(self, keys: Keys) -> pa.StringArray:
        return self._ids.take(keys).cast(pa.string())

    @cached_property
    def _is_missing(self) -> Mask:
        return inference.flag_missing_words(self._ids) | flag_members(self._ids, self._options.missing)

    @cached_property
    def _may_have_value(self) -> Mask:
        return inference.flag_possible_values(self._ids)

    @cached_property
    def _has_numeric_heads(self) -> Mask:
        """For each relation, whether most of its facts have a head whose id is a numeral."""
        is_numeric, relations = to_mask(pc.utf8_is_decimal(self._ids)), self._facts[:, RELATION]
        return 2 * np.bincount(relations, is_numeric[self._facts[:, HEAD]]) > np.bincount(relations)


def _find_text_reason(
    name: str, numerals: pa.StringArray, _parsed: ParsedColumn, *, has_numeric_heads: bool
) -> str | None:
    """Return why the tails `numerals` of `name` stay text, None if that needs no note, or "" if they are numbers."""
    if codes.is_code_name(name, is_column=False) and match_cells(numerals, codes.CODE).all():
        return None
    reason = codes.find_code_evidence(name, numerals)
    if not reason and not codes.is_measure_name(name):
        if has_numeric_heads and match_cells(numerals, r"\d+").all():
            return None
        reason = codes.find_fixed_width_evidence(numerals)
    return None if reason and has_numeric_heads else reason


def parse_new_values(
    snapshot: Snapshot,
    relation: int,
    tails: Collection[str],
    options: ReadOptions,
    stored_format: ColumnFormat | None = None,
) -> dict[str, float]:
    """Parse new `tails` of `relation`, omitting those that do not parse.

    Text is read in `stored_format`, or else in the notation of the relation's values in `snapshot`.
    """
    name, is_date = snapshot.terms.relation_ids[relation], snapshot.terms.relation_types[relation] == "date"
    cells = pa.array(list(tails), pa.string())
    values = parse_literals(cells)[int(is_date)]
    is_text = ~to_mask(pc.starts_with(cells, '"')) & ~flag_members(cells, options.missing)
    if is_text.any():
        format_, texts = stored_format or _recover_format(snapshot, relation), cells.filter(is_text)
        if is_date:  # this function adds no notes, so it does not guess at a new encoding
            format_ = format_.model_copy(update={"date_encoding": format_.date_encoding or "year"})
            parsed = parse_dates(name, texts, format_, options)
        else:
            if not format_.decimal_mark and match_cells(texts, "[^,]*").all():
                format_ = format_.model_copy(update={"decimal_mark": "."})
            parsed = parse_numbers(name, texts, format_, options, is_update=True)
        if parsed.problem:
            raise UserError(
                f"A value of {name} can be parsed in two ways: {parsed.problem}, "
                f"or use the form {'2024-03-31' if is_date else '1234' + (format_.decimal_mark or '.') + '5'}."
            )
        values[is_text] = parsed.values
    return {tail: value for tail, value in zip(tails, values.tolist(), strict=True) if not math.isnan(value)}


def _recover_format(snapshot: Snapshot, relation: int) -> ColumnFormat:
    """Return the format in which a sample of the tails of `relation` gives the values that `snapshot` has for them."""
    terms, edges = snapshot.terms, snapshot.edges
    is_date = terms.relation_types[relation] == "date"
    keys = subsample_evenly(edges.anchor[edges.edge_type == make_edge_type(relation, inverse=True)], _VALUE_SAMPLE_SIZE)
    keys = keys[~np.isnan(terms.values[int(is_date), keys])]
    cells = pa.array([terms.entity_ids[key] for key in keys.tolist()], pa.string())
    known_values, bare_format = terms.values[int(is_date), keys], ColumnFormat(type="date" if is_date else "number")
    field, choices = ("day_first", (True, False)) if is_date else ("decimal_mark", (".", ","))
    parse = parse_dates if is_date else parse_numbers
    results = [parse("", cells, bare_format.model_copy(update={field: choice}), ReadOptions()) for choice in choices]
    counts = [0 if result.problem else np.count_nonzero(result.values == known_values) for result in results]
    format_ = results[int(counts[1] > counts[0])].format
    return format_.model_copy(update={field: None}) if counts[0] == counts[1] else format_
