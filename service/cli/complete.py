"""The commands for graph completion: `complete`, `embed` and `evaluate-answers`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from abduce.errors import UserError
from abduce.service.cli.common_options import (
    AsJson,
    Assignments,
    Directory,
    Restart,
    Seed,
    ShowSettings,
    TrainingSeed,
    merge_assignments,
    open_store,
)
from abduce.service.cli.terminal import show_progress, show_training_progress

Minutes = Annotated[float | None, typer.Option("--minutes", help="Total training time, including earlier runs.")]

_VALIDATION_QUERIES_PER_TYPE = 50


def complete_graph(
    directory: Directory,
    rules_path: Annotated[
        Path | None,
        typer.Option("--rules", metavar="FILE", help="File of Horn rules. Default: mine them from the train split."),
    ] = None,
    model: Annotated[
        Literal["complex", "transe", "distmult", "rotate"] | None,
        typer.Option(help="Embedding model. Default: complex."),
    ] = None,
    minutes: Minutes = None,
    iterations: Annotated[
        int | None, typer.Option(help="Number of UniKER iterations. 0 trains only the embedding.")
    ] = None,
    seed: TrainingSeed = None,
    assignments: Assignments = None,
    show_settings: ShowSettings = False,
    restart: Restart = False,
    as_json: AsJson = False,
) -> None:
    """Infer missing facts with UniKER.

    Training can be interrupted at any time. Run the command again to resume.
    """
    from abduce.model.completion.uniker.settings import resolve_settings
    from abduce.model.training.settings import format_settings
    from abduce.service.cli.report_tables import format_completion_report

    with open_store(directory) as store:
        assignments = merge_assignments(assignments, minutes=minutes, iterations=iterations, seed=seed, model=model)
        settings = resolve_settings(store, assignments, restart=restart)
        if show_settings:
            print(*format_settings(settings), sep="\n")
            return
        from abduce.model.completion.uniker.trainer import train_uniker

        with show_training_progress() as callback:
            report = train_uniker(store, rules_path, settings, callback, restart=restart)
    print(report.model_dump_json(indent=2) if as_json else format_completion_report(report))


def train_embedding(
    directory: Directory,
    minutes: Minutes = None,
    preset: Annotated[
        Literal["cpu", "paper"] | None, typer.Option(help="Preset. Default: the earlier run's settings, or cpu.")
    ] = None,
    logic: Annotated[Literal["product", "godel"] | None, typer.Option(help="Fuzzy logic. Default: product.")] = None,
    queries_per_step: Annotated[
        int | None,
        typer.Option("--queries", metavar="N", help="Also train on N sampled queries per step, for example 128."),
    ] = None,
    seed: TrainingSeed = None,
    assignments: Assignments = None,
    show_settings: ShowSettings = False,
    restart: Restart = False,
    as_json: AsJson = False,
) -> None:
    """Train FuzzQE, which ranks the answers to any hypothesis.

    Training can be interrupted at any time. Run the command again to resume.
    """
    from abduce.model.completion.fuzzqe import evaluation
    from abduce.model.completion.fuzzqe.queries import sample_queries
    from abduce.model.completion.fuzzqe.settings import resolve_settings
    from abduce.model.training.settings import format_settings
    from abduce.service.cli.report_tables import format_answer_evaluation

    with open_store(directory) as store:
        assignments = merge_assignments(assignments, minutes=minutes, logic=logic, queries=queries_per_step, seed=seed)
        settings = resolve_settings(store, preset, assignments, restart=restart)
        if show_settings:
            print(*format_settings(settings), sep="\n")
            return
        from abduce.model.completion.fuzzqe.training import train_fuzzqe

        with show_training_progress() as callback:
            embedding = train_fuzzqe(store, settings, callback, restart=restart)
        queries_by_type = sample_queries(store, "valid", _VALIDATION_QUERIES_PER_TYPE, 0)
        result = evaluation.evaluate_answers(store, embedding, queries_by_type, "valid")
    print(result.model_dump_json(indent=2) if as_json else format_answer_evaluation(result))


def evaluate_answers(
    directory: Directory,
    queries_path: Annotated[
        Path | None, typer.Option("--queries", metavar="FILE", help="JSON Lines file of queries. Default: sample them.")
    ] = None,
    queries_per_type: Annotated[
        int, typer.Option("--per-type", min=1, help="Number of queries to sample for each of the 14 types.")
    ] = 500,
    split: Annotated[Literal["valid", "test"], typer.Option(help="Split whose facts give the hard answers.")] = "test",
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Measure FuzzQE's filtered MRR on the answers that require held-out facts."""
    from abduce.model.completion.fuzzqe import evaluation
    from abduce.model.completion.fuzzqe.embedding import find_embedding, require_embedding
    from abduce.model.completion.fuzzqe.queries import read_queries, sample_queries
    from abduce.service.cli.report_tables import format_answer_evaluation

    with open_store(directory) as store:
        embedding = require_embedding(find_embedding(store))
        queries_by_type = (
            read_queries(queries_path, store) if queries_path else sample_queries(store, split, queries_per_type, seed)
        )
        with show_progress("Ranking", sum(map(len, queries_by_type.values()))) as advance:
            result = evaluation.evaluate_answers(store, embedding, queries_by_type, split, advance)
    if not result.types:
        fact_count = store.manifest.fact_counts[split]
        raise UserError(f"No query gains an answer from the {split} split, which has {fact_count:,} facts.")
    print(result.model_dump_json(indent=2) if as_json else format_answer_evaluation(result))
