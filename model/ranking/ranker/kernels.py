"""The compiled kernel that computes the features of each projection of each candidate."""

import math

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Floats, create_bitset, find_atom
from abduce.graphstore.engine.interpreter import count_reusable_tokens, run_program
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import UNLIMITED, Keys, filter_by_membership, has_key
from abduce.graphstore.language.programs import END, ENTITY, KEY_SHIFT, MINUS, OPERATION_MASK, OR, PROJECT
from abduce.model.query.candidate_statistics import OBSERVED, FlagArray

MAX_RANKED_PROJECTIONS = 3  # per candidate
ROLE_START, SIZES_START, PRIOR_START, LINKS_START = 0, 6, 18, 24  # the first column of each feature group
PROJECTION_FEATURE_COUNT = 28
_SAMPLE_SIZE = 32  # entities per set
_MAX_SCANNED_EDGES = 100  # per observed entity


@jit
def _estimate_log_prior(graph: Adjacency, keys: Keys, branch_count: int) -> float:
    """Estimate the unnormalized log probability that the sampler generates the set `keys`.

    The sampler starts from one member, and follows one of its edges for each of `branch_count` branches.
    """
    first_atom, first_edge = graph.first_atom, graph.first_edge
    sample_size, total = min(len(keys), _SAMPLE_SIZE), 1e-9
    for sample_index in range(sample_size):
        key = keys[sample_index * len(keys) // sample_size]
        degree = first_edge[first_atom[key + 1]] - first_edge[first_atom[key]]
        total += len(keys) / sample_size / float(degree) ** branch_count
    return math.log(total)


@jit
def compute_projection_features(
    graph: Adjacency, fan_out: Floats, programs: Keys, observation_sample: Keys, entity_flags: FlagArray
) -> NDArray[np.float32]:
    """Return the per-projection features of `programs` on `graph`, with shape (candidates, projections, columns)."""
    first_atom, first_edge, edge_types, target = graph.first_atom, graph.first_edge, graph.edge_type, graph.target
    values = [target[:0] for _ in range(programs.shape[1])]
    left_operand_indices, bitset = np.empty(programs.shape[1], np.int32), create_bitset(graph)
    features = np.zeros((len(programs), MAX_RANKED_PROJECTIONS, PROJECTION_FEATURE_COUNT), np.float32)
    observed_count = len(observation_sample)
    for program_index in range(len(programs)):
        program, projection_index = programs[program_index], 0
        reusable_count = count_reusable_tokens(programs, program_index)
        root = run_program(graph, program, reusable_count, values, left_operand_indices, bitset, UNLIMITED)
        for position in range(root + 1):
            if program[position] & OPERATION_MASK != PROJECT:
                continue
            row, edge_type = features[program_index, projection_index], program[position] >> KEY_SHIFT
            members, sources = values[position], values[position - 1]
            role, sizes = row[ROLE_START:SIZES_START], row[SIZES_START:PRIOR_START]
            prior, links = row[PRIOR_START:LINKS_START], row[LINKS_START:]
            projection_index += 1

            # Find the set operator that is the parent of this branch. A chain's branch ends at its second projection.
            branch_end = position + (program[position + 1] & OPERATION_MASK == PROJECT)
            parent = branch_end + 1
            while program[parent] != END and (
                program[parent] & OPERATION_MASK <= PROJECT
                or branch_end not in (parent - 1, left_operand_indices[parent - 1] + 0)
            ):
                parent += 1
            is_inner = branch_end > position or (root > position and program[root] & OPERATION_MASK == PROJECT)
            role[0], role[1], role[2] = 1, program[position - 1] & OPERATION_MASK != ENTITY, is_inner
            role[3], role[4] = program[parent] == OR, program[parent] == MINUS
            role[5] = program[parent] == MINUS and parent - 1 == branch_end

            sizes[0], sizes[1] = math.log1p(len(members)), math.log1p(len(sources))
            sizes[2], sizes[3] = math.log(fan_out[edge_type]), math.log(fan_out[invert_edge_type(edge_type)])
            prior[0], prior[1] = _estimate_log_prior(graph, members, 1), _estimate_log_prior(graph, sources, 1)
            prior[2] = _estimate_log_prior(graph, values[root], 1)
            prior[3] = _estimate_log_prior(graph, values[root], 3)
            if program[parent] != END:
                # The sampler grounds an intersection, and also a negation, through a member of both operands.
                left, right, result = values[left_operand_indices[parent - 1]], values[parent - 1], values[parent]
                is_negation = program[parent] == MINUS
                overlap = filter_by_membership(left, right, True, 4 * _SAMPLE_SIZE) if is_negation else result
                sizes[4], sizes[5] = math.log1p(abs(len(values[branch_end]) - len(result))), math.log1p(len(result))
                sizes[6], prior[4] = math.log1p(len(overlap)), _estimate_log_prior(graph, overlap, 2)
            sample_size, total_atom_size, max_atom_size = min(len(sources), _SAMPLE_SIZE), 0, 0
            for sample_index in range(sample_size):
                source = sources[sample_index * len(sources) // sample_size]
                atom = find_atom(first_atom, edge_types, source, edge_type)
                atom_size = first_edge[atom + 1] - first_edge[atom] if atom >= 0 else 0
                total_atom_size, max_atom_size = total_atom_size + atom_size, max(max_atom_size, atom_size)
                degree = first_edge[first_atom[source + 1]] - first_edge[first_atom[source]]
                sizes[7] += (entity_flags[source] & OBSERVED) / sample_size
                sizes[8] += (atom_size > 0) / sample_size
                prior[5] += math.log1p(degree) / sample_size
            sizes[9] = math.log1p(total_atom_size * len(sources) / max(sample_size, 1))
            sizes[10] = math.log1p(max_atom_size)

            # For each observed entity that the branch misses: signals that a withheld fact would add it.
            for entity in observation_sample[: 0 if is_inner else observed_count]:
                if has_key(members, entity):
                    sizes[11] += 1 / observed_count
                    continue
                inverse_atom = find_atom(first_atom, edge_types, entity, invert_edge_type(edge_type))
                inverse_size = first_edge[inverse_atom + 1] - first_edge[inverse_atom] if inverse_atom >= 0 else 0
                start, end, is_linked = first_edge[first_atom[entity]], first_edge[first_atom[entity + 1]], False
                for edge in range(start, min(end, start + _MAX_SCANNED_EDGES)):
                    is_linked = is_linked or has_key(sources, target[edge])
                links[0] += (inverse_atom >= 0) / observed_count
                links[1] += math.log1p(inverse_size) / observed_count
                links[2] += 1 / (1 + end - start) / observed_count
                links[3] += is_linked / observed_count
    return features
