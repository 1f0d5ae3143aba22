"""Standard filtered link prediction: each held-out fact's head and tail are ranked against all incorrect entities.

The embedding and the inferred facts are combined by adding a *bonus* times an inferred fact's score to its logit.
"""

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, intersect, subsample_evenly
from abduce.graphstore.engine.splits import SPLITS, Graph, Split
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.graph_data import SPLIT
from abduce.model.completion.link_prediction.predictor import AnyLinkPredictor
from abduce.model.completion.link_prediction.ranks import RankMetrics, compute_filtered_ranks
from abduce.model.completion.uniker.completion import Completion
from abduce.model.completion.uniker.matrices import encode_triples

_BONUSES = (0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
_DEFAULT_BONUS_INDEX = 4  # used when the valid split is empty
_MAX_VALIDATION_QUERIES = 5000


class LinkEvaluation(RankMetrics):
    """The metrics of the embedding combined with the train graph's inferred facts, on a split.

    The field names are keys in `--json` output.
    """

    facts: int  # the number in the split
    embedding_alone: RankMetrics
    inferred_found: int  # the number of the split's facts that were inferred
    bonus: float


class InferredFactScores:
    """The `scores` of the inferred facts `triples`, indexed by source entity and edge type in both directions."""

    def __init__(self, triples: Keys, scores: NDArray[np.float32], entity_count: int) -> None:
        heads, relations, tails = triples.T
        forward_links = np.column_stack([heads, make_edge_type(relations), tails])
        inverse_links = np.column_stack([tails, make_edge_type(relations, inverse=True), heads])
        order = np.argsort(codes := encode_triples(np.concatenate([forward_links, inverse_links]), entity_count))
        self._codes, self._scores, self._entity_count = codes[order], np.tile(scores, 2)[order], entity_count

    def get_targets(self, source: int, edge_type: int) -> tuple[Keys, NDArray[np.float32]]:
        """Return the entities that inferred facts link to `source` by `edge_type`, and those facts' scores."""
        first_code = (edge_type * self._entity_count + source) * self._entity_count
        rows = slice(*self._codes.searchsorted((first_code, first_code + self._entity_count)))
        return (self._codes[rows] - first_code).astype(np.int32), self._scores[rows]


def evaluate_links(store: GraphStore, completion: Completion) -> tuple[LinkEvaluation | None, LinkEvaluation | None]:
    """Evaluate `completion` on the valid and test splits, with valid's best bonus. An empty split gives None."""
    inferred = completion.inferred["train"]
    inferred_scores = InferredFactScores(inferred.triples, inferred.scores, store.entity_count)
    valid, test = (
        _evaluate_bonuses(store, completion.predictor, inferred_scores, split, "all") for split in ("valid", "test")
    )
    best_index = int(np.argmax([evaluation.mrr for evaluation in valid])) if valid else _DEFAULT_BONUS_INDEX
    return valid[best_index] if valid else None, test[best_index] if test else None


def compute_valid_mrr(store: GraphStore, predictor: AnyLinkPredictor, inferred_scores: InferredFactScores) -> float:
    """Return the MRR of `predictor` and `inferred_scores` on a sample of the valid split, with the best bonus.

    The result is 0 if that split is empty. Test facts are not used, not even for filtering.
    """
    evaluations = _evaluate_bonuses(store, predictor, inferred_scores, "valid", "valid", _MAX_VALIDATION_QUERIES)
    return max((evaluation.mrr for evaluation in evaluations), default=0)


def _evaluate_bonuses(
    store: GraphStore,
    predictor: AnyLinkPredictor,
    inferred_scores: InferredFactScores,
    split: Split,
    filter_graph: Graph,
    max_query_count: int | None = None,
) -> list[LinkEvaluation]:
    """Return an evaluation on `split` for each of _BONUSES, or an empty list if `split` has no facts.

    The facts of `filter_graph` are filtered out of the rankings. Inferred facts are predictions, and never are.
    """
    facts, filter_index = store.graph_data.facts, store.get_index(filter_graph)
    held_out = Index.from_triples(facts[facts[:, SPLIT] == SPLITS.index(split)], store.entity_count)
    if not held_out.fact_count:
        return []
    atom_count = len(held_out.atom_sizes)
    atoms = subsample_evenly(np.arange(atom_count, dtype=np.int32), max_query_count or atom_count)
    sources, edge_types = held_out.adjacency.anchor[atoms], held_out.adjacency.edge_type[atoms]
    entity_count = store.entity_count if filter_graph == "all" else filter_index.known_entity_count
    ranks, inferred_link_count = [], 0
    for row, logits in enumerate(predictor.iter_link_logits(sources, edge_types)):
        edge_type = int(edge_types[row])
        answers, stated = (index.project(sources[row : row + 1], edge_type) for index in (held_out, filter_index))
        inferred_targets, scores = inferred_scores.get_targets(int(sources[row]), edge_type)
        base_logits, ranks_by_bonus = logits[inferred_targets], []
        for bonus in _BONUSES if len(inferred_targets) else _BONUSES[:1]:
            logits[inferred_targets] = base_logits + bonus * scores
            ranks_by_bonus.append(compute_filtered_ranks(logits, answers, stated, entity_count))
        ranks.append(np.broadcast_to(ranks_by_bonus, (len(_BONUSES), len(answers))))
        inferred_link_count += len(intersect(inferred_targets, answers))
    metrics_by_bonus = [RankMetrics.from_ranks([row]) for row in np.concatenate(ranks, axis=1)]
    return [
        LinkEvaluation(
            facts=held_out.fact_count,
            embedding_alone=metrics_by_bonus[0],
            inferred_found=inferred_link_count // 2,  # each fact was counted from its head and from its tail
            bonus=bonus,
            **dict(metrics),
        )
        for bonus, metrics in zip(_BONUSES, metrics_by_bonus, strict=True)
    ]
