"""Detects the layout of a text file, a sheet or an in-memory table from a sample. Readers only execute the result."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, pairwise, takewhile, zip_longest
from pathlib import Path
from typing import Literal, NamedTuple

from abduce.errors import UserError
from abduce.graphstore.files import dialects
from abduce.graphstore.files.column_roles import (
    FACTS,
    LABELS,
    NEO4J_ID,
    PAIRS,
    RowSchema,
    is_edge_list_header,
    normalize_heading,
)
from abduce.graphstore.files.dialects import DELIMITER_NAMES, Dialect, Row
from abduce.graphstore.files.name_cleaning import normalize_unicode
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.values.columns import MISSING_WORDS
from abduce.option_names import format_option
from abduce.schema.csv_escaping import is_escape_notice

SAMPLE_ROW_COUNT = 200
COMMENT_PREFIXES = ("#", "!")
_SAMPLE_LINE_COUNT = 1000  # for the dialect
_MAX_PROFILE_CELL_COUNT = 10_000  # so that fewer rows of a very wide table are examined
_MAX_SAMPLED_COLUMN_COUNT = 100  # of a typed source; a wider one holds entities, and is slow to convert to text
_MAX_HEADER_INDEX = 20
_MIN_EVIDENCE_ROW_COUNT = 10
_MAX_FACT_COLUMN_COUNT = 5  # facts come with a weight or a source, but seldom with more
_MIN_DISTINCT_FACT_SHARE = 0.75  # facts are seldom repeated, but entities often have equal values
_NEARLY_ALL = 0.9

_ID_HEADING = re.compile(r"(?i:id|.+[ _.-]id)|.+[a-z](Id|ID)")
_NAME_HEADING = re.compile(r"\w*(name|title)|label|symbol|key|code|sku|unnamed0")
_QUANTITY = re.compile(r"[-+$€£]?\d[\d.,:/ T-]*([eE][-+]?\d+)?%?")
_YEAR = re.compile(r"(19|20)\d\d")
_UNIT = re.compile(
    r"[(\[].+[)\]]|[%‰°$€£¥].{0,4}|\S{1,8}/[^\W\d]\S{0,7}|[kcmµμnd]?(m|g|l|s|w|wh|v|pa|hz|j|mol)[23²³]?|[ymd./-]{6,10}"
    r"|(year|yr|month|week|day|hour|hr|minute|min|second|sec|unit|piece|pc|point|dollar|euro|lb|mile|degree)s?"
    r"|h|ft|oz|mph|mmhg|bpm|ppm|kcal|percent|count|int|integer|float|double|date|[kmg]b|[km]?(usd|eur|gbp|chf|jpy|cny|inr|cad|aud)",
    re.IGNORECASE,
)
_TEXT_COLUMN_UNIT = re.compile(r"units?:?|#|[(\[].*[)\]]", re.IGNORECASE)
_DASHES = re.compile(r":?[-=]*:?")  # a horizontal rule, or the unit of a dimensionless column
_GMT_DESCRIPTION = re.compile(r"|na|https?://\S+", re.IGNORECASE)


class TextSample(NamedTuple):
    """The lines of a text file from its start. Only those that detection needs are consumed."""

    path: Path
    lines: Iterator[str]


class SheetSample(NamedTuple):
    """The rows of a sheet as text. A sheet is always read as a table of entities."""

    location: str
    rows: Iterable[Row]


class ColumnSample(NamedTuple):
    """A source that names its columns, such as a Parquet file or a DataFrame."""

    location: str
    names: Sequence[str]  # of the columns that can have a role in a fact
    rows: Iterable[Sequence[str]]  # its header and rows as text, with any index


@dataclass(frozen=True)
class Layout:
    """Where the rows of a source start, and what they mean. "nodes" are the rows of a Neo4j node file."""

    row_kind: Literal["facts", "entities", "nodes"]
    header: Sequence[str] = ()  # empty if there is none
    body_line_number: int = sys.maxsize  # of the first row after the titles and the header, if there is one
    schema: RowSchema = FACTS
    role_columns: Sequence[int] = ()  # for facts, the column of each role in `schema`; for nodes, that of the id
    column_count: int = 0  # for facts, the most cells that a row may have
    matches_pandas_index: bool = False  # for entities, whether pandas would number the body's rows from 0
    dialect: Dialect = field(default_factory=Dialect)
    notes: Sequence[str] = ()  # on what precedes the body and is skipped


def detect_layout(sample: TextSample | SheetSample | ColumnSample, schema: RowSchema, options: ReadOptions) -> Layout:
    """Return the layout of `sample`, or raise a `UserError` that names the option to pass if it is ambiguous.

    `schema` is FACTS for a source of facts or entities, and LABELS for a mapping from ids.
    """
    schema = PAIRS if schema is FACTS and options.relation else schema
    if isinstance(sample, ColumnSample):
        return _detect_column_layout(sample, schema, options)
    if isinstance(sample, SheetSample):
        rows = _take_rows(sample.rows)
        return _detect_table(rows, sample.location, "row", options) if rows else Layout("entities")
    dialect, lines, notes = _detect_dialect(sample, schema, options)
    lines = dialects.stop_at_fence(lines, sample.path, []) if dialect.is_fenced else lines
    rows = _take_rows(dialects.split_rows(lines, dialect, sample.path, []))
    layout = _detect_text_layout(rows, dialect, sample.path, schema, options) if rows else Layout("facts")
    return replace(layout, dialect=dialect, notes=[*notes, *layout.notes])


def has_fact_columns(names: Sequence[str], options: ReadOptions) -> bool:
    """Return whether a sheet, or a member of a directory or dict, with the column `names` holds facts."""
    if options.table is not None:
        return not options.table
    return bool(options.columns or options.relation) or (len(names) == 3 and FACTS.is_header(names))


def _take_rows(rows: Iterable[Row]) -> list[Row]:
    """Return the leading `rows`, up to `SAMPLE_ROW_COUNT` non-empty ones. The list is empty if all are."""
    sample, filled_count = list[Row](), 0
    for row in rows:
        sample.append(row)
        if (filled_count := filled_count + bool(row.cells)) == SAMPLE_ROW_COUNT:
            break
    return sample if filled_count else []


# The dialect


def _detect_dialect(
    sample: TextSample, schema: RowSchema, options: ReadOptions
) -> tuple[Dialect, Iterator[str], list[str]]:
    """Return the dialect, the lines from its `first_line_number` on, and notes on the lines before that."""
    path, remaining, notes = sample.path, islice(sample.lines, options.skip_lines, None), list[str]()
    lines = list(islice(remaining, _SAMPLE_LINE_COUNT))
    is_escaped = bool(lines) and is_escape_notice(normalize_unicode(lines[0]))
    start, fence_line_count = int(is_escaped), 0
    if not is_escaped:
        lines = list(map(normalize_unicode, lines))
        start = fence_line_count = _count_lines_through_fence(lines)
        while start < len(lines) and (not lines[start].strip() or lines[start].startswith(COMMENT_PREFIXES)):
            lines += map(normalize_unicode, islice(remaining, 1))
            start += 1
        start = fence_line_count if start == len(lines) else start
    body = list(takewhile(lambda line: not dialects.CODE_FENCE.fullmatch(line), lines[start:])) or lines[start:]
    body = list(filter(str.strip, body))
    delimiter = _detect_delimiter(body, 2 if options.table else len(schema.roles), path, options)
    if body and not is_escaped:
        # A comment that is as wide as the table is its header or a row, unless another comment follows it.
        usual_count = Counter(line.count(delimiter) for line in body).most_common(1)[0][0]
        while start > fence_line_count and (
            not lines[start - 1].strip() or lines[start - 1].count(delimiter) == usual_count
        ):
            start -= 1
        if comment_count := sum(bool(line.strip()) for line in lines[fence_line_count:start]):
            notes.append(f"Lines at the top of {path} skipped as comments: {comment_count:,}.")
    if fence_line_count:
        notes.append(f"Read {path} from the code fence on line {options.skip_lines + fence_line_count}.")

    is_inferred = options.quoting == "auto"
    quote = '"' if options.quoting == "csv" or (is_inferred and delimiter != "\t") else ""
    if is_inferred and not is_escaped and _is_single_quoted(body, delimiter):
        quote = "'"
    dialect = Dialect(
        delimiter,
        quote,
        is_quoting_inferred=is_inferred,
        final_dots=_detect_final_dots(body) if is_inferred and not is_escaped and not quote else "none",
        is_escaped=is_escaped,
        is_fenced=bool(fence_line_count),
        starts_with_quote="".join(body[:1]).startswith('"'),
        first_line_number=options.skip_lines + start + 1,
    )
    return dialect, chain(lines[start:], remaining), notes


def _count_lines_through_fence(lines: Sequence[str]) -> int:
    """Return the number of `lines` up to and including an opening code fence, or 0 if there is none."""
    unquoted_lines = takewhile(lambda line: line.count('"') % 2 == 0, lines[:_MAX_HEADER_INDEX])
    for index, line in enumerate(unquoted_lines):
        if match := dialects.CODE_FENCE.fullmatch(line):
            is_closed = any(map(dialects.CODE_FENCE.fullmatch, lines[index + 1 :]))
            return index + 1 if match[1] or is_closed or not "".join(lines[:index]).strip() else 0
    return 0


def _detect_delimiter(lines: Sequence[str], min_width: int, path: Path, options: ReadOptions) -> str:
    """Return the delimiter that splits most `lines` into the same number of cells, preferably `min_width` or more."""
    if options.delimiter:
        aliases = {name: delimiter for delimiter, name in DELIMITER_NAMES.items()} | {r"\t": "\t"}
        if len(delimiter := aliases.get(options.delimiter, options.delimiter)) != 1 or delimiter in '"\r\n':
            names = ", ".join(DELIMITER_NAMES.values())
            raise UserError(f"{format_option('delimiter')} takes one character, or one of: {names}.")
        return delimiter
    is_csv = options.detect_format(path) == "csv"
    if not is_csv and sum("\t" in line.strip() for line in lines) >= _NEARLY_ALL * len(lines):
        return "\t"
    scores: dict[str, tuple[int, bool, bool]] = {}
    for delimiter in "\t,;|":
        unquoted_lines = lines if delimiter == "\t" else [dialects.QUOTED_CELL.sub("x", line) for line in lines]
        # Delimiters at the end of a line are either padding, or empty cells in the last columns.
        widths = Counter(line.rstrip().rstrip(delimiter).count(delimiter) + 1 for line in unquoted_lines)
        widths |= Counter(line.count(delimiter) + 1 for line in unquoted_lines)
        scores[delimiter] = max(
            (
                (count, width >= min_width, width == min_width)
                for width, count in widths.items()
                if width >= min_width or (width == 2 and count == len(lines) > 1)  # a table of two columns
            ),
            default=(0, False, False),
        )
    if lines and any(score[0] and all(other in line for line in lines) for other, score in scores.items()):
        # One that the first line lacks is in the cells, as decimal commas are, even if the rows vary in width.
        scores = {other: score if other in lines[0] else (0, False, False) for other, score in scores.items()}
    best_score = max(scores.values())
    if not is_csv and 2 * scores["\t"][0] >= best_score[0]:  # names often contain commas, and seldom tabs
        return "\t"
    best_delimiters = [delimiter for delimiter, score in scores.items() if score == best_score]
    is_one_column = options.table and not any(
        delimiter in lines[0] or 2 * sum(delimiter in line for line in lines) > len(lines)
        for delimiter in best_delimiters
        if lines
    )
    if is_one_column or not best_score[0]:
        return "," if is_csv else "\t"
    if len(best_delimiters) > 1:
        names = " or by ".join(DELIMITER_NAMES[delimiter] for delimiter in best_delimiters)
        raise UserError(
            f"{path}, line {options.skip_lines + 1}: cells could be separated by {names}. "
            f"Pass {format_option('delimiter')}."
        )
    return best_delimiters[0]


def _is_single_quoted(lines: Sequence[str], delimiter: str) -> bool:
    """Return whether nearly all `lines` consist of single-quoted cells and unquoted numbers."""
    cell = rf"(?:'(?:[^']|'')*'|{dialects.NON_TEXT_CELL.pattern})"
    pattern = re.compile(rf"{cell}(?:{re.escape(delimiter)} ?{cell})+")
    count = sum("'" in line and bool(pattern.fullmatch(line.strip())) for line in lines)
    return count > 0 and count >= min(_NEARLY_ALL * len(lines), len(lines) - 1)


def _detect_final_dots(lines: Sequence[str]) -> Literal["bracketed", "all"]:
    has_dots = [bool(dialects.FINAL_DOT.search(line)) for line in lines if line.count("\t") > 1]
    return "all" if sum(has_dots) >= max(_NEARLY_ALL * len(has_dots), 2) else "bracketed"


# Facts or entities


class _Column(NamedTuple):
    """The sampled values of a column, without missing ones."""

    values: list[str]
    is_numeric: bool
    is_distinct: bool


def _profile_columns(rows: Sequence[Sequence[str]], min_count: int = 0) -> list[_Column]:
    """Return a profile of each column of `rows`, padded with empty ones to `min_count`."""
    rows = rows[: max(_MAX_HEADER_INDEX, _MAX_PROFILE_CELL_COUNT // max([1, *map(len, rows)]))]
    columns = [
        [cell for cell in cells if cell.lower() not in MISSING_WORDS] for cells in zip_longest(*rows, fillvalue="")
    ]
    return [
        _Column(
            values,
            is_numeric=bool(values) and sum(map(bool, map(_QUANTITY.fullmatch, values))) >= _NEARLY_ALL * len(values),
            is_distinct=len(set(values)) >= _NEARLY_ALL * len(rows),
        )
        for values in columns + [[]] * (min_count - len(columns))
    ]


def _is_quantity(cell: str) -> bool:
    return bool(_QUANTITY.fullmatch(cell))


def _is_key_heading(cell: str) -> bool:
    return bool(_NAME_HEADING.fullmatch(normalize_heading(cell)) or _ID_HEADING.fullmatch(cell))


def _detect_column_layout(sample: ColumnSample, schema: RowSchema, options: ReadOptions) -> Layout:
    names, has_entities = sample.names, bool(options.table)
    if schema is FACTS and options.table is None and not options.columns and not all(map(str.isdecimal, names)):
        has_fact_header = FACTS.is_header(names) or is_edge_list_header(names)
        if len(names) > _MAX_SAMPLED_COLUMN_COUNT and not has_fact_header:
            return Layout("entities", names)
        header, *rows = islice(sample.rows, SAMPLE_ROW_COUNT + 1)
        _reject_interval_table(header, rows, sample.location)
        if not has_fact_header:
            has_entities = _has_entities(header, rows, sample.location, options, has_named_columns=True)
    if schema is FACTS and has_entities:
        return Layout("entities", names)
    role_columns = schema.map_columns(len(names), names, options.columns, sample.location)
    return Layout("facts", names, schema=schema, role_columns=role_columns, column_count=len(names))


def _detect_text_layout(
    sample_rows: list[Row], dialect: Dialect, path: Path, schema: RowSchema, options: ReadOptions
) -> Layout:
    has_row_names = options.header is not False and _insert_row_name_heading(sample_rows, dialect, schema)
    rows = [row for row in sample_rows if row.cells]
    table = _detect_table(sample_rows, str(path), "line", options)
    body = [row.cells for row in rows if row.line_number >= table.body_line_number and row.cells != table.header]
    header = Row.from_cells(0, list(table.header)).cells
    if schema is FACTS and not options.columns:
        id_columns = [i for i, cell in enumerate(header) if (match := NEO4J_ID.fullmatch(cell)) and match[1] == "ID"]
        if id_columns:
            return replace(table, row_kind="nodes", role_columns=id_columns[:1])
    has_entities = bool(options.table)
    if schema is FACTS and options.table is None and not options.columns:
        _reject_interval_table(header, body, str(path))
        # In the body, single letters such as s, p and t are codes, not headings.
        candidates = [header, *([cell for cell in row.cells if len(cell) > 1] for row in rows[:_MAX_HEADER_INDEX])]
        if not (any(map(FACTS.is_header, candidates)) or is_edge_list_header(header) or _is_numbering(header, body)):
            _reject_gene_sets(rows, dialect, path)
            has_entities = _has_entities(header, body, str(path), options, has_named_columns=False)
    if schema is FACTS and has_entities:
        return replace(table, matches_pandas_index=table.matches_pandas_index and not has_row_names)
    return _detect_facts(rows, path, schema, options)


def _has_entities(
    first_row: Sequence[str],
    rows: Sequence[Sequence[str]],
    location: str,
    options: ReadOptions,
    *,
    has_named_columns: bool,
) -> bool:
    """Return whether `rows` are entities and `first_row` their header. Raise `UserError` if that is ambiguous."""
    if len(first_row) < 2 or options.header is False:
        return False
    is_key = [not cell or _is_key_heading(cell) for cell in first_row]
    if not rows:
        is_unlike_fact = len(first_row) != 3 and (has_named_columns or any(is_key))
        if options.header or is_unlike_fact or _ID_HEADING.fullmatch(first_row[0]):
            raise UserError(f"{location} has a header ({', '.join(first_row)[:80]}), but no rows.")
        return False
    if max(map(len, rows)) < 2:
        return False
    columns = _profile_columns(rows, len(first_row))
    pairs = list(zip(first_row, columns, strict=False))
    heads_numbers = [column.is_numeric and not _is_quantity(cell) for cell, column in pairs]
    is_header = bool(has_named_columns or options.header) or (
        (any(is_key) or any(heads_numbers) or (len(first_row) > 3 and _heads_categories_or_years(pairs)))
        and not any(cell in column.values for cell, column in pairs)
    )
    if len(first_row) != 3:
        has_key = any(is_key[index] and column.is_distinct for index, (_, column) in enumerate(pairs))
        is_wide = len(first_row) > 3 and (
            columns[0].is_distinct or len(first_row) > _MAX_FACT_COLUMN_COUNT or sum(heads_numbers) > 1
        )
        return is_header and (has_key or is_wide)

    heads, relations, tails = columns[:3]
    has_key = is_header and is_key[0] and heads.is_distinct
    if has_key and first_row[0].lower() == "id" and not FACTS.is_heading(first_row[2], 2):
        return True
    if has_key and not (relations.is_numeric or has_named_columns or FACTS.is_heading(first_row[1], 1)):
        if 2 * sum(len(row) < 3 or "" in row for row in rows) >= len(rows):  # a fact has no empty cell
            return True
        if len(set(relations.values)) == 1 and heads_numbers[2] and options.header is None:
            raise _make_row_kind_error(location, f"the second column has only {relations.values[0][:40]!r}")
    has_few_relations = len(set(relations.values)) <= 1 or (not is_header and first_row[1] in relations.values)
    if (has_few_relations and not relations.is_numeric) or FACTS.is_heading(first_row[1], 1):
        return False
    has_numeric_relations = relations.is_numeric and not heads.is_numeric
    has_measurements = is_header and has_numeric_relations and heads_numbers[1]
    if has_key or (has_measurements and (is_key[0] or heads.is_distinct or tails.is_numeric)):
        return True
    if any(FACTS.is_heading(cell, 1) for cell in first_row):
        return False
    is_long = len(rows) >= _MIN_EVIDENCE_ROW_COUNT
    if heads.is_distinct and ((is_header and (is_long or tails.is_numeric)) or (has_numeric_relations and is_long)):
        cause = "no two rows start alike"
    # In a text file, `reject_likely_headers` asks about these once all facts are read.
    elif has_named_columns and relations.is_numeric:
        cause = f"the second column, {first_row[1]!r}, has numbers"
    elif has_named_columns and is_long and len(set(map(tuple, rows))) < _MIN_DISTINCT_FACT_SHARE * len(rows):
        cause = "many rows are repeated"
    else:
        return False
    raise _make_row_kind_error(location, cause)


def _count_year_headings(pairs: Sequence[tuple[str, _Column]]) -> int:
    """Return the number of cells of `pairs` that are years, above numbers of which most are not."""
    return sum(
        column.is_numeric and 2 * sum(map(bool, map(_YEAR.fullmatch, column.values))) < len(column.values)
        for cell, column in pairs
        if _YEAR.fullmatch(cell)
    )


def _heads_categories_or_years(pairs: Sequence[tuple[str, _Column]]) -> bool:
    """Return whether a cell of `pairs` is above a few repeated words, or several are years above other numbers."""
    if _count_year_headings(pairs) > 1:
        return True
    return not any(_is_quantity(cell) for cell, _ in pairs) and any(
        len(column.values) >= max(_MIN_EVIDENCE_ROW_COUNT, 3 * len(set(column.values))) for _, column in pairs
    )


def _reject_interval_table(header: Sequence[str], rows: Sequence[Sequence[str]], location: str) -> None:
    """Raise `UserError` if the headings of a head and a tail, `start` and `end`, may be the bounds of an interval."""
    names = [cell.lower() for cell in header]
    if len(names) > 3 and {"start", "end"} <= set(names) and (FACTS.is_header(header) or is_edge_list_header(header)):
        columns = _profile_columns(rows, len(names))
        if columns[names.index("start")].is_numeric and not FACTS.match_standard_header(header):
            raise _make_row_kind_error(location, "start and end have numbers or dates")


def _make_row_kind_error(location: str, cause: str) -> UserError:
    return UserError(
        f"{location}: {cause}, so each row could be an entity or a fact. "
        f"Pass {format_option('table', True)} if each column describes the entity, "
        f"or {format_option('table', False)} if a column names the relation."
    )


def _reject_gene_sets(rows: Sequence[Row], dialect: Dialect, path: Path) -> None:
    """Raise `UserError` if `rows` look like GMT: a name, a description, and then any number of members."""
    if dialect.delimiter != "\t" or any(map(_is_key_heading, rows[0].cells)) or min(row.width for row in rows) < 3:
        return
    widths = [len(row.cells) for row in rows]
    has_descriptions = all(_GMT_DESCRIPTION.fullmatch("".join(row.cells[1:2])) for row in rows)
    is_ragged = len({row.width for row in rows}) > 2 and max(widths) > widths[0] and all(all(r.cells[2:]) for r in rows)
    if ".gmt" in path.name.lower() or (max(widths) > 3 and (has_descriptions or is_ragged)):
        raise UserError(
            f"{path} looks like GMT, with the name, description and members of a set on each line. "
            f"Pass {format_option('format', 'gmt')} if it is, or {format_option('table', True)} if it is a table."
        )


# The titles and header of a table of entities


def _detect_table(sample_rows: Sequence[Row], location: str, row_noun: str, options: ReadOptions) -> Layout:
    """Return the layout that `sample_rows` have if they are entities. Notes call a row `row_noun`."""
    rows = [row for row in sample_rows if row.cells]
    start = _find_first_full_row(rows)
    if options.header is False:
        notes = _describe_titles(rows[:start], location, row_noun)
        return Layout("entities", (), rows[start].line_number, matches_pandas_index=True, notes=notes)
    while start and _count_filled(rows[start - 1]) > 1 and _is_header_of(rows[start - 1].cells, rows[start:]):
        start -= 1
    notes, end = _describe_titles(rows[:start], location, row_noun), start + 1
    header = rows[start].cells + [""] * (rows[start].width - len(rows[start].cells))
    while end < len(rows) and (merged_header := _merge_subheader(header, rows[end:], is_multi_row=end > start + 1)):
        if list(filter(None, merged_header)) == list(filter(None, rows[end].cells)):
            notes += _describe_titles([rows[end - 1]], location, row_noun)
            start = end
        else:
            notes.append(f"Read {row_noun} {rows[end].line_number} of {location} as part of the header.")
        header, end = merged_header, end + 1
    if end < len(rows) and _is_unit_row(rows[end:]):
        text = " ".join(filter(None, rows[end].cells))[:80]
        notes.append(f"Skipped {row_noun} {rows[end].line_number} of {location} as units or a rule: {text!r}.")
        end += 1
    notes += _describe_second_table(rows[end:], header, location, row_noun)
    line_numbers = (row.line_number for row in sample_rows if row.line_number > rows[end - 1].line_number)
    return Layout(
        "entities", header, next(line_numbers, sys.maxsize), matches_pandas_index=end == start + 1, notes=notes
    )


def _count_filled(row: Row) -> int:
    return sum(map(bool, row.cells))


def _describe_titles(rows: Sequence[Row], location: str, row_noun: str) -> list[str]:
    return [
        f"Skipped {row_noun} {row.line_number} of {location} as a title: {' '.join(filter(None, row.cells))[:80]!r}."
        for row in rows
    ]


def _describe_second_table(rows: Sequence[Row], header: Sequence[str], location: str, row_noun: str) -> list[str]:
    """Return a note if the first of `rows` that has no number follows an empty row, and has only new words."""
    index = next((index for index, row in enumerate(rows) if not any(map(_is_quantity, row.cells))), 0)
    if not 1 < index < len(rows) - 1 or (row := rows[index]).line_number == rows[index - 1].line_number + 1:
        return []
    other_cells = {*header, *(cell for other in rows if other is not row for cell in other.cells)}
    headings = [cell for cell in row.cells if cell]
    if len(headings) < 2 or not other_cells.isdisjoint(headings) or not any(map(_is_quantity, rows[index + 1].cells)):
        return []
    return [
        f"{row_noun.title()} {row.line_number} of {location} was read as a row, but may be the header of "
        f"another table: {' '.join(headings)[:80]!r}. Give each table its own sheet or file."
    ]


def _find_first_full_row(rows: Sequence[Row]) -> int:
    """Return the index of the first of `rows` that is as wide as most, and so is not a title."""
    rows = rows[:_MAX_HEADER_INDEX]
    widths = Counter(len(row.cells) for row in rows)
    if 1 < len(rows) == widths[1] + 1 and len(rows[-1].cells) == 1:
        return 0  # one column, with a stray delimiter
    usual_width = max(widths, key=lambda width: (width > 1, widths[width], width))
    full_rows = [index for index, row in enumerate(rows) if len(row.cells) >= usual_width]
    # A title can reach the last column too, but then most of its cells are empty, and those of the next row as well.
    counts = [*map(_count_filled, rows), usual_width]
    is_title = [count == 1 or (2 * count <= usual_width and following == 1) for count, following in pairwise(counts)]
    return next((index for index in full_rows if usual_width < 3 or not is_title[index]), full_rows[0])


def _profile_body(rows: Sequence[Row]) -> list[tuple[str, _Column]]:
    """Pair each cell of the first of `rows` with the profile of its column in the other rows."""
    cells = rows[0].cells
    columns = _profile_columns([row.cells for row in rows[1:] if row.cells != cells], len(cells))
    return list(zip(cells + [""] * (len(columns) - len(cells)), columns, strict=True))


def _starts_with_data(rows: Sequence[Row]) -> bool:
    """Return whether the first of `rows` resembles the others, and so is not a header."""
    return not any(map(_is_key_heading, rows[0].cells)) and any(
        cell in column.values or (column.is_numeric and _is_quantity(cell) and not _YEAR.fullmatch(cell))
        for cell, column in _profile_body(rows)
    )


def _is_header_of(cells: Sequence[str], rows: Sequence[Row]) -> bool:
    """Return whether `cells`, though narrower than the `rows` below it, starts their header."""
    is_wide = len(cells) + 1 >= len(rows[0].cells) or (all(cells) and _is_key_heading(cells[0]))
    if is_wide and not any(map(_is_quantity, cells)) and _starts_with_data(rows):
        return True
    return bool(_merge_subheader(cells, rows))


def _merge_subheader(header: Sequence[str], rows: Sequence[Row], *, is_multi_row: bool = False) -> list[str]:
    """Return the column names if the first of `rows` continues `header`, or an empty list if it does not.

    A heading that spans several columns leaves gaps in `header`, or is repeated in it. `is_multi_row` says that
    `header` is already merged from several rows.
    """
    pairs = _profile_body(rows)
    cells, header = [cell for cell, _ in pairs], [*header, *[""] * (len(pairs) + 1 - len(header))]
    if not (used := [index for index, (_, column) in enumerate(pairs) if column.values]):
        return []
    is_gap = [not heading or (index > 0 and heading == header[index - 1]) for index, heading in enumerate(header)]
    names_key = any(map(_is_key_heading, cells)) and not any(map(_is_key_heading, header))
    first = used[0]
    if not header[first] and [index for index, cell in enumerate(cells) if cell] == [first] and is_multi_row:
        return [cell or heading for cell, heading in zip_longest(cells, header[:-1])]  # pandas' name for the index
    if not any(is_gap[index] and cells[index] and (index > first or names_key) for index in used):
        return []
    if _is_key_heading(header[first]) and not is_gap[first + 1] and cells[first] and not _is_key_heading(cells[first]):
        return []  # a row that has a key is an entity
    numeric_cells = [cell for cell, column in pairs if column.is_numeric and cell]
    heads_numbers = bool(numeric_cells) and (
        not any(_is_quantity(cell) or cell.lower() in MISSING_WORDS for cell in numeric_cells)
        or 1 < len(numeric_cells) == _count_year_headings(pairs)
    )
    is_only_under_groups = (
        not cells[first]
        and pairs[first][1].is_distinct
        and all(is_gap[index] or (is_gap[index + 1] and index + 1 in used) for index in used if cells[index])
    )
    is_repeated = any(cell in column.values and not column.is_numeric for cell, column in pairs)
    if is_repeated or not (
        heads_numbers or is_only_under_groups or (names_key and not any(map(_is_quantity, numeric_cells)))
    ):
        return []
    if len({cells[index] for index in used} - {""}) == len(used):
        return cells
    names, group = [], ""
    for heading, cell in zip(header, cells, strict=False):
        group = heading or group
        names.append(" ".join(dict.fromkeys(filter(None, (group, cell)))) if cell else heading)
    return names + header[len(cells) : -1]


def _is_unit_row(rows: Sequence[Row]) -> bool:
    """Return whether the first of `rows` gives the units of the numeric columns, or only underlines the header."""
    if len(rows[0].cells) > 1 and all(map(_DASHES.fullmatch, rows[0].cells)):
        return True
    pairs = _profile_body(rows)
    filled = [(cell, column) for cell, column in pairs if cell.lower() not in MISSING_WORDS]
    units = [cell for cell, column in filled if column.is_numeric]
    if not units or any(map(_is_quantity, units)):
        return False
    if len(set(units)) > 1 and all(map(_UNIT.fullmatch, units)):  # above text it may have any word, such as "name"
        return not any(cell in column.values for cell, column in filled)
    if not all(column.is_numeric or _TEXT_COLUMN_UNIT.fullmatch(cell) for cell, column in filled):
        return False
    lacks_key = not pairs[0][0] and pairs[0][1].is_distinct and bool(pairs[0][1].values)
    return lacks_key or 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in units) >= len(units)


def _insert_row_name_heading(rows: list[Row], dialect: Dialect, schema: RowSchema) -> bool:
    """Prepend an empty heading to the header in `rows` if it omits that of the row names, as R's does."""
    index = next((index for index, row in enumerate(rows) if len(row.cells) > 1), 0)
    index -= index == 1 and rows[1].width == 2  # the header of a single column
    header, body = rows[index], [row for row in rows[index + 1 :] if row.cells]
    if not header.cells or {row.width for row in body} != {header.width + 1}:
        return False
    names, columns = [row.cells[0] for row in body], _profile_columns([row.cells for row in body])
    if (
        len(set(names)) < len(names)
        or len(columns) <= header.width
        or (_is_key_heading(header.cells[0]) and not columns[1].is_distinct)
    ):
        return False
    are_row_numbers = names in ([str(first + offset) for offset in range(len(body))] for first in (0, 1))
    is_table = schema is FACTS and (header.width > 2 or columns[1].is_numeric) and _starts_with_data(body)
    if not (
        (dialect.starts_with_quote and index == 0 and header.width >= len(schema.roles))
        or (are_row_numbers and schema.is_header(header.cells))
        or (is_table and _count_filled(header) == header.width and not all(map(_is_quantity, header.cells)))
    ):
        return False
    rows[index] = Row(header.line_number, ["", *header.cells], header.width + 1)
    return True


