"""The user's options for reading sources, and detection of a source's format."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, NonNegativeInt, ValidationError

from abduce.errors import UserError
from abduce.graphstore.files.inputs import InMemorySource, Source, get_format_suffix
from abduce.option_names import format_option
from abduce.schema.problems import format_validation_error

Format = Literal[
    "tsv",
    "csv",
    "parquet",
    "sqlite",
    "workbook",
    "ntriples",
    "turtle",
    "rdfxml",
    "nquads",
    "trig",
    "jsonld",
    "obo",
    "gmt",
]
Quoting = Literal["auto", "csv", "none"]
ColumnType = Literal["number", "date", "text", "list", "plain", "hierarchy", "skip"]

_SUFFIXES_BY_FORMAT: dict[Format, str] = {
    "csv": ".csv",
    "parquet": ".parquet .pq",
    "sqlite": ".sqlite .sqlite3 .db .db3",
    "workbook": ".xlsx .xlsm .xlsb .xls .ods",
    "ntriples": ".nt .ntriples .n-triples",
    "turtle": ".ttl .turtle .n3",
    "rdfxml": ".rdf .rdfs .owl .xml",
    "nquads": ".nq .nquads .n-quads",
    "trig": ".trig",
    "jsonld": ".jsonld",
    "obo": ".obo",
    "gmt": ".gmt",
}
_FORMAT_BY_SUFFIX = {
    suffix: format_ for format_, suffixes in _SUFFIXES_BY_FORMAT.items() for suffix in suffixes.split()
}
_UNSUPPORTED_SUFFIXES = (".zip", ".bz2", ".xz", ".json", ".jsonl")


def _parse_assignments(value: Any) -> Any:
    """Parse `value` into a dict if it is one or more NAME=VALUE strings. Other values are left to the validator."""
    if not isinstance(pairs := [value] if isinstance(value, str) else value or [], list | tuple):
        return value
    if not all(isinstance(pair, str) and "=" in pair for pair in pairs):
        raise ValueError("each item must have the form NAME=VALUE")
    return {name.strip(): text.strip() for name, _, text in (pair.rpartition("=") for pair in pairs)}


def _parse_column_list(names: Any) -> Any:
    """Return `names` as a list, splitting a string at its commas."""
    return [name.strip() for name in names.split(",") if names] if isinstance(names, str) else list(names)


_Assignments = BeforeValidator(_parse_assignments)
_Columns = Annotated[list[str], BeforeValidator(_parse_column_list)]
_Names = Annotated[
    list[str], BeforeValidator(lambda names: [names] if isinstance(names, str | int | float) else names or [])
]


class ReadOptions(BaseModel, frozen=True, extra="forbid", coerce_numbers_to_str=True):
    """The user's options for reading sources. The field names are public keywords. None means auto-detection."""

    format: Format | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    quoting: Quoting = "auto"
    header: bool | None = None
    skip_lines: NonNegativeInt = 0
    columns: _Columns = []  # column names, or 1-based column numbers
    relation: str | None = None  # the relation of every row, if no column holds one
    language: str = "en"  # the preferred language of labels
    table: bool | None = None  # whether each row is an entity rather than a fact
    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    types: Annotated[dict[str, ColumnType], _Assignments] = {}  # by relation or column
    missing: _Names = []  # cells that stand for a missing value, such as -9999
    hierarchy: _Names = []
    keys: Annotated[dict[str, _Columns], _Assignments] = {}  # by table
    names: Annotated[dict[str, _Columns], _Assignments] = {}
    links: Annotated[dict[str, str], _Assignments] = {}  # foreign keys: from Table.column to a table, or to ""

    @classmethod
    def from_keywords(cls, reported_keyword: str = "", /, **options: Any) -> "ReadOptions":
        """Validate `options`. An error names `reported_keyword`, if the caller passed the value under that name."""
        try:
            return cls.model_validate(options)
        except ValidationError as error:
            option = format_option(reported_keyword or str(error.errors()[0]["loc"][0]))
            raise UserError(f"Invalid option {option}. {format_validation_error(error)}") from error

    def detect_format(self, source: Source) -> Format:
        """Return the format of `source`: the `format` option, or else by suffix. In-memory tables are "parquet"."""
        if isinstance(source, InMemorySource):
            return "parquet"
        suffix = get_format_suffix(source)
        if not self.format and suffix in _UNSUPPORTED_SUFFIXES:
            raise UserError(
                f"Cannot read {source}. Save it as TSV, CSV, Parquet or RDF, plain or gzipped; "
                f"or pass {format_option('format')}."
            )
        return self.format or _FORMAT_BY_SUFFIX.get(suffix, "tsv")
