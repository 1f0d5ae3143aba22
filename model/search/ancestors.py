"""The levels of a hierarchy under which some entities are commoner than a wider set."""

import numpy as np

from abduce.graphstore.edge_types import get_relation, invert_edge_type, make_edge_type
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.hierarchies import make_upward_edge_types
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language.programs import Program, to_program
from abduce.graphstore.language.tree import Below, Entity, make_projection
from abduce.model.query.candidate_statistics import FORBIDDEN, REQUIRED
from abduce.model.query.search_context import SearchContext
from abduce.model.search.columns import Terrain, gain
from abduce.model.support.levels import ITSELF, counts_under
from abduce.model.support.population import Population

_COUNTED_EXACTLY = 500  # members of the wider set; a larger one is taken to be like the graph
_MOST_ALONE = 3  # hierarchies, for each to be tried without the others too


def open_hierarchies(question: SearchContext) -> tuple[int, ...]:
    steps = (make_edge_type(relation) for relation in question.index.schema.get_relations_of_type("hierarchy"))
    return tuple(
        get_relation(step)
        for step in steps
        if step < question.index.known_edge_type_count and not question.edge_type_flags[step] & FORBIDDEN
    )


def level_columns(
    question: SearchContext, population: Population, terrain: Terrain, wanted: Keys, wider: Keys, most: int
) -> list[Program]:
    """Up to `most` for their own worth, and a quarter as many that are worth narrowing."""
    index, levels, kinds = question.index, population.extras.levels, population.kinds
    if not (relations := open_hierarchies(question)):
        return []
    is_open = question.edge_type_flags[: kinds.steps] & FORBIDDEN == 0
    groups = [(one,) for one in relations] * (len(relations) <= _MOST_ALONE) + [relations] * (len(relations) > 1)
    own, theirs = kinds.counts(wanted), kinds.counts(wider)
    found: list[tuple[float, float, int, tuple[int, ...], int]] = []
    for step in [ITSELF, *np.flatnonzero(is_open & (own[invert_edge_type(np.arange(kinds.steps))] > 0)).tolist()]:
        rows = levels.rows(step, index.entity_count)
        tops, back = (
            levels.pairs[rows] % index.entity_count,
            make_upward_edge_types(relations) if step == ITSELF else invert_edge_type(step),
        )
        for group in groups if len(tops) and np.any(own[back]) else ():
            hits = counts_under(index, wanted, step, make_upward_edge_types(group))[tops]
            sizes = levels.sizes[rows] * np.sum(theirs[back]) / np.sum(kinds.sizes[back])
            if len(wider) <= _COUNTED_EXACTLY:
                sizes = counts_under(index, wider, step, make_upward_edge_types(group))[tops]
            kept = np.flatnonzero((hits > 0) & (question.entity_flags[tops] & FORBIDDEN == 0))
            scores = _gains(terrain, len(wider), len(wanted), sizes[kept], hits[kept]) + np.log(
                levels.weights[rows][kept]
            )
            scores[:, question.entity_flags[tops[kept]] & REQUIRED != 0] = np.inf
            best = np.unique(np.argsort(-scores, kind="stable")[:, :most])
            found += [(scores[0, row], scores[1, row], step, group, int(tops[kept[row]])) for row in best]
    found.sort(key=lambda row: -row[0])
    chosen = found[:most] + sorted(found[most:], key=lambda row: -row[1])[: most // 4]
    trees = ((step, Below(group, Entity(top))) for *_, step, group, top in chosen)
    return [to_program(tree if step == ITSELF else make_projection(step, tree)) for step, tree in trees]


@jit
def _gains(terrain: Terrain, whole: int, wanted: int, sizes: Floats, hits: Floats) -> Floats:
    """As they are, and if they were narrowed."""
    gains = np.empty((2, len(hits)))
    for row, found in enumerate(hits):
        gains[0, row] = gain(terrain, whole, wanted, sizes[row], found)
        gains[1, row] = gain(terrain, whole, wanted, found + (sizes[row] - found) / 10, found)
    return gains
