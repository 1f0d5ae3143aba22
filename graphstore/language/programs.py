"""Programs: trees as flat tuples of integer tokens in postfix order, which compiled code runs and search edits."""

import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import TypeAlias, assert_never

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import get_relation, make_edge_type
from abduce.graphstore.language import tree as trees
from abduce.graphstore.language.patterns import find_pattern
from abduce.graphstore.language.tree import (
    AGGREGATE_FUNCTIONS,
    Aggregate,
    And,
    Anything,
    Below,
    Entity,
    Hypothesis,
    Not,
    Or,
    Project,
    Range,
    join_branches,
    make_projection,
)

Program: TypeAlias = tuple[int, ...]

# A token is `key << KEY_SHIFT | operation`. END pads a row.
END, ENTITY, PROJECT, AND, OR, MINUS, EVERYTHING = range(7)
# The key of a RANGE, COUNT, SUM, MIN or MAX token is 1 if the bounds are dates.
RANGE, BELOW, COUNT, SUM, MIN, MAX = range(7, 13)
# Field tokens precede one of the above. They hold an edge type of an aggregate or of BELOW, or a chunk of a bound.
AGGREGATE_EDGE, HIERARCHY_EDGE, BOUND_CHUNK = range(13, 16)
BOUND_CHUNK_COUNT, BOUND_CHUNK_BITS = 6, 22  # three chunks for each of two float64 bounds
KEY_SHIFT, OPERATION_MASK = 5, 31
MAX_KEY_COUNT = 1 << 31 - KEY_SHIFT  # compiled code stores a token in an int32


def to_program(tree: Hypothesis) -> Program:
    """Compile `tree` to a program. A negated operand of `And` becomes a set difference."""
    if isinstance(tree, Project):
        token = make_edge_type(tree.relation, tree.inverse) << KEY_SHIFT | PROJECT
        if isinstance(operand := tree.of, Entity):  # fast path: the commonest case, and calls dominate the cost
            return (operand.key << KEY_SHIFT | ENTITY, token)
        return (*to_program(operand), token)
    if isinstance(tree, Entity):
        return (tree.key << KEY_SHIFT | ENTITY,)
    if isinstance(tree, Not):
        return (EVERYTHING, *to_program(tree.of), MINUS)
    if isinstance(tree, Anything):
        return (EVERYTHING,)
    if isinstance(tree, Range):
        return _encode_bounds(tree, RANGE)
    if isinstance(tree, Below):
        return (
            *to_program(tree.of),
            *(make_edge_type(relation, inverse=True) << KEY_SHIFT | HIERARCHY_EDGE for relation in tree.relations),
            BELOW,
        )
    if isinstance(tree, Aggregate):
        edge_tokens = (edge_type << KEY_SHIFT | AGGREGATE_EDGE for edge_type in reversed(tree.edge_types))
        return (
            *to_program(tree.of),
            *edge_tokens,
            *_encode_bounds(tree.range, COUNT + AGGREGATE_FUNCTIONS.index(tree.function)),
        )
    included: Program = ()
    excluded: Program = ()
    operation = AND if isinstance(tree, And) else OR if isinstance(tree, Or) else assert_never(tree)
    for branch in tree.of:
        if operation == AND and isinstance(branch, Not):
            excluded += (*to_program(branch.of), MINUS)
        else:
            included = (*included, *to_program(branch), operation) if included else to_program(branch)
    return (included or (EVERYTHING,)) + excluded


def to_tree(program: Program) -> Hypothesis:
    """Decode `program` into a canonical tree."""
    stack: list[Hypothesis] = []
    fields: list[int] = []
    for token in program:
        key, operation = token >> KEY_SHIFT, token & OPERATION_MASK
        if operation == ENTITY:
            stack.append(Entity(key))
        elif operation == EVERYTHING:
            stack.append(Anything())
        elif operation == PROJECT:
            stack.append(make_projection(key, stack.pop()))
        elif operation in (AND, OR, MINUS):
            right = stack.pop()
            stack.append(
                join_branches(Or if operation == OR else And, stack.pop(), Not(right) if operation == MINUS else right)
            )
        elif operation in (AGGREGATE_EDGE, HIERARCHY_EDGE, BOUND_CHUNK):
            fields.append(key)
        elif RANGE <= operation <= MAX:
            stack.append(_decode_node(operation, key, fields, stack))
            fields = []
        else:
            raise ValueError(f"Unknown operation {operation} in token {token}.")
    return stack[0]


