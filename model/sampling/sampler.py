"""Sampling of observation-hypothesis pairs, by Algorithm 1 of Bai et al. (2024) and its authors' rejection rules."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import count
from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.adjacency import Masks
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.engine.splits import GRAPHS, SPLITS, Split, get_smallest_graph
from abduce.graphstore.language.patterns import QUERY_TYPES
from abduce.graphstore.language.programs import END, ENTITY, KEY_SHIFT, OPERATION_MASK, PROJECT, to_program
from abduce.graphstore.language.tree import Entity, Hypothesis, Project, make_projection, transform_tree
from abduce.graphstore.store.directory import GraphStore
from abduce.model.sampling.sampler_kernels import SamplingRules, sample_programs

MAX_SAMPLED_OBSERVATION_SIZE = 32
WITHHELD_FRACTION = 0.2  # the fraction of facts that are not in the train graph of an 8:1:1 split
# Sampling of a pattern stops after a number of consecutive failures that grows with the graph, up to a maximum.
_CONSECUTIVE_FAILURES_PER_FACT = 100
_MAX_CONSECUTIVE_FAILURES = 50_000
_BATCH_SIZE = 64


class SampledPair(NamedTuple):
    """A `reference` hypothesis with this `pattern`, and its conclusion as the `observation`."""

    pattern: str
    observation: Keys
    reference: Hypothesis


class SampleBatch(NamedTuple):
    """Sampled pairs of one pattern, as arrays."""

    pattern: str
    keys: Keys  # (pairs, tokens): the entity or edge type of each token in the pair's program
    observed_entities: Keys  # the concatenated observations
    offsets: Masks  # the start of each observation, and then the total length

    def get_pair(self, row: int) -> SampledPair:
        """Return the pair at index `row`."""
        reference = _map_keys(get_indexed_pattern(self.pattern), self.keys[row].tolist().__getitem__)
        return SampledPair(self.pattern, self.observed_entities[self.offsets[row] : self.offsets[row + 1]], reference)

    def to_pairs(self) -> list[SampledPair]:
        """Convert every row to a `SampledPair`."""
        return list(map(self.get_pair, range(len(self.keys))))


class Sampler:
    """Samples pairs from the graph in `index`, deterministically for each `seed`.

    For held-out pairs, `smaller_graphs` has the graphs of the earlier splits, smallest first. A pair's conclusion must
    differ on the largest of them and, if `require_partial_conclusion`, be non-empty on each.
    """

    def __init__(
        self,
        index: Index,
        smaller_graphs: Sequence[Index],
        seed: str,
        max_observation_size: int = MAX_SAMPLED_OBSERVATION_SIZE,
        *,
        require_partial_conclusion: bool = True,
    ) -> None:
        # The kernel always takes three graphs, largest first, so `index` pads the list.
        self._graphs = [graph.adjacency for graph in (index, *reversed(smaller_graphs), index, index)][:3]
        self._seed = seed
        has_new_facts = index.fact_count > (smaller_graphs[-1].fact_count if smaller_graphs else 0)
        max_failures = min(_MAX_CONSECUTIVE_FAILURES, _CONSECUTIVE_FAILURES_PER_FACT * index.fact_count)
        self._rules = SamplingRules(
            entities=np.flatnonzero(np.diff(index.adjacency.first_atom)).astype(np.int32),
            max_conclusion_size=max_observation_size,
            max_consecutive_failures=max_failures if has_new_facts else 0,
            smaller_graph_count=len(smaller_graphs),
            require_partial_conclusion=require_partial_conclusion,
        )

    @classmethod
    def from_store(
        cls,
        store: GraphStore,
        split: Split,
        seed: int,
        max_observation_size: int = MAX_SAMPLED_OBSERVATION_SIZE,
        *,
        require_partial_conclusion: bool = True,
    ) -> "Sampler":
        """Create a sampler of pairs that depend on the facts in `split` of `store`."""
        smaller_graphs = [store.get_index(graph) for graph in GRAPHS[: SPLITS.index(split)]]
        return cls(
            store.get_index(get_smallest_graph(split)),
            smaller_graphs,
            f"{seed} {split}",
            max_observation_size,
            require_partial_conclusion=require_partial_conclusion,
        )

    def iter_pairs(self, pattern: str) -> Iterator[SampledPair]:
        """Yield independent samples of `pattern`, indefinitely unless the limit on consecutive failures is reached."""
        for batch_id in count():
            yield from (pairs := self.sample_batch(pattern, _BATCH_SIZE, batch_id).to_pairs())
            if len(pairs) < _BATCH_SIZE:
                return

    def sample_batch(self, pattern: str, pair_count: int, batch_id: object) -> SampleBatch:
        """Sample `pair_count` pairs of `pattern`, or fewer if the limit on consecutive failures is reached.

        `batch_id` is part of the seed, so each value gives an independent batch.
        """
        digest = hashlib.sha256(f"{self._seed} {pattern} {batch_id}".encode()).digest()
        state, template = np.array([int.from_bytes(digest[:8])], dtype=np.uint64), _build_template(pattern)
        graph, previous_graph, train_graph = self._graphs
        programs, observed_entities, offsets = sample_programs(
            graph,
            previous_graph,
            train_graph,
            template.program,
            template.left_operand_indices,
            self._rules,
            pair_count,
            state,
        )
        return SampleBatch(pattern, programs >> KEY_SHIFT, observed_entities, offsets)


def get_indexed_pattern(pattern: str) -> Hypothesis:
    """Return the tree of `pattern`, with each entity and edge type replaced by its column in `SampleBatch.keys`."""
    return _build_template(pattern).indexed_tree


class _Template(NamedTuple):
    """A pattern in the form that the kernel grounds."""

    program: Keys
    left_operand_indices: Keys  # by position in the program; set for binary operators
    indexed_tree: Hypothesis  # in the pattern's operand order, with each key replaced by its position in the program


@cache
def _build_template(pattern: str) -> _Template:
    """Compile the tree of `pattern` to a template."""
    placeholders = count()
    tree = _map_keys(QUERY_TYPES[pattern], lambda _: next(placeholders))
    program = to_program(tree)
    position_by_placeholder: dict[int, int] = {}
    left_operand_indices, stack = np.zeros(len(program) + 1, dtype=np.int32), list[int]()
    for position, token in enumerate(program):
        operation = token & OPERATION_MASK
        if operation in (ENTITY, PROJECT):
            position_by_placeholder[token >> KEY_SHIFT] = position
        else:
            stack.pop()
            left_operand_indices[position] = stack[-1]
        if operation != ENTITY:
            stack.pop()
        stack.append(position)
    indexed_tree = _map_keys(tree, position_by_placeholder.__getitem__)
    return _Template(np.array([*program, END], dtype=np.int32), left_operand_indices, indexed_tree)


def _map_keys(tree: Hypothesis, map_key: Callable[[int], int]) -> Hypothesis:
    """Return `tree` with `map_key` applied to each entity and edge type."""

    def map_node(node: Hypothesis) -> Hypothesis:
        if isinstance(node, Project):
            return make_projection(map_key(node.edge_type), node.of)
        return Entity(map_key(node.key)) if isinstance(node, Entity) else node

    return transform_tree(tree, map_node)
