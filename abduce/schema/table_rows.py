"""The keys by which the entities of a reply are found in their source table. Part of the OpenAPI document."""

from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import UUID

from pydantic import BaseModel, Field

if TYPE_CHECKING:
    import pandas


class KeyColumn(BaseModel):
    """A column of a table's primary key."""

    name: str
    type: str = Field(description="In the source, such as integer, decimal, date, timestamp or text.")
    values: list[str | None] = Field(description="For each entity. Null if it is not a row of the table.")

    def _to_series(self) -> "pandas.Series[Any]":
        """Return `values` with the type that they have in the source, or as text if some do not fit that type."""
        import pandas

        parsers: dict[str, Callable[[str], Any]] = {"integer": int, "float": float, "decimal": Decimal, "uuid": UUID}
        parsers |= {"timestamp": pandas.Timestamp, "utc_timestamp": partial(pandas.Timestamp, tz="UTC")}
        parse = (parsers | {"date": date.fromisoformat}).get(self.type, str)
        try:
            values = [None if text is None else parse(text) for text in self.values]
        except (ValueError, ArithmeticError):
            return pandas.Series(self.values)
        needs_dtype = self.type == "integer" and (not values or None in values)
        return pandas.Series(values, dtype="Int64" if needs_dtype else None)


class TableRows(BaseModel):
    """How the source table identifies each entity of a list, in the list's order."""

    table: str | None = Field(description="Null if the entities are rows of several tables.")
    index: list[int | None] = Field(description="The label in pandas' integer index. Null if it is unknown or shared.")
    primary_key: list[KeyColumn] = Field(description="Empty if the table's rows are numbered.")
    is_key_index: bool = Field(description="Whether the primary key was the index of the DataFrame.")

    def add_to_frame(self, frame: "pandas.DataFrame") -> "pandas.DataFrame":
        """Return `frame`, which has a row for each entity, with the primary key and the index of the source.

        An entity without a label is indexed by its id, so that `df.loc` fails instead of selecting another row.
        """
        import pandas

        key_names = []
        for column in self.primary_key:
            name = column.name
            while name in frame.columns:
                name = "key" if len(self.primary_key) == 1 and name != "key" else f"{name}_key"
            frame[name] = column._to_series()
            key_names.append(name)
        if self.is_key_index and key_names:
            return frame.set_index(key_names)
        labels = [id_ if label is None else label for id_, label in zip(frame["id"], self.index, strict=True)]
        return frame.set_axis(pandas.Index(labels, dtype=None if labels else "int64"))
