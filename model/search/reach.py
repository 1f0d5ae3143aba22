"""The compiled loops of the walk outwards from a population.

A *reach* is where a path ends: some entities and, for each, a row of bits for the members that get there.
Steps are named as in a hypothesis, so the walk goes against them.
"""

import math
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, count_set_bits
from abduce.graphstore.engine.aggregates import accumulate_value
from abduce.graphstore.engine.hierarchies import expand_breadth_first
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language.programs import ENTITY, EVERYTHING, MINUS, PROJECT, SUM
from abduce.model.query.candidate_statistics import FORBIDDEN, FlagArray
from abduce.model.support.lengths import Code, step_cost
from abduce.model.support.places import KEPT, UNDER_STEP

Flags: TypeAlias = NDArray[np.bool_]  # by step

_MOST_LACKS = 24  # steps, past which "has a neighbour that has no" is not looked at
_MULTIPLIER = -0x61C8864680B583EB


class Reach(NamedTuple):
    ends: Keys
    masks: Masks


class Onward(NamedTuple):
    """A row for each step that the ends of a reach can take."""

    steps: Masks
    has: Masks  # the members with an end that takes it
    lacks: Masks  # and with one that does not
    starts: Masks  # of its part of the next four, which is empty if the step was not followed
    atoms: Keys  # from the new end
    ends: Keys
    masks: Masks
    surprises: Floats  # how far the listed members have more than their share of the old ends that lead there
    digests: Masks  # equal for two steps that reach the same
    pairs: Masks  # of a member and a new end


class Columns(NamedTuple):
    """Each is one step from the end of a way, and what stands under that step."""

    fields: (
        Masks  # rows of the way, the step, the leaf (ENTITY, EVERYTHING, BELOW, RANGE, or MINUS for none) and its key
    )
    lengths: Floats
    surprises: Floats
    masks: Masks


@jit
def _merge(rows: Masks, row: int, masks: Masks, other: int) -> None:
    for word in range(rows.shape[1]):
        rows[row, word] |= masks[other, word]


@jit
def onward(
    graph: Adjacency, reach: Reach, is_open: Flags, is_followed: Flags, budget: int, scratch: Keys, listed_words: int
) -> Onward:
    """Follows the narrowest steps that it may, for up to `budget` edges. `scratch` is by atom, and is left zero."""
    first_atom, first_edge = graph.first_atom, graph.first_edge
    anchor, step_of, mirror = graph.anchor, graph.edge_type, graph.reverse_atom
    ends, masks = reach
    edges, has = np.zeros(len(is_open), np.int64), np.zeros((len(is_open), masks.shape[1]), np.int64)
    for row, end in enumerate(ends):
        for atom in range(first_atom[end], first_atom[end + 1]):
            if is_open[invert_edge_type(step_of[atom])]:
                edges[invert_edge_type(step_of[atom])] += first_edge[atom + 1] - first_edge[atom]
                _merge(has, invert_edge_type(step_of[atom]), masks, row)
    steps = np.flatnonzero(edges)
    lacks, room, total = np.zeros((len(steps), masks.shape[1]), np.int64), np.full(len(is_open), -1), 0
    for step in steps[np.argsort(edges[steps], kind="mergesort")]:
        if is_followed[step] and total + edges[step] <= budget:
            room[step], total = total, total + edges[step]

    atoms, found = np.empty(total, np.int32), np.empty((total, masks.shape[1]), np.int64)
    filled, taken, uses = room.copy(), np.full(len(is_open), -1), np.zeros((total + 1, 2))
    for row, end in enumerate(ends):
        listed = everyone = 0
        for word in range(masks.shape[1]):
            everyone += count_set_bits(masks[row, word])
            listed = everyone if word < listed_words else listed
        uses[total, 0], uses[total, 1] = uses[total, 0] + listed, uses[total, 1] + everyone
        for atom in range(first_atom[end], first_atom[end + 1]):
            step = invert_edge_type(step_of[atom])
            taken[step] = row
            for edge in range(first_edge[atom], first_edge[atom + 1] if room[step] >= 0 else 0):
                if not scratch[mirror[edge]]:
                    atoms[filled[step]], filled[step] = mirror[edge], filled[step] + 1
                    scratch[mirror[edge]] = filled[step]
                    for word in range(masks.shape[1]):
                        found[filled[step] - 1, word] = 0
                new = scratch[mirror[edge]] - 1
                uses[new, 0], uses[new, 1] = uses[new, 0] + listed, uses[new, 1] + everyone
                _merge(found, new, masks, row)
        for place in range(len(steps) if len(steps) <= _MOST_LACKS else 0):
            if taken[steps[place]] != row:
                _merge(lacks, place, masks, row)

    starts, (digests, pairs) = np.zeros(len(steps) + 1, np.int64), np.zeros((2, len(steps)), np.int64)
    starts[1:] = np.cumsum(filled[steps] - room[steps])
    kept, new_masks = np.empty(starts[-1], np.int32), np.empty((starts[-1], masks.shape[1]), np.int64)
    surprises, share = np.empty(starts[-1]), uses[total, 0] / max(1, uses[total, 1])
    for place, step in enumerate(steps):
        for row in range(room[step], filled[step]):
            at, digest = starts[place] + row - room[step], anchor[atoms[row]] + 1
            kept[at], scratch[atoms[row]] = atoms[row], 0
            surprises[at] = (uses[row, 0] - share * uses[row, 1]) / math.sqrt(share * uses[row, 1] + 1)
            for word in range(masks.shape[1]):
                new_masks[at, word], digest = found[row, word], (digest ^ digest >> 29) * _MULTIPLIER + found[row, word]
                pairs[place] += count_set_bits(found[row, word])
            digests[place] += (digest ^ digest >> 31) * _MULTIPLIER
    return Onward(steps, has[steps], lacks, starts, kept, anchor[kept], new_masks, surprises, digests, pairs)


