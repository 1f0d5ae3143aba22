"""Speed relative to the pure-Python baseline in the same run. Every conclusion is checked against the baseline's."""

import gc
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from abduce.graphstore.engine.interpreter import conclude_programs
from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.language.programs import to_padded_array, to_program
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.training.batches import BatchFactory
from abduce.model.generator.training.settings import build_preset
from benchmarks.baseline import SetBaseline
from benchmarks.graphs import open_benchmark_graph, sample_pairs
from benchmarks.options import DataDirectory, GraphName
from benchmarks.server import serialize_pairs, start_server
from benchmarks.timing import time_call

_REPEAT_COUNT = 5
_BATCH_SIZE = 256


def _time_fastest_call(function: Callable[[], object]) -> float:
    """Return the minimum seconds of `_REPEAT_COUNT` calls of `function`."""
    return min(time_call(function) for _ in range(_REPEAT_COUNT))


def _print_rate(label: str, rate: float, baseline_rate: float) -> None:
    """Print `rate`, per second, and its ratio to `baseline_rate`."""
    print(f"{label:<48}{rate:>10,.0f} a second{rate / baseline_rate:>8.2f}× as fast", flush=True)


def _print_latency(label: str, seconds: float, baseline_seconds: float) -> None:
    """Print `seconds` in milliseconds, and its ratio to `baseline_seconds`."""
    print(f"{label:<48}{seconds * 1e3:>10.2f} ms      {seconds / baseline_seconds:>8.2f}× as long", flush=True)


def benchmark_sampling(store: GraphStore, baseline: SetBaseline) -> None:
    """Print the training pairs per second of `baseline` and of the trainer's sampler."""
    rng = random.Random(0)
    seconds = _time_fastest_call(
        lambda: [baseline.sample_pair(template, rng) for template in PATTERNS.values() for _ in range(200)]
    )
    baseline_rate = len(PATTERNS) * 200 / seconds
    _print_rate("sampling: plain sets", baseline_rate, baseline_rate)
    factory, preset = BatchFactory(store, "speed"), build_preset("cpu", None, store.manifest.fact_counts["train"])
    settings = preset.ppo.model_copy(update={"synthetic_fraction": 0})
    seconds = _time_fastest_call(lambda: [factory.build_ppo_batch(step, settings, _BATCH_SIZE) for step in range(100)])
    _print_rate(f"  the trainer's batches of {_BATCH_SIZE}, as arrays", 100 * _BATCH_SIZE / seconds, baseline_rate)


def benchmark_conclusions(store: GraphStore, baseline: SetBaseline) -> None:
    """Print the conclusions per second of `baseline`, of the index and of Kùzu."""
    trees, index = [pair.reference for pair in sample_pairs(store, "train", 300)], store.get_index("train")
    programs, expected = to_padded_array(list(map(to_program, trees))), list(map(baseline.compute_conclusion, trees))
    baseline_rate = len(trees) / _time_fastest_call(lambda: list(map(baseline.compute_conclusion, trees)))
    _print_rate("conclusions: plain sets", baseline_rate, baseline_rate)
    implementations: dict[str, Callable[[], Sequence[Iterable[int]]]] = {
        "the index, from programs": lambda: conclude_programs(index.adjacency, programs),
        "the index, from trees": lambda: index.conclude_all(trees),
        f"batched Cypher, {len(trees):,} at once": lambda: store.conclude(trees, "train"),
    }
    for label, compute_conclusions in implementations.items():
        if list(map(set, compute_conclusions())) != expected:
            raise SystemExit(f"The conclusions of {label!r} differ from the baseline's.")
        _print_rate(f"  {label}", len(trees) / _time_fastest_call(compute_conclusions), baseline_rate)


def benchmark_explanations(store: GraphStore, baseline: SetBaseline) -> None:
    """Print the time per observation of `baseline`'s one-hop search and of requests to a server."""
    pairs = sample_pairs(store, "test", 76)
    key_sets = [set(pair.observation.tolist()) for pair in pairs]
    baseline_seconds = _time_fastest_call(lambda: list(map(baseline.find_best_atom, key_sets))) / len(pairs)
    _print_latency("an observation: Algorithm 4 on plain sets", baseline_seconds, baseline_seconds)
    observations = [ids for ids, _ in serialize_pairs(store, pairs)]
    with start_server(store.directory) as (client, _):

        def time_request(route: str, body: dict[str, Any]) -> float:
            return time_call(lambda: client.post(route, json=body).raise_for_status())

        for graph, objective in (("all", "support"), ("all", "fit"), ("train", "fit")):
            fields, label = {"graph": graph, "objective": objective}, f"{objective} on {graph}"
            items = [{"observation": ids, "strategy": "search", "top_k": 1, **fields} for ids in observations]
            seconds = min(time_request("/v1/hypotheses/batch", {"items": items}) for _ in range(_REPEAT_COUNT))
            _print_latency(f"  search in a batch, top_k 1, {label}", seconds / len(items), baseline_seconds)
            for strategy in ("search", "auto") if objective == "fit" else ("auto",):
                bodies = ({"observation": ids, "strategy": strategy, **fields} for ids in observations[::4])
                seconds = statistics.median(time_request("/v1/hypotheses", body) for body in bodies)
                _print_latency(f"  one request, median: {strategy}, {label}", seconds, baseline_seconds)


def main(
    data_directory: DataDirectory,
    graph_name: GraphName = "fb15k-237",
    trained_directory: Annotated[
        Path | None, typer.Option("--trained", help="A trained directory of that graph, so that `auto` has its models.")
    ] = None,
) -> None:
    """Print the speed of sampling, conclusions and explanations."""
    with (
        GraphStore(trained_directory) if trained_directory else open_benchmark_graph(data_directory, graph_name)
    ) as store:
        baseline = SetBaseline(store, "train")
        gc.freeze()  # otherwise every full garbage collection would traverse the baseline's sets
        for run_benchmark in (benchmark_sampling, benchmark_conclusions, benchmark_explanations):
            run_benchmark(store, baseline)


if __name__ == "__main__":
    typer.run(main)
