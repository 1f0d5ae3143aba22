"""Which node comes next, when a hypothesis is written at random. It depends on the *place* where the node stands."""

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import invert_edge_type, is_forward, make_edge_type
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.index import Index
from abduce.graphstore.language.programs import (
    AND,
    BELOW,
    COUNT,
    ENTITY,
    EVERYTHING,
    MAX,
    MIN,
    MINUS,
    OPERATION_MASK,
    OR,
    PROJECT,
    RANGE,
    SUM,
)
from abduce.model.support.kinds import Kinds
from abduce.model.support.levels import Levels

# KEPT is before an except, FILTER is what an aggregate counts, and TOP heads a hierarchy. Each step has a place too.
ROOT, OPERAND, KEPT, FILTER, TOP, UNDER_STEP = range(6)
_RARE = 1e-4  # the share of a form that the graph gives no reason to use
_FROM_ALL = 0.15  # of exceptions, as in "has no"
_NARROW = 2  # conclusions of an anchor
_COPY = 0.05  # the weight of a step that has just the facts of another, as the two ways along `borders` have
_JOINS = {AND: 0.55, OR: 0.2, MINUS: 0.25}  # of what is left


def _by_step(index: Index, kinds: Kinds, by_atom: NDArray[np.generic]) -> NDArray[np.float64]:
    """The mean over its facts."""
    steps, sizes = index.adjacency.edge_type, index.atom_sizes
    return np.asarray(
        np.bincount(steps, sizes * by_atom, kinds.steps) / np.maximum(1, np.bincount(steps, sizes, kinds.steps))
    )


def _narrowness(index: Index, kinds: Kinds) -> NDArray[np.float64]:
    """By step: 1 if an anchor concludes just one entity, and near 0 if it concludes many."""
    return 1 / np.maximum(1, _by_step(index, kinds, index.atom_sizes))


def step_weights(index: Index, kinds: Kinds) -> NDArray[np.float64]:
    """How fit each step is for a projection, and for an aggregate. A column of email addresses is fit for neither."""
    narrow, steps = _narrowness(index, kinds), np.arange(kinds.steps)
    is_of_values = np.isin(steps, index.schema.get_value_edge_types())
    is_to_several = narrow[invert_edge_type(steps)] < 1
    projected = np.where(kinds.dead_ends & ~is_of_values, 1.2 - narrow, 1)
    aggregated = np.where(is_of_values | is_to_several, 1, np.where(kinds.dead_ends, 0.02, 0.2))
    return np.asarray([projected, aggregated] * np.where(_copies(index, kinds), _COPY, 1))


def _copies(index: Index, kinds: Kinds) -> NDArray[np.bool_]:
    """Of steps that are the same, all but one. That is an inverse one if there is any, since it reads better."""
    graph, marks = index.adjacency, np.random.default_rng(0).integers(1 << 62, size=(2, index.entity_count))
    digests = np.zeros(kinds.steps, np.int64)
    if len(graph.edge_type):
        np.add.at(
            digests,
            graph.edge_type,
            marks[0, graph.anchor] * np.add.reduceat(marks[1, graph.target], graph.first_edge[:-1]),
        )
    order = np.argsort(is_forward(np.arange(kinds.steps)), kind="stable")
    return ~np.isin(np.arange(kinds.steps), order[np.unique(digests[order], return_index=True)[1]])


def node_costs(index: Index, kinds: Kinds, levels: Levels, anchor_weights: Floats) -> NDArray[np.float64]:
    """By place and operation."""
    graph, schema = index.adjacency, index.schema
    value_steps = [step for step in schema.get_value_edge_types() if step < kinds.steps]
    hierarchies = [
        step for step in map(make_edge_type, schema.get_relations_of_type("hierarchy")) if step < kinds.steps
    ]

    aggregates = np.array([0.04, *((0.03, 0.01, 0.01) if value_steps else [_RARE] * 3)]) * (1 + 2 * kinds.are_tables)

    def row(**shares: float) -> NDArray[np.float64]:
        """The share of `step` covers the other nodes that start with one."""
        found, step = np.zeros(OPERATION_MASK + 1), shares["step"]
        found[[ENTITY, EVERYTHING, RANGE, BELOW]] = [
            shares.get(name, _RARE) for name in ("entity", "any", "range", "below")
        ]
        found[[COUNT, SUM, MIN, MAX]] = step * aggregates
        found[PROJECT] = step - found[COUNT:].sum()
        found[list(_JOINS)] = (1 - found.sum()) * np.array(list(_JOINS.values()))
        return found

    # Naming an anchor is natural where one has many conclusions. One invoice line only leads on to its track.
    narrow = np.minimum(1, _NARROW * _narrowness(index, kinds))[:, None]
    under = (1 - narrow) * row(entity=0.86, any=0.02, step=0.06) + narrow * row(entity=0.38, any=0.2, step=0.34)
    under[kinds.dead_ends] = row(entity=0.9, any=0.08, step=0.01)
    under[value_steps] = row(range=0.86, entity=0.06, any=0.07, step=0.005)
    ranked = levels.totals / np.maximum(1e-9, levels.totals + np.bincount(graph.edge_type, anchor_weights, kinds.steps))
    under[:, BELOW] += under[:, ENTITY] * ranked
    under[:, ENTITY] *= 1 - ranked

    below = 0.03 if hierarchies else _RARE
    first = [row(entity=0.001, any=0.001, step=0.6, below=below), row(entity=0.005, any=0.015, step=0.73, below=below)]
    kept = first[OPERAND] * (1 - _FROM_ALL)  # in proportion, so that no grouping of the branches is cheaper
    kept[EVERYTHING] += _FROM_ALL
    shares = np.vstack([*first, kept, row(any=0.7, step=0.24), row(entity=0.95, step=0.02), under])
    shares[:, [AND, OR]] *= 2  # either order of the operands spells the same hypothesis
    return np.asarray(-np.log(np.maximum(shares, 1e-30)))
