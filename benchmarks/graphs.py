"""The benchmarks' graphs, which are built in a temporary directory, and their observations and set metrics."""

import gzip
import json
import random
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

import numpy as np

from abduce import HypothesesReply
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.engine.splits import SPLITS, Split
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.store.directory import GraphStore
from abduce.local.graph import LocalGraph
from abduce.model.sampling.sampler import SampledPair, Sampler

_HUB_FRACTION = 0.01  # of the entities, by degree; all copies of an enlarged graph have these in common


@contextmanager
def open_benchmark_graph(data_directory: Path, graph_name: str, seed: int = 0) -> Iterator[GraphStore]:
    """Ingest and open `graph_name` by the paper's protocol: its facts are pooled, and split again with `seed`."""
    labels_path = data_directory / graph_name / "labels.tsv.gz"
    with tempfile.TemporaryDirectory() as temporary:
        paths = [data_directory / graph_name / f"{split}.tsv.gz" for split in SPLITS]
        labels = labels_path if labels_path.exists() else None
        ingest_sources(paths, Path(temporary, graph_name), seed=seed, known_only=True, labels=labels)
        with GraphStore(Path(temporary, graph_name)) as store:
            yield store


@contextmanager
def open_published_graph(
    data_directory: Path, graph_name: str, extra_train_paths: Sequence[Path] = ()
) -> Iterator[GraphStore]:
    """Ingest and open `graph_name` with its published splits, on which link prediction results are reported."""
    train_path, valid_path, test_path = (data_directory / graph_name / f"{split}.tsv.gz" for split in SPLITS)
    with tempfile.TemporaryDirectory() as temporary:
        ingest_sources([train_path, *extra_train_paths], Path(temporary, graph_name), valid=valid_path, test=test_path)
        with GraphStore(Path(temporary, graph_name)) as store:
            yield store


def sample_pairs(store: GraphStore, split: Split, per_pattern: int) -> list[SampledPair]:
    """Sample up to `per_pattern` observations of each pattern from `split`, with a fixed seed."""
    sampler = Sampler.from_store(store, split, seed=0)
    return [pair for pattern in PATTERNS for pair in islice(sampler.iter_pairs(pattern), per_pattern)]


def read_entity_sets(path: Path) -> dict[str, list[str]]:
    """Read the distinct sets of ids, by name, from `path`: gzipped GMT, or JSON Lines with `name` and `pos`."""
    with gzip.open(path, "rt") as file:
        if ".gmt" in path.suffixes:
            sets = [(name, members) for name, _, *members in (line.rstrip().split("\t") for line in file)]
        else:
            sets = [(row["name"], row["pos"]) for row in map(json.loads, file)]
    return {name: list(members) for members, name in {tuple(sorted(set(ids))): name for name, ids in sets}.items()}


def split_in_half(members: Sequence[str], seed: str) -> tuple[list[str], set[str]]:
    """Split `members` at random into an observed half, which is rounded up, and a held-out half."""
    shuffled = random.Random(seed).sample(members, len(members))
    return shuffled[len(members) // 2 :], set(shuffled[: len(members) // 2])


def compute_f1(predicted: set[str], expected: set[str]) -> float:
    """Return the harmonic mean of the precision and recall of `predicted` against `expected`."""
    return 2 * len(predicted & expected) / (len(predicted) + len(expected))


def compute_jaccard(predicted: set[str], expected: set[str]) -> float:
    """Return the intersection over union of `predicted` and `expected`."""
    return len(predicted & expected) / len(predicted | expected)


def fetch_top_conclusion(graph: LocalGraph, reply: HypothesesReply) -> set[str]:
    """Return all ids that the first hypothesis of `reply` concludes in `graph`, or none if it has no hypothesis."""
    conclusions = (graph.conclusions(result.hypothesis, limit=None) for result in reply.hypotheses[:1])
    return {entity.id for conclusion in conclusions for entity in conclusion.entities}


def enlarge_graph(facts: Keys, copy_count: int) -> Keys:
    """Return `copy_count` copies of `facts` that have their hubs in common, so the hubs' degrees grow too."""
    degrees = np.bincount(facts[:, [0, 2]].ravel())
    key_offsets = len(degrees) * (degrees < np.quantile(degrees, 1 - _HUB_FRACTION))
    offsets = np.column_stack([key_offsets[facts[:, 0]], np.zeros(len(facts), dtype=int), key_offsets[facts[:, 2]]])
    return np.unique(np.concatenate([facts + copy_index * offsets for copy_index in range(copy_count)]), axis=0)
