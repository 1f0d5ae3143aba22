"""Safetensors checkpoints that are tied to one graph, and the lock on their directory. Importing needs no torch."""

import json
import textwrap
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray
from pydantic import Field
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from abduce.errors import CorruptFileError, IncompatibleFileError, LockedError
from abduce.graphstore.engine.cache import Arrays as Arrays
from abduce.graphstore.store.atomic_write import write_atomically
from abduce.graphstore.store.directory import GraphStore
from abduce.model.training.stored_model import StoredModel

CHECKPOINT_VERSION = 2  # version 1 has no checksum
_METADATA_KEY, _VERSION_KEY, _CHECKSUM_KEY = "abduce", "format_version", "checksum"
_MAX_REASON_LENGTH = 160


class CheckpointMetadata(StoredModel):
    """The metadata fields that every checkpoint has."""

    format_version: int = Field(alias=_VERSION_KEY, default=CHECKPOINT_VERSION)
    fingerprint: str  # of the graph, at the time of training


class RunState(CheckpointMetadata):
    """The progress of a training run, accumulated over all of its invocations."""

    step: int = 0
    elapsed_seconds: float = Field(alias="seconds", default=0)


MetadataT = TypeVar("MetadataT", bound=CheckpointMetadata)


def write_checkpoint(path: Path, metadata: CheckpointMetadata, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write `metadata`, `arrays` and their checksum to `path` atomically."""
    # Safetensors writes an array's raw buffer and ignores its strides.
    contiguous_arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    fields = json.loads(metadata.model_dump_json()) | {_VERSION_KEY: CHECKPOINT_VERSION}
    fields[_CHECKSUM_KEY] = _compute_checksum(fields, contiguous_arrays)
    write_atomically(path, save(contiguous_arrays, {_METADATA_KEY: json.dumps(fields)}))


def _compute_checksum(fields: Mapping[str, Any], arrays: Arrays) -> str:
    """Return the hexadecimal CRC-32 of `fields` and of the name, dtype, shape and data of each of `arrays`."""
    checksum = zlib.crc32(json.dumps(fields).encode())
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(array.ravel().data, zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum))
    return f"{checksum:08x}"


def read_checkpoint(
    path: Path, metadata_class: type[MetadataT], store: GraphStore, command: str
) -> tuple[MetadataT, Arrays]:
    """Return the metadata and arrays in `path`, after checking its version, its checksum and that it fits `store`.

    Both are copied from a single open file, so replacing the file later affects neither. Error messages name
    `command` as the subcommand that retrains the model.
    """
    with translate_checkpoint_errors(path, command), safe_open(path, "numpy") as file:
        fields, names = json.loads(file.metadata()[_METADATA_KEY]), file.keys()
        arrays, checksum = {name: file.get_tensor(name) for name in names}, dict.pop(fields, _CHECKSUM_KEY, None)
        if (version := fields[_VERSION_KEY]) > CHECKPOINT_VERSION:
            raise IncompatibleFileError(
                f"{path} has format version {version}, and this abduce reads "
                f"up to version {CHECKPOINT_VERSION}. Upgrade abduce."
            )
        if (checksum or version == CHECKPOINT_VERSION) and checksum != (actual := _compute_checksum(fields, arrays)):
            raise ValueError(f"stored checksum is {checksum}, but the contents have {actual}")
        metadata = metadata_class.model_validate(fields, by_name=False)
        if not store.has_compatible_keys(metadata.fingerprint):
            raise IncompatibleFileError(
                f"{path} was trained on another graph, or on another split or copy of this one: "
                f"its fingerprint is {metadata.fingerprint[:12]}, and the graph's is {store.fingerprint[:12]}. "
                f"{_format_retrain_hint(path, command)}"
            )
        return metadata, arrays


@contextmanager
def translate_checkpoint_errors(path: Path, command: str) -> Iterator[None]:
    """Raise `CorruptFileError` if parsing or loading the contents of `path` fails within the block.

    A version 1 file has no checksum, so its corruption shows only when its contents are used.
    """
    try:
        yield
    except (SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
        reason = textwrap.shorten(f"{type(error).__name__}: {error}", _MAX_REASON_LENGTH)
        raise CorruptFileError(
            f"{path} is corrupt, or is not an abduce checkpoint ({reason}). {_format_retrain_hint(path, command)}"
        ) from error


def _format_retrain_hint(path: Path, command: str) -> str:
    """Return the sentence that explains how to replace the unusable checkpoint `path`."""
    return f"Delete {path.parent}, or train from scratch with `abduce {command} DIR --restart`."


def find_metadata(path: Path, metadata_class: type[MetadataT], store: GraphStore, command: str) -> MetadataT | None:
    """Return the metadata that `read_checkpoint` reads from `path`, or None if the file does not exist."""
    return read_checkpoint(path, metadata_class, store, command)[0] if path.exists() else None


def is_outdated(metadata: CheckpointMetadata | None, store: GraphStore) -> bool:
    """Return whether the facts of `store` have changed since `metadata` was written.

    An outdated model can still be served, but its training cannot be resumed.
    """
    return metadata is not None and metadata.fingerprint != store.fingerprint


def get_resume_path(model_path: Path) -> Path:
    """Return the path of the latest weights and optimizer state of the run that writes `model_path`."""
    return model_path.with_suffix(".resume.safetensors")


def acquire_training_lock(directory: Path, command: str) -> AbstractContextManager[object]:
    """Lock `directory` without blocking, or raise `LockedError`. The operating system unlocks it on process exit."""
    try:
        return FileLock(directory / ".lock").acquire(blocking=False)
    except Timeout as error:
        raise LockedError(f"Another `abduce {command}` is running on {directory.parent}.") from error
