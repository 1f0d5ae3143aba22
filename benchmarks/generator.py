"""The quality of each strategy, each generator stage and each ablation of `auto`, on a trained graph directory."""

from pathlib import Path
from typing import Annotated

import typer

from abduce.graphstore.store.directory import GraphStore
from abduce.model.evaluation.protocol import evaluate_strategy
from abduce.model.generator.proposers import WeightsChoice
from abduce.model.ranking.scorers import ExpectedJaccardScorer
from abduce.model.ranking.strategy import Strategy
from abduce.model.reasoner import Reasoner

_WITHOUT_MODELS, _WITHOUT_GENERATOR = "auto, untrained", "auto, no generator"
_GREEDY = "model-raw, greedy"
_RAW_RUNS: tuple[tuple[str, WeightsChoice], ...] = (("model-raw", "sft"), ("model-raw", "ppo"), (_GREEDY, "ppo"))
_GUIDED_RUNS: tuple[tuple[str, WeightsChoice], ...] = (
    ("auto", "best"),
    (_WITHOUT_GENERATOR, "best"),
    (_WITHOUT_MODELS, "best"),
    ("model", "best"),
)


def main(
    directory: Path,
    per_pattern: int = 200,
    raw: Annotated[bool, typer.Option(help="Evaluate only `model-raw`.")] = False,
) -> None:
    """Print the Jaccard and Smatch of each strategy on the test split of DIRECTORY."""
    with GraphStore(directory) as store:
        for strategy, weights in _RAW_RUNS if raw else _GUIDED_RUNS + _RAW_RUNS:
            reasoner = Reasoner(store, weights)
            auto = reasoner.strategies["auto"]
            reasoner.strategies[_WITHOUT_MODELS] = Strategy(auto.proposers[:1], ExpectedJaccardScorer())
            reasoner.strategies[_WITHOUT_GENERATOR] = Strategy(auto.proposers[:1], auto.scorer)
            result = evaluate_strategy(
                reasoner, strategy.removesuffix(", greedy"), per_pattern, greedy=strategy == _GREEDY
            )
            mean = result.mean
            scores = f"Jaccard {mean.jaccard:.3f} ± {mean.jaccard_se or 0:.3f}, Smatch {mean.smatch:.3f}"
            print(f"{strategy:<20}{weights:<6}{scores}, ordered {mean.ordered_smatch:.3f}", flush=True)
            if (strategy, weights) in _RAW_RUNS:
                print(" ", *(f"{name} {rate:.0%}" for name, rate in result.emitted.items() if round(rate, 2)))
            if strategy == "auto":
                print(" ", *(f"{name} {row.jaccard:.3f}" for name, row in result.patterns.items()))


if __name__ == "__main__":
    typer.run(main)
