"""Ids for relative IRIs: resolved against the file's path relative to the other files, never its absolute path."""

import os
import posixpath
import re
from collections.abc import Collection
from pathlib import Path

# The placeholder base IRI that the parser is given. It is deeply nested, so that `../` can be recovered.
SCHEME = "x-relative:"
_ROOT, _DIRECTORY, _FILE = f"{SCHEME}//x-root", "/x-folder", "/x-file"
_BASE_DEPTH = 8
BASE_IRI = _ROOT + _DIRECTORY * _BASE_DEPTH + _FILE

_ABSOLUTE_IRI = re.compile(r"[A-Za-z][\w+.-]*:|/")


def to_relative_reference(iri: str) -> str:
    """Return the shortest reference that resolves to `iri` against BASE_IRI. An absolute IRI is unchanged."""
    if not iri.startswith(SCHEME):
        return iri
    if iri.startswith(BASE_IRI):
        return iri.removeprefix(BASE_IRI)
    for depth in range(_BASE_DEPTH, 0, -1):
        if iri.startswith(directory := f"{_ROOT}{_DIRECTORY * depth}/"):
            return "../" * (_BASE_DEPTH - depth) + iri.removeprefix(directory) or "./"
    return iri.removeprefix(_ROOT).removeprefix(SCHEME)


def rebase_iri(iri: str, relative_path: str) -> str:
    """Resolve `iri` against the `relative_path` of its file, unless `iri` is absolute or the path is empty."""
    if not relative_path or _ABSOLUTE_IRI.match(iri):
        return iri
    if iri[:1] in ("", "#", "?"):
        return relative_path + iri
    directory = posixpath.dirname(relative_path)
    while directory and iri.startswith("../"):
        directory, iri = posixpath.dirname(directory), iri.removeprefix("../")
    return posixpath.join(directory, iri)


def compute_relative_paths(paths: Collection[Path]) -> dict[Path, str]:
    """Return each of `paths` relative to their common directory, without ".gz". A single file gives an empty dict."""
    absolute_paths = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    if len(set(absolute_paths.values())) < 2:
        return {}
    directory = os.path.commonpath([path.parent for path in absolute_paths.values()])
    return {
        path: absolute.relative_to(directory).as_posix().removesuffix(".gz")
        for path, absolute in absolute_paths.items()
    }
