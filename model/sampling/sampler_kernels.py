"""The sampler's compiled kernels, which ground a pattern's program backwards from its root, the last token."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Masks, create_bitset, find_atom
from abduce.graphstore.engine.interpreter import run_program
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language.programs import AND, ENTITY, KEY_SHIFT, MINUS, OPERATION_MASK, OR, PROJECT

RandomState: TypeAlias = NDArray[np.uint64]  # one element, updated in place


class SamplingRules(NamedTuple):
    """The parameters of rejection sampling."""

    entities: Keys  # those that have facts
    max_conclusion_size: int
    max_consecutive_failures: int  # after which sampling stops
    smaller_graph_count: int  # how many smaller graphs a sample is checked against
    require_partial_conclusion: bool  # whether the conclusion must be non-empty on each of them


@jit
def _draw_integer(upper_bound: int, state: RandomState) -> int:
    """Return a uniform integer below `upper_bound`. It uses SplitMix64, so as not to depend on NumPy's version."""
    state[0] += np.uint64(0x9E3779B97F4A7C15)
    mixed = (state[0] ^ (state[0] >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return int(((mixed >> np.uint64(32)) * np.uint64(upper_bound)) >> np.uint64(32))


@jit
def _try_grounding(
    graph: Adjacency, program: Keys, left_operand_indices: Keys, entities: Keys, targets: Keys, state: RandomState
) -> bool:
    """Write random anchors and edge types into `program`, and return whether it passes the structural rules.

    `targets` receives the entity that each token must conclude. The root's is drawn from `entities`.
    """
    first_atom, first_edge = graph.first_atom, graph.first_edge
    edge_types, edge_targets, reverse_atom = graph.edge_type, graph.target, graph.reverse_atom
    root = len(program) - 2
    targets[root] = entities[_draw_integer(len(entities), state)]
    for position in range(root, -1, -1):
        operation, target = program[position] & OPERATION_MASK, targets[position]
        if operation == ENTITY:
            program[position] = target << KEY_SHIFT | ENTITY
        elif operation == PROJECT:
            start = first_edge[first_atom[target]]
            edge = start + _draw_integer(first_edge[first_atom[target + 1]] - start, state)
            edge_type = edge_types[reverse_atom[edge]]
            program[position], targets[position - 1] = edge_type << KEY_SHIFT | PROJECT, edge_targets[edge]
            if program[position + 1] == invert_edge_type(edge_type) << KEY_SHIFT | PROJECT:
                return False  # the next projection is the inverse of this one
        elif operation not in (AND, OR, MINUS):
            raise ValueError("A pattern has an unknown operation.")
        else:
            # A negated operand has the same target, so that the negation always removes an entity.
            left, right = left_operand_indices[position], position - 1
            targets[left] = targets[right] = target
            if operation == OR:
                targets[left if _draw_integer(2, state) else right] = entities[_draw_integer(len(entities), state)]
    for position in range(root + 1):
        left, right = left_operand_indices[position], position - 1
        are_projections = program[left] & OPERATION_MASK == PROJECT and program[right] & OPERATION_MASK == PROJECT
        if program[position] in (AND, MINUS) and are_projections and targets[left - 1] == targets[right - 1]:
            return False
    return True


@jit
def _compute_min_size(graph: Adjacency, program: Keys, left_operand_indices: Keys, targets: Keys, sizes: Keys) -> int:
    """Return a lower bound on the conclusion size of `program`, from the atoms through its `targets`.

    It rejects most samples through hubs without running them. It assumes that the operand of a projection concludes
    its target unless it is a subtraction, which is true of every pattern. `sizes` is scratch space.
    """
    first_atom, first_edge, edge_types = graph.first_atom, graph.first_edge, graph.edge_type
    for position in range(len(program) - 1):
        operation, sizes[position] = program[position] & OPERATION_MASK, 0
        if operation == PROJECT and program[position - 1] != MINUS:
            atom = find_atom(first_atom, edge_types, targets[position - 1], program[position] >> KEY_SHIFT)
            sizes[position] = first_edge[atom + 1] - first_edge[atom]
        elif operation == OR:
            sizes[position] = max(sizes[left_operand_indices[position]], sizes[position - 1])
        elif operation == MINUS and program[position - 2] & OPERATION_MASK == ENTITY:  # the negated size is exact
            sizes[position] = sizes[left_operand_indices[position]] - sizes[position - 1]
    return int(sizes[len(program) - 2])


@jit
def sample_programs(
    graph: Adjacency,
    previous_graph: Adjacency,
    train_graph: Adjacency,
    template: Keys,
    left_operand_indices: Keys,
    rules: SamplingRules,
    max_count: int,
    state: RandomState,
) -> tuple[Keys, Keys, Masks]:
    """Sample up to `max_count` groundings of `template` on `graph` that pass `rules`.

    Returns the programs, their concatenated conclusions, and the offsets of those. `previous_graph` is the next
    smaller graph, and `train_graph` the one before that; only `rules.smaller_graph_count` of them are used.
    """
    max_size = rules.max_conclusion_size
    programs, offsets = np.empty((max_count, len(template)), np.int32), np.zeros(max_count + 1, np.int64)
    conclusions = np.empty(max_count * max_size, np.int32)
    program, targets, scratch = template.copy(), template.copy(), template.copy()
    values, bitset = [graph.target[:0] for _ in template], create_bitset(graph)
    sample_count = failure_count = 0
    while sample_count < max_count and failure_count < rules.max_consecutive_failures:
        failure_count += 1
        if not _try_grounding(graph, program, left_operand_indices, rules.entities, targets, state):
            continue
        if _compute_min_size(graph, program, left_operand_indices, targets, scratch) > max_size:
            continue
        conclusion = values[run_program(graph, program, 0, values, scratch, bitset, max_size)]
        is_accepted = 0 < len(conclusion) <= max_size
        # A held-out pair must depend on its split's facts, and yet have a non-empty conclusion on each smaller graph.
        for graph_number in range(rules.smaller_graph_count):
            if is_accepted:
                smaller_graph = train_graph if graph_number else previous_graph
                size = len(values[run_program(smaller_graph, program, 0, values, scratch, bitset, max_size)])
                depends_on_split = graph_number > 0 or size != len(conclusion)
                is_accepted = (size > 0 or not rules.require_partial_conclusion) and depends_on_split
        if is_accepted:
            for position, token in enumerate(program):
                programs[sample_count, position] = token
            for position, entity in enumerate(conclusion):
                conclusions[offsets[sample_count] + position] = entity
            offsets[sample_count + 1] = offsets[sample_count] + len(conclusion)
            sample_count, failure_count = sample_count + 1, 0
    return programs[:sample_count], conclusions[: offsets[sample_count]], offsets[: sample_count + 1]