@jit
def lengths_to(code: Code, steps: Masks, later: int, place: int, so_far: float) -> Floats:
    return np.array([so_far + code.nodes[place, PROJECT] + step_cost(code, step, later, 0) for step in steps])


@jit
def _put(columns: Columns, at: int, fields: tuple[int, int, int, int], length: float, masks: Masks, row: int) -> int:
    for place in range(4):
        columns.fields[at, place] = fields[place]
    columns.lengths[at] = length
    _merge(columns.masks, at, masks, row)
    return at + 1


@jit
def columns_of(
    found: Onward, code: Code, lengths: Floats, marks: FlagArray, is_typing: Flags, way: int, later: int, ends: Masks
) -> Columns:
    """The anchors of two listed members or of many others; having each step; and having a neighbour that lacks it."""
    most, size = len(found.ends) + 2 * len(found.steps), 0
    columns = Columns(
        np.empty((most, 4), np.int64), np.empty(most), np.zeros(most), np.zeros((most, found.has.shape[1]), np.int64)
    )
    for place, step in enumerate(found.steps):
        for row in range(found.starts[place], found.starts[place + 1]):
            is_common = members_in(found.masks, row) > 2 * ends[3] or members_in(found.masks[:, : ends[1]], row) > 1
            if is_common and not marks[found.ends[row]] & FORBIDDEN:
                length = lengths[place] + code.nodes[UNDER_STEP + step, ENTITY] + code.anchors[found.atoms[row]]
                columns.surprises[size] = found.surprises[row]
                size = _put(columns, size, (way, step, ENTITY + 0, found.ends[row] + 0), length, found.masks, row)
        length = lengths[place] + code.nodes[UNDER_STEP + step, EVERYTHING]
        if not is_typing[step]:
            size = _put(columns, size, (way, step, EVERYTHING + 0, step * 0), length, found.has, place)
            if later >= 0 and members_in(found.lacks, place):
                length += code.nodes[UNDER_STEP + later, MINUS] + code.nodes[KEPT, EVERYTHING]
                size = _put(columns, size, (way, step, MINUS + 0, step * 0), length, found.lacks, place)
    return Columns(columns.fields[:size], columns.lengths[:size], columns.surprises[:size], columns.masks[:size])


@jit
def members_in(masks: Masks, row: int) -> int:
    total = 0
    for word in range(masks.shape[1]):
        total += count_set_bits(masks[row, word])
    return total


@jit
def degrees(graph: Adjacency, members: Keys, steps: int) -> Keys:
    """By step and bit: how many entities the step leads to the member from."""
    counts = np.zeros((steps, len(members)), np.int32)
    for bit, member in enumerate(members):
        for atom in range(graph.first_atom[member], graph.first_atom[member + 1] if member >= 0 else 0):
            counts[invert_edge_type(graph.edge_type[atom]), bit] = graph.first_edge[atom + 1] - graph.first_edge[atom]
    return counts


@jit
def counts_by_member(masks: Masks, zeros: Floats) -> Floats:
    counts = zeros.copy()
    for row in range(len(masks)):
        for place in range(masks.shape[1]):
            word = masks[row, place]
            while word:
                counts[64 * place + count_set_bits(~word & (word - 1))] += 1
                word &= word - 1
    return counts


@jit
def values_by_member(graph: Adjacency, reach: Reach, step: int, is_date: int) -> Floats:
    """Rows of the sum, the least and the greatest of its ends' values; NaN where they have none."""
    first_atom, first_edge = graph.first_atom, graph.first_edge
    step_of, target, values = graph.edge_type, graph.target, graph.values
    ends, masks = reach
    found = np.full((3, 64 * masks.shape[1]), math.nan)
    for row, end in enumerate(ends):
        for atom in range(first_atom[end], first_atom[end + 1]):
            for edge in range(first_edge[atom], first_edge[atom + 1] if step_of[atom] == invert_edge_type(step) else 0):
                for place in range(masks.shape[1]):
                    word = masks[row, place]
                    while word:
                        bit, word = 64 * place + count_set_bits(~word & (word - 1)), word & word - 1
                        for which in range(3):
                            found[which, bit] = accumulate_value(
                                SUM + which, found[which, bit], values[is_date, target[edge]]
                            )
    return found


@jit
def lifted(graph: Adjacency, reach: Reach, upward: Keys, budget: int) -> Reach:
    """Every ancestor of the ends, with the members that reach anything under it."""
    ends, masks = reach
    entities = len(graph.first_atom) - 1
    queue, distances, rows = np.empty(entities, np.int32), np.zeros(entities, np.int32), np.zeros(entities, np.int32)
    tops, count = np.empty(min(entities, budget), np.int32), 0
    found = np.zeros((len(tops), masks.shape[1]), np.int64)
    for row, end in enumerate(ends):
        queue[0], distances[end] = end, 1
        size = expand_breadth_first(graph, queue, 1, upward, distances)
        budget = budget - size
        if budget < 0:
            break
        for entity in queue[:size]:
            if not rows[entity]:
                tops[count], rows[entity], count = entity, count + 1, count + 1
            distances[entity] = 0
            _merge(found, rows[entity] - 1, masks, row)
    return Reach(tops[:count], found[:count])
