"""Erasing the index labels of removed rows from the row index file. A label can identify a row, as an id does."""

import stat
from pathlib import Path

import numpy as np

from abduce.graphstore.engine.array_file import map_array_file, write_array_file
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.store.atomic_write import sync_to_disk
from abduce.graphstore.store.manifest import ROW_INDEX_FILE, UPDATE_DIRECTORY

ERASED_LABEL = np.iinfo(np.int64).min


def erase_row_labels(directory: Path, retired_entities: Keys) -> None:
    """Replace the labels of `retired_entities` by `ERASED_LABEL`, except those that only repeat the row's position.

    The new file is staged in the update directory of `directory`, which the caller must delete afterwards.
    """
    path, new_path = directory / ROW_INDEX_FILE, directory / UPDATE_DIRECTORY / ROW_INDEX_FILE
    if not len(retired_entities) or (arrays := map_array_file(path)) is None:
        return
    new_arrays = {name: array.copy() for name, array in arrays.items()}
    for labels, keys in new_arrays.values():
        labels[np.isin(keys, retired_entities) & (labels != np.arange(len(labels)))] = ERASED_LABEL
    if any(not np.array_equal(new_arrays[name], array) for name, array in arrays.items()) and arrays.is_intact():
        new_path.parent.mkdir(exist_ok=True)
        write_array_file(new_path, new_arrays, stat.S_IMODE(path.stat().st_mode))
        sync_to_disk(new_path)
        new_path.replace(path)
