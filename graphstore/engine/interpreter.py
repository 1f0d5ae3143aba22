"""The interpreter: kernels that run programs on the index."""

import numpy as np

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Masks, create_bitset, find_atom, project
from abduce.graphstore.engine.aggregates import apply_sum_tolerance, compute_aggregates, find_in_range
from abduce.graphstore.engine.hierarchies import collect_descendants
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import UNLIMITED, Keys, filter_by_membership, find_lower_bound
from abduce.graphstore.language.programs import (
    AGGREGATE_EDGE,
    AND,
    BELOW,
    BOUND_CHUNK,
    BOUND_CHUNK_BITS,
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
    SUM,
)


@jit
def _filter_by_projection(graph: Adjacency, candidates: Keys, sources: Keys, edge_type: int) -> Keys:
    """Return the `candidates` that have an edge of `edge_type` from any of `sources`.

    It follows edges backward from the candidates, so its cost does not depend on the size of the whole projection.
    """
    first_atom, first_edge, edge_types, target = graph.first_atom, graph.first_edge, graph.edge_type, graph.target
    keys = np.empty(len(candidates), np.int32)
    count = 0
    for candidate in candidates:
        atom = find_atom(first_atom, edge_types, candidate, invert_edge_type(edge_type))
        if atom < 0:
            continue
        edge, end, index = first_edge[atom] + 0, first_edge[atom + 1] + 0, 0
        while edge < end and index < len(sources) and target[edge] != sources[index]:
            if target[edge] < sources[index]:
                edge = find_lower_bound(target, edge + 1, end, sources[index])
            else:
                index = find_lower_bound(sources, index + 1, len(sources), target[edge])
        keys[count] = candidate
        count += edge < end and index < len(sources)
    return keys[:count]


@jit
def _merge_sorted(left: Keys, right: Keys) -> Keys:
    """Return the union of the sorted sets `left` and `right`."""
    keys = np.empty(len(left) + len(right), np.int32)
    i = j = count = 0
    while i < len(left) or j < len(right):
        key = left[i] if j == len(right) or (i < len(left) and left[i] <= right[j]) else right[j]
        i += i < len(left) and left[i] == key
        j += j < len(right) and right[j] == key
        keys[count] = key
        count += 1
    return keys[:count]


