"""Presenting a reply as a table: as a DataFrame, as CSV, in a notebook and with `print`."""

import csv
import io
from html import escape
from typing import TYPE_CHECKING, Any, ClassVar, get_args

from pydantic import BaseModel

from abduce.schema.csv_escaping import escape_formula
from abduce.schema.display import escape_control_characters
from abduce.schema.table_rows import TableRows

if TYPE_CHECKING:
    import pandas

# Displayed if the row type has them. A DataFrame starts with these columns, and has the other fields too.
_DISPLAYED_COLUMNS = ("id", "label", "text", "p_value", "lift", "jaccard", "precision", "recall", "score", "stated")
_MAX_DISPLAYED_ROWS = 20


class Tabular(BaseModel):
    """The base class of replies that can be presented as a table."""

    _ROWS_FIELD: ClassVar[str] = ""  # the field that holds the rows; if empty, the model itself is the only row

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a DataFrame with a row for each hypothesis, entity or answer, and all its fields. Requires pandas.

        Rows of a table also get their primary key, and the index that they have in the DataFrame that was ingested.
        """
        import pandas

        columns = dict.fromkeys([*self._get_columns(), *self._get_row_type().model_fields])
        frame = pandas.DataFrame([row.model_dump() for row in self._get_rows()], columns=list(columns))
        table_rows: TableRows | None = getattr(self, "rows", None)
        return table_rows.add_to_frame(frame) if table_rows else frame

    def to_csv(self) -> str:
        """Return the printed columns as CSV. A cell that a spreadsheet would run as a formula gets an apostrophe."""
        columns = self._get_columns()
        rows = ([_escape_csv_value(getattr(row, name)) for name in columns] for row in self._get_rows())
        csv.writer(buffer := io.StringIO()).writerows([columns, *rows])
        return buffer.getvalue()

    def __str__(self) -> str:
        rows = [list(map(escape_control_characters, row)) for row in self._format_cells()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join([*self._format_caption(), *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)])

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        """Return the caption and the table as HTML, for Jupyter."""
        header, *body = self._format_cells()
        format_cell = '<{0} style="text-align: left"><bdi>{1}</bdi></{0}>'.format
        tagged_rows = [("th", header), *(("td", row) for row in body)]
        rows = "".join(
            f"<tr>{''.join(format_cell(tag, escape(text)) for text in row)}</tr>" for tag, row in tagged_rows
        )
        caption = "".join(f"<p>{escape(line)}</p>" for line in self._format_caption() if line)
        # These classes stop MathJax from interpreting dollar signs in names.
        return f'<div class="tex2jax_ignore mathjax_ignore">{caption}<table>{rows}</table></div>'

    def _format_caption(self) -> list[str]:
        """Return the lines to display above the table."""
        return []

    def _get_row_type(self) -> type[BaseModel]:
        """Return the declared model class of a row, which is known even if there are no rows."""
        return get_args(type(self).model_fields[self._ROWS_FIELD].annotation)[0] if self._ROWS_FIELD else type(self)

    def _get_rows(self) -> list[BaseModel]:
        """Return the value of `_ROWS_FIELD`, or this model as the only row."""
        return getattr(self, self._ROWS_FIELD) if self._ROWS_FIELD else [self]

    def _get_columns(self) -> list[str]:
        """Return the names of the row type's fields that are displayed."""
        return [name for name in _DISPLAYED_COLUMNS if name in self._get_row_type().model_fields]

    def _format_cells(self) -> list[list[str]]:
        """Return the header and the first rows as text, followed by a row that counts any omitted rows."""
        rows, columns = self._get_rows(), self._get_columns()
        cells = [[_format_value(getattr(row, name)) for name in columns] for row in rows[:_MAX_DISPLAYED_ROWS]]
        if len(rows) > _MAX_DISPLAYED_ROWS:
            cells.append([f"and {len(rows) - _MAX_DISPLAYED_ROWS:,} more", *[""] * len(columns[1:])])
        return [columns, *cells]


def _escape_csv_value(value: Any) -> Any:
    """Escape `value` if it is a string that a spreadsheet would run as a formula."""
    return escape_formula(value) if isinstance(value, str) else value


def _format_value(value: Any) -> str:
    """Convert `value` to text, with three significant digits for a float."""
    return f"{value:.3g}" if isinstance(value, float) else str(value)
