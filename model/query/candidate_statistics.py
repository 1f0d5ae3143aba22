"""Batch computation of the statistics that candidates are scored and filtered by.

Each entity and edge type has *flags*: a bit mask of its roles in the request.
"""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import is_forward
from abduce.graphstore.engine.adjacency import Adjacency, create_bitset
from abduce.graphstore.engine.interpreter import count_reusable_tokens, run_program
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import UNLIMITED, Keys
from abduce.graphstore.language.programs import (
    AGGREGATE_EDGE,
    BELOW,
    ENTITY,
    EVERYTHING,
    HIERARCHY_EDGE,
    KEY_SHIFT,
    MINUS,
    OPERATION_MASK,
    OR,
    PROJECT,
    RANGE,
)

FlagArray: TypeAlias = NDArray[np.int16]

OBSERVED, COUNTEREXAMPLE, FORBIDDEN, MEMBER = 1, 2, 4, 8  # MEMBER: in the population
FIRST_REQUIRED = 16  # each required entity and relation has a separate bit, starting at this one
REQUIRED = -FIRST_REQUIRED  # the mask of all those bits
_HASH_MULTIPLIER = -0x61C8864680B583EB


class CandidateStatistics(NamedTuple):
    """The confusion counts and the structural properties of one program, for one request."""

    true_positives: int
    false_positives: int  # including counterexamples
    projection_count: int
    flags: int  # COUNTEREXAMPLE if it concludes one, and the FORBIDDEN and REQUIRED bits of its anchors and edge types
    conclusion_hash: int
    tie_break_cost: int  # orders candidates with equal scores, lowest first
    redundant_branch_count: int  # repeated branches, and negations and unions that do not change the result
    member_count: int  # members of the population in the conclusion
    member_true_positives: int
    # 1 for each projection after the first from an anchor, or 4 if its operand is small enough (2 entities) to name.
    indirection_cost: int


@jit
def compute_statistics_rows(
    graph: Adjacency, programs: Keys, entity_flags: FlagArray, edge_type_flags: FlagArray
) -> NDArray[np.int64]:
    """Run `programs` on `graph`, and return a row of the fields of `CandidateStatistics` for each."""
    values = [graph.target[:0] for _ in range(programs.shape[1])]
    left_operand_indices, bitset = np.empty(programs.shape[1], np.int32), create_bitset(graph)
    rows = np.empty((len(programs), 10), np.int64)
    for row in range(len(programs)):
        program, reusable_count = programs[row], count_reusable_tokens(programs, row)
        root = run_program(graph, program, reusable_count, values, left_operand_indices, bitset, UNLIMITED)
        true_positives = flags = conclusion_hash = member_count = member_true_positives = 0
        for entity in values[root]:
            true_positives += entity_flags[entity] & OBSERVED
            flags |= entity_flags[entity] & COUNTEREXAMPLE
            member_count += entity_flags[entity] & MEMBER != 0
            member_true_positives += entity_flags[entity] & (MEMBER | OBSERVED) == MEMBER | OBSERVED
            conclusion_hash = (conclusion_hash + entity + 1) * _HASH_MULTIPLIER
            conclusion_hash ^= conclusion_hash >> 29

        projection_count = singleton_count = union_and_negation_count = chained_count = observed_anchor_count = 0
        forward_count = redundant_count = indirection_cost = 0
        is_anchored = False
        for position in range(root + 1):
            token, size = program[position], len(values[position])
            key, operation = token >> KEY_SHIFT, token & OPERATION_MASK
            is_anchored = operation == ENTITY or (is_anchored and operation not in (EVERYTHING, RANGE))
            if operation == ENTITY:
                flags |= entity_flags[key] & (FORBIDDEN | REQUIRED)
                observed_anchor_count += entity_flags[key] & OBSERVED
                for earlier in range(position):
                    redundant_count += program[earlier] == token and program[earlier + 1] == program[position + 1]
            elif operation == PROJECT:
                flags |= edge_type_flags[key]
                projection_count += 1
                singleton_count += size == 1  # it only refers to one entity indirectly
                chained_count += program[position - 1] & OPERATION_MASK != ENTITY
                is_indirect = is_anchored and program[position - 1] & OPERATION_MASK not in (ENTITY, BELOW)
                indirection_cost += is_indirect * (4 if len(values[position - 1]) <= 2 else 1)
                # The inverse, "whose currency is Euro", is more readable than "that is a currency of Estonia".
                forward_count += is_forward(key)
            elif operation in (AGGREGATE_EDGE, HIERARCHY_EDGE):
                flags |= edge_type_flags[key]
                projection_count += operation == AGGREGATE_EDGE
            elif operation in (OR, MINUS):
                left_size, right_size = len(values[left_operand_indices[position - 1]]), len(values[position - 1])
                union_and_negation_count += 1
                redundant_count += size == (left_size if operation == MINUS else max(left_size, right_size))

        # The counts are the digits of a base-8 number, so the cost orders candidates lexicographically.
        tie_break_cost = (projection_count * 8 + singleton_count) * 8 + union_and_negation_count
        tie_break_cost = ((tie_break_cost * 8 + chained_count) * 8 + observed_anchor_count) * 8 + forward_count
        rows[row, 0], rows[row, 1] = true_positives, len(values[root]) - true_positives
        rows[row, 2], rows[row, 3], rows[row, 4] = projection_count, flags, conclusion_hash
        rows[row, 5], rows[row, 6] = tie_break_cost, redundant_count
        rows[row, 7], rows[row, 8], rows[row, 9] = member_count, member_true_positives, indirection_cost
    return rows
