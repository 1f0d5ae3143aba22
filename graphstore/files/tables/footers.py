"""Removes the totals and remarks that reports and spreadsheets add to a table's rows."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import isclose

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.source_table import SourceTable

_MAX_FOOTER_ROW_COUNT = 20
_MIN_EVIDENCE_ROW_COUNT = 5  # with fewer rows, one cell can equal its column's sum by chance
_SUM_TOLERANCE = 1e-3  # relative, for cells that were rounded
_TOTAL_LABEL = re.compile(
    r"(?:(?P<grand>grand )|(?:report|overall) )?(?:(?:sub-? ?)?totals?|totale|totaal|summe|\w*gesamt\w*|overall|итого"
    r"|合計|合计|总计|(?P<name>all|sum|suma)"
    r"|(?P<statistic>(?P<mean>average|avg|mean)|median|min(?:imum)?|max(?:imum)?|count|std|st\.?dev|sd))"
    r"\b\W*(?:(?P<count>\d+)(?: \w+)?\W*|(?P<suffix>.*))",
    re.IGNORECASE,
)
_SUBTOTAL_LABEL = r"(?i)^(.+ )?(sub-? ?)?total:?$|^sub-? ?total\b"
_NUMERIC_CELL = re.compile(r"\W*\d[\W\d]*")
_MAX_LABEL_INDEX = 2  # of a column that has the labels of subtotals
_NOTE = re.compile(
    r"```|\x1a|confidential\W*"
    r"|page \d+( ?(of|/) ?\d+)?|\(?\d+ (row|record)(s|\(s\))?( \w+)?\)?\.?|end of (report|file|data)\W*"
    r"|((data )?sources?|notes?) ?: .+|(#|\*+|©) .+"
    r"|(report )?(generated|exported|printed|prepared|downloaded)( on| by| at| from|:) .+",
    re.IGNORECASE,
)


def drop_footer(table: SourceTable, report: IngestReport) -> SourceTable:
    """Return `table` without its subtotals and its trailing totals and remarks, and note them in `report`.

    A label such as "Total" is not enough, since it can name an entity: the numbers must summarize the rows above.
    """
    if table.data.num_columns < 2:
        return table
    label_indices = range(min(_MAX_LABEL_INDEX + 1, table.data.num_columns - 1))
    subtotal_rows = np.unique(np.concatenate([_find_subtotals(table.data, index) for index in label_indices]))
    if len(subtotal_rows):
        report.notes.append(f"Rows of {table.name} skipped because they add up other rows: {len(subtotal_rows):,}.")
        table = _take_rows(table, np.delete(np.arange(len(table)), subtotal_rows))
    offset = max(1, len(table) - _MAX_FOOTER_ROW_COUNT)
    rows = list(zip(*(_format_cells(column[offset:]) for column in table.data.columns), strict=True))
    start = len(rows)
    while start and (not rows[start - 1][0] or not any(rows[start - 1][1:]) or _match_total_label(rows[start - 1])):
        start -= 1
    for index in range(max(0, start - 1), len(rows)):  # the row before them may be a total with an unknown label
        cells, row_count = rows[index], offset + index
        if _is_note(cells, table.data[:row_count]) or _is_total(cells, table.data[: row_count + 1]):
            texts = ", ".join(repr(" ".join(filter(None, row))[:80]) for row in rows[index:])
            report.notes.append(f"Skipped the end of {table.name}, as a total or a footer: {texts}.")
            return _take_rows(table, np.arange(row_count))
        if (label := _match_total_label(cells)) and "total" in label[0].lower() and not label["suffix"]:
            report.notes.append(
                f"Kept the row {label[0]!r} of {table.name}, since it does not add up the rows above it. "
                "Delete it from the source if it is a total."
            )
    return table


def _take_rows(table: SourceTable, indices: NDArray[np.int64]) -> SourceTable:
    return replace(
        table,
        data=table.data.take(indices),
        row_numbers=None if table.row_numbers is None else table.row_numbers[indices],
        index_labels=None if table.index_labels is None else table.index_labels[indices],
    )


def _find_subtotals(data: pa.Table, label_index: int) -> NDArray[np.int64]:
    """Return the rows with a label in the column `label_index` that sum the rows since the previous one.

    Row 0 may sum all the others.
    """
    no_rows, labels = np.empty(0, np.int64), data[label_index]
    if not (pa.types.is_string(labels.type) or pa.types.is_large_string(labels.type)):
        return no_rows
    indices = np.flatnonzero(pc.match_substring_regex(labels, _SUBTOTAL_LABEL).fill_null(False).to_numpy())
    if len(indices) < 2 and 0 not in indices:
        return no_rows
    starts, ends = np.append(0, indices[:-1] + 1), indices.copy()
    if indices[0] == 0:
        starts[0], ends[0] = 1, len(data)
    is_sum, has_value = ends - starts > (indices == 0), np.zeros(len(indices), bool)
    for column in data.columns[label_index + 1 :]:
        if not (is_filled := np.array(_format_cells(column.take(indices))).astype(bool)).any():
            continue
        matches = ~is_filled
        for numbers in _parse_numbers(column):
            sums = np.append(0, np.nancumsum(numbers))
            matches |= np.isclose(numbers[indices], sums[ends] - sums[starts], rtol=_SUM_TOLERANCE)
            has_value |= np.abs(numbers[indices]) > 0
        is_sum &= matches
    is_sum &= has_value
    return indices.compress(is_sum) if (is_sum & (ends - starts > 1)).any() else no_rows


def _format_cells(column: pa.ChunkedArray) -> list[str]:
    """Return the cells of `column` as text: "" for a null, and "?" for a value that has no text form."""
    try:
        return [text or "" for text in column.cast(pa.string()).to_pylist()]
    except pa.ArrowException:
        return ["?" if is_valid else "" for is_valid in column.is_valid().to_pylist()]


def _match_total_label(cells: Sequence[str]) -> re.Match[str] | None:
    return _TOTAL_LABEL.fullmatch(next(filter(None, cells), ""))


def _is_note(cells: Sequence[str], body: pa.Table) -> bool:
    """Return whether `cells` is only a remark such as "Page 1 of 1", or only a sentence below codes or names."""
    if any(cells[1:]) or not cells[0] or all(column.null_count == len(body) for column in body.columns[1:]):
        return False
    if _NOTE.fullmatch(cells[0]):
        return True
    if (word_count := len(cells[0].split())) <= 2 or len(body) < _MIN_EVIDENCE_ROW_COUNT:
        return False
    if (
        word_count > 4
        and cells[0].endswith(".")
        and not any(text.endswith(".") for text in _format_cells(body[0][-20:]))
    ):
        return any(not column.null_count for column in body.columns[1:])
    return bool(pc.all(pc.match_substring_regex(body[0].cast(pa.string()), r"^\S*\d\S*$")).as_py())


def _is_total(cells: Sequence[str], data: pa.Table) -> bool:
    """Return whether `cells`, the last row of `data`, summarizes the other rows."""
    label, row_count = _match_total_label(cells), len(data) - 1
    # A summary leaves empty the columns that it cannot summarize, though every entity has a value in them.
    has_gap = row_count > 1 and any(not cell and data[index].null_count == 1 for index, cell in enumerate(cells))
    if not (label or has_gap):
        return False
    filled = [index for index, cell in enumerate(cells) if cell]
    if label or (filled and any(map(str.isalpha, cells[filled[0]]))):
        del filled[0]
    has_text = any(any(map(str.isalpha, cells[index])) for index in filled)
    if has_text and not label:
        return False
    statistics = (
        {name for numbers in _parse_numbers(data[index]) for name in _match_statistics(numbers)}
        for index in filled
        if _NUMERIC_CELL.fullmatch(cells[index])
    )
    if not label:
        return bool(filled) and "long sum" in next(statistics, ()) and all("sum" in names for names in statistics)
    matches = list(statistics)
    if label["statistic"]:  # a row such as "Max" can be a person, so it is skipped only below a total or a mean
        is_summary = bool(label["mean"] and matches) and all(matches) and has_gap and not (has_text or label["suffix"])
        return is_summary or (label["count"] == str(row_count) and not filled)
    if any("sum" in names for names in matches):
        may_be_name = label["name"] or label["suffix"]  # such as "Suma" or "Total Recall"
        is_evident = not may_be_name or has_gap or all("sum" in names for names in matches)
        if (is_evident and row_count >= _MIN_EVIDENCE_ROW_COUNT) or (
            not has_text and all(names & {"sum", "count"} or ("mean" in names and is_evident) for names in matches)
        ):
            return True
    if has_text or label["suffix"]:
        return False
    is_summary = all(names & {"sum", "count"} for names in matches) and bool(matches)
    return bool(label["grand"]) or label["count"] == str(row_count) or (has_gap and is_summary)


def _parse_numbers(column: pa.ChunkedArray) -> list[NDArray[np.float64]]:
    """Return `column` as numbers with a decimal point, and with a decimal comma. Other cells are NaN."""
    try:
        texts, readings = column.cast(pa.string()), []
    except pa.ArrowException:
        return []
    for decimal_mark in ".,":
        digits = pc.replace_substring_regex(texts, rf"[^-\d\pL{decimal_mark}]", "")
        digits = pc.replace_substring(digits, ",", ".")
        is_number = pc.match_substring_regex(digits, r"^-?\d+(\.\d+)?(e-?\d+)?$")
        readings.append(pc.if_else(is_number, digits, None).cast(pa.float64()).to_numpy())
        if not (pa.types.is_string(column.type) or pa.types.is_large_string(column.type)):
            break
    return readings


def _match_statistics(numbers: NDArray[np.float64]) -> list[str]:
    """Return the names of the statistics of the other `numbers` that the last one equals, up to rounding."""
    value, others = numbers[-1], numbers[:-1][np.isfinite(numbers[:-1])]
    if np.count_nonzero(others) < 2:
        return []
    is_sum = isclose(value, others.sum(), rel_tol=_SUM_TOLERANCE) and value not in others
    matches = {
        "sum": is_sum,
        "long sum": is_sum and np.count_nonzero(others) >= _MIN_EVIDENCE_ROW_COUNT and abs(value) > abs(others).max(),
        "mean": isclose(value, others.mean(), rel_tol=1e-2),
        "count": value == len(numbers) - 1,
    }
    return [name for name, is_match in matches.items() if is_match]
