"""The file that maps the labels of a DataFrame's integer index to the entities of its rows."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.errors import CorruptFileError
from abduce.graphstore.engine.array_file import map_array_file, write_array_file
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.store.manifest import ROW_INDEX_FILE, Manifest


class RowIndex(NamedTuple):
    """The rows of one table, in source order."""

    labels: NDArray[np.int64]  # they can repeat, as in pandas
    keys: Keys


def write_row_indexes(directory: Path, row_indexes: Mapping[str, RowIndex]) -> None:
    """Write `row_indexes`, by table name, into the new graph `directory`. Updates never rewrite the file."""
    if row_indexes:
        arrays = {name: np.stack(row_index) for name, row_index in row_indexes.items()}
        write_array_file(directory / ROW_INDEX_FILE, arrays, 0o666)


def read_row_indexes(directory: Path, manifest: Manifest) -> dict[str, RowIndex]:
    """Return the row index of each table for which `manifest` says that it is still valid."""
    if not (names := [name for name, table in manifest.schema_mapping.tables.items() if table.has_row_index]):
        return {}
    if (arrays := map_array_file(directory / ROW_INDEX_FILE)) is None:
        raise CorruptFileError(f"{directory / ROW_INDEX_FILE} is missing or corrupt. Pass the rows' keys instead.")
    return {name: RowIndex(arrays[name][0], arrays[name][1].astype(np.int32)) for name in names}
