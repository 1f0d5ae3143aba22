"""Files of named NumPy arrays, which are memory-mapped without a copy.

A file is an Arrow IPC stream with one row and a binary column for each array. Arrow has no checksum, so a CRC-32 of
the stream follows its end marker, where Arrow readers ignore it.
"""

import json
import mmap
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_CHECKSUM_BYTES = 4
_LAYOUTS_KEY = b"layouts"  # in the schema's metadata: JSON that maps each array's name to its dtype and shape


class MappedArrays(dict[str, NDArray[Any]]):
    """The arrays of the file at `path`, by name, as views of the memory map `stream`."""

    def __init__(self, path: Path, stream: pa.Buffer, checksum: int) -> None:
        super().__init__()
        self.path, self._stream, self._checksum = path, stream, checksum

    def is_intact(self) -> bool:
        """Return whether the mapped bytes match the checksum. A change to the file shows in the map at once."""
        return bool(self._stream.size) and zlib.crc32(self._stream) == self._checksum


def write_array_file(path: Path, arrays: Mapping[str, NDArray[Any]], file_mode: int) -> None:
    """Atomically replace `path` with a file of `arrays` that has the permissions `file_mode`.

    The caller must exclude other writers of `path`, since they would use the same temporary file.
    """
    batch, temporary_path = _to_record_batch(arrays), path.with_suffix(".part")
    try:
        with open(temporary_path, "w+b", opener=lambda name, flags: os.open(name, flags, file_mode)) as file:
            with pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
            file.flush()
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as stream:
                checksum = zlib.crc32(stream)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def map_array_file(path: Path) -> MappedArrays | None:
    """Return the arrays in `path` as views of a memory map, or None if the file is missing, unreadable or corrupt."""
    try:
        with path.open("rb") as file:
            # Nothing writes to the arrays, so the pages stay shared between processes. The map is copy-on-write
            # because numba would compile a second specialization of every kernel for read-only arrays.
            mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    except (OSError, ValueError):  # an empty file raises ValueError
        return None
    stream = pa.py_buffer(memoryview(mapping)[:-_CHECKSUM_BYTES])
    arrays = MappedArrays(path, stream, int.from_bytes(mapping[-_CHECKSUM_BYTES:]))
    if not arrays.is_intact():
        return None
    batch = pa.ipc.open_stream(stream).read_next_batch()
    layouts = json.loads(batch.schema.metadata[_LAYOUTS_KEY])
    for (name, (dtype, shape)), column in zip(layouts.items(), batch.columns, strict=True):
        # Arrow's view of the data is read-only, so take a view of the map at the same offset.
        data = column.buffers()[-1]
        arrays[name] = np.ndarray(shape, dtype, mapping, data.address - stream.address if data.size else 0)
    return arrays


def _to_record_batch(arrays: Mapping[str, NDArray[Any]]) -> pa.RecordBatch:
    """Wrap the bytes of each of `arrays` in a column, copying only those that are not C-contiguous."""
    columns = []
    for array in arrays.values():
        offsets = np.array([0, array.nbytes], np.int64)
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(array.ravel())]
        columns.append(pa.Array.from_buffers(pa.large_binary(), 1, buffers))
    layouts = {name: (array.dtype.str, array.shape) for name, array in arrays.items()}
    return pa.RecordBatch.from_arrays(columns, list(arrays), metadata={_LAYOUTS_KEY: json.dumps(layouts)})
