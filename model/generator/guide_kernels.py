"""The guide's compiled kernels.

As in the search, a *probe* is a sampled entity that is assigned a bit, and a *mask* is a set of probes. Counts of false
positives are estimates, and therefore floats.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, count_set_bits, find_atom
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys

FEATURE_COUNT = 17  # checkpoints depend on the features' order and meaning
# The features whose sum ranks edge types: the best Jaccard, the best recall, and the fraction of positive probes.
HEURISTIC_FEATURES = [0, 6, 8]
_MAX_SAMPLED_ENTITIES = 48  # of an atom's conclusion


class TargetEntities(NamedTuple):
    """The entities that a subtree may conclude, sorted by key, and the effect of concluding each."""

    entities: Keys
    probe_masks: Masks  # the probes that it leads to
    false_positives: Floats  # the number of unobserved entities that it leads to
    walk_probabilities: Floats  # the probability that a random walk backwards from the probes arrives at it


class CandidateAtoms(NamedTuple):
    """The atoms that conclude some target, with the fields of `TargetEntities` aggregated over each conclusion."""

    atoms: Keys
    probe_masks: Masks
    false_positives: Floats  # only those reached through targets
    walk_probabilities: Floats
    non_target_counts: Keys  # the number of concluded entities that are not targets


class ProbeWeights(NamedTuple):
    """Converts a subtree's probe mask into the true and false positives of the whole hypothesis."""

    coverage_masks: Masks  # by probe: the observation's probes that are covered if it is kept
    false_positives: Floats  # by probe: the false positives that are added if it is kept
    is_negated: bool  # whether the probes in a mask are removed instead of kept
    sibling_coverage: int  # the mask of the observation's probes that a union's first branch covers
    sibling_false_positives: float  # of that branch
    entities_per_probe: float  # the number of observed entities that each of the observation's probes represents
    observation_size: int


class AtomScores(NamedTuple):
    """By candidate atom: the scores of the whole hypothesis if the subtree were that atom."""

    coverage_masks: Masks  # the observation's probes that it covers
    false_positives: Floats
    jaccards: Floats


@jit
def find_candidate_atoms(graph: Adjacency, targets: TargetEntities, edge_budget: int, scratch: Keys) -> CandidateAtoms:
    """Find the atoms that conclude `targets`, by following the targets' edges backwards.

    Targets that lead to a probe come first, by ascending false positives. After the first, a target is skipped if its
    degree exceeds what remains of `edge_budget`. `scratch` has an element per atom, and is zero on entry and on return.
    """
    starts = graph.first_edge[graph.first_atom[targets.entities]]
    degrees = graph.first_edge[graph.first_atom[targets.entities + 1]] - starts
    capacity = min(degrees.sum(), edge_budget + degrees.max()) if len(degrees) else 0
    atoms, target_counts = np.empty(capacity, np.int32), np.zeros(capacity, np.int32)
    masks, false_positives, probabilities = np.zeros(capacity, np.int64), np.zeros(capacity), np.zeros(capacity)
    count = 0
    for target in np.argsort(targets.false_positives + (targets.probe_masks == 0) * 1e9, kind="mergesort"):
        if degrees[target] > edge_budget and count:
            continue
        edge_budget -= degrees[target]
        for atom in graph.reverse_atom[starts[target] : starts[target] + degrees[target]]:
            if scratch[atom] == 0:
                atoms[count] = atom
                count += 1
                scratch[atom] = count
            row = scratch[atom] - 1
            masks[row] |= targets.probe_masks[target]
            false_positives[row] += targets.false_positives[target]
            probabilities[row] += targets.walk_probabilities[target] / degrees[target]
            target_counts[row] += 1
    atoms = atoms[:count]
    scratch[atoms] = 0
    non_target_counts = graph.first_edge[atoms + 1] - graph.first_edge[atoms] - target_counts[:count]
    return CandidateAtoms(atoms, masks[:count], false_positives[:count], probabilities[:count], non_target_counts)


