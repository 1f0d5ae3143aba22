"""Relabeling SFT's targets with simpler hypotheses.

An observation often does not determine its reference hypothesis, so imitating the reference wastes capacity on noise.
The target is instead the simplest of these that is not clearly worse on the train graph: the best single projection,
the best union of that projection and another, the reference with a branch removed, or the reference.

Each alternative is a *template*: a tree whose entities and edge types are column indices into `PairArrays.keys`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language import tree as trees
from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.language.programs import to_program
from abduce.graphstore.language.tree import Entity, Hypothesis, Or, make_projection
from abduce.model.generator.collation import Int64Array
from abduce.model.generator.tokens import MAX_ACTIONS, Tokenizer, move_negations_last, to_actions
from abduce.model.generator.training import relabeling_kernels as kernels
from abduce.model.sampling.sampler import SampleBatch, get_indexed_pattern

# A row of `PairArrays.keys` has the reference's keys, and then the anchor and edge type of each of the two best atoms.
_REFERENCE_COLUMN_COUNT = 10
_BEST_ATOM, _SECOND_ATOM = (
    make_projection(_REFERENCE_COLUMN_COUNT + offset + 1, Entity(_REFERENCE_COLUMN_COUNT + offset)) for offset in (0, 2)
)
_MAX_TEMPLATES = 6  # per pattern
_REFERENCE_TEMPLATE = _MAX_TEMPLATES  # an additional slot after those, which always holds the reference
_COSTS_BY_PROJECTION_COUNT = (0, 0, 1, 1.5)  # in units of the margin
_PATTERN_INDICES = {pattern: index for index, pattern in enumerate(PATTERNS)}


class PairArrays(NamedTuple):
    """Pairs of a reference hypothesis and an observation, of mixed patterns, as arrays with a row for each pair."""

    pattern_indices: Int64Array
    keys: Keys  # the entities and edge types that fill in a template
    observed_entities: Keys  # all observations, concatenated
    offsets: Int64Array  # where each observation starts in `observed_entities`, followed by the total length

    @classmethod
    def from_samples(cls, samples: Sequence[SampleBatch]) -> "PairArrays":
        """Concatenate `samples`, each of which holds the pairs of a single pattern."""
        counts = [len(batch.keys) for batch in samples]
        keys = np.zeros((sum(counts), _REFERENCE_COLUMN_COUNT + 4), np.int32)
        for batch, rows in zip(samples, np.split(keys, np.cumsum(counts)), strict=False):
            rows[:, : batch.keys.shape[1]] = batch.keys
        offsets = np.append(0, np.cumsum(np.concatenate([np.diff(batch.offsets) for batch in samples])))
        pattern_indices = np.repeat([_PATTERN_INDICES[batch.pattern] for batch in samples], counts)
        return cls(pattern_indices, keys, np.concatenate([batch.observed_entities for batch in samples]), offsets)

    def pad_observations(self) -> Int64Array:
        """Return the observations in the network's input format: rows of key + 1, padded with 0."""
        sizes = np.diff(self.offsets)
        padded = np.zeros((len(sizes), sizes.max()), np.int64)
        padded[np.arange(sizes.max()) < sizes[:, None]] = self.observed_entities + 1
        return padded


class TargetRelabeler:
    """Chooses and tokenizes the SFT target of each pair, by its score on `train_index`."""

    def __init__(self, train_index: Index) -> None:
        self._graph, self._tokenizer = train_index.adjacency, Tokenizer.from_index(train_index)
        shape = (len(PATTERNS), 1 + _MAX_TEMPLATES)
        self._actions = np.zeros((2, *shape, MAX_ACTIONS), np.int64)  # action types, and the columns of their keys
        self._programs, self._costs = np.zeros((*shape, _REFERENCE_COLUMN_COUNT), np.int32), np.zeros(shape)
        for pattern_index, pattern in enumerate(PATTERNS):
            reference = get_indexed_pattern(pattern)
            templates: list[Hypothesis] = [_BEST_ATOM, Or((_BEST_ATOM, _SECOND_ATOM))]
            templates += dict.fromkeys(_iter_pruned_variants(reference))
            templates.sort(key=trees.count_projections)
            for slot, template in [*enumerate(templates), (_REFERENCE_TEMPLATE, reference)]:
                actions, program = list(to_actions(move_negations_last(template))), to_program(template)
                self._actions[:, pattern_index, slot, : len(actions)] = np.array(actions).T
                self._programs[pattern_index, slot, : len(program)] = program
                self._costs[pattern_index, slot] = _COSTS_BY_PROJECTION_COUNT[trees.count_projections(template)]

    def encode_references(self, pairs: PairArrays) -> Int64Array:
        """Return the token sequences (pairs, MAX_ACTIONS) of the references of `pairs`, padded with START."""
        return self._encode_templates(pairs, np.full(len(pairs.keys), _REFERENCE_TEMPLATE))

    def relabel(
        self, pairs: PairArrays, margin: float | None, hard_negative_count: int
    ) -> tuple[Int64Array, Int64Array]:
        """Return the target token sequences of `pairs`, and `hard_negative_count` hard negatives for each.

        A second projection must raise the Jaccard index by `margin`; with None, the targets are the references. The
        hard negatives are the anchors of the best atoms, padded with -1. The last columns of `pairs.keys` are set.
        """
        pairs.keys[:, _REFERENCE_COLUMN_COUNT:], hard_negatives = kernels.find_best_atoms(
            self._graph, pairs.observed_entities, pairs.offsets, hard_negative_count
        )
        if margin is None:
            return self.encode_references(pairs), hard_negatives
        template_indices = kernels.select_best_templates(
            self._graph,
            pairs.observed_entities,
            pairs.offsets,
            pairs.keys,
            pairs.pattern_indices,
            self._programs,
            margin * self._costs,
        )
        return self._encode_templates(pairs, template_indices), hard_negatives

    def _encode_templates(self, pairs: PairArrays, template_indices: Int64Array) -> Int64Array:
        """Return the token sequences of the templates at `template_indices`, filled in with the keys of `pairs`."""
        action_types, columns = self._actions[:, pairs.pattern_indices, template_indices]
        return self._tokenizer.encode(action_types, np.take_along_axis(pairs.keys, columns, 1))


def _iter_pruned_variants(reference: Hypothesis) -> Iterator[Hypothesis]:
    """Yield `reference` and its bounded variants with a branch removed.

    Single projections are omitted, since they cannot beat the best atom.
    """
    variants = (reference, *filter(trees.is_bounded, trees.iter_branch_removals(reference)))
    return (variant for variant in variants if trees.count_projections(variant) > 1)
