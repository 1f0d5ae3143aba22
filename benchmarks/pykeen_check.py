"""abduce's filtered ranking metrics against PyKEEN's evaluator, on the same scores. It needs `pip install pykeen`."""

from typing import Any

import torch
import typer
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models.baseline.models import EvaluationOnlyModel
from pykeen.triples import CoreTriplesFactory

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.splits import SPLITS
from abduce.graphstore.store.graph_data import SPLIT
from abduce.model.completion.uniker.completion import find_completion
from abduce.model.completion.uniker.settings import build_default_settings
from abduce.model.completion.uniker.trainer import train_uniker
from abduce.model.training.loop import TrainerCallback
from abduce.model.training.settings import apply_overrides
from benchmarks.graphs import open_published_graph
from benchmarks.options import DataDirectory, GraphName


def main(data_directory: DataDirectory, graph_name: GraphName = "family") -> None:
    """Print both evaluators' metrics. The default graph has test entities that train lacks, which tests ties."""
    with open_published_graph(data_directory, graph_name) as store:
        settings = apply_overrides(build_default_settings("rotate", 0), ["iterations=0", "steps=200"])
        report = train_uniker(store, None, settings, TrainerCallback())
        completion, entity_count, facts = find_completion(store), store.entity_count, store.graph_data.facts
        train, valid, test = (torch.from_numpy(facts[facts[:, SPLIT] == n, :SPLIT]).long() for n in range(len(SPLITS)))

        def compute_scores(sources: torch.Tensor, edge_types: torch.Tensor) -> torch.Tensor:
            assert completion
            scores = torch.full((len(sources), entity_count), -1e30)
            logit_rows = completion.predictor.iter_link_logits(sources.numpy(), edge_types.numpy())
            for row, logits in zip(scores, logit_rows, strict=True):
                row[: len(logits)] = torch.from_numpy(logits)
            return scores

        class AbduceModel(EvaluationOnlyModel):  # type: ignore[misc]
            def score_t(self, hr_batch: torch.Tensor, **_: Any) -> torch.Tensor:
                return compute_scores(hr_batch[:, 0], make_edge_type(hr_batch[:, 1]))

            def score_h(self, rt_batch: torch.Tensor, **_: Any) -> torch.Tensor:
                return compute_scores(rt_batch[:, 1], make_edge_type(rt_batch[:, 0], inverse=True))

        model = AbduceModel(CoreTriplesFactory(train, entity_count, store.manifest.relation_count))
        model.register_buffer("device_marker", torch.empty(0))
        pykeen_results = RankBasedEvaluator().evaluate(
            model, test, batch_size=256, additional_filter_triples=[train, valid], use_tqdm=False
        )
    for metric_name in ("mrr", "hits_at_1", "hits_at_10"):
        pykeen_value = pykeen_results.get_metric(f"both.realistic.{metric_name}")
        print(f"{metric_name:<12}ours {getattr(report.test, metric_name):.6f}, PyKEEN's {pykeen_value:.6f}")


if __name__ == "__main__":
    typer.run(main)
