"""Filtered ranking metrics over *hard answers*: those that a query has only once the split's facts are added."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from abduce.graphstore.engine.sets import subtract
from abduce.graphstore.engine.splits import GRAPHS, SPLITS
from abduce.graphstore.language.patterns import QUERY_TYPES
from abduce.graphstore.language.tree import Hypothesis, Not, get_operands, walk_tree
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.fuzzqe.embedding import QueryPredictor
from abduce.model.completion.fuzzqe.queries import QueriesByType
from abduce.model.completion.link_prediction.ranks import RankMetrics, compute_filtered_ranks

_QUERY_BATCH_SIZE = 128


class QueryTypeMetrics(RankMetrics):
    """The metrics of a query type. The field names are keys in `--json` output."""

    queries: int  # the number that have a hard answer


class AnswerEvaluation(BaseModel):
    """The metrics of each query type on a split. The field names are keys in `--json` output."""

    split: str
    types: dict[str, QueryTypeMetrics]
    positive_mrr: float | None  # the mean over the types without negation
    negation_mrr: float | None  # the mean over the types with negation


def evaluate_answers(
    store: GraphStore,
    predictor: QueryPredictor,
    queries: QueriesByType,
    split: Literal["valid", "test"],
    on_query: Callable[[], None] = lambda: None,
) -> AnswerEvaluation:
    """Rank the hard answers of `queries` on `split` with `predictor`, and call `on_query` after each query.

    A query type with no hard answers is left out of the result.
    """
    metrics, mrrs_by_negation = {}, defaultdict(list)
    for name in (*(name for name in QUERY_TYPES if name in queries), *sorted(queries.keys() - QUERY_TYPES)):
        if ranks := list(_iter_hard_answer_ranks(store, predictor, queries[name], SPLITS.index(split), on_query)):
            metrics[name] = QueryTypeMetrics(queries=len(ranks), **dict(RankMetrics.from_ranks(ranks)))
            has_negation = any(isinstance(node, Not) for node in walk_tree(queries[name][0]))
            mrrs_by_negation[has_negation].append(metrics[name].mrr)
    positive_mrr, negation_mrr = (
        statistics.fmean(mrrs) if mrrs else None for mrrs in (mrrs_by_negation[False], mrrs_by_negation[True])
    )
    return AnswerEvaluation(split=split, types=metrics, positive_mrr=positive_mrr, negation_mrr=negation_mrr)


def _iter_hard_answer_ranks(
    store: GraphStore,
    predictor: QueryPredictor,
    trees: Sequence[Hypothesis],
    split_index: int,
    on_query: Callable[[], None],
) -> Iterator[NDArray[np.float64]]:
    """Yield the filtered ranks of the hard answers on split `split_index`, for each of `trees` that has any."""
    without_split, with_split = store.get_index(GRAPHS[split_index - 1]), store.get_index(GRAPHS[split_index])
    trees_by_structure = defaultdict(list)
    for tree in trees:
        trees_by_structure[tuple((type(node), len(get_operands(node))) for node in walk_tree(tree))].append(tree)
    for group in trees_by_structure.values():
        for start in range(0, len(group), _QUERY_BATCH_SIZE):
            batch = group[start : start + _QUERY_BATCH_SIZE]
            for tree, logits in zip(batch, predictor.compute_answer_logits(batch), strict=True):
                easy_answers = without_split.conclude(tree)
                if len(hard_answers := subtract(with_split.conclude(tree), easy_answers)):
                    all_answers = np.append(easy_answers, hard_answers)
                    yield compute_filtered_ranks(logits, hard_answers, all_answers, store.entity_count)
                on_query()
