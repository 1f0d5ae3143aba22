"""Branches that conclude nothing observed. They fill a pattern, or carry a required name, where nothing better can."""

import numpy as np

from abduce.graphstore.edge_types import get_relation, invert_edge_type
from abduce.graphstore.engine.sets import Keys, subsample_evenly
from abduce.graphstore.language.programs import KEY_SHIFT, PROJECT, Program, to_program
from abduce.model.query.candidate_statistics import FORBIDDEN, REQUIRED
from abduce.model.query.search_context import SearchContext
from abduce.model.search.context import Survey, best_rows

_OF_EACH_KIND = 2
_SAMPLED = 512


def spare_atoms(question: SearchContext, found: Survey) -> Keys:
    """The smallest; and of those, the ones with a step that also reaches the observation, which read best."""
    index, graph, wanted = question.index, question.index.adjacency, question.constraints
    everything = np.arange(len(graph.edge_type), dtype=np.int32)
    groups = [
        everything,
        *(everything[get_relation(graph.edge_type) == relation] for relation in sorted(wanted.require_relations)),
    ]
    groups += [everything[graph.first_atom[key] : graph.first_atom[key + 1]] for key in sorted(wanted.require_entities)]
    leading_steps = graph.edge_type[found.atoms[best_rows(found.hits * 1.0, found.marks & FORBIDDEN, 1)]]
    groups += [everything[graph.edge_type == step] for step in leading_steps]
    atoms = np.unique(np.concatenate([subsample_evenly(group, _SAMPLED) for group in groups]))
    atoms = atoms[found.row_of[atoms] == 0]
    marks = (
        question.entity_flags[graph.anchor[atoms]] & (FORBIDDEN | REQUIRED)
        | question.edge_type_flags[graph.edge_type[atoms]]
    )
    scores = (1 + 0.5 * np.isin(graph.edge_type[atoms], leading_steps)) / index.atom_sizes[atoms]
    chosen: Keys = atoms[best_rows(scores, marks, _OF_EACH_KIND)]
    return chosen


def spare_chains(question: SearchContext, atoms: Keys) -> list[Program]:
    """The atoms, each taken a step further from one of its members."""
    graph, chains = question.index.adjacency, []
    for atom in atoms:
        member = graph.target[graph.first_edge[atom]]
        steps = graph.edge_type[graph.first_atom[member] : graph.first_atom[member + 1]]
        rows = best_rows(1.0 + (steps != invert_edge_type(graph.edge_type[atom])), question.edge_type_flags[steps], 1)
        chains += [
            (*to_program(question.index.get_atom_tree(atom)), step << KEY_SHIFT | PROJECT)
            for step in steps[rows].tolist()
        ]
    return chains
