"""Atomic creation and replacement of files and directories."""

import glob
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from filelock import FileLock

from abduce.errors import OutputExistsError, StorageError
from abduce.option_names import format_option


def check_output_directory(directory: Path, *, replace: bool, replaceable_names: Collection[str]) -> None:
    """Raise unless `directory` can be written: it is absent, empty, or can be replaced.

    A directory can be replaced if `replace` is true and all its entries are in `replaceable_names`.
    """
    recover_interrupted_writes(directory)
    if not directory.exists():
        return
    if not directory.is_dir():
        raise OutputExistsError(f"{directory} is a file. Choose a new directory.")
    if directory.samefile(Path.cwd()) or directory.is_mount():
        raise OutputExistsError(
            f"{directory} is the current directory or a mount point. Choose a new directory inside it."
        )
    names = {path.name for path in directory.iterdir()}
    if unexpected_names := sorted(names.difference(replaceable_names)):
        raise OutputExistsError(
            f"{directory} already exists and contains other files, such as {unexpected_names[0]}. "
            "Choose a new directory."
        )
    if names and not replace:
        raise OutputExistsError(
            f"{directory} already exists. Choose a new directory, or pass {format_option('force', True)} to replace it."
        )


@contextmanager
def create_directory_atomically(
    directory: Path, *, replace: bool, replaceable_names: Collection[str]
) -> Iterator[Path]:
    """Yield an empty directory that is renamed to `directory` if the block succeeds.

    `replace` and `replaceable_names` are as in `check_output_directory`.
    """
    check_output_directory(directory, replace=replace, replaceable_names=replaceable_names)
    target = directory.resolve()
    with _create_staging_directory(target) as staging_directory:
        new_path, old_path = staging_directory / "new", staging_directory / "old"
        new_path.mkdir()
        yield new_path
        for path in (*new_path.iterdir(), new_path):
            sync_to_disk(path)
        check_output_directory(directory, replace=replace, replaceable_names=replaceable_names)
        if replace and target.exists():
            target.rename(old_path)
        new_path.rename(target)  # fails instead of overwriting if another writer has populated the target
        sync_to_disk(target.parent)


@contextmanager
def create_file_atomically(path: Path, *, replace: bool) -> Iterator[TextIO]:
    """Yield a text file that is renamed to `path` if the block succeeds. Overwriting requires `replace`."""
    if path.exists() and not path.is_file():
        raise OutputExistsError(f"{path} is not a regular file. Choose another path.")
    if path.exists() and not replace:
        raise OutputExistsError(
            f"{path} already exists. Choose a new file, or pass {format_option('force', True)} to replace it."
        )
    with _replace_atomically(path) as new_path, new_path.open("w", encoding="utf-8") as file:
        yield file


def write_atomically(path: Path, content: bytes) -> None:
    """Write `content` to `path`. A concurrent reader, or a run after a crash, sees the old or the new content."""
    with _replace_atomically(path) as new_path:
        new_path.write_bytes(content)


@contextmanager
def _replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path whose file is synced and renamed to `path` if the block succeeds."""
    target = path.resolve()
    with _create_staging_directory(target) as staging_directory:
        new_path = staging_directory / "new"
        yield new_path
        sync_to_disk(new_path)
        new_path.replace(target)
        sync_to_disk(target.parent)


@contextmanager
def _create_staging_directory(target: Path) -> Iterator[Path]:
    """Yield a temporary hidden directory next to `target`.

    It is locked for the duration, which tells `recover_interrupted_writes` that the writer is alive.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        recover_interrupted_writes(target)
        staging_directory = Path(tempfile.mkdtemp(prefix=_get_staging_prefix(target), dir=target.parent))
        with FileLock(staging_directory / "lock"):
            try:
                (staging_directory / "locked").touch()
                yield staging_directory
            finally:
                _remove_staging_directory(staging_directory, target)
    except OSError as error:
        raise StorageError(f"Could not write {target}: {error.strerror or error}. It is unchanged.") from error


def recover_interrupted_writes(target: Path) -> None:
    """Delete the staging directories of killed writers of `target`, and restore `target` if they had moved it aside."""
    target = target.resolve()
    for marker in target.parent.glob(f"{glob.escape(_get_staging_prefix(target))}*/locked"):
        # OSError means that the writer is alive, or that this process lacks permission.
        with suppress(OSError), FileLock(marker.with_name("lock"), blocking=False):
            _remove_staging_directory(marker.parent, target)


def _get_staging_prefix(target: Path) -> str:
    """Return the name prefix of the staging directories of `target`."""
    return f".{target.name}.building-"


def _remove_staging_directory(staging_directory: Path, target: Path) -> None:
    """Delete `staging_directory`, first restoring `target` from it if a replacement was left unfinished."""
    if (staging_directory / "old").exists() and not target.exists():
        (staging_directory / "old").rename(target)
    shutil.rmtree(staging_directory, ignore_errors=True)


def sync_to_disk(path: Path) -> None:
    """Call fsync on the file or directory at `path`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