def _encode_bounds(bounds: Range, operation: int) -> Program:
    """Return the BOUND_CHUNK tokens of `bounds`, followed by the token of `operation`."""
    words = struct.unpack("2Q", struct.pack("2d", bounds.low, bounds.high))
    chunks = (word >> BOUND_CHUNK_BITS * index & (1 << BOUND_CHUNK_BITS) - 1 for word in words for index in range(3))
    return (*(chunk << KEY_SHIFT | BOUND_CHUNK for chunk in chunks), bounds.is_date << KEY_SHIFT | operation)


def _decode_node(operation: int, key: int, fields: list[int], stack: list[Hypothesis]) -> Hypothesis:
    """Build a Range, Below or Aggregate from its token and preceding `fields`, popping any operand from `stack`."""
    if operation == BELOW:
        return Below(tuple(get_relation(edge_type) for edge_type in fields), stack.pop())
    words = (
        sum(chunk << BOUND_CHUNK_BITS * index for index, chunk in enumerate(chunks))
        for chunks in (fields[-6:-3], fields[-3:])
    )
    low, high = struct.unpack("2d", struct.pack("2Q", *words))
    bounds, edge_types = Range(low, high, bool(key)), tuple(reversed(fields[:-BOUND_CHUNK_COUNT]))
    return (
        bounds
        if operation == RANGE
        else Aggregate(AGGREGATE_FUNCTIONS[operation - COUNT], edge_types, bounds, stack.pop())
    )


def to_padded_array(programs: Sequence[Program]) -> NDArray[np.int32]:
    """Stack `programs` as the rows of an array, padding each with at least one END."""
    padding = (END,) * (1 + max(map(len, programs), default=0))
    rows = [program + padding[len(program) :] for program in programs]
    return np.array(rows, dtype=np.int32).reshape(len(rows), len(padding))


def find_program_pattern(program: Program) -> str | None:
    """Return the name of the pattern of `program`, or None."""
    return _find_operations_pattern(_strip_keys(program))


def list_branch_removals(program: Program) -> list[Program]:
    """Return each program that results from removing one branch of `program`, except those that are unbounded."""
    if max(operations := _strip_keys(program)) >= RANGE:
        return _compute_branch_removals(program)
    return [tuple([program[index] for index in indices]) for indices in _list_removal_indices(operations)]


def _strip_keys(program: Program) -> Program:
    """Return the operations of `program`, without their keys."""
    return tuple([token & OPERATION_MASK for token in program])


@lru_cache(maxsize=4096)
def _find_operations_pattern(operations: Program) -> str | None:
    """Return the pattern of a program that has only `operations`. Programs of the same structure share the result."""
    return find_pattern(to_tree(operations))


@lru_cache(maxsize=4096)
def _list_removal_indices(operations: Program) -> list[Program]:
    """Return each branch removal as indices into the program, so that programs with these `operations` share it.

    The removals are computed on a program whose keys are the token indices.
    """
    return [
        tuple(
            token >> KEY_SHIFT if token & OPERATION_MASK in (ENTITY, PROJECT) else operations.index(token)
            for token in remainder
        )
        for remainder in _compute_branch_removals(
            tuple(index << KEY_SHIFT | operation for index, operation in enumerate(operations))
        )
    ]


@lru_cache(maxsize=1024)
def _compute_branch_removals(program: Program) -> list[Program]:
    """Compute the bounded branch removals of `program` on its tree."""
    return list(map(to_program, filter(trees.is_bounded, trees.iter_branch_removals(to_tree(program)))))
