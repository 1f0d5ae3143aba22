"""The compiled kernels of relabeling. Observation i is `observed_entities[offsets[i] : offsets[i + 1]]`.

`+ 0` widens an int32 to int64, so that numba sees a single type for a variable or an argument.
"""

import numpy as np

from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, count_anchors, create_bitset
from abduce.graphstore.engine.interpreter import run_program
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys, has_key
from abduce.graphstore.language.programs import END, ENTITY, KEY_SHIFT, OPERATION_MASK, PROJECT

_MAX_CONCLUSION_SIZE = 128  # a template with a larger conclusion is scored as if it had no true positives
_TIE_BREAK_WEIGHT = 1e-4


@jit
def _accumulate_atom_counts(graph: Adjacency, entity: int, counts: Keys, atoms: Keys, atom_count: int) -> int:
    """Increment `counts` for each atom that concludes `entity`.

    An atom whose count was 0 is appended to `atoms[:atom_count]`. Return the new `atom_count`.
    """
    first_atom, first_edge, reverse_atom = graph.first_atom, graph.first_edge, graph.reverse_atom
    for edge in range(first_edge[first_atom[entity]], first_edge[first_atom[entity + 1]]):
        atom = reverse_atom[edge]
        atoms[atom_count] = atom
        atom_count += counts[atom] == 0
        counts[atom] += 1
    return atom_count


@jit
def find_best_atoms(graph: Adjacency, observed_entities: Keys, offsets: Masks, anchor_count: int) -> tuple[Keys, Masks]:
    """Find each observation's best atom by Jaccard index, and the best second atom for a union with it.

    Return the anchor and edge type of both (observations, 4), and the `anchor_count` distinct anchors with the best
    atoms (observations, anchor_count), padded with -1. A tie goes to the more frequent edge type, which is a rule that
    a network can learn.
    """
    first_edge, anchor, edge_type, target = graph.first_edge, graph.anchor, graph.edge_type, graph.target
    anchors_by_edge_type = graph.anchors_by_edge_type
    keys = np.zeros((len(offsets) - 1, 4), np.int32)
    top_anchors_by_row = np.full((len(offsets) - 1, anchor_count + 1), -1, np.int64)
    # By atom: the observed entities that it concludes, and those of them that the best atom does not.
    true_positives, gains = np.zeros(len(anchor), np.int32), np.zeros(len(anchor), np.int32)
    atoms, second_atoms = np.empty(len(anchor) + 1, np.int32), np.empty(len(anchor) + 1, np.int32)
    top_scores = np.empty(anchor_count + 1)
    for row in range(len(keys)):
        observation, atom_count, best = observed_entities[offsets[row] : offsets[row + 1]], 0, 0
        for entity in observation:
            atom_count = _accumulate_atom_counts(graph, entity + 0, true_positives, atoms, atom_count)
        top_scores[:], top_anchors, last_rank = 0, top_anchors_by_row[row], anchor_count
        for atom in atoms[:atom_count]:
            false_positives = first_edge[atom + 1] - first_edge[atom] - true_positives[atom]
            union_size = len(observation) + false_positives
            if true_positives[atom] < (top_scores[last_rank] - _TIE_BREAK_WEIGHT) * union_size:
                continue
            frequency = count_anchors(anchors_by_edge_type, edge_type[atom]) / len(anchor)
            score, rank = true_positives[atom] / union_size + _TIE_BREAK_WEIGHT * frequency, 0
            # Insertion sort, in which the atom replaces the entry with the same anchor, or else the last entry.
            while rank < last_rank and top_anchors[rank] != anchor[atom]:
                rank += 1
            if score <= top_scores[rank]:
                continue
            while rank and score > top_scores[rank - 1]:
                top_scores[rank], top_anchors[rank] = top_scores[rank - 1], top_anchors[rank - 1]
                rank -= 1
            top_scores[rank], top_anchors[rank] = score, anchor[atom]
            best = best if rank else atom + 0

        conclusion = target[first_edge[best] : first_edge[best + 1]]
        second_count, second, best_jaccard = 0, best, 0.0
        for entity in observation:
            if not has_key(conclusion, entity):
                second_count = _accumulate_atom_counts(graph, entity + 0, gains, second_atoms, second_count)
        for atom in second_atoms[:second_count]:
            false_positives = (
                len(conclusion) - true_positives[best] + first_edge[atom + 1] - first_edge[atom] - true_positives[atom]
            )
            jaccard = (true_positives[best] + gains[atom]) / (len(observation) + false_positives)
            if jaccard > best_jaccard:
                second, best_jaccard = atom + 0, jaccard
            gains[atom] = 0
        for atom in atoms[:atom_count]:
            true_positives[atom] = 0
        keys[row, 0], keys[row, 1] = anchor[best], edge_type[best]
        keys[row, 2], keys[row, 3] = anchor[second], edge_type[second]
    return keys, top_anchors_by_row[:, :anchor_count]


@jit
def select_best_templates(
    graph: Adjacency,
    observed_entities: Keys,
    offsets: Masks,
    keys: Keys,
    pattern_indices: Masks,
    templates: Keys,
    costs: Floats,
) -> Masks:
    """Return, for each observation, the index of its pattern's template with the highest Jaccard index minus cost.

    `templates` (patterns, templates, tokens) are programs whose keys are column indices into `keys`. Each pattern's
    are in ascending order of `costs` (patterns, templates), and end at the first empty program.
    """
    selected, program = np.zeros(len(keys), np.int64), templates[0, 0].copy()
    values, left_operand_indices, bitset = [graph.target[:0] for _ in program], program.copy(), create_bitset(graph)
    for row in range(len(keys)):
        observation, best_score = observed_entities[offsets[row] : offsets[row + 1]], -1.0
        for template_index, cost in enumerate(costs[pattern_indices[row]]):
            if 1 - cost <= best_score or templates[pattern_indices[row], template_index, 0] == END:
                break
            for position, token in enumerate(templates[pattern_indices[row], template_index]):
                has_operand_key = token & OPERATION_MASK in (ENTITY, PROJECT)
                program[position] = (
                    keys[row, token >> KEY_SHIFT] << KEY_SHIFT | token & OPERATION_MASK if has_operand_key else token
                )
            root = run_program(graph, program, 0, values, left_operand_indices, bitset, _MAX_CONCLUSION_SIZE)
            conclusion, true_positives = values[root], 0
            for entity in observation if len(conclusion) <= _MAX_CONCLUSION_SIZE else observation[:0]:
                true_positives += has_key(conclusion, entity)
            score = true_positives / (len(observation) + len(conclusion) - true_positives) - cost
            if score > best_score:
                selected[row], best_score = template_index, score
    return selected
