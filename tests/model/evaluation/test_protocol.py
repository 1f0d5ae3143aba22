"""The evaluation protocol of Bai et al. (2024)."""

import pytest

from abduce.model.evaluation.protocol import evaluate_strategy
from abduce.model.ranking.scorers import JaccardScorer
from abduce.model.ranking.strategy import Strategy
from abduce.model.reasoner import Reasoner


@pytest.mark.parametrize("split", ["valid", "test"])
def test_strategy_receives_only_the_train_graph_and_an_empty_result_scores_zero(random_store, split):
    received_graphs = set()

    class SpyProposer:
        name = "spy"

        def propose(self, context):
            received_graphs.add((context.graph, len(context.index.to_triples())))
            return []

    reasoner = Reasoner(random_store)
    reasoner.strategies["spy"] = Strategy((SpyProposer(),), JaccardScorer())
    report = evaluate_strategy(reasoner, "spy", 2, split)
    assert received_graphs == {("train", random_store.manifest.fact_counts["train"])}
    assert (report.mean.observations, report.mean.jaccard) == (26, 0)