@jit
def decode_bounds(program: Keys, index: int) -> tuple[float, float]:
    """Return the (low, high) bounds of the range or aggregate token at `index` in `program`."""
    words = np.zeros(2, np.int64)
    for chunk in range(BOUND_CHUNK_COUNT):
        words[chunk // 3] |= (program[index - BOUND_CHUNK_COUNT + chunk] >> KEY_SHIFT) << BOUND_CHUNK_BITS * (chunk % 3)
    bounds = words.view(np.float64)
    return bounds[0], bounds[1]


@jit
def _read_keys_before(program: Keys, end: int, operation: int) -> Keys:
    """Return, in reverse order, the keys of the consecutive `operation` tokens that precede `end` in `program`."""
    start = end
    while program[start - 1] & OPERATION_MASK == operation:
        start -= 1
    return (program[start:end][::-1] >> KEY_SHIFT).astype(np.int32)


@jit
def _evaluate_extended_operation(graph: Adjacency, program: Keys, index: int, operand: Keys, bitset: Masks) -> Keys:
    """Apply the range, hierarchy or aggregate token at `index` to `operand`. Its arguments precede it in `program`."""
    key, operation = program[index] >> KEY_SHIFT, program[index] & OPERATION_MASK
    if operation == BELOW:
        return collect_descendants(graph, operand, _read_keys_before(program, index, HIERARCHY_EDGE))
    low, high = decode_bounds(program, index)
    if operation == RANGE:
        return find_in_range(graph.values[key], low, high)
    edge_types, subjects = _read_keys_before(program, index - BOUND_CHUNK_COUNT, AGGREGATE_EDGE), operand
    for edge_type in edge_types[: len(edge_types) - (operation != COUNT)][::-1]:
        subjects = project(graph, subjects, edge_type + 0, bitset, UNLIMITED)
    if operation == SUM:
        low, high = apply_sum_tolerance(low, high)
    aggregates = compute_aggregates(graph, subjects, edge_types, operand, operation, key)
    return np.take(subjects, find_in_range(aggregates, low, high))


@jit
def run_program(
    graph: Adjacency,
    program: Keys,
    reused_count: int,
    results: list[Keys],
    left_operand_indices: Keys,
    bitset: Masks,
    max_size: int,
) -> int:
    """Store the conclusion of each token of `program` in `results`, and return the index of the last token.

    The first `reused_count` results must already be there. `left_operand_indices` receives, for each token, the index
    of the operand beneath it on the stack. A projection that only filters that operand may be restricted to it.
    A final conclusion larger than `max_size` may be truncated, but stays larger than it.
    """
    index = 0
    while program[index] != END:
        key, operation = program[index] >> KEY_SHIFT, program[index] & OPERATION_MASK
        is_leaf = operation in (ENTITY, EVERYTHING)
        if is_leaf or operation == RANGE or index == 0:
            left_operand_indices[index] = index - 1
        elif operation in (AND, OR, MINUS):
            left_operand_indices[index] = left_operand_indices[left_operand_indices[index - 1]]
        else:
            left_operand_indices[index] = left_operand_indices[index - 1]
        size_limit = max_size if program[index + 1] == END else UNLIMITED
        if index < reused_count:
            pass
        elif is_leaf:
            keys = np.empty(1 if operation == ENTITY else len(graph.first_atom) - 1, np.int32)
            for offset in range(len(keys)):
                keys[offset] = key + offset
            results[index] = keys
        elif operation == PROJECT:
            is_filter = program[index + 1] == AND or program[index + 1] == MINUS
            if (
                is_filter
                and len(results[index - 1]) > 1
                and len(results[left_operand_indices[index]]) < 16 * len(results[index - 1]) + 64
            ):
                results[index] = _filter_by_projection(
                    graph, results[left_operand_indices[index]], results[index - 1], key
                )
            else:
                results[index] = project(graph, results[index - 1], key, bitset, size_limit)
        elif operation == OR:
            results[index] = _merge_sorted(results[left_operand_indices[index - 1]], results[index - 1])
        elif operation in (AND, MINUS):
            left, right = results[left_operand_indices[index - 1]], results[index - 1]
            if operation == AND and len(right) < len(left):
                left, right = right, left
            results[index] = filter_by_membership(left, right, operation == AND, size_limit)
        elif operation in (AGGREGATE_EDGE, HIERARCHY_EDGE, BOUND_CHUNK):
            results[index] = results[index - 1]
        elif RANGE <= operation <= MAX:
            results[index] = _evaluate_extended_operation(graph, program, index, results[index - 1], bitset)
        else:
            raise ValueError("A program has an unknown operation.")
        index += 1
    return index - 1


@jit
def count_reusable_tokens(programs: Keys, row: int) -> int:
    """Count the leading tokens of `programs[row]` whose results are the same as in the previous row.

    The last token of the common prefix is excluded, because a token's result can depend on the next token.
    """
    count = 0
    while row and count + 1 < programs.shape[1] and programs[row, count] == programs[row - 1, count]:
        count += 1
    return max(0, count - 1)


@jit
def conclude_programs(graph: Adjacency, programs: Keys) -> list[Keys]:
    """Return the conclusion of each row of `programs`, reusing the results of prefixes that consecutive rows share."""
    results = [graph.target[:0] for _ in range(programs.shape[1])]
    left_operand_indices, bitset = np.empty(programs.shape[1], np.int32), create_bitset(graph)
    conclusions = []
    for row in range(len(programs)):
        reused_count = count_reusable_tokens(programs, row)
        last_index = run_program(graph, programs[row], reused_count, results, left_operand_indices, bitset, UNLIMITED)
        conclusions.append(results[last_index])
    return conclusions
