"""Finding the *columns* in which some entities are commoner than in a wider set: paths that end at an anchor.

The walk goes backwards from those entities, a step at a time. One step is counted exactly. Longer paths are counted
on up to 63 probes, and the size of their conclusions is estimated; the caller measures those that it keeps.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, count_set_bits
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language.programs import ENTITY, KEY_SHIFT, PROJECT
from abduce.model.query.candidate_statistics import FORBIDDEN, REQUIRED, FlagArray
from abduce.model.search.context import MOST_PROBES, best_rows
from abduce.model.support.lengths import Code, step_cost
from abduce.model.support.likelihood import log_choose, log_likelihood
from abduce.model.support.places import OPERAND, UNDER_STEP

LONGEST_PATH = 3
_BROADEST_MIDDLE = 0.4  # a path through an entity that leads to more of the wider set than this singles nothing out
_OFFSET = 1e3  # `best_rows` takes positive scores


class Terrain(NamedTuple):
    code: Code
    table: Floats  # of log factorials
    marks: FlagArray
    step_marks: FlagArray
    dead_ends: NDArray[np.bool_]  # by step
    scratch: Keys  # by atom; every loop leaves it zero


class Frontier(NamedTuple):
    """A row for each column of one length. Its *path* is all of it but its anchor."""

    atoms: Keys  # the first step, from the anchor
    parents: Keys  # the path that follows it, as a row of the frontier before
    masks: Masks
    hits: Floats
    sizes: Floats  # of the conclusion, within the wider set
    lengths: Floats  # of the path


@jit
def gain(terrain: Terrain, whole: int, wanted: int, size: float, hits: float) -> float:
    found = min(wanted, int(hits + 0.5))
    concluded = min(whole - wanted + found, max(found, int(size + 0.5)))
    return log_likelihood(terrain.table, whole, wanted, concluded, found) + log_choose(terrain.table, whole, wanted)


@jit
def _first_steps(graph: Adjacency, terrain: Terrain, wanted: Keys, inside: FlagArray) -> Frontier:
    first_atom, first_edge = graph.first_atom, graph.first_edge
    step, target, mirror = graph.edge_type, graph.target, graph.reverse_atom
    scratch, most = terrain.scratch, 0
    for entity in wanted:
        most += first_edge[first_atom[entity + 1]] - first_edge[first_atom[entity]]
    most = min(most, len(step))
    atoms, masks, hits = np.empty(most, np.int32), np.zeros(most, np.int64), np.zeros(most)
    count = probes = 0
    for place, entity in enumerate(wanted):
        is_probe = probes < MOST_PROBES and place * MOST_PROBES >= probes * len(wanted)
        for atom in mirror[first_edge[first_atom[entity]] : first_edge[first_atom[entity + 1]]]:
            if scratch[atom] == 0:
                atoms[count] = atom
                count += 1
                scratch[atom] = count
            hits[scratch[atom] - 1] += 1
            masks[scratch[atom] - 1] |= is_probe << probes
        probes += is_probe
    sizes, lengths = np.zeros(count), np.empty(count)
    for row in range(count):
        atom = atoms[row]
        scratch[atom] = size = 0
        for edge in range(first_edge[atom], first_edge[atom + 1]):
            size += inside[target[edge]]
        sizes[row], lengths[row] = (
            size,
            terrain.code.nodes[OPERAND, PROJECT] + step_cost(terrain.code, step[atom] + 0, -1, 0),
        )
    return Frontier(atoms[:count], np.zeros(count, np.int32), masks[:count], hits[:count], sizes, lengths)


@jit
def _is_only_a_way(graph: Adjacency, atom: int) -> bool:
    """Too narrow to start a path, it can still be on one, as an invoice's line is between a price and a customer."""
    return bool(graph.first_edge[atom + 1] - graph.first_edge[atom] <= 2)


