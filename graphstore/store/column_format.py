"""The type and notation of a column, which are settled once and stored in the schema mapping."""

from typing import Literal

from pydantic import BaseModel

DecimalMark = Literal[".", ","]
DateEncoding = Literal[
    "year", "yyyymm", "yyyymmdd", "yyyymmddhhmmss", "excel", "julian", "unix_s", "unix_ms", "unix_us", "unix_ns"
]
ListSeparator = Literal["json", ";", "|", ","]


class ColumnFormat(BaseModel, frozen=True):
    """How the cells of a column become values. The field names are stored keys.

    A field is None if it does not apply, or if no cell has settled it yet.
    """

    type: Literal["number", "date", "text"]
    list_separator: ListSeparator | None = None  # if set, the other fields describe the members of each cell

    decimal_mark: DecimalMark | None = None
    symbol: str | None = None  # the currency, percent sign or unit that is written with each number
    unit: str | None = None  # of a duration, such as "days"

    day_first: bool | None = None
    date_encoding: DateEncoding | None = None  # of dates that are given as numbers

    text_kind: Literal["plain", "boolean", "integer"] | None = None
    boolean_words: tuple[str, str] | None = None  # the spellings of true and false, such as ("Yes", "No")
