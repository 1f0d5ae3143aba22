"""The checkpoint that `abduce complete` writes: rules, inferred facts and an embedding, in a single file."""

import zlib
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, sort_unique
from abduce.graphstore.engine.splits import GRAPHS, Graph
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.link_prediction.predictor import LinkPredictor
from abduce.model.completion.uniker.chaining import run_forward_chaining
from abduce.model.completion.uniker.matrices import encode_triples, is_in_sorted
from abduce.model.completion.uniker.rules import Rule
from abduce.model.completion.uniker.settings import UniKERSettings, get_completion_path
from abduce.model.training.checkpoints import (
    Arrays,
    CheckpointMetadata,
    is_outdated,
    read_checkpoint,
    translate_checkpoint_errors,
)

if TYPE_CHECKING:
    from abduce.model.completion.uniker.embeddings import FactEmbedding

INFERRED_BY_EMBEDDING = -1  # in place of a rule index
_STORED_ARRAY_NAMES = ("triples", "rules", "scores")  # of the first three fields of `InferredFacts`


class UniKERMetadata(CheckpointMetadata):
    """The metadata of a UniKER checkpoint."""

    settings: UniKERSettings
    rules: list[Rule]


@dataclass(frozen=True)
class InferredFacts:
    """The facts that are inferred from a graph and not stated in it."""

    triples: Keys  # sorted by relation, head and tail
    rule_indices: Keys  # by fact: its rule's index in the metadata, or INFERRED_BY_EMBEDDING
    scores: NDArray[np.float32]  # its rule's weight, or the fraction of stated facts that the embedding scores lower
    entity_count: int

    def to_arrays(self, graph: Graph) -> Arrays:
        """Return the arrays under the names that they have in a checkpoint, as the inferred facts of `graph`."""
        arrays: tuple[NDArray[np.generic], ...] = self.triples, self.rule_indices, self.scores
        return {f"{graph}.{name}": array for name, array in zip(_STORED_ARRAY_NAMES, arrays, strict=True)}

    @cached_property
    def index(self) -> Index:
        """An index of the inferred facts alone."""
        return Index.from_triples(self.triples, self.entity_count)

    def find_provenance(self, head: int, relation: int, tail: int) -> tuple[int | None, float] | None:
        """Return the rule index and score of the fact (`head`, `relation`, `tail`), or None if it was not inferred.

        The rule index is None if the embedding inferred the fact.
        """
        row = bisect_left(self.triples, (relation, head, tail), key=lambda fact: (fact[1], fact[0], fact[2]))
        if self.triples[row : row + 1].tolist() != [[head, relation, tail]]:
            return None
        rule_index, score = int(self.rule_indices[row]), round(float(self.scores[row]), 6)
        return None if rule_index == INFERRED_BY_EMBEDDING else rule_index, score


@dataclass(frozen=True)
class Completion:
    """The contents of a UniKER checkpoint."""

    metadata: UniKERMetadata
    inferred: dict[Graph, InferredFacts]  # as of training, before any later update
    predictor: "LinkPredictor[FactEmbedding]"

    def compute_current_inferred(self, graph: Graph, store: GraphStore) -> InferredFacts:
        """Return the inferred facts of `graph` that are still valid in `store`, which may have been updated."""
        inferred, index = self.inferred[graph], store.get_index(graph)
        if not is_outdated(self.metadata, store):
            return replace(inferred, entity_count=index.entity_count)
        triples, rule_indices = inferred.triples, inferred.rule_indices
        cache_key = f"inferred-{zlib.crc32(rule_indices.data, zlib.crc32(triples.data)):08x}"
        arrays = index.cache.get_or_build(cache_key, lambda: {"is_kept": self._is_still_valid(inferred, index, store)})
        is_kept = arrays["is_kept"]
        return InferredFacts(triples[is_kept], rule_indices[is_kept], inferred.scores[is_kept], index.entity_count)

    def _is_still_valid(self, inferred: InferredFacts, index: Index, store: GraphStore) -> NDArray[np.bool_]:
        """Return a mask over `inferred` for the updated graph `index` of `store`.

        A fact is dropped if it is now stated, refers to a removed entity or relation, or can no longer be derived.
        """
        entity_count, retired_entities = index.entity_count, store.snapshot.retired_entities
        stated = np.sort(encode_triples(index.to_triples(), entity_count))
        codes = encode_triples(inferred.triples, entity_count)
        heads, relations, tails = inferred.triples.T
        is_eligible = ~is_in_sorted(codes, stated) & (store.snapshot.relation_sizes[relations] > 0)
        is_eligible &= ~np.isin(heads, retired_entities) & ~np.isin(tails, retired_entities)
        is_by_rule = inferred.rule_indices != INFERRED_BY_EMBEDDING
        is_predicted = is_eligible & ~is_by_rule
        premises = np.sort(np.append(stated, codes[is_predicted]))
        rules = [self.metadata.rules[rule_index] for rule_index in sort_unique(inferred.rule_indices[is_by_rule])]
        derived = run_forward_chaining(premises, entity_count, rules, len(codes), allowed_facts=codes[is_eligible])
        is_valid: NDArray[np.bool_] = is_predicted | is_in_sorted(codes, derived.codes)
        return is_valid


def find_completion(store: GraphStore) -> Completion | None:
    """Read the UniKER checkpoint of `store`, or return None if it has none. The network is built on first use."""
    if not (path := get_completion_path(store.directory)).exists():
        return None
    metadata, arrays = read_checkpoint(path, UniKERMetadata, store, "complete")
    inferred, entity_count = {}, store.entity_count
    for graph in GRAPHS:
        with translate_checkpoint_errors(path, "complete"):
            triples, rule_indices, scores = (arrays.pop(f"{graph}.{name}") for name in _STORED_ARRAY_NAMES)
            # These calls raise on an index that is out of range, which the compiled kernels would not detect.
            np.ravel_multi_index(tuple(triples.T), (entity_count, len(store.vocabulary.relations), entity_count))
            np.ravel_multi_index((rule_indices - INFERRED_BY_EMBEDDING,), (len(metadata.rules) + 1,))
        inferred[graph] = InferredFacts(triples, rule_indices, scores, entity_count)

    def load_network() -> "FactEmbedding":
        from abduce.model.completion.uniker.embeddings import FactEmbedding

        with translate_checkpoint_errors(path, "complete"):
            return FactEmbedding.from_arrays(metadata.settings, arrays)

    return Completion(metadata, inferred, LinkPredictor(load_network))
