"""Finding and measuring *chains*: atoms projected one step further. A *hop* is the atom of a chain's last step."""

from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, count_set_bits, find_atom
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys
from abduce.model.query.candidate_statistics import COUNTEREXAMPLE, FORBIDDEN, OBSERVED, REQUIRED, FlagArray
from abduce.model.search.context import Context, best_rows

_SMALL_DEGREE = 200


class Chains(NamedTuple):
    firsts: Keys
    steps: Keys
    masks: Masks
    marks: FlagArray  # of the names in it
    tightness: Floats  # the share of its middle entities that lead to a probe


class Effort(NamedTuple):
    """Work is bounded by counts and not by the clock, so the same question always gets the same answer."""

    steps: int
    edges: int
    thorough: bool  # whether to keep a chain that covers little, or no more than one of its hops does alone


@jit
def find_chains(
    graph: Adjacency,
    hops: Keys,
    masks: Masks,
    wanted: int,
    unwanted: int,
    context: Context,
    effort: Effort,
    least_share: float,
) -> Chains:
    """The chains that end in `hops`, for the steps that reach the largest share of either side's bits."""
    first_atom, first_edge = graph.first_atom, graph.first_edge
    anchor, step_of, mirror = graph.anchor, graph.edge_type, graph.reverse_atom
    step_marks, scratch = context.step_marks, context.scratch
    reach, latest = np.zeros(len(step_marks), np.int64), np.zeros(len(step_marks), np.int32)
    before = np.empty(len(hops), np.int32)  # links the hops of one step, as positions + 1
    for position, hop in enumerate(hops):
        if masks[position] & (wanted | unwanted):
            reach[step_of[hop]] |= masks[position]
            before[position], latest[step_of[hop]] = latest[step_of[hop]], position + 1
    shares, top = np.zeros(len(reach)), 0.0
    for step in range(len(reach)):
        for side in (wanted, unwanted):
            if reach[step] & side and not step_marks[step] & FORBIDDEN:
                shares[step] = max(shares[step], count_set_bits(reach[step] & side) / count_set_bits(side))
        top = max(top, shares[step])
    least = 0 if effort.thorough else int(top * min(count_set_bits(wanted), count_set_bits(unwanted or wanted)) / 4)

    budget, most = effort.edges, 0
    for hop in hops:
        if shares[step_of[hop]] >= top / 2 or step_marks[step_of[hop]]:
            most += first_edge[first_atom[anchor[hop] + 1]] - first_edge[first_atom[anchor[hop]]]
    most = min(most, budget)
    firsts, steps, joined = np.empty(most, np.int32), np.empty(most, np.int32), np.empty(most, np.int64)
    marks, through, widest = np.empty(most, np.int16), np.empty(most), np.empty(most, np.int16)
    count = 0
    for step in best_rows(shares, step_marks, effort.steps):
        if shares[step] < max(top / 2, least_share) and not step_marks[step]:
            continue
        start, spare = count, budget // 2  # a step leaves something for the others
        for takes_hubs in (False, True):
            position = latest[step]
            while position:
                middle, mask = anchor[hops[position - 1]], masks[position - 1] & (wanted | unwanted)
                position = before[position - 1]
                low, high = first_edge[first_atom[middle]], first_edge[first_atom[middle + 1]]
                if (high - low > _SMALL_DEGREE) != takes_hubs or high - low > budget - spare:
                    continue
                budget -= high - low
                bits = count_set_bits(mask)
                for edge in range(low, high):
                    atom = mirror[edge]
                    if scratch[atom] == 0:
                        firsts[count], joined[count], through[count], widest[count] = atom, 0, 0, 0
                        count += 1
                        scratch[atom] = count
                    row = scratch[atom] - 1
                    joined[row] |= mask
                    through[row] += 1
                    widest[row] = max(widest[row], bits)
        for row in range(start, count):
            atom, bits = firsts[row], count_set_bits(joined[row])
            scratch[atom] = 0
            if bits >= least and (effort.thorough or bits > widest[row]):
                firsts[start], steps[start], joined[start] = atom, step, joined[row]
                marks[start] = (
                    context.marks[anchor[atom]] & (FORBIDDEN | REQUIRED) | step_marks[step_of[atom]] | step_marks[step]
                )
                through[start] = through[row] / (first_edge[atom + 1] - first_edge[atom])
                start += 1
        count = start
    return Chains(firsts[:count], steps[:count], joined[:count], marks[:count], through[:count])


@jit
def measure_chains(
    graph: Adjacency, chains: Chains, context: Context, most: int, most_extras: int, budget: int
) -> tuple[Keys, Keys, Keys, FlagArray]:
    """The most promising rows, with their exact hits, extras and marks. One with too many extras gets no hits."""
    first_atom, first_edge = graph.first_atom, graph.first_edge
    steps, target = graph.edge_type, graph.target
    promise = np.empty(len(chains.masks))
    for row, mask in enumerate(chains.masks):
        promise[row] = count_set_bits(mask) * (1 + chains.tightness[row])
    rows = best_rows(promise, chains.marks, most)
    hits, extras, marks = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32), chains.marks[rows]
    last_reached_by, entity_marks = np.zeros(len(first_atom), np.int32), context.marks
    for place, row in enumerate(rows):
        first, found, strays, mark = chains.firsts[row], 0, 0, 0
        if budget < 0 and not marks[place]:
            continue
        for edge in range(first_edge[first], first_edge[first + 1]):
            hop = find_atom(first_atom, steps, target[edge], chains.steps[row])
            budget -= 4
            for onward in range(first_edge[hop], first_edge[hop + 1] if hop >= 0 else 0):
                entity = target[onward]
                budget -= 1
                if last_reached_by[entity] != place + 1:
                    last_reached_by[entity] = place + 1
                    found += entity_marks[entity] & OBSERVED
                    strays += 1 - (entity_marks[entity] & OBSERVED)
                    mark |= entity_marks[entity] & COUNTEREXAMPLE
                    if strays > most_extras:
                        break
            if strays > most_extras:
                break
        hits[place], extras[place] = found * (strays <= most_extras), strays
        marks[place] |= mark
    return rows, hits, extras, marks
