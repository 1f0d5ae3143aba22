"""Gene sets: explain half of each set by phenotypes, and measure how the hypothesis replicates on the other half."""

import csv
import gzip
import math
import statistics
from collections import defaultdict
from functools import cache
from pathlib import Path

import numpy as np
import typer
from scipy.stats import hypergeom

import abduce
from abduce.local.graph import LocalGraph
from benchmarks.graphs import fetch_top_conclusion, read_entity_sets, split_in_half
from benchmarks.options import DataDirectory, SeedCount

_GENE_SET_SIZES = range(30, 121)


def read_genes_by_term(directory: Path) -> dict[str, set[str]]:
    """Return the genes of each phenotype term in `directory`, with annotations propagated to all ancestor terms."""

    def read_rows(file_name: str) -> list[list[str]]:
        with gzip.open(directory / file_name, "rt") as file:
            return list(csv.reader(file, delimiter="\t"))

    parents_by_term, genes_by_term = defaultdict(list), defaultdict(set)
    for child, _, parent in read_rows("hpo_is_a.tsv.gz"):
        parents_by_term[child].append(parent)

    @cache
    def collect_ancestors(term: str) -> frozenset[str]:
        return frozenset([term]).union(*map(collect_ancestors, parents_by_term[term]))

    for gene, _, term in read_rows("hpo_annotations.tsv.gz"):
        for ancestor in collect_ancestors(term):
            genes_by_term[ancestor].add(gene)
    return genes_by_term


def measure_replication(
    graphs: dict[str, LocalGraph], genes_by_term: dict[str, set[str]], gene_sets: dict[str, list[str]], seed_count: int
) -> str:
    """Report how well each of `graphs`, and single-term enrichment, replicate on the held-out halves of `gene_sets`.

    The score is the mean −log10 of the hypergeometric p-value of the held-out half, among the unobserved genes.
    """
    all_genes, term_sets = set[str]().union(*genes_by_term.values()), [genes_by_term[t] for t in sorted(genes_by_term)]
    gene_sets = {name: sorted(all_genes.intersection(genes)) for name, genes in gene_sets.items()}
    gene_sets = {name: genes for name, genes in gene_sets.items() if len(genes) in _GENE_SET_SIZES}
    term_sizes, scores = np.array(list(map(len, term_sets))), defaultdict(list)
    for name, genes in gene_sets.items():
        for seed in range(seed_count):
            observed, held_out = split_in_half(genes, f"{name} {seed}")
            overlaps = np.array([len(term_set.intersection(observed)) for term_set in term_sets])
            # Many terms have the same overlap and size, so each distinct pair is tested once.
            pairs, pair_indices = np.unique(np.column_stack([overlaps, term_sizes]), axis=0, return_inverse=True)
            term_p_values = hypergeom.sf(pairs[:, 0] - 1, len(all_genes), pairs[:, 1], len(observed))[pair_indices]
            conclusions = {"enrichment": term_sets[term_p_values.argmin()]}
            for method, graph in graphs.items():
                conclusions[method] = fetch_top_conclusion(graph, graph.hypotheses(observed, top_k=1))
            for method, conclusion in conclusions.items():
                predicted, unobserved_count = (conclusion & all_genes) - set(observed), len(all_genes) - len(observed)
                p_value = hypergeom.sf(len(predicted & held_out) - 1, unobserved_count, len(predicted), len(held_out))
                scores[method].append(-math.log10(p_value))
    means = {method: statistics.fmean(values) for method, values in scores.items()}
    text = ", ".join(f"{method} {mean:.2f} ({mean / means['enrichment']:.2f}×)" for method, mean in means.items())
    return f"{len(gene_sets)} sets: {text}"


def main(data_directory: DataDirectory, seed_count: SeedCount = 3) -> None:
    """Print the replication scores for each collection of gene sets in DATA/genes."""
    genes_by_term = read_genes_by_term(directory := data_directory / "genes")
    direct_paths = [directory / "hpo_annotations.tsv.gz", directory / "hpo_is_a.tsv.gz"]
    propagated_facts = ((gene, "has phenotype", term) for term, genes in genes_by_term.items() for gene in genes)
    with abduce.ingest(direct_paths, hierarchy="is_a") as direct, abduce.ingest(propagated_facts) as propagated:
        graphs = {"direct annotations and is_a": direct, "propagated": propagated}
        for source in ("kegg", "hallmark", "go_process"):
            gene_sets = read_entity_sets(directory / f"{source}.gmt.gz")
            print(source, measure_replication(graphs, genes_by_term, gene_sets, seed_count), flush=True)


if __name__ == "__main__":
    typer.run(main)
