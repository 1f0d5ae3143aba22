"""Detecting that a file has been replaced."""

import os
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

FileIdentity: TypeAlias = tuple[int, int, int] | None


class FileVersion:
    """The file that `path` named when this object was created."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity = self.read_identity()

    def read_identity(self) -> FileIdentity:
        """Return the current inode, modification time and size at `path`, or None if `stat` fails."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns, status.st_size

    def is_current(self) -> bool:
        """Return whether `path` still names the same file."""
        return self.identity == self.read_identity()

    def invalidate(self) -> None:
        """Update the file's modification time, if permitted, so that every process treats it as a new version."""
        if self.is_current():
            with suppress(OSError):
                os.utime(self.path)
