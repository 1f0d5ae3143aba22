"""A search for support on a tiny graph that has every form, so that no request waits for a loop to compile."""

import numpy as np

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.language.programs import to_tree
from abduce.graphstore.language.tree import Aggregate, Anything, Below, Entity, Range
from abduce.graphstore.store.graph_data import GraphData
from abduce.graphstore.store.snapshot import Snapshot
from abduce.model.query.constraints import Constraints
from abduce.model.query.search_context import SearchContext
from abduce.model.search.enrichment import Enrichment
from abduce.model.support.population import Populations

_THINGS, _CLASSES, _VALUES = 80, 15, 9
_KNOWS, _SIZE, _CLASS, _PARENT = range(4)


def rehearse_support() -> None:
    rng, first_value = np.random.default_rng(0), _THINGS + _CLASSES
    ids, values = list(map(str, range(first_value + _VALUES))), np.full((2, first_value + _VALUES), np.nan)
    values[0, first_value:] = range(_VALUES)
    rows = [(_THINGS + n, _PARENT, _THINGS + (n - 1) // 2, 0) for n in range(1, _CLASSES)]
    for relation, low, count in (
        (_KNOWS, 0, _THINGS),
        (_KNOWS, 0, _THINGS),
        (_SIZE, first_value, _VALUES),
        (_CLASS, _THINGS, _CLASSES),
    ):
        rows += [(thing, relation, low + int(rng.integers(count)), 0) for thing in range(_THINGS)]
    facts = np.unique(np.array(rows, dtype=np.int32), axis=0)
    contents = GraphData(ids, ids, ids[:4], ids[:4], ["plain", "number", "plain", "hierarchy"], values, facts)
    index = (snapshot := Snapshot.from_graph_data(contents)).get_index("all")
    populations, conclusions = Populations(index, snapshot.vocabulary), index.create_conclusion_cache()
    path = make_edge_type(_KNOWS, inverse=True), make_edge_type(_SIZE, inverse=True)
    listed = conclusions[Aggregate("sum", path, Range(9.0, np.inf), Anything())]
    question = SearchContext(
        listed,
        "all",
        index,
        Constraints(can_exceed_max_projections=True),
        populations.given(listed, to_keys(range(_THINGS)), are_negatives=False),
    )
    for tree in (Below((_PARENT,), Entity(_THINGS)), *map(to_tree, Enrichment().propose(question))):
        conclusions[tree]