# The titles and header of a file of facts or labels


def _detect_facts(rows: Sequence[Row], path: Path, schema: RowSchema, options: ReadOptions) -> Layout:
    header_index = _find_fact_header(rows[:_MAX_HEADER_INDEX], path, schema, options)
    start = _find_first_fact(rows[:_MAX_HEADER_INDEX], schema) if header_index is None else header_index
    header, body = ([], rows[start:]) if header_index is None else (rows[start].cells, rows[start + 1 :])
    if schema is FACTS and not options.columns and not header:
        _reject_openke_file(rows, path)
    # The first row sets the width, so a later row that is wider is the one that is reported.
    is_wide = not header and (bool(options.columns) or len(body[0].cells) > len(schema.roles))
    column_count = len(header) or max(len(schema.roles), body[0].width if is_wide else 0)
    location = f"{path}, line {rows[start].line_number}"
    try:
        role_columns = schema.map_columns(column_count, header, options.columns, location)
    except UserError as error:
        raise UserError(f"{error}{' If that line is a header, the file has no rows.' * (len(rows) == 1)}") from None
    notes = _describe_titles(rows[:start], str(path), "line")
    if header:
        notes.append(f"Skipped the header of {path}, and read: {', '.join(header[index] for index in role_columns)}.")
    body_line_number = body[0].line_number if body else sys.maxsize
    return Layout("facts", header, body_line_number, schema, role_columns, column_count, notes=notes)


