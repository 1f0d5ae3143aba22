"""Concept learning from positive and negative examples: five-fold F1 and time per fold, compared with Ontolearn."""

import gzip
import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import pyoxigraph
import typer

import abduce
from abduce.graphstore.names.terms import OWL, RDF, RDFS
from benchmarks.graphs import compute_f1, fetch_top_conclusion
from benchmarks.options import DataDirectory, SeedCount

_FOLD_COUNT = 5
_HARDEST_PROBLEMS = {"Aunt", "Cousin", "Uncle"}
_ONTOLEARN_LEARNERS = ("ALCSAT", "EvoLearner")


class Fold(NamedTuple):
    """One cross-validation fold of a learning problem."""

    problem: str
    train_positives: list[str]
    train_negatives: list[str]
    test_positives: set[str]
    test_negatives: set[str]


FoldResult = tuple[set[str], float]  # the learned concept's conclusion, and the learning time in seconds


def iter_folds(directory: Path, seeds: range) -> Iterator[Fold]:
    """Yield the folds of each problem in `directory`, shuffled once for each of `seeds`."""
    for name, problem in json.loads(gzip.decompress((directory / "problems.json.gz").read_bytes())).items():
        for seed in seeds:
            classes = [random.Random(seed).sample(problem[label], len(problem[label])) for label in ("pos", "neg")]
            for fold_index in range(min(_FOLD_COUNT, len(classes[0]))):
                test_positives, test_negatives = (set(examples[fold_index::_FOLD_COUNT]) for examples in classes)
                positives, negatives = (sorted(set(examples) - test_positives - test_negatives) for examples in classes)
                yield Fold(name, positives, negatives, test_positives, test_negatives)


def run_abduce(directory: Path, folds: list[Fold]) -> Iterator[FoldResult]:
    """Yield abduce's result for each of `folds`, on the graph in `directory`."""
    with abduce.ingest(directory / "graph.nt.gz") as graph:
        graph.ready()
        for fold in folds:
            start_time = time.perf_counter()
            reply = graph.hypotheses(fold.train_positives, negatives=fold.train_negatives, top_k=1, on_unknown="drop")
            seconds = time.perf_counter() - start_time
            yield fetch_top_conclusion(graph, reply), seconds


def _build_declarations(triples: list[pyoxigraph.Triple]) -> list[pyoxigraph.Triple]:
    """Return OWL declarations for the individuals and classes in `triples`. Ontolearn ignores undeclared ones."""
    rdf_type, individual, class_ = map(pyoxigraph.NamedNode, (f"{RDF}type", f"{OWL}NamedIndividual", f"{OWL}Class"))
    declarations = []
    for head, relation, tail in triples:
        is_typing = relation == rdf_type
        if is_typing and isinstance(tail, pyoxigraph.NamedNode) and not tail.value.startswith((RDF, RDFS, OWL)):
            declarations += [pyoxigraph.Triple(head, rdf_type, individual), pyoxigraph.Triple(tail, rdf_type, class_)]
    return declarations


def run_ontolearn(
    python_path: Path, learner: str, timeout_seconds: int, directory: Path, folds: list[Fold]
) -> list[FoldResult]:
    """Return the result of Ontolearn's `learner` for each of `folds`, from a subprocess of `python_path`."""
    with tempfile.TemporaryDirectory() as temporary, gzip.open(directory / "graph.nt.gz") as file:
        triples = [quad.triple for quad in pyoxigraph.parse(file.read(), pyoxigraph.RdfFormat.N_TRIPLES)]
        triples += _build_declarations(triples)
        owl_path, folds_path = Path(temporary, "graph.owl"), Path(temporary, "folds.json")
        pyoxigraph.serialize(triples, owl_path, pyoxigraph.RdfFormat.RDF_XML)
        folds_path.write_text(json.dumps([[fold.train_positives, fold.train_negatives] for fold in folds]))
        script_path = Path(__file__).with_name("ontolearn_peer.py")
        subprocess.run(
            [python_path, "-P", script_path, learner, str(timeout_seconds), owl_path, folds_path],
            cwd=temporary,
            check=True,
            capture_output=True,
        )
        return [(set(ids), seconds) for ids, seconds in json.loads(folds_path.read_text())]


def format_summary(folds: list[Fold], results: list[FoldResult]) -> str:
    """Return the mean F1 of `results` on the test examples of `folds`, and their learning times."""

    def compute_mean_f1(is_included: Callable[[Fold], bool]) -> float:
        return statistics.fmean(
            compute_f1(conclusion & (fold.test_positives | fold.test_negatives), fold.test_positives)
            for fold, (conclusion, _) in zip(folds, results, strict=True)
            if is_included(fold)
        )

    milliseconds = [1000 * seconds for _, seconds in results]
    text = f"F1 {compute_mean_f1(lambda _: True):.3f}; "
    text += f"ms: median {statistics.median(milliseconds):,.0f}, mean {statistics.fmean(milliseconds):,.0f}"
    if any(fold.problem in _HARDEST_PROBLEMS for fold in folds):
        text += f"; Aunt, Cousin and Uncle {compute_mean_f1(lambda fold: fold.problem in _HARDEST_PROBLEMS):.3f}"
    return text


def main(
    data_directory: DataDirectory,
    seed_count: SeedCount = 1,
    first_seed: int = 0,
    python_path: Annotated[
        Path | None, typer.Option("--peer", help="The Python executable of an environment with Ontolearn 0.11.")
    ] = None,
    timeout_seconds: Annotated[int, typer.Option("--peer-seconds", help="Ontolearn's time limit per fold.")] = 10,
) -> None:
    """Print the F1 and learning time on each graph in DATA/concepts."""
    for directory in sorted((data_directory / "concepts").iterdir()):
        folds = list(iter_folds(directory, range(first_seed, first_seed + seed_count)))
        summary = format_summary(folds, list(run_abduce(directory, folds)))
        print(f"{directory.name:<14}{'abduce':<12}{summary}", flush=True)
        if python_path is None:
            continue
        for learner in _ONTOLEARN_LEARNERS:
            try:
                summary = format_summary(folds, run_ontolearn(python_path, learner, timeout_seconds, directory, folds))
            except subprocess.CalledProcessError as error:
                summary = f"failed: {error.stderr.decode().splitlines()[-1]}"
            print(f"{'':<14}{learner:<12}{summary}", flush=True)


if __name__ == "__main__":
    typer.run(main)