@jit
def score_atoms(candidates: CandidateAtoms, non_target_cost: float, weights: ProbeWeights) -> AtomScores:
    """Score `candidates` under `weights`, counting `non_target_cost` false positives for each non-target entity."""
    # With a lookup table for every four probes, a mask takes at most 16 lookups.
    nibble_count = (len(weights.coverage_masks) + 3) // 4
    coverage_table, cost_table = np.zeros((nibble_count, 16), np.int64), np.zeros((nibble_count, 16))
    for probe in range(len(weights.coverage_masks)):
        for bits in range(16):
            if ((bits >> probe % 4) & 1) != weights.is_negated:
                coverage_table[probe // 4, bits] |= weights.coverage_masks[probe]
                cost_table[probe // 4, bits] += weights.false_positives[probe]
    coverage = np.full(len(candidates.atoms), weights.sibling_coverage, np.int64)
    false_positives = (
        weights.sibling_false_positives + candidates.false_positives + non_target_cost * candidates.non_target_counts
    )
    jaccards = np.empty(len(candidates.atoms))
    for row, mask in enumerate(candidates.probe_masks):
        for nibble in range(nibble_count):
            coverage[row] |= coverage_table[nibble, (mask >> 4 * nibble) & 15]
            false_positives[row] += cost_table[nibble, (mask >> 4 * nibble) & 15]
        true_positives = count_set_bits(coverage[row]) * weights.entities_per_probe
        jaccards[row] = true_positives / (weights.observation_size + false_positives[row])
    return AtomScores(coverage, false_positives, jaccards)


@jit
def count_edges(graph: Adjacency, entities: Keys, edge_type: int) -> Floats:
    """Return the number of edges of `edge_type` from each of `entities`."""
    counts = np.zeros(len(entities))
    for row, entity in enumerate(entities):
        atom = find_atom(graph.first_atom, graph.edge_type, entity, edge_type)
        if atom >= 0:
            counts[row] = graph.first_edge[atom + 1] - graph.first_edge[atom]
    return counts


@jit
def estimate_non_target_false_positives(graph: Adjacency, atoms: Keys, targets: Keys, edge_type: int) -> Floats:
    """Count, for each of `atoms`, the edges of `edge_type` from its concluded entities that are not in `targets`.

    For a large conclusion, the count is extrapolated from an evenly spaced sample.
    """
    estimates = np.zeros(len(atoms))
    for row, atom in enumerate(atoms):
        start, size = graph.first_edge[atom], graph.first_edge[atom + 1] - graph.first_edge[atom]
        sample_size = min(size, _MAX_SAMPLED_ENTITIES)
        for index in range(sample_size):
            entity = graph.target[start + index * size // sample_size]
            if targets[min(np.searchsorted(targets, entity), len(targets) - 1)] != entity:
                next_atom = find_atom(graph.first_atom, graph.edge_type, entity, edge_type)
                edge_count = (next_atom >= 0) * (graph.first_edge[next_atom + 1] - graph.first_edge[next_atom])
                estimates[row] += edge_count * size / sample_size
    return estimates


@jit
def compute_features(
    graph: Adjacency,
    candidates: CandidateAtoms,
    scores: AtomScores,
    weights: ProbeWeights,
    groups: Keys,
    group_count: int,
    observation: Keys,
) -> NDArray[np.float32]:
    """Return the guided head's input features (group_count, FEATURE_COUNT) for groups of `candidates`.

    `groups` has each atom's group, or -1 to skip it. A group is a single atom for an entity action, the atoms of an
    edge type for a projection, and all atoms for any other action.
    """
    best_jaccard_rows, best_recall_rows = np.full(group_count, -1), np.full(group_count, -1)
    probe_unions, precise_coverage = np.zeros(group_count, np.int64), np.zeros(group_count, np.int64)
    atom_counts, walk_probabilities = np.zeros(group_count), np.zeros(group_count)
    for row, group in enumerate(groups):
        if group < 0:
            continue
        covered_count = count_set_bits(scores.coverage_masks[row])
        if best_jaccard_rows[group] < 0 or scores.jaccards[row] > scores.jaccards[best_jaccard_rows[group]]:
            best_jaccard_rows[group] = row
        recall_row = best_recall_rows[group]
        if recall_row < 0 or (covered_count, scores.jaccards[row]) > (
            count_set_bits(scores.coverage_masks[recall_row]),
            scores.jaccards[recall_row],
        ):
            best_recall_rows[group] = row
        probe_unions[group] |= candidates.probe_masks[row]
        if scores.false_positives[row] - weights.sibling_false_positives <= covered_count / 4:
            precise_coverage[group] |= scores.coverage_masks[row]
        atom_counts[group] += 1
        walk_probabilities[group] += candidates.walk_probabilities[row]

    positive_probes = negative_probes = 0
    for probe, coverage in enumerate(weights.coverage_masks):
        positive_probes |= (coverage != 0) << probe
        negative_probes |= (coverage == 0) << probe
    recall_per_probe = weights.entities_per_probe / weights.observation_size
    features = np.zeros((group_count, FEATURE_COUNT), np.float32)
    for group in range(group_count):
        row, atom = best_jaccard_rows[group], candidates.atoms[best_jaccard_rows[group]]
        anchor_index = min(np.searchsorted(observation, graph.anchor[atom]), len(observation) - 1)
        features[group] = (
            # The atom with the best Jaccard.
            scores.jaccards[row],
            count_set_bits(scores.coverage_masks[row]) * recall_per_probe,
            np.log1p(scores.false_positives[row]) / 4,
            1.0 * (scores.false_positives[row] < 0.5),
            np.log(graph.first_edge[atom + 1] - graph.first_edge[atom]) / 4,
            1.0 * (observation[anchor_index] == graph.anchor[atom]),
            # The atom with the best recall.
            count_set_bits(scores.coverage_masks[best_recall_rows[group]]) * recall_per_probe,
            np.log1p(scores.false_positives[best_recall_rows[group]]) / 4,
            # The whole group.
            count_set_bits(probe_unions[group] & positive_probes) / max(1, count_set_bits(positive_probes)),
            count_set_bits(probe_unions[group] & negative_probes) / max(1, count_set_bits(negative_probes)),
            count_set_bits(precise_coverage[group]) * recall_per_probe,
            np.log(atom_counts[group]) / 4,
            np.log(walk_probabilities[group] + 1e-9) / 8,
            # The decoding state, which is the same for all groups.
            np.log(weights.observation_size) / 4,
            count_set_bits(weights.sibling_coverage) * recall_per_probe,
            np.log1p(weights.sibling_false_positives) / 4,
            np.log1p(weights.false_positives.sum()) / 4,
        )
    return features
