"""UniKER on the published splits: each model with and without the loop, and the experiment with false facts."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from abduce.graphstore.files.column_roles import FACTS
from abduce.graphstore.files.export import write_rows
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.uniker.settings import build_default_settings
from abduce.model.completion.uniker.trainer import train_uniker
from abduce.model.training.loop import TrainerCallback
from abduce.model.training.settings import apply_overrides
from benchmarks.graphs import open_published_graph
from benchmarks.options import DataDirectory

_FALSE_FACTS_PER_TRAIN_FACT = 0.4


def write_false_facts(store: GraphStore, path: Path) -> Path:
    """Write train facts with a random head or tail, which are in no split of `store`, to `path`, and return it."""
    rng, train_facts = np.random.default_rng(0), store.get_index("train").to_triples()
    true_facts, false_facts = set(map(tuple, store.get_index("all").to_triples().tolist())), set[tuple[int, ...]]()
    while len(false_facts) < _FALSE_FACTS_PER_TRAIN_FACT * len(train_facts):
        fact = train_facts[rng.integers(len(train_facts))].tolist()
        fact[rng.choice([0, 2])] = int(rng.integers(store.get_index("train").known_entity_count))
        false_facts |= {tuple(fact)} - true_facts
    entity_ids, relation_ids = store.graph_data.entity_ids, store.graph_data.relation_ids
    write_rows(path, FACTS, [(entity_ids[h], relation_ids[r], entity_ids[t]) for h, r, t in sorted(false_facts)])
    return path


def main(
    data_directory: DataDirectory,
    graph_name: Annotated[str, typer.Argument(metavar="NAME", help="The graph's subdirectory of DATA.")],
    runs: Annotated[list[str], typer.Argument(help="The settings of each run, such as 'model=transe iterations=0'.")],
    noisy: Annotated[bool, typer.Option(help="Add false facts to the train split.")] = False,
    mined: Annotated[bool, typer.Option(help="Mine the rules, instead of reading the published ones.")] = False,
) -> None:
    """Train UniKER once for each of RUNS, and print its link prediction metrics."""
    with open_published_graph(data_directory, graph_name) as clean_store, tempfile.TemporaryDirectory() as temporary:
        noise_paths = [write_false_facts(clean_store, Path(temporary, "false.tsv"))] if noisy else []
        with open_published_graph(data_directory, graph_name, noise_paths) as store:
            for run in runs:
                fact_count, start_time = store.manifest.fact_counts["train"], time.monotonic()
                model = apply_overrides(build_default_settings("complex", fact_count), run.split()).model
                settings = apply_overrides(build_default_settings(model, fact_count), run.split())
                rules_path = None if mined else data_directory / graph_name / "MLN_rule.txt"
                report = train_uniker(store, rules_path, settings, TrainerCallback(print), restart=True)
                applied_count, minutes = (
                    sum(rule.applied for rule in report.rules),
                    (time.monotonic() - start_time) / 60,
                )
                print(f"{graph_name}, {run}: {report.steps:,} steps, {minutes:.1f} minutes")
                print(f"  {applied_count} of {len(report.rules)} rules, {report.inferred['train']:,} inferred facts")
                for split, result in (("valid", report.valid), ("test", report.test)):
                    if result:
                        embedding_text = f"embedding alone {result.embedding_alone.mrr:.3f}, bonus {result.bonus:g}"
                        inferred_text = f"{result.inferred_found:,} of its facts inferred"
                        print(f"  {split}: {result}; {embedding_text}; {inferred_text}", flush=True)


if __name__ == "__main__":
    typer.run(main)
