"""Parquet files, and directories that hold one partitioned Parquet dataset."""

import re
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from abduce.errors import UserError
from abduce.graphstore.files.inputs import get_format_suffix, open_input
from abduce.graphstore.files.tables.frames import Frame, RawColumn, load_frame

_PARQUET_SUFFIXES = (".parquet", ".pq")
_TEXT_TABLE_SUFFIXES = (".csv", ".tsv")
_MARKER_FILES = ("_SUCCESS", "_metadata", "_common_metadata")
_PARTITION_DIRECTORY = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION_VALUES = ("__HIVE_DEFAULT_PARTITION__", "")
_HIVE_PART = re.compile(r"\d{6}_\d+(_copy_\d+)?")  # Hive's files have no suffix
# How Spark, Dask, Arrow, DuckDB, Snowflake, pandas and Hugging Face name parts. Group 1 is the same in all of them.
_PART_NAME = re.compile(
    r"(?:part|chunk|shard|batch)[-_.]?(?:[mr]-)?\d.*|data(?:_\d+)+(?:\..*)?"
    r"|(?:0\d*|\d{1,3})(?:_(?:copy_)?\d+)*(?:\..*)?"
    r"|[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}.*|(.+)-\d+-of-\d+.*",
    re.IGNORECASE,
)


def is_parquet_dataset(directory: Path) -> bool:
    """Return whether the files in `directory` are the parts of one table, to judge by their names and columns."""
    entries = _list_entries(directory)
    partitions = [entry for entry in entries if _is_partition(entry)]
    parts = [entry for entry in entries if _is_part(entry)]
    if any(get_format_suffix(entry) in _TEXT_TABLE_SUFFIXES for entry in entries):
        return False
    if partitions:
        return not parts and any(map(_list_parts, partitions))
    if not parts or any((directory / name).exists() for name in _MARKER_FILES):
        return bool(parts)
    own_name = re.compile(rf"{re.escape(directory.resolve().name)}[-_.]?(?:part[-_.]?)?\d+\..*", re.IGNORECASE)
    matches = [_PART_NAME.fullmatch(part.name) or own_name.fullmatch(part.name) for part in parts]
    if not all(matches) or len({match[1] if match.lastindex else "" for match in matches if match}) > 1:
        return False
    try:
        column_sets = [set(parquet.read_schema(part).names) for part in parts]
    except (pa.ArrowException, OSError):
        return True  # gzipped or damaged; reading the dataset reports the latter
    return set().union(*column_sets) in column_sets  # later parts can have more columns


def read_parquet(path: Path) -> Frame:
    """Read the Parquet file or dataset directory at `path`."""
    if not path.is_dir():
        return load_frame(_read_file(path))
    if (path / "_delta_log").exists():
        raise UserError(f"{path} is a Delta table, whose files also hold deleted rows. Export it as plain Parquet.")
    parts = sorted(_list_parts(path), key=Path.as_posix)  # the order in which pandas reads them
    frames = [_read_part(part, part.parent.relative_to(path).parts) for part in parts]
    try:
        columns = _concatenate_columns([frame.columns for frame in frames])
        index = _concatenate_columns([frame.index for frame in frames])
    except pa.ArrowException as error:
        raise UserError(f"The files of the Parquet dataset {path} have incompatible columns: {error}.") from error
    return Frame(columns, index if index and len(index[0].values) == len(columns[0].values) else [])


def _list_entries(directory: Path) -> list[Path]:
    """Return the entries of `directory`, without hidden, temporary and metadata files."""
    try:
        return [entry for entry in directory.iterdir() if not entry.name.startswith((".", "~", "_"))]
    except OSError as error:
        raise UserError(f"Cannot read {directory}: {error.strerror or error}.") from error


def _is_partition(entry: Path) -> bool:
    return bool(_PARTITION_DIRECTORY.fullmatch(entry.name)) and entry.is_dir()


def _is_part(entry: Path) -> bool:
    return (get_format_suffix(entry) in _PARQUET_SUFFIXES or bool(_HIVE_PART.fullmatch(entry.name))) and entry.is_file()


def _list_parts(directory: Path) -> list[Path]:
    """Return the Parquet files in `directory` and in its partition directories."""
    entries = _list_entries(directory)
    return [
        *filter(_is_part, entries),
        *(part for entry in filter(_is_partition, entries) for part in _list_parts(entry)),
    ]


def _read_file(path: Path) -> pa.Table:
    with open_input(path, None) as file:
        content = file.read()
    try:
        return parquet.ParquetFile(pa.BufferReader(content), arrow_extensions_enabled=True).read()
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not a whole Parquet file: {error}") from error


def _read_part(path: Path, partitions: tuple[str, ...]) -> Frame:
    """Read one file of a dataset, with an untyped column for each of `partitions`, such as "year=2024"."""
    frame = load_frame(table := _read_file(path))
    if not any(level.name for level in frame.index) and table.num_columns == len(frame.columns):
        frame.index = []  # an unnamed RangeIndex, which pandas replaces with one over all parts
    for partition in partitions:
        name, _, value = map(unquote, partition.partition("="))
        if name not in table.column_names:
            cell = pa.scalar(None if value in _NULL_PARTITION_VALUES else value, pa.string())
            frame.columns.append(RawColumn(name, pa.chunked_array([pa.repeat(cell, len(table))]), is_untyped=True))
    return frame


def _concatenate_columns(parts: list[list[RawColumn]]) -> list[RawColumn]:
    """Concatenate the columns of `parts` by name. A column that a part lacks is null there."""
    first_columns: dict[str, RawColumn] = {}
    tables = []
    for columns in parts:
        keys = [column.name or str(position) for position, column in enumerate(columns)]
        tables.append(pa.table([column.to_arrow() for column in columns], names=keys))
        for key, column in zip(keys, columns, strict=True):
            first_columns.setdefault(key, column)
    table = pa.concat_tables(tables, promote_options="permissive")
    return [column._replace(values=table[key], metadata=None) for key, column in first_columns.items()]
