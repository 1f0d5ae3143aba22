"""The levels of a graph's hierarchies, and how many entities each step leads to from under each one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import get_relation, invert_edge_type, make_edge_type
from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, find_atom
from abduce.graphstore.engine.hierarchies import expand_breadth_first, make_upward_edge_types
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import Keys, sort_unique

ITSELF = -1  # in place of a step: the entities are themselves in the hierarchy
_FEW, _NEARLY_ALL, _IDLE = 10, 0.95, 0.05
_WORK, _WORK_EACH = 5_000_000, 500  # ancestors visited; past that, the counts are estimated


class Levels(NamedTuple):
    """A row for each step and each entity that has children, in that order."""

    pairs: Masks  # step × entities + entity
    sizes: Floats
    weights: Floats  # they sum to 1 for a step
    totals: Floats  # by step: what they summed to before that

    @classmethod
    def of(cls, index: Index) -> "Levels":
        graph, upward = index.adjacency, make_upward_edge_types(index.schema.get_relations_of_type("hierarchy"))
        pairs, sizes, weights = [np.zeros(0, np.int64)], list[Floats]([np.zeros(0)]), [np.zeros(0)]
        downward = invert_edge_type(upward)
        is_parent = np.bincount(graph.anchor[np.isin(graph.edge_type, downward)], minlength=index.entity_count) > 0
        nodes = sort_unique(graph.anchor[np.isin(make_edge_type(get_relation(graph.edge_type)), upward)])
        steps = np.setdiff1d(graph.edge_type[np.isin(graph.anchor, nodes)], np.append(upward, downward))
        totals = np.zeros(index.known_edge_type_count + 1)
        descendants = counts_under(index, nodes, ITSELF, upward)
        for step in [ITSELF, *steps.tolist()] if len(nodes) else ():
            under = (
                counts_under(index, graph.anchor[graph.edge_type == invert_edge_type(step)], step, upward)
                if step >= 0
                else descendants
            )
            tops = np.flatnonzero(is_parent & (under > 0))
            takers = int(np.count_nonzero(graph.edge_type == invert_edge_type(step))) if step >= 0 else len(nodes)
            weight = anchor_weights(index, takers, tops, under[tops])
            weight /= (1 + descendants[tops]) ** 0.05  # of two levels with the same members, the lower is cheaper
            totals[step] = weight.sum()
            pairs.append(step * index.entity_count + tops)
            sizes.append(under[tops])
            weights.append(weight / max(weight.sum(), 1e-9))
        return cls(np.concatenate(pairs), np.concatenate(sizes), np.concatenate(weights), totals[:-1])

    def rows(self, step: int, entities: int) -> slice:
        return slice(*np.searchsorted(self.pairs, [step * entities, (step + 1) * entities]).tolist())


def anchor_weights(
    index: Index, takers: NDArray[np.integer] | int, anchors: NDArray[np.integer], sizes: NDArray[np.number]
) -> Floats:
    """An anchor with many conclusions is the likelier, unless it has about all that its step could give it."""
    is_idle = ((sizes >= _NEARLY_ALL * takers) & (sizes > _FEW)) | np.isin(anchors, index.schema.hidden_entities)
    return np.asarray(sizes**0.75 * np.where(is_idle, _IDLE, 1))


def counts_under(index: Index, subjects: Keys, step: int, upward: Keys) -> Floats:
    """By entity: how many of the subjects the step leads to, from it or from anything under it."""
    shuffled = np.random.default_rng(0).permutation(subjects) if len(subjects) > 1000 else subjects
    return _counts_under(index.adjacency, shuffled, step, upward, _WORK + _WORK_EACH * len(subjects))


@jit
def _counts_under(graph: Adjacency, subjects: Keys, step: int, upward: Keys, work: int) -> Floats:
    entities = len(graph.first_atom) - 1
    counts, queue, distances = np.zeros(entities), np.empty(entities, np.int32), np.zeros(entities, np.int32)
    for place, subject in enumerate(subjects):
        if work < 0:
            return counts * len(subjects) / place
        own = subjects[place : place + 1]
        if step != ITSELF:
            atom = find_atom(graph.first_atom, graph.edge_type, subject + 0, invert_edge_type(step))
            own = graph.target[graph.first_edge[atom] : graph.first_edge[atom + 1]] if atom >= 0 else own[:0]
        for size, entity in enumerate(own):
            queue[size], distances[entity] = entity, 1
        for entity in queue[: expand_breadth_first(graph, queue, len(own), upward, distances)]:
            counts[entity], distances[entity], work = counts[entity] + 1, 0, work - 1
    return counts
