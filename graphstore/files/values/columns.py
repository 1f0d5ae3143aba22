"""Encodes a table's column as literals. Typed cells keep their type, and the type of text is inferred once."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from abduce.errors import UserError
from abduce.graphstore.files.name_cleaning import clean_column
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.values import arrow_types, codes, inference, lists, literals, number_checks
from abduce.graphstore.files.values.arrays import Mask, filter_cells, flag_members, match_cells, replace_cells, to_mask
from abduce.graphstore.files.values.arrow_types import to_text
from abduce.graphstore.files.values.literals import Literals, text_literal, value_literal
from abduce.graphstore.files.values.notation import ParsedColumn
from abduce.graphstore.files.values.numbers import (
    MISSING_WORDS,
    PLAIN_NUMBER,
    parse_plain_numbers,
    prefer_decimal_comma,
    remove_decimal_points,
)
from abduce.graphstore.files.values.texts import describe_case_variants, normalize_texts
from abduce.graphstore.language.ranges import format_number, get_adjacent_float
from abduce.graphstore.store.column_format import ColumnFormat, ListSeparator
from abduce.option_names import format_option

__all__ = ["MISSING_WORDS", "EncodedColumn", "encode_column", "text_literal", "to_text", "value_literal"]

_NULL_WORDS = ("NULL", "\\N", "#N/A")  # as programs write a null in an untyped column of any type
_NOT_AVAILABLE_WORDS = ("NA", "N/A", "NaN", "nan", "NaT")
_TEXT_FORMAT = ColumnFormat(type="text")
_FORMAT_BY_REQUESTED_TYPE = {
    "number": ColumnFormat(type="number"),
    "date": ColumnFormat(type="date"),
    **dict.fromkeys(("text", "plain", "hierarchy"), _TEXT_FORMAT),
}


class EncodedColumn(NamedTuple):
    """The facts of one column, as pairs of a row and a literal."""

    format: ColumnFormat | None  # None if the column has no value, or if its type is unsupported
    row_indices: NDArray[np.integer]  # one for each fact: a list cell gives several, and a missing cell none
    literal_indices: NDArray[np.integer]  # into `ids` and `labels`
    ids: pa.StringArray  # every one is used, and they may repeat
    labels: pa.StringArray


class _Cells(NamedTuple):
    """A dictionary-encoded column without its missing cells."""

    distinct: pa.Array
    row_indices: NDArray[np.integer]
    cell_indices: NDArray[np.integer]  # into `distinct`, for each of `row_indices`

    @classmethod
    def from_array(cls, array: pa.Array, row_indices: NDArray[np.integer], *, is_clean: bool = False) -> "_Cells":
        """Encode `array`, whose items belong to `row_indices`, and clean its strings unless `is_clean`."""
        if array.null_count:
            array, row_indices = array.drop_null(), row_indices[to_mask(array.is_valid())]
        encoded = array.dictionary_encode()
        distinct = encoded.dictionary
        if arrow_types.is_string_type(array.type) and not is_clean:
            distinct = clean_column(distinct)
        return cls(distinct, row_indices, np.asarray(encoded.indices))

    def select(self, is_kept: Mask) -> "_Cells":
        """Return the cells whose item of `distinct` is flagged in `is_kept`."""
        if is_kept.all():
            return self
        is_cell_kept = is_kept[self.cell_indices]
        new_indices = (np.cumsum(is_kept) - 1)[self.cell_indices[is_cell_kept]]
        return _Cells(self.distinct.filter(is_kept), self.row_indices[is_cell_kept], new_indices)


def encode_column(
    name: str,
    column: pa.ChunkedArray,
    *,
    is_untyped: bool,
    requested_type: str | None,
    stored_format: ColumnFormat | None,
    options: ReadOptions,
    report: IngestReport,
    prefers_decimal_comma: bool = False,
    is_mixed: bool = False,
) -> EncodedColumn:
    """Encode `column` as the literals of the relation `name`, which has the form "table.column".

    `stored_format` is the result of an earlier call for the same column. Its type and settled fields are kept.
    `prefers_decimal_comma` says that the source is of a kind in which 1.490 often means 1490. `is_mixed` says
    that the source had typed cells among the text, so that 1.125 is a fraction under any decimal mark.
    """
    options = prefer_decimal_comma(options) if prefers_decimal_comma else options
    known_format = stored_format or _FORMAT_BY_REQUESTED_TYPE.get(requested_type or "")
    encoder = _ColumnEncoder(name, known_format, options, report, is_untyped, is_mixed, stored_format is not None)
    cells, separator = encoder.read_cells(column, is_list=requested_type == "list")
    if not len(cells.distinct):
        no_texts = pa.array([], pa.string())
        return EncodedColumn(stored_format, cells.row_indices, cells.cell_indices, no_texts, no_texts)
    format_, (ids, labels) = encoder.build_literals(cells)
    has_literal = to_mask(ids.is_valid())
    _, row_indices, literal_indices = cells.select(has_literal)
    ids, labels = filter_cells(ids, has_literal), filter_cells(labels, has_literal)
    if separator and len(ids):
        format_ = format_.model_copy(update={"list_separator": separator})
        # A member can repeat within a cell, perhaps in another spelling.
        pairs = row_indices.astype(np.int64) * len(ids) + np.asarray(ids.dictionary_encode().indices)[literal_indices]
        first_indices = np.unique(pairs, return_index=True)[1]
        used, literal_indices = np.unique(literal_indices[first_indices], return_inverse=True)
        row_indices, ids, labels = row_indices[first_indices], ids.take(used), labels.take(used)
    return EncodedColumn(format_ if len(ids) else stored_format, row_indices, literal_indices, ids, labels)


@dataclass
class _ColumnEncoder:
    """The steps of `encode_column` for one column."""

    name: str
    known_format: ColumnFormat | None  # stored or requested; None if the type has to be inferred
    options: ReadOptions
    report: IngestReport
    is_untyped: bool
    is_mixed: bool
    is_update: bool
    has_missing_text: bool = False  # whether a string was dropped as blank or missing

    def read_cells(self, column: pa.ChunkedArray, *, is_list: bool) -> tuple[_Cells, ListSeparator | None]:
        """Return the cells of `column` that have a value, or their members, and the separator if they are lists."""
        array = arrow_types.decode_array(column)
        row_indices: NDArray[np.integer] = np.arange(len(column))
        separator = self.known_format.list_separator if self.known_format else None
        if is_nested := arrow_types.is_list_type(array.type):
            array, row_indices = _flatten_lists(array, row_indices)
        if self.known_format and self.known_format.type == "text" and arrow_types.is_binary_type(array.type):
            array = arrow_types.format_cells(array)
        if arrow_types.is_binary_type(array.type) or not arrow_types.has_text_form(array.type):
            if array.null_count < len(array):
                self.report.notes.append(f"{self.name} was skipped, since its type is unsupported: {column.type}.")
            array, row_indices = pa.array([], pa.string()), row_indices[:0]
        cells = self._drop_missing(_Cells.from_array(array, row_indices, is_clean=self.is_untyped))
        if is_nested:
            return cells, separator or "json"
        if not arrow_types.is_string_type(array.type):
            return cells, separator
        if is_list:
            separator = separator or lists.select_separator(cells.distinct)
        elif not self.is_update and self.known_format != _TEXT_FORMAT:
            separator = lists.detect_separator(self.name, cells.distinct, self.report)
        if not separator:
            return cells, None
        if separator == "json":
            cells = cells.select(~inference.flag_missing_words(cells.distinct))
        members, self.is_untyped = lists.split_cells(cells.distinct, separator)
        members, row_indices = _flatten_lists(members.take(cells.cell_indices), cells.row_indices)
        self.has_missing_text = False
        return self._drop_missing(_Cells.from_array(members, row_indices)), separator

    def build_literals(self, cells: _Cells) -> tuple[ColumnFormat, Literals]:
        """Return the column's format, and the literal of each distinct cell."""
        distinct, known_type = cells.distinct, self.known_format.type if self.known_format else None
        if known_type == "number" and pa.types.is_boolean(distinct.type):
            distinct = distinct.cast(pa.int8())
        if known_type in (None, "number") and arrow_types.is_number_type(distinct.type):
            parsed = self._convert_numbers(distinct)
        elif known_type in (None, "number") and pa.types.is_duration(distinct.type):
            parsed = self._convert_durations(distinct)
        elif known_type in (None, "date") and arrow_types.is_date_type(distinct.type):
            parsed = ParsedColumn(self.known_format or ColumnFormat(type="date"), arrow_types.to_dates(distinct))
            if (zone := getattr(distinct.type, "tz", None)) not in (None, "UTC", "+00:00"):
                self.report.notes.append(f"Times of {self.name} were converted from {zone} to UTC.")
        else:
            return self._build_literals_from_text(cells)
        return parsed.format, self._build_value_literals(parsed, np.bincount(cells.cell_indices))

    def _drop_missing(self, cells: _Cells) -> _Cells:
        """Drop the `cells` that are blank, not finite, or listed in the option `missing`."""
        distinct, missing = cells.distinct, self.options.missing
        if arrow_types.is_string_type(distinct.type):
            is_missing = flag_members(distinct, ["", *missing, *(_NULL_WORDS if self.is_untyped else ())])
            if missing and self.is_untyped:
                is_missing = is_missing | inference.flag_missing_numbers(parse_plain_numbers(distinct), self.options)
            self.has_missing_text = bool(is_missing.any())
        elif arrow_types.is_number_type(distinct.type):
            numbers = arrow_types.to_numbers(distinct)
            is_missing = np.isnan(numbers) | inference.flag_missing_numbers(numbers, self.options)
        else:
            is_missing = np.zeros(len(distinct), np.bool_)
            if arrow_types.is_date_type(distinct.type):  # databases write "infinity" as a year far past 9999
                is_missing |= np.isnan(arrow_types.to_dates(distinct))
            if missing:
                is_missing |= flag_members(arrow_types.format_cells(distinct), missing)
        return cells.select(~is_missing)

    def _convert_numbers(self, distinct: pa.Array) -> ParsedColumn:
        """Convert typed numbers. Fractions settle the decimal mark for an update that gives the column as text."""
        format_, values = self.known_format or ColumnFormat(type="number"), arrow_types.to_numbers(distinct)
        if not format_.decimal_mark and (values != np.floor(values)).any():
            format_ = format_.model_copy(update={"decimal_mark": self.options.decimal or "."})
        return ParsedColumn(
            format_, values, None if pa.types.is_floating(distinct.type) else arrow_types.format_cells(distinct)
        )

    def _convert_durations(self, distinct: pa.Array) -> ParsedColumn:
        """Convert durations to numbers of the stored unit, or of one that suits them."""
        format_ = self.known_format or ColumnFormat(type="number")
        if not (unit := format_.unit):
            if self.is_update:
                raise UserError(
                    f"{self.name} has durations, but the graph has it as numbers of no known unit. "
                    "Convert the durations to such numbers, or ingest the table again."
                )
            unit = arrow_types.select_duration_unit(distinct)
            self.report.notes.append(f"The durations of {self.name} are stored as numbers of {unit}.")
        return ParsedColumn(format_.model_copy(update={"unit": unit}), arrow_types.to_durations(distinct, unit))

    def _build_literals_from_text(self, cells: _Cells) -> tuple[ColumnFormat, Literals]:
        """Do the work of `build_literals` for strings, and for cells that are not of the column's known type."""
        texts, format_ = arrow_types.format_cells(cells.distinct), self.known_format
        is_present = ~inference.flag_missing_words(texts)
        present, parsed = filter_cells(texts, is_present), None
        numerals = (
            remove_decimal_points(present) if self.is_mixed and not (format_ and format_.type == "date") else present
        )
        if format_ and format_.type != "text":
            parsed = inference.parse_values(
                self.name, numerals, format_, self.options, self.report, is_update=self.is_update
            )
        elif not format_ and self.is_untyped and not len(present) and flag_members(texts, _NOT_AVAILABLE_WORDS).all():
            option = format_option("types", {self.name: "text"})
            self.report.notes.append(f"{self.name} has only {texts[0]}, so it has no facts. Pass {option} to keep it.")
            return _TEXT_FORMAT, literals.build_text_literals(pa.nulls(len(texts), pa.string()))
        elif not format_ and arrow_types.is_string_type(cells.distinct.type):
            has_gaps = self.has_missing_text or not is_present.all()
            find_text_reason = partial(self._find_text_reason, has_gaps=has_gaps)
            parsed = inference.infer_values(self.name, numerals, self.options, self.report, find_text_reason)
        if not parsed:
            texts, format_ = normalize_texts(texts, format_ or _TEXT_FORMAT, is_untyped=self.is_untyped)
            if self.is_untyped and not self.known_format and flag_members(texts, ["NA"]).any():
                option = format_option("missing", "NA")
                self.report.notes.append(f"{self.name} has the text NA. If it is a missing value, pass {option}.")
            self.report.notes += [] if self.known_format else describe_case_variants(self.name, texts)
            return format_, literals.build_text_literals(texts)
        is_unparsed = np.isnan(parsed.values)
        if parsed.numerals is not None:
            parsed.values[inference.flag_missing_numbers(parsed.values, self.options)] = np.nan
            self.report.notes += number_checks.describe_merged_spellings(self.name, parsed.numerals) * (not format_)
        value_literals = self._build_value_literals(parsed, np.bincount(cells.cell_indices)[is_present])
        if is_unparsed.any():  # such a cell stays text, so that it can still be named
            text_literals = literals.build_text_literals(pc.if_else(is_unparsed, present, None))
            value_literals = Literals(*map(pc.coalesce, value_literals, text_literals))
        if not is_present.all():
            positions = pa.array(np.cumsum(is_present) - 1, mask=~is_present)
            value_literals = Literals(*(texts.take(positions) for texts in value_literals))
        return parsed.format, value_literals

    def _find_text_reason(self, numerals: pa.StringArray, parsed: ParsedColumn, *, has_gaps: bool) -> str | None:
        """Return why the strings `numerals` stay text, None if that needs no note, or "" if they are numbers."""
        column_name = self.name.partition(".")[2]
        is_code = codes.is_code_name(column_name, is_column=True) and match_cells(numerals, codes.CODE).all()
        if is_code and (len(numerals) < len(parsed.values) or codes.split_words(column_name).endswith(" id")):
            return None
        evidence = codes.find_code_evidence(column_name, numerals)
        evidence = evidence or ("its name says that it holds codes" if is_code else "")
        if self.is_untyped or not match_cells(numerals, PLAIN_NUMBER).all():
            return evidence
        if evidence:
            return None
        # Gaps that are written as text explain why a source could not give a column of numbers its type.
        is_lossless = len(np.unique(parsed.values)) == len(numerals.unique()) and not np.isnan(parsed.values).any()
        return "" if has_gaps and is_lossless else "its source has it as text"

    def _build_value_literals(self, parsed: ParsedColumn, counts: NDArray[np.integer]) -> Literals:
        """Return the literals for the values of `parsed`, which occur `counts` times, and add notes on numbers."""
        values, notes = parsed.values, self.report.notes
        if parsed.format.type == "date":
            return literals.build_value_literals(literals.format_dates(values), is_date=True)
        texts, signs = literals.format_numbers(values), parsed.bound_signs
        if parsed.numerals is not None:
            numerals = parsed.numerals if signs is None else pc.if_else(signs == 0, parsed.numerals, None)
            float_texts, texts = texts, literals.restore_digits(texts, numerals)
            notes += number_checks.describe_lost_digits(self.name, texts, float_texts)
        notes += number_checks.describe_sentinels(self.name, values, counts)
        if not self.known_format and not parsed.format.unit:
            notes += number_checks.describe_encoded_dates(self.name, values)
        ids, labels = literals.build_value_literals(texts, is_date=False)
        if signs is not None:
            labels = replace_cells(labels, signs > 0, partial(_format_bound_label, ">", -np.inf), values)
            labels = replace_cells(labels, signs < 0, partial(_format_bound_label, "<", np.inf), values)
        return Literals(ids, labels)


def _format_bound_label(operator: str, direction: float, value: float) -> str:
    """Return a label such as ">200" for `value`, whose bound is the adjacent float toward `direction`."""
    return operator + format_number(get_adjacent_float(value, direction))


def _flatten_lists(array: pa.Array, row_indices: NDArray[np.integer]) -> tuple[pa.Array, NDArray[np.integer]]:
    """Return the members of the lists `array`, at any depth, and for each its list's item of `row_indices`."""
    while arrow_types.is_list_type(array.type):
        row_indices = np.repeat(row_indices, np.asarray(pc.list_value_length(array).fill_null(0)))
        array = arrow_types.decode_array(array.flatten())
    return array, row_indices
