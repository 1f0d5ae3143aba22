"""Description lengths, in nats. They come from a random way of writing a hypothesis, so e^−length sums to at most 1.

It writes from the root down, and sees the graph and the population, but never the list.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import count_relations, get_relation, invert_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Floats, find_atom
from abduce.graphstore.engine.cache import Arrays
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.interpreter import decode_bounds
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys, find_lower_bound
from abduce.graphstore.language.programs import (
    AGGREGATE_EDGE,
    AND,
    BELOW,
    BOUND_CHUNK,
    BOUND_CHUNK_COUNT,
    COUNT,
    END,
    ENTITY,
    EVERYTHING,
    HIERARCHY_EDGE,
    KEY_SHIFT,
    MAX,
    MINUS,
    OPERATION_MASK,
    OR,
    PROJECT,
    RANGE,
)
from abduce.model.support.kinds import Kinds
from abduce.model.support.levels import Levels, anchor_weights
from abduce.model.support.places import FILTER, KEPT, OPERAND, ROOT, TOP, UNDER_STEP, node_costs, step_weights
from abduce.model.support.thresholds import Scales, range_cost, scale_of

_IMPOSSIBLE = 50.0  # of a step or an anchor that leads nowhere: the hypothesis without it is the shorter one anyway
_WAY_BACK = 0.02  # the weight of a step that undoes the one before: "has a genre that this film has"
_NOVELTY = 2.0  # after n conditions, the next has the first step of one of them with probability n / (n + this)
_ODD_TOP = 0.05  # the share of entities that head no known level
_ODD_HIERARCHY = 0.002  # and of relations that are no hierarchy


class Code(NamedTuple):
    nodes: Floats  # by place and operation
    # A step has two costs, in two rows: that in a projection, and that in the path of an aggregate.
    first_steps: Floats  # by step: its cost where its conclusions are the population's members
    starts: Keys  # by step: where the steps that can lead to its sources start, in the next two
    earlier_steps: Keys
    earlier_costs: Floats
    anchors: Floats  # by atom: the cost of its anchor, given its step
    entity: float  # the cost of naming one anywhere else


class Extras(NamedTuple):
    """The part of the code for values and hierarchies."""

    scales: Scales
    levels: Levels
    hierarchies: Floats  # by relation: the cost of following it down


def codes_of(index: Index, kinds: Kinds) -> tuple[Code, Extras]:
    def build() -> Arrays:
        code, (scales, levels, hierarchies) = _codes(index, kinds)
        parts = {
            f"{type(part).__name__}.{name}": one
            for part in (code, scales, levels)
            for name, one in part._asdict().items()
        }
        return parts | {"Code.entity": np.array(code.entity), "hierarchies": hierarchies}

    arrays = index.cache.get_or_build("codes", build)

    def fields(kind: type[Code | Scales | Levels]) -> list[Any]:
        return [arrays[f"{kind.__name__}.{name}"] for name in kind._fields]

    code = Code(*fields(Code))
    return code._replace(entity=float(code.entity)), Extras(
        Scales(*fields(Scales)), Levels(*fields(Levels)), arrays["hierarchies"]
    )


def _codes(index: Index, kinds: Kinds) -> tuple[Code, Extras]:
    """Common steps and anchors are cheap, though less than in proportion to their use."""
    shared, steps = kinds.shared[: kinds.steps, : kinds.steps].sorted_indices(), index.adjacency.edge_type
    later = np.arange(kinds.steps).repeat(np.diff(shared.indptr))
    # The sources of a step can take it, and the way back from them is the opposite of the step before.
    uses, weights = np.sqrt(shared.data) * np.where(shared.indices == later, _WAY_BACK, 1), step_weights(index, kinds)
    earlier = np.array([_costs(uses * row[invert_edge_type(shared.indices)], later) for row in weights])
    starts, ways_back = shared.indptr.astype(np.int32), shared.indices.astype(np.int32)
    levels, named = (
        Levels.of(index),
        anchor_weights(index, kinds.sizes[invert_edge_type(steps)], index.adjacency.anchor, index.atom_sizes),
    )
    anchors, entity = _costs(named, steps), math.log(max(1, len(kinds.everything)))

    relations = max(1, count_relations(kinds.steps + 1))
    shares = np.full(relations, _ODD_HIERARCHY / relations)
    shares[[one for one in index.schema.get_relations_of_type("hierarchy") if one < relations]] = 0.5
    nodes = node_costs(index, kinds, levels, named)
    nodes[:, BELOW] += math.log(np.prod(1 + shares) - 1)  # a set of relations goes by the product of their shares
    extras = Extras(Scales.of(index), levels, -np.log(shares))
    return Code(nodes, weights, starts, ways_back, earlier, anchors, entity), extras


def among(code: Code, takers: NDArray[np.intp]) -> Code:
    """For a population in which that many members can take each step. Until then, `first_steps` holds weights."""
    weights = code.first_steps * np.sqrt(takers[invert_edge_type(np.arange(len(code.starts) - 1))])
    shares = weights / np.maximum(weights.sum(1, keepdims=True), 1e-9)
    return code._replace(first_steps=-np.log(np.maximum(shares, math.exp(-_IMPOSSIBLE))))


def _costs(weights: NDArray[np.floating], groups: NDArray[np.integer]) -> NDArray[np.float64]:
    shares = weights / np.maximum(np.bincount(groups, weights), 1e-9)[groups]
    return np.asarray(-np.log(np.maximum(shares, math.exp(-_IMPOSSIBLE))))


@jit
def step_cost(code: Code, step: int, later: int, in_aggregate: int) -> float:
    """`later` is the step that follows it, or -1."""
    if max(step, later) >= code.first_steps.shape[1]:
        return _IMPOSSIBLE
    if later < 0:
        return float(code.first_steps[in_aggregate, step])
    end = code.starts[later + 1]
    place = find_lower_bound(code.earlier_steps, code.starts[later] + 0, end + 0, invert_edge_type(step))
    is_possible = place < end and code.earlier_steps[place] == invert_edge_type(step)
    return code.earlier_costs[in_aggregate, place] if is_possible else _IMPOSSIBLE


@jit
def _entity_cost(graph: Adjacency, code: Code, extras: Extras, key: int, place: int, later: int) -> float:
    if place >= UNDER_STEP:
        atom = find_atom(graph.first_atom, graph.edge_type, key, later)
        return code.anchors[atom] if atom >= 0 else _IMPOSSIBLE
    if place != TOP:
        return code.entity
    levels, pair = extras.levels, later * (len(graph.first_atom) - 1) + key
    row = np.searchsorted(levels.pairs, pair)
    weight = levels.weights[row] if row < len(levels.pairs) and levels.pairs[row] == pair else 0.0
    return -math.log((1 - _ODD_TOP) * weight + _ODD_TOP * math.exp(-code.entity))


@jit
def _aggregate_cost(extras: Extras, program: Keys, at: int) -> float:
    """Of its bounds, and of how many steps it has."""
    operation, first = program[at] & OPERATION_MASK, at - BOUND_CHUNK_COUNT
    while program[first - 1] & OPERATION_MASK == AGGREGATE_EDGE:
        first -= 1
    steps, scale = (
        at - BOUND_CHUNK_COUNT - first,
        scale_of(extras.scales, program[first] >> KEY_SHIFT, operation, program[at] > OPERATION_MASK),
    )
    share = 0.7 * 0.3 ** (steps - 1) if operation == COUNT else 0.1 if steps == 1 else 0.9 * 0.5 ** (steps - 1)
    return range_cost(scale, *decode_bounds(program, at)) - math.log(share)


@jit
def lengths_of(graph: Adjacency, code: Code, extras: Extras, programs: Keys) -> Floats:
    lengths = np.zeros(len(programs))
    places, laters, firsts = np.empty((3, programs.shape[1] + 1), np.int64)
    for row, program in enumerate(programs):
        places[0], laters[0], pending, conditions, function = ROOT, -1, 1, 0, END
        for at in range(len(program) - 1, -1, -1):  # backwards, a program runs from the root down
            key, operation = program[at] >> KEY_SHIFT, program[at] & OPERATION_MASK
            if operation in (END, BOUND_CHUNK):
                continue
            if operation == HIERARCHY_EDGE:
                relation = get_relation(key)
                lengths[row] += extras.hierarchies[relation] if relation < len(extras.hierarchies) else _IMPOSSIBLE
                continue
            pending -= 1
            place, later = places[pending], laters[pending]
            lengths[row] += 0 if operation == AGGREGATE_EDGE else code.nodes[min(place, len(code.nodes) - 1), operation]
            if operation == ENTITY:
                lengths[row] += _entity_cost(graph, code, extras, key, place, later)
            elif operation in (PROJECT, AGGREGATE_EDGE):
                cost = step_cost(code, key, later, int(operation == AGGREGATE_EDGE))
                if later < 0:  # "in Spain or in Peru" is cheaper than two unrelated conditions, in any order
                    repeats = (firsts[:conditions] == key).sum()
                    cost = -math.log((repeats + _NOVELTY * math.exp(-cost)) / (conditions + _NOVELTY))
                    firsts[conditions], conditions = key, conditions + 1
                lengths[row] += cost
                is_to_values = (
                    operation == AGGREGATE_EDGE
                    and function != COUNT
                    and program[at - 1] & OPERATION_MASK != AGGREGATE_EDGE
                )
                places[pending] = FILTER if operation == AGGREGATE_EDGE else UNDER_STEP + key
                laters[pending], pending = later if is_to_values else key, pending + 1
            elif operation in (AND, OR, MINUS):
                places[pending : pending + 2], laters[pending : pending + 2] = OPERAND, later
                places[pending] = KEPT if operation == MINUS else OPERAND
                pending += 2
            elif operation == RANGE:
                lengths[row] += range_cost(
                    scale_of(extras.scales, max(later, 0), RANGE, key > 0), *decode_bounds(program, at)
                )
            elif operation == BELOW:
                places[pending], pending = TOP, pending + 1
            elif COUNT <= operation <= MAX:
                lengths[row] += _aggregate_cost(extras, program, at)
                function, pending = operation, pending + 1
            elif operation != EVERYTHING:
                raise ValueError("A program has an unknown operation.")
    return lengths
