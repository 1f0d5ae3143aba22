"""Infers whether text cells are numbers or dates, or parses them as a given type, and reports the outcome."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from abduce.errors import UserError
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.values.arrays import (
    Mask,
    filter_cells,
    flag_members,
    get_first_cell,
    match_cells,
    sample_cells,
)
from abduce.graphstore.files.values.codes import find_date_code_evidence
from abduce.graphstore.files.values.notation import ParsedColumn, count_values, is_sufficient
from abduce.graphstore.files.values.numbers import MISSING_WORDS, has_number_lists, parse_numbers, parse_plain_number
from abduce.graphstore.files.values.timestamps import DATE_LIKE, parse_dates
from abduce.graphstore.store.column_format import ColumnFormat
from abduce.option_names import format_option

_SAMPLE_SIZE = 200
# Every number and date matches this, and most other text does not.
_MAY_HAVE_VALUE = (
    r"(?:[^A-Za-z]*[^ -~][^A-Za-z]*|[^\dA-Za-z]*(?:[A-Z]{0,2}\$|[A-Z]{3}|kr|Rs)?[^\dA-Za-z]*\d.*"
    r"|[A-Za-z]{3,9}[-/., ].*\d.*)"
)


def flag_missing_words(cells: pa.StringArray) -> Mask:
    """Flag the `cells` that stand for a missing value in a column of numbers or dates."""
    return flag_members(pc.ascii_lower(cells), MISSING_WORDS)


def flag_missing_numbers(numbers: Floats, options: ReadOptions) -> Mask:
    """Flag the `numbers` that the option `missing` lists."""
    missing_numbers = [number for number in map(parse_plain_number, options.missing) if number is not None]
    return np.isin(numbers, missing_numbers) if missing_numbers else np.zeros(len(numbers), np.bool_)


def flag_possible_values(cells: pa.StringArray) -> Mask:
    """Flag the `cells` that could be numbers or dates. This is much faster than parsing them."""
    return match_cells(cells, _MAY_HAVE_VALUE)


def infer_values(
    name: str,
    cells: pa.StringArray,
    options: ReadOptions,
    report: IngestReport,
    find_text_reason: Callable[[pa.StringArray, ParsedColumn], str | None],
) -> ParsedColumn | None:
    """Parse the distinct `cells` of `name` as the type that fits them, or return None if they are text.

    `find_text_reason` takes the cells that are numbers, and the result. It returns "" to accept them as numbers, or
    else the reason for a note, or None for no note.
    """
    sample = sample_cells(cells, _SAMPLE_SIZE)
    if 4 * flag_possible_values(sample).sum() <= len(sample):
        return None
    candidates = []
    for parse in (parse_numbers, parse_dates):
        if len(sample) < len(cells):
            trial = parse(name, sample, None, options)
            if 4 * count_values(trial.values) < len(sample):
                continue
        candidates.append(parsed := parse(name, cells, None, options))
        if is_sufficient(count_values(parsed.values), len(cells)):
            break
    best = max(candidates, key=lambda one: count_values(one.values), default=None)
    parsed_count = count_values(best.values) if best else 0
    if not best or 2 * parsed_count <= len(cells):
        if 2 * (is_date_like := match_cells(cells, DATE_LIKE)).sum() > len(cells):
            example = get_first_cell(cells, is_date_like & np.isnan(best.values) if best else is_date_like)
            report.notes.append(
                f"{name} was read as text, since {example!r} is not a date in a known form. "
                "Write dates as 2024-03-31 or 2024-03-31T09:00+01:00 to compare them."
            )
        return None
    type_, is_parsed = best.format.type, ~np.isnan(best.values)
    if best.format.decimal_mark == "," and has_number_lists(cells):
        return None  # `detect_separator` has reported that
    parsed_cells = filter_cells(cells, is_parsed)
    reason = find_date_code_evidence(name, parsed_cells) if type_ == "date" else find_text_reason(parsed_cells, best)
    if reason is None:
        return None
    if not is_sufficient(parsed_count, len(cells)):
        example = get_first_cell(cells, ~is_parsed)
        reason = f"{len(cells) - parsed_count:,} of its values, such as {example!r}, are not {type_}s"
    if reason or best.problem:
        advice = f"{reason}. Pass {format_option('types', {name: type_})} to compare it"
        report.notes.append(f"{name} was read as text, since {advice if reason else best.problem}.")
        return None
    _report_values(name, cells, best, report)
    return best


def parse_values(
    name: str,
    cells: pa.StringArray,
    format_: ColumnFormat,
    options: ReadOptions,
    report: IngestReport,
    *,
    is_update: bool = False,
) -> ParsedColumn:
    """Parse the distinct `cells` of `name` in `format_`. Raise `UserError` if their notation is ambiguous.

    Unless `is_update`, it is also an error if there are cells and none of them parses.
    """
    if format_.type == "date":
        parsed = parse_dates(name, cells, format_, options)
    else:
        parsed = parse_numbers(name, cells, format_, options, is_update=is_update)
    if parsed.problem:
        raise UserError(f"{name} cannot be read as {format_.type}s: {parsed.problem}.")
    if len(cells) and not is_update and not count_values(parsed.values):
        example = "2024-03-31" if format_.type == "date" else "1234.5"
        raise UserError(
            f"{name} cannot be read as {format_.type}s: it has none. "
            f"It has values such as {cells[0].as_py()[:40]!r}, and a {format_.type} is written as {example}."
        )
    _report_values(name, cells, parsed, report)
    return parsed


def _report_values(name: str, cells: pa.StringArray, parsed: ParsedColumn, report: IngestReport) -> None:
    """Add the notes of `parsed` to `report`, and count the `cells` that have no value."""
    report.notes += parsed.notes
    if (is_unparsed := np.isnan(parsed.values)).any():
        kind = f"{parsed.format.type}s" + f" in {parsed.format.symbol}" * bool(parsed.format.symbol)
        example = get_first_cell(cells, is_unparsed)
        report.notes.append(f"Values of {name} that are not {kind}, such as {example!r}: {is_unparsed.sum():,}.")
