"""Opening and building graphs. Imports are deferred, so that `import abduce` loads neither Kùzu nor numba."""

import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from abduce.local.graph import LocalGraph


def open_graph(directory: str | os.PathLike[str] | None = None) -> "LocalGraph":
    """Open the graph in `directory`, or the demo graph if `directory` is None."""
    from abduce.graphstore.demo import ensure_demo_directory
    from abduce.graphstore.store.directory import GraphStore
    from abduce.local.graph import LocalGraph
    from abduce.model.reasoner import Reasoner

    path = ensure_demo_directory() if directory is None else Path(directory).expanduser()
    return LocalGraph(Reasoner(GraphStore(path)))


def ingest(source: Any, out: str | os.PathLike[str] | None = None, **options: Any) -> "LocalGraph":
    """Build a graph directory from facts, and open it. Without `out`, it is deleted when it is closed.

    `source` is one or more paths, rows of (head, relation, tail), a DataFrame, an Arrow table, or a dict of tables.
    The options are those of `abduce ingest`, with underscores: `labels`, `columns`, `seed`, `force` and so on.
    """
    from abduce.graphstore.files.ingest import ingest_sources

    temporary_directory = tempfile.TemporaryDirectory(prefix="abduce-") if out is None else None
    directory = Path(temporary_directory.name, "graph") if temporary_directory else Path(out or "").expanduser()
    result = ingest_sources(source, directory, **options)
    graph = open_graph(directory)
    graph.notes = [*result.source_summaries, *result.notes]
    if temporary_directory:
        graph.exit_stack.callback(temporary_directory.cleanup)
    return graph
