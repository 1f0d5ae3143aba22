"""Predictions of the facts that a graph lacks, from the UniKER and FuzzQE models in its directory."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.lazy import KeyedCache
from abduce.graphstore.engine.sets import has_key
from abduce.graphstore.engine.splits import Graph
from abduce.graphstore.language.tree import Hypothesis
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.fuzzqe.embedding import QueryPredictor, require_embedding
from abduce.model.completion.link_prediction.ranks import compute_plausibilities
from abduce.model.completion.uniker.completion import Completion, InferredFacts
from abduce.model.explain.fact_suggestions import FactSuggester


@dataclass(frozen=True)
class PredictedAnswer:
    """An entity that FuzzQE ranks as an answer. `abduce.local` converts it to the reply's `Answer` by field name."""

    id: str
    label: str
    score: float
    stated: bool  # whether the stated facts conclude it


class MissingFacts:
    """Applies `completion` (UniKER) and `embedding` (FuzzQE), either of which may be None, to the graph in `store`."""

    def __init__(self, store: GraphStore, completion: Completion | None, embedding: QueryPredictor | None) -> None:
        self._store, self.completion, self.embedding = store, completion, embedding
        self._link_predictor = completion.predictor if completion else embedding
        self._inferred_facts, self._completed_indexes = KeyedCache[InferredFacts](), KeyedCache[Index]()

    def warm_up(self) -> None:
        """Load the models' weights, so that the first request does not."""
        for predictor in (self._link_predictor, self.embedding):
            if predictor:
                predictor.load()

    def get_inferred(self, graph: Graph) -> InferredFacts:
        """Return the cached facts that UniKER infers for `graph`. Raises UserError if there is no UniKER model."""
        if not (completion := self.completion):
            raise UserError(
                "include_inferred is true, but this graph has no inferred facts. `abduce complete DIR` makes them."
            )
        return self._inferred_facts.get_or_build(graph, lambda: completion.compute_current_inferred(graph, self._store))

    def get_index(self, graph: Graph, include_inferred: bool) -> Index:
        """Return the cached index of the stated facts of `graph`, plus the inferred ones if `include_inferred`."""
        stated_index = self._store.get_index(graph)
        if not include_inferred:
            return stated_index
        inferred_triples = self.get_inferred(graph).triples

        def build_index() -> Index:
            triples = np.concatenate([inferred_triples, stated_index.to_triples()])
            return Index.from_triples(triples, stated_index.entity_count, stated_index.schema)

        return self._completed_indexes.get_or_build(graph, build_index)

    def create_suggester(self, graph: Graph, include_inferred: bool) -> FactSuggester | None:
        """Return a suggester of facts to add to `get_index(graph, include_inferred)`, or None without a model."""
        if not self._link_predictor:
            return None
        inferred = self.get_inferred(graph) if self.completion else None
        return FactSuggester(self.get_index(graph, include_inferred), self._link_predictor, inferred)

    def predict_answers(
        self, tree: Hypothesis, graph: Graph, limit: int, *, predicted_only: bool
    ) -> list[PredictedAnswer]:
        """Return FuzzQE's top `limit` answers to `tree`, without those that `graph` states if `predicted_only`.

        A stated answer that has no embedding, because the train graph lacks it, scores 0 and comes last.
        """
        embedding = require_embedding(self.embedding)
        [stated] = self._store.conclude([tree], graph)
        [logits] = embedding.compute_answer_logits([tree])
        ranked_keys = np.append(np.argsort(-logits, kind="stable"), stated[stated >= len(logits)]).astype(np.int32)
        excluded = np.append(self._store.snapshot.retired_entities, stated if predicted_only else stated[:0])
        top_keys = ranked_keys[~np.isin(ranked_keys, excluded)][:limit]
        scores = compute_plausibilities(logits, len(stated), top_keys[top_keys < len(logits)]).tolist()
        entities = self._store.vocabulary.entities
        return [
            PredictedAnswer(entities.ids[key], entities.labels[key], score, has_key(stated, key))
            for key, score in zip_longest(top_keys.tolist(), scores, fillvalue=0)
        ]
