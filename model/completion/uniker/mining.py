"""Mining Horn rules with one or two body atoms from a graph."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array

from abduce.graphstore.edge_types import count_relations, invert_edge_type, make_edge_type
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import concatenate_ranges
from abduce.model.completion.uniker.matrices import FactMatrices, decode_triples
from abduce.model.completion.uniker.rules import Rule
from abduce.model.completion.uniker.statistics import compute_rule_statistics

_SAMPLED_FACTS_PER_RELATION = 400  # from which candidate bodies are collected
_MAX_EDGES_PER_FACT = 2_000
_MAX_CANDIDATES_PER_RELATION = 40
_PSEUDO_FAILURE_COUNT = 3  # added to every rule's pairs, so that a few coincidences do not pass the threshold


def mine_rules(index: Index, matrices: FactMatrices, min_confidence: float, min_support: int) -> list[Rule]:
    """Return the rules that reach `min_confidence` and `min_support` on the graph in `index` and `matrices`.

    A rule's weight is its confidence, and the rules are in descending order of weight.
    """
    rules = []
    for rule in _iter_candidate_rules(index, matrices, min_confidence):
        max_pair_count = len(matrices.get_relation_codes(rule.head)) / max(min_confidence, 1e-3)
        statistics = compute_rule_statistics(rule, matrices, max_pair_count)
        if statistics.support >= max(min_support, min_confidence * (statistics.pair_count + _PSEUDO_FAILURE_COUNT)):
            rules.append(rule._replace(weight=round(statistics.confidence, 4)))
    return sorted(rules, key=lambda rule: (-rule.weight, rule))


def _iter_candidate_rules(index: Index, matrices: FactMatrices, min_confidence: float) -> Iterator[Rule]:
    """Yield rules, with weight 0, whose body connects the head and tail of sampled facts of the head relation.

    A body is kept if its confidence, as estimated from the sample, is at least a third of `min_confidence`.
    """
    graph, entity_count, edge_type_count = index.adjacency, index.entity_count, index.known_edge_type_count
    # By edge: its type, and a code for its source and target.
    edge_types = np.repeat(graph.edge_type, index.atom_sizes).astype(np.int64)
    pair_codes = np.repeat(graph.anchor, index.atom_sizes).astype(np.int64) * entity_count + graph.target
    order = np.argsort(pair_codes, kind="stable")
    sorted_pair_codes, sorted_edge_types = pair_codes[order], edge_types[order]
    degrees = csr_array(
        (index.atom_sizes.astype(np.float64), (graph.anchor, graph.edge_type)), (entity_count, edge_type_count)
    )
    path_counts = (degrees.T @ degrees).todok()  # by the types of the two edges that leave a path's middle entity
    edge_counts = np.bincount(edge_types)
    first_edges = graph.first_edge[graph.first_atom]

    def find_edges_between(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the type of every edge from `sources[i]` to `targets[i]`, and its index i."""
        query_codes = sources.astype(np.int64) * entity_count + targets
        starts = np.searchsorted(sorted_pair_codes, query_codes)
        ends = np.searchsorted(sorted_pair_codes, query_codes, "right")
        return sorted_edge_types[concatenate_ranges(starts, ends)], np.repeat(np.arange(len(sources)), ends - starts)

    for relation in range(count_relations(edge_type_count)):
        facts = matrices.get_relation_codes(relation)
        sample = np.random.default_rng(relation).permutation(facts)[:_SAMPLED_FACTS_PER_RELATION]
        heads, _, tails = decode_triples(sample, entity_count).T
        direct_types, head_edge_type = find_edges_between(heads, tails)[0].tolist(), make_edge_type(relation)
        body_counts = Counter((edge_type,) for edge_type in direct_types if edge_type != head_edge_type)

        # Two-edge paths are enumerated from the endpoint with the lower degree.
        is_from_tail = np.diff(first_edges)[heads] > np.diff(first_edges)[tails]
        sources, targets = np.where(is_from_tail, tails, heads), np.where(is_from_tail, heads, tails)
        starts = first_edges[sources]
        ends = np.minimum(first_edges[sources + 1], starts + _MAX_EDGES_PER_FACT)
        edges, fact_indices = concatenate_ranges(starts, ends), np.repeat(np.arange(len(sources)), ends - starts)
        second_types, rows = find_edges_between(graph.target[edges], targets[fact_indices])
        first_types = edge_types[edges[rows]]
        body_codes = np.where(
            is_from_tail[fact_indices[rows]],
            invert_edge_type(second_types) * edge_type_count + invert_edge_type(first_types),
            first_types * edge_type_count + second_types,
        )
        unique_codes, counts = np.unique(body_codes, return_counts=True)
        bodies = (divmod(code, edge_type_count) for code in unique_codes.tolist())
        body_counts.update(dict(zip(bodies, counts.tolist(), strict=True)))

        candidates = []
        for body, count in body_counts.items():
            path_count = edge_counts[body[0]] if len(body) == 1 else path_counts[invert_edge_type(body[0]), body[1]]
            if count * len(facts) / len(sample) >= path_count * min_confidence / 3:
                candidates.append((len(body), -count, body))
        yield from (Rule(relation, body, 0) for *_, body in sorted(candidates)[:_MAX_CANDIDATES_PER_RELATION])