@jit
def _further(
    graph: Adjacency, terrain: Terrain, before: Frontier, whole: int, wanted: int, budget: int, onward: bool
) -> Frontier:
    """The columns that are a step longer, by the most promising paths, until that many edges have been walked."""
    first_atom, first_edge = graph.first_atom, graph.first_edge
    anchor, step, mirror = graph.anchor, graph.edge_type, graph.reverse_atom
    scratch, per_probe = terrain.scratch, wanted / min(wanted, MOST_PROBES)
    usable = np.flatnonzero((before.masks != 0) & (before.sizes <= max(_BROADEST_MIDDLE * whole, 2.0 * wanted)))
    paths = before.parents[usable].astype(np.int64) * len(terrain.step_marks) + step[before.atoms[usable]]
    order = np.argsort(paths)
    rows, paths = usable[order], paths[order]
    starts = np.array(
        [place for place in range(len(rows) + 1) if place in (0, len(rows)) or paths[place] != paths[place - 1]]
    )

    promise = np.full(len(starts) - 1, -math.inf)
    for path in range(len(promise)):
        covered, total, hits = 0, 0.0, 0.0
        for row in rows[starts[path] : starts[path + 1]]:
            covered, total, hits = covered | before.masks[row], total + before.sizes[row], hits + before.hits[row]
        found, first = count_set_bits(covered) * per_probe, rows[starts[path]]
        is_closed = (
            terrain.step_marks[step[before.atoms[first]]] & FORBIDDEN or terrain.dead_ends[step[before.atoms[first]]]
        )
        if starts[path + 1] - starts[path] > 1 and not is_closed:
            promise[path] = gain(terrain, whole, wanted, found * min(total / hits, whole / wanted / 2), found)
            promise[path] -= before.lengths[first]

    atoms, parents = np.empty(budget, np.int32), np.empty(budget, np.int32)
    masks, widest = np.empty(budget, np.int64), np.empty(budget, np.int64)
    sizes, through, lengths = np.empty(budget), np.empty(budget), np.empty(budget)
    count = 0
    for path in np.argsort(-promise):
        if promise[path] < -8 or budget < 100:
            break
        start, spare, harmonic, middles = count, budget * 2 // 3, 0.0, 0  # a path leaves something for the others
        for row in rows[starts[path] : starts[path + 1]]:
            middle, mask, size = anchor[before.atoms[row]], before.masks[row], before.sizes[row]
            low, high = first_edge[first_atom[middle]], first_edge[first_atom[middle + 1]]
            if high - low > budget - spare:
                continue
            budget, bits, harmonic, middles = (
                budget - (high - low),
                count_set_bits(mask),
                harmonic + 1 / size,
                middles + 1,
            )
            for atom in mirror[low:high]:
                if scratch[atom] == 0:
                    atoms[count], masks[count], widest[count], sizes[count], through[count] = atom, 0, 0, 0, 0
                    count += 1
                    scratch[atom] = count
                new = scratch[atom] - 1
                masks[new], widest[new] = masks[new] | mask, max(widest[new], bits)
                sizes[new], through[new] = sizes[new] + size, through[new] + 1
        first, end, count = rows[starts[path]], count, start
        later = step[before.atoms[first]] + 0
        for new in range(start, end):
            atom = atoms[new]
            scratch[atom] = 0
            # Otherwise it is as good to name the middles, or it only goes back the way that it came.
            is_worthy = onward if _is_only_a_way(graph, atom) else count_set_bits(masks[new]) > widest[new]
            if is_worthy and step[atom] != invert_edge_type(later):
                # The middles that were met are the large ones, so the others are given the harmonic mean.
                size = sizes[new] + (first_edge[atom + 1] - first_edge[atom] - through[new]) * middles / harmonic / 2
                atoms[count], parents[count], masks[count] = atom, first, masks[new]
                sizes[count] = -whole * math.expm1(-size / whole)
                lengths[count] = before.lengths[first] + terrain.code.nodes[UNDER_STEP + later, PROJECT]
                lengths[count] += step_cost(terrain.code, step[atom] + 0, later, 0)
                count += 1
    reached = np.array([count_set_bits(mask) * per_probe for mask in masks[:count]])
    return Frontier(
        atoms[:count], parents[:count], masks[:count], reached, np.maximum(sizes[:count], reached), lengths[:count]
    )


@jit
def find_columns(graph: Adjacency, terrain: Terrain, wanted: Keys, wider: Keys, most: Keys, budget: int) -> Keys:
    """Rows of programs: up to `most` of each length for their own worth, and half as many that are worth narrowing."""
    inside = np.zeros(len(terrain.marks), np.int16)
    inside[wider] = 1
    frontiers = [_first_steps(graph, terrain, wanted, inside)]
    programs, count = np.zeros((0, LONGEST_PATH + 2), np.int32), 0
    for level in range(len(most)):
        if level:
            edges, onward = budget >> level - 1, level + 1 < len(most)
            frontiers.append(_further(graph, terrain, frontiers[-1], len(wider), len(wanted), edges, onward))
        found = frontiers[level]
        scores, marks = np.zeros((2, len(found.atoms))), np.empty(len(found.atoms), np.int16)
        for row, atom in enumerate(found.atoms):
            marks[row] = (
                terrain.marks[graph.anchor[atom]] & (FORBIDDEN | REQUIRED) | terrain.step_marks[graph.edge_type[atom]]
            )
            if level and _is_only_a_way(graph, atom):
                continue
            hits, size, length = found.hits[row], found.sizes[row], found.lengths[row] + terrain.code.anchors[atom]
            length += terrain.code.nodes[UNDER_STEP + graph.edge_type[atom], ENTITY]
            scores[0, row] = _OFFSET + gain(terrain, len(wider), len(wanted), size, hits) - length
            scores[1, row] = _OFFSET + gain(terrain, len(wider), len(wanted), hits + (size - hits) / 10, hits) - length
        best = best_rows(scores[0], marks, most[level] + 0)
        scores[1][best] = 0
        chosen = np.concatenate((best, best_rows(scores[1], marks, most[level] // 2 + 1)))
        programs = np.concatenate((programs, np.zeros((len(chosen), LONGEST_PATH + 2), np.int32)))
        for row in chosen:
            programs[count, 0] = graph.anchor[found.atoms[row]] << KEY_SHIFT | ENTITY
            for back in range(level + 1):
                programs[count, 1 + back] = graph.edge_type[frontiers[level - back].atoms[row]] << KEY_SHIFT | PROJECT
                row = frontiers[level - back].parents[row]
            count += 1
    return programs
