"""An on-disk cache of arrays that are slow to derive. Processes memory-map its files, and so share the pages."""

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray

from abduce.errors import CorruptFileError
from abduce.graphstore.engine.array_file import MappedArrays, map_array_file, write_array_file
from abduce.graphstore.engine.deadline import suspend_time_limit
from abduce.graphstore.engine.file_version import FileVersion

Arrays: TypeAlias = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class ArrayCache:
    """Named groups of arrays, with a file in `directory` for each group.

    A file that is missing, corrupt or written by other source code is rebuilt. If it cannot be written, the arrays are
    returned from memory.
    """

    directory: Path | None  # None disables the cache
    database_id: str = ""  # of the database from which the arrays are derived
    file_mode: int = 0o644  # the database's permissions, since these files disclose the same data
    database_version: FileVersion | None = None  # None while an update is still writing the database
    prefix: str = ""
    mapped_files: dict[Path, MappedArrays] = field(default_factory=dict, compare=False)  # shared by all namespaces

    def create_namespace(self, name: str) -> "ArrayCache":
        """Return a cache in the same directory whose entries are prefixed with `name`."""
        return replace(self, prefix=f"{self.prefix}{name}.")

    def get_or_build(self, name: str, build: Callable[[], Arrays]) -> Arrays:
        """Return the arrays cached as `name`. On a miss, call `build` in one process at a time and cache its result."""
        if not self.directory:
            return build()
        name, file_prefix = self.prefix + name, f"{self.database_id}-{_compute_code_digest()}-"
        path = self.directory / f"{file_prefix}{name}.arrays"
        if (arrays := self._map_file(path)) is not None:
            return arrays
        # The result serves every later request, so the current request's time limit does not apply.
        with suspend_time_limit(), suppress(OSError):
            self.directory.mkdir(exist_ok=True)
            with FileLock(self.directory / f".{name}.lock"):
                if (arrays := self._map_file(path)) is not None:
                    return arrays
                arrays = build()
                self.verify_mapped_files()
                if self._is_obsolete():
                    return arrays
                for other_path in self.directory.glob(f"{self.database_id}-*.arrays"):
                    if not other_path.name.startswith(file_prefix):  # from other source code
                        other_path.unlink(missing_ok=True)
                write_array_file(path, arrays, self.file_mode)
                if self._is_obsolete():  # an update was committed meanwhile, and its cleanup may have missed the file
                    path.unlink(missing_ok=True)
                return self._map_file(path) or arrays
        with suspend_time_limit():
            return build() if arrays is None else arrays

    def _map_file(self, path: Path) -> Arrays | None:
        """Return the arrays in `path`, or None if it is missing or corrupt, and record the map for verification."""
        if path not in self.mapped_files and (arrays := map_array_file(path)) is not None:
            return self.mapped_files.setdefault(path, arrays)
        return self.mapped_files.get(path)

    def _is_obsolete(self) -> bool:
        """Return whether the database has been replaced. Its arrays may then contain removed data."""
        return bool(self.database_version and not self.database_version.is_current())

    def verify_mapped_files(self) -> None:
        """Raise `CorruptFileError` if a file has changed since it was mapped, and make its readers reopen the graph.

        Call this after deriving data from the arrays and before storing it, so that corruption gets no valid checksum.
        """
        for arrays in list(self.mapped_files.values()):
            if not arrays.is_intact():
                if self.database_version:
                    self.database_version.invalidate()
                raise CorruptFileError(
                    f"{arrays.path} became corrupt while the graph was open, so nothing was written. "
                    "Try again: the file is rebuilt when the graph is reopened."
                )

    def delete_stale_files(self) -> None:
        """Delete the files of every other `database_id`. A process that has mapped such a file can keep using it."""
        for path in self.directory.glob("[!.]*") if self.directory else ():
            if not path.name.startswith(self.database_id):
                with suppress(OSError):
                    path.unlink()


NO_CACHE = ArrayCache(None)


@cache
def _compute_code_digest() -> str:
    """Return a CRC-32 of all source code that can affect a cached array."""
    package, digest = Path(__file__).parents[2], 0
    for path in sorted(path for part in ("graphstore", "model") for path in (package / part).rglob("*.py")):
        digest = zlib.crc32(path.read_bytes(), digest)
    return f"{digest:08x}"


def encode_json(value: Any) -> NDArray[np.uint8]:
    """Serialize `value` as JSON into a byte array, so that it can be cached."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def decode_json(array: NDArray[np.uint8]) -> Any:
    """Deserialize an `array` from `encode_json`."""
    return json.loads(array.tobytes())


def encode_strings(strings: list[str]) -> NDArray[np.uint8]:
    """Join `strings`, which must not contain NUL, into a byte array. It is several times faster than `encode_json`."""
    return np.frombuffer("\0".join(strings).encode(), np.uint8)


def decode_strings(array: NDArray[np.uint8]) -> list[str]:
    """Split an `array` from `encode_strings` into its strings."""
    return str(array.data, "utf-8").split("\0")
