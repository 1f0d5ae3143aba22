"""The three splits, and the three cumulative graphs that they form."""

from typing import Literal

from abduce.schema.requests import Graph as Graph

Split = Literal["train", "valid", "test"]

# A split is stored as its index in `SPLITS`. The graph at index i contains the splits up to and including i.
SPLITS: tuple[Split, ...] = ("train", "valid", "test")
GRAPHS: tuple[Graph, ...] = ("train", "valid", "all")


def get_smallest_graph(split: Split) -> Graph:
    """Return the smallest graph that contains `split`."""
    return GRAPHS[SPLITS.index(split)]


def get_last_split_index(graph: Graph) -> int:
    """Return the index in `SPLITS` of the last split that `graph` contains."""
    return GRAPHS.index(graph)