def _find_fact_header(rows: Sequence[Row], path: Path, schema: RowSchema, options: ReadOptions) -> int | None:
    """Return the index of the header among `rows`, or None if there is none."""
    if options.header is False:
        return None
    index = next((index for index, row in enumerate(rows) if schema.is_header(row.cells, options.columns)), None)
    if index is None:
        index = _find_first_full_row(rows)
        cells, *body = (row.cells for row in rows[index:])
        if not (options.header or _is_numbering(cells, body) or (schema is not LABELS and is_edge_list_header(cells))):
            return None
    header = rows[index]
    for row in rows[:index]:
        if len(row.cells) >= len(header.cells) and all(row.cells[: len(header.cells)]):
            raise UserError(
                f"{path}, line {header.line_number}: it reads like a header, but line {row.line_number} above it "
                f"like data. Pass {format_option('skip_lines', header.line_number - 1)} to start at it, "
                f"or {format_option('header', False)} if it is data too."
            )
    return index


def _find_first_fact(rows: Sequence[Row], schema: RowSchema) -> int:
    """Return the index of the first of the headerless `rows` that is neither a title nor a row count."""
    relations = {row.cells[1] for row in rows if len(row.cells) > 1}
    for index, row in enumerate(rows):
        if index == 0 and len(rows) > 1 and row.width == 1 and row.cells[0].isdecimal():
            continue
        # A single cell that contains a relation is a fact with another delimiter, and is reported as malformed.
        if schema is LABELS or _count_filled(row) > 1 or relations & set(re.split(r"[\s,;|]+", row.cells[-1])[1:]):
            return index
    return 0


