"""What the search's compiled loops know of a question, and how they pick the best of many.

A *mask* has a bit for each of a few entities, its *probes*. An atom's mask has those that it concludes.
"""

from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys
from abduce.model.query.candidate_statistics import COUNTEREXAMPLE, FORBIDDEN, REQUIRED, FlagArray

WANTED_PROBES = 32  # the low bits of a mask; the unwanted follow them
MOST_PROBES = 63  # the sign bit stays clear


class Survey(NamedTuple):
    """A row for each atom that concludes an observed entity or a counter-example."""

    atoms: Keys
    hits: Keys
    extras: Keys
    masks: Masks  # over the sample of the observation
    marks: FlagArray  # as in a `CandidateStatistics`
    row_of: Keys  # by atom: its row + 1, or 0


class Context(NamedTuple):
    marks: FlagArray
    step_marks: FlagArray
    sample: Keys  # of the observation: the wanted probes at the root
    observed: int
    weight: float  # of an extra
    unwanted_probes: int  # at most, after the wanted
    keeps_redundant: bool  # whether a branch that does not improve the fit is wanted all the same
    scratch: Keys  # by atom; every loop leaves it zero


@jit
def survey(graph: Adjacency, context: Context, observation: Keys, counterexamples: Keys) -> Survey:
    first_atom, first_edge = graph.first_atom, graph.first_edge
    anchor, step, mirror = graph.anchor, graph.edge_type, graph.reverse_atom
    most = 0
    for entities in (observation, counterexamples):
        for entity in entities:
            most += first_edge[first_atom[entity + 1]] - first_edge[first_atom[entity]]
    most = min(most, len(anchor))
    atoms, hits, extras = np.empty(most, np.int32), np.zeros(most, np.int32), np.empty(most, np.int32)
    masks, marks, row_of = np.zeros(most, np.int64), np.empty(most, np.int16), np.zeros(len(anchor), np.int32)
    count = sampled = 0
    for position in range(len(observation) + len(counterexamples)):
        is_observed = position < len(observation)
        entity = observation[position] if is_observed else counterexamples[position - len(observation)]
        bit = 0
        if sampled < len(context.sample) and context.sample[sampled] == entity:
            bit = 1 << sampled
            sampled += 1
        for edge in range(first_edge[first_atom[entity]], first_edge[first_atom[entity + 1]]):
            atom = mirror[edge]
            if row_of[atom] == 0:
                atoms[count], extras[count] = atom, first_edge[atom + 1] - first_edge[atom]
                marks[count] = context.marks[anchor[atom]] & (FORBIDDEN | REQUIRED) | context.step_marks[step[atom]]
                count += 1
                row_of[atom] = count
            row = row_of[atom] - 1
            hits[row] += is_observed
            extras[row] -= is_observed
            masks[row] |= bit
            marks[row] |= 0 if is_observed else COUNTEREXAMPLE
    return Survey(atoms[:count], hits[:count], extras[:count], masks[:count], marks[:count], row_of)


@jit
def best_rows(scores: Floats, marks: FlagArray, most: int) -> Keys:
    """The highest positive scores among the rows of each value of `marks`, but none that is forbidden.

    So a candidate that uses a required name, or avoids the counter-examples, competes only with those that do too.
    Within a value they come highest first and, of equal ones, earliest first.
    """
    kinds = [0]
    for row in range(len(scores)):
        if marks[row] and scores[row] > 0 and not marks[row] & FORBIDDEN and marks[row] + 0 not in kinds:
            kinds.append(marks[row] + 0)
    rows = np.empty(most * len(kinds) + 1, np.int32)
    start = 0
    for kind in kinds:
        end, floor = start, 0.0
        for row in range(len(scores)):
            if scores[row] > floor and marks[row] == kind:
                place = end
                while place > start and scores[row] > scores[rows[place - 1]]:
                    rows[place] = rows[place - 1]
                    place -= 1
                rows[place] = row
                end = min(end + 1, start + most)
                floor = scores[rows[end - 1]] if end == start + most else 0.0
        start = end
    return rows[:start]
