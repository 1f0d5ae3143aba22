"""The Cypher queries of `BatchEvaluator`. Only integers are interpolated into them."""

import numpy as np

from abduce.graphstore.edge_types import get_relation, is_inverse
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.engine.splits import Graph
from abduce.graphstore.render.cypher import format_fact_pattern, format_integer_list, format_split_filter

_MAX_IN_LIST_SIZE = 32
_ENTITIES_SCANNED_PER_LOOKUP = 40_000  # a scan of this many entities takes as long as a primary-key lookup


def build_neighbors_query(sources: Keys, inverse: bool, entity_count: int) -> str:
    """Build a query for (source, relation, split, target offset) of every forward or `inverse` edge from `sources`.

    Returning the offset instead of the key saves a join. The caller must filter by relation, because Kùzu occasionally
    returns an adjacent row when it filters by a list of relations.
    """
    # Only a constant uses the primary index. A list causes a scan of every entity.
    should_use_primary_index = len(sources) <= 1 + entity_count // _ENTITIES_SCANNED_PER_LOOKUP
    return " UNION ALL ".join(
        f"MATCH (a:Entity){format_fact_pattern('f', inverse)}(b:Entity) WHERE {condition} "
        "HINT (a JOIN f) JOIN b RETURN a.key, f.relation, f.split, offset(id(b))"
        for condition in (
            [f"a.key = {key:d}" for key in sources.tolist()]
            if should_use_primary_index
            else [_build_membership_condition("a.key", sources, entity_count)]
        )
    )


def build_targets_query(edge_type: int, graph: Graph) -> str:
    """Build a query for the offset of every target of `edge_type` in `graph`."""
    return (
        f"MATCH (a:Entity){format_fact_pattern('f', is_inverse(edge_type))}(b:Entity) "
        f"WHERE f.relation = {get_relation(edge_type):d}{format_split_filter('f', graph)} RETURN DISTINCT offset(id(b))"
    )


def build_relation_facts_query(relation: int, graph: Graph) -> str:
    """Build a query for the head and tail offsets of every fact of `relation` in `graph`."""
    return (
        f"MATCH (a:Entity)-[f:Fact]->(b:Entity) WHERE f.relation = {relation:d}{format_split_filter('f', graph)} "
        "RETURN offset(id(a)), offset(id(b))"
    )


def _build_membership_condition(column: str, keys: Keys, entity_count: int) -> str:
    """Build the condition that `column` is in `keys`.

    Kùzu searches a list linearly for every row, so a long list is sent as a bitset of `entity_count` bits.
    """
    if len(keys) <= _MAX_IN_LIST_SIZE:
        return f"{column} IN {format_integer_list(keys.tolist())}"
    words = np.zeros(entity_count // 32 + 1, dtype=np.int64)
    np.bitwise_or.at(words, keys // 32, np.int64(1) << keys % 32)
    return f"(({format_integer_list(words.tolist())}[{column} / 32 + 1] >> ({column} % 32)) & 1) = 1"