def _is_numbering(header: Sequence[str], rows: Sequence[Sequence[str]]) -> bool:
    """Return whether `header` only numbers the columns of `rows`, as pandas, R and Excel do for unnamed ones."""
    names = list(header[1:] if header and not header[0] else header)
    for prefix, first in (("", 0), ("V", 1), ("X", 1), ("Column", 1), ("column_", 1), ("_c", 0)):
        if len(names) > 1 and names == [f"{prefix}{first + index}" for index in range(len(names))]:
            cells = [cell for row in rows for cell in row[len(header) - len(names) :]]
            return set(names).isdisjoint(cells) if prefix else not all(map(str.isdecimal, cells))
    return False


def _reject_openke_file(rows: Sequence[Row], path: Path) -> None:
    """Raise `UserError` if `rows` are a count and then triples of numbers, whose order is ambiguous."""
    count, *triples = (" ".join(row.cells).split() for row in rows)
    if len(count) == 1 and set(map(len, triples)) == {3} and all(map(str.isdecimal, chain(count, *triples))):
        delimiter = f"{format_option('delimiter', 'space')} and " * (len(rows[1].cells) == 1)
        raise UserError(
            f"{path} has a count and then numbers, as OpenKE's files do, whose order is head, tail, relation. "
            f"Pass {delimiter}{format_option('columns', [1, 3, 2])} if it is such a file, "
            f"or {format_option('columns', [1, 2, 3])} if the relation comes second."
        )
