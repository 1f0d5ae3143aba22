"""The commands for training and evaluation: `sample`, `train`, `evaluate` and `check-device`."""

import json
import os
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

import typer

from abduce.errors import UserError
from abduce.graphstore.engine.splits import Split
from abduce.service.cli.common_options import (
    AsJson,
    Assignments,
    Directory,
    Force,
    PerPattern,
    Seed,
    ShowSettings,
    StrategyOption,
    TrainingSeed,
    limit_openmp_threads,
    merge_assignments,
    open_store,
)
from abduce.service.cli.terminal import log_message, show_progress, show_training_progress


def sample_pairs(
    directory: Directory,
    output_path: Annotated[Path, typer.Option("--out", metavar="FILE", help="The JSON Lines file to write.")],
    split: Annotated[Split, typer.Option(help="Split whose graph the observations are sampled from.")] = "test",
    count_per_pattern: PerPattern = 200,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Sample observations, each with the hypothesis that concludes it."""
    from abduce.graphstore.language.patterns import PATTERNS
    from abduce.graphstore.render.json_form import to_json
    from abduce.graphstore.store.atomic_write import create_file_atomically
    from abduce.model.sampling.sampler import Sampler

    counts = dict.fromkeys(PATTERNS, 0)
    with (
        open_store(directory) as store,
        create_file_atomically(output_path, replace=force) as file,
        show_progress("Sampling", count_per_pattern * len(PATTERNS)) as advance,
    ):
        vocabulary, sampler = store.vocabulary, Sampler.from_store(store, split, seed)
        for pattern in PATTERNS:
            for pair in islice(sampler.iter_pairs(pattern), count_per_pattern):
                line = {
                    "observation": sorted(vocabulary.entities.ids[key] for key in pair.observation),
                    "reference": to_json(pair.reference, vocabulary),
                    "pattern": pattern,
                }
                file.write(json.dumps(line) + "\n")
                counts[pattern] += 1
                advance()
        if not any(counts.values()):
            fact_count = store.manifest.fact_counts[split]
            raise UserError(f"No pattern can be sampled from the {split} split, which has {fact_count:,} facts.")
    if shortfalls := [f"{pattern} ({count:,})" for pattern, count in counts.items() if count < count_per_pattern]:
        log_message(f"The graph cannot yield {count_per_pattern:,} pairs of these patterns: {', '.join(shortfalls)}.")
    print(f"{output_path}: {sum(counts.values()):,} pairs")


def train_models(
    directory: Directory,
    stage: Annotated[
        Literal["sft", "ppo", "ranker"] | None, typer.Option(help="Stage to train. Default: all three.")
    ] = None,
    preset: Annotated[
        Literal["cpu", "gpu", "paper"] | None,
        typer.Option(help="Preset. Default: the earlier run's settings; otherwise gpu if one is available, or cpu."),
    ] = None,
    minutes: Annotated[
        float | None,
        typer.Option(help="Total time for these stages, including earlier runs. Default: 20 for cpu, 60 for gpu."),
    ] = None,
    backbone: Annotated[
        Literal["direct", "encoder-decoder", "decoder-only"] | None, typer.Option(help="Architecture of the generator.")
    ] = None,
    seed: TrainingSeed = None,
    assignments: Assignments = None,
    show_settings: ShowSettings = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Train from scratch. The existing models are served until replaced.")
    ] = False,
) -> None:
    """Train the generator by supervised learning and PPO, and then the ranker.

    Training can be interrupted at any time. Run the command again to resume.
    """
    from abduce.model.generator.checkpoints import STAGES
    from abduce.model.generator.training.request import TrainingRequest, resolve_settings
    from abduce.model.training.settings import format_settings

    # Without huge pages, a sixth of a step is spent on page faults. Torch reads this at its first allocation.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    assignments = merge_assignments(assignments, seed=seed, **{"network.backbone": backbone})
    stages = [name for name in STAGES if stage in (name, None)]
    request = TrainingRequest(stages, preset, minutes, assignments, restart, include_ranker=stage in ("ranker", None))
    with open_store(directory) as store:
        if show_settings:
            print(*format_settings(resolve_settings(store, request)), sep="\n")
            return
        from abduce.model.generator.training import trainer

        with show_training_progress() as callback:
            summary_lines = trainer.train_models(store, request, callback)
    for line in summary_lines:
        print(line)


def evaluate_strategy(
    directory: Directory,
    strategy: StrategyOption = "auto",
    count_per_pattern: PerPattern = 200,
    split: Annotated[
        Literal["valid", "test"], typer.Option(help="Held-out split. Tune on valid, and report on test.")
    ] = "test",
    seed: Seed = 0,
    weights: Annotated[
        Literal["best", "sft", "ppo", "untrained"], typer.Option(help="The generator's checkpoint, or random weights.")
    ] = "best",
    constrain_pattern: Annotated[
        bool, typer.Option("--given-pattern", help="Constrain each hypothesis to the pattern of its reference.")
    ] = False,
    greedy: Annotated[bool, typer.Option("--greedy", help="Use greedy decoding with --strategy model-raw.")] = False,
    as_json: AsJson = False,
) -> None:
    """Measure Jaccard and Smatch on held-out observations, by pattern."""
    from abduce.graphstore.language.patterns import PATTERNS
    from abduce.model.evaluation import protocol
    from abduce.model.reasoner import Reasoner
    from abduce.service.cli.report_tables import format_evaluation

    limit_openmp_threads()
    with open_store(directory) as store, show_progress("Evaluating", count_per_pattern * len(PATTERNS)) as advance:
        reasoner = Reasoner(store, weights)
        report = protocol.evaluate_strategy(
            reasoner,
            strategy,
            count_per_pattern,
            split,
            seed,
            advance,
            constrain_pattern=constrain_pattern,
            greedy=greedy,
        )
    print(report.model_dump_json(indent=2) if as_json else format_evaluation(report))


def check_device(
    directory: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="The graph to time the trainers on. Default: the demo.")
    ] = None,
    device: Annotated[Literal["cuda", "cpu"], typer.Option(help="The device to check.")] = "cuda",
    seconds: Annotated[float, typer.Option(min=0.1, help="How long to time each trainer.")] = 8,
    as_json: AsJson = False,
) -> None:
    """Check that every trainer runs on a GPU, matches the CPU and resumes, and time it. DIR is not modified."""
    from abduce.model import device_check
    from abduce.service.cli.report_tables import format_device_report

    report = device_check.check_device(device, directory, seconds, log_message)
    print(report.model_dump_json(indent=2) if as_json else format_device_report(report))
    raise typer.Exit(any(row.problem for row in report.trainers))
