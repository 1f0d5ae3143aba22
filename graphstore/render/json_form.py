"""Conversion between trees and the public JSON form, which has names instead of keys."""

import math
import re
from collections.abc import Mapping
from typing import Any, assert_never

from abduce.errors import UserError
from abduce.graphstore.edge_types import get_relation, is_inverse, make_edge_type
from abduce.graphstore.engine.schema import VALUE_TYPES
from abduce.graphstore.language.ranges import (
    COMPARISON_OPERATORS,
    build_range,
    format_bound,
    get_next_float,
    to_comparisons,
)
from abduce.graphstore.language.tree import (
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
    make_projection,
)
from abduce.graphstore.names.resolver import Resolver
from abduce.graphstore.names.vocabulary import Vocabulary
from abduce.option_names import format_option
from abduce.schema.syntax import parse_hypothesis

# `age>45` is parsed as a comparison only if no entity has that name.
_UNSPACED_COMPARISON = re.compile(r"([\w.]+)((?:[<>]=?|=)-?\d[\w.:-]*)")


def to_json(tree: Hypothesis, vocabulary: Vocabulary) -> dict[str, Any]:
    """Convert `tree` to its JSON form, with the ids from `vocabulary`."""
    match tree:
        case Entity(key):
            return {"op": "entity", "id": vocabulary.entities.ids[key]}
        case Anything():
            return {"op": "any"}
        case Project(relation, inverse, of):
            name = vocabulary.relations.ids[relation]
            return {"op": "project", "relation": name, "inverse": inverse, "of": to_json(of, vocabulary)}
        case Range():
            return {"op": "range", **_serialize_bounds(tree)}
        case Below(relations, of):
            names = [vocabulary.relations.ids[relation] for relation in relations]
            return {"op": "below", "relations": names, "of": to_json(of, vocabulary)}
        case Aggregate(function, edge_types, bounds, of):
            ids = vocabulary.relations.ids
            path = [
                {"relation": ids[get_relation(edge_type)], "inverse": is_inverse(edge_type)} for edge_type in tree.path
            ]
            value_relation = {} if function == "count" else {"relation": ids[get_relation(edge_types[-1])]}
            return {
                "op": function,
                **value_relation,
                "path": path,
                "of": to_json(of, vocabulary),
                **_serialize_bounds(bounds),
            }
        case Not(of):
            return {"op": "not", "of": to_json(of, vocabulary)}
        case And(branches) | Or(branches):
            return {"op": type(tree).__name__.lower(), "of": [to_json(branch, vocabulary) for branch in branches]}
    assert_never(tree)


def _serialize_bounds(bounds: Range) -> dict[str, float | str]:
    """Return the comparison fields of `bounds`, with dates as ISO strings."""
    return {
        name: format_bound(bound, is_date=True) if bounds.is_date else bound
        for name, bound in to_comparisons(bounds).items()
    }


def from_json(node: Mapping[str, Any], resolver: Resolver, *, literal: bool = False) -> Hypothesis:
    """Convert the schema-validated JSON `node` to a tree. With `literal`, entity names prefer literals.

    `resolver` reports unresolved names when its `with` block exits.
    """
    vocabulary = resolver.vocabulary
    match node["op"]:
        case "entity" if (
            unspaced := _UNSPACED_COMPARISON.fullmatch(node["id"])
        ) and not vocabulary.entities.find_matching_keys(node["id"]):
            try:
                comparison = parse_hypothesis(f"{unspaced[1]} {unspaced[2]}")
            except ValueError:
                return Entity(resolver.resolve_entity(node["id"]))
            return from_json(comparison, resolver)
        case "entity":
            return Entity(resolver.resolve_entity(node["id"], literal=literal))
        case "any":
            return Anything()
        case "project":
            edge_type = _resolve_edge_type(node, resolver)
            if node["of"]["op"] == "range" and is_inverse(edge_type):
                return make_projection(edge_type, _parse_range(node["of"], get_relation(edge_type), vocabulary))
            return make_projection(
                edge_type, from_json(node["of"], resolver, literal=vocabulary.has_literal_sources(edge_type))
            )
        case "range":
            raise UserError("A range must be the operand of an inverse projection, whose relation has the values.")
        case "below":
            relations = tuple(sorted(set(map(resolver.resolve_relation, node["relations"]))))
            return Below(relations, from_json(node["of"], resolver))
        case "count" | "sum" | "min" | "max":
            return _parse_aggregate(node, resolver)
        case "not":
            return Not(from_json(node["of"], resolver, literal=literal))
        case "and" | "or":
            branches = tuple(from_json(branch, resolver, literal=literal) for branch in node["of"])
            return (And if node["op"] == "and" else Or)(branches)
    raise ValueError(f"Unknown node op {node['op']!r}.")


def _resolve_edge_type(node: Mapping[str, Any], resolver: Resolver) -> int:
    """Return the edge type for the "relation" and "inverse" fields of `node`."""
    return make_edge_type(resolver.resolve_relation(node["relation"]), bool(node.get("inverse")))


def _get_comparisons(node: Mapping[str, Any]) -> dict[str, float | str]:
    """Return the comparison fields that are set in `node`."""
    return {name: node[name] for name in COMPARISON_OPERATORS if node.get(name) is not None}


def _parse_range(node: Mapping[str, Any], relation: int, vocabulary: Vocabulary) -> Range:
    """Build the range of `node`, over numbers or dates according to the type of `relation`."""
    if relation < 0:  # unresolved: the resolver reports the name instead
        return Range(0, 0)
    if (type_ := vocabulary.relation_types[relation]) not in VALUE_TYPES:
        name = vocabulary.relations.ids[relation]
        raise UserError(
            f"The relation {name!r} has no numbers or dates to compare. "
            f"If it should have, ingest the graph again, with {format_option('types')} if necessary."
        )
    return build_range(_get_comparisons(node), is_date=type_ == "date")


def _parse_aggregate(node: Mapping[str, Any], resolver: Resolver) -> Hypothesis:
    """Convert a count, sum, min or max `node` to a tree."""
    function, vocabulary = node["op"], resolver.vocabulary
    path = tuple(_resolve_edge_type(hop, resolver) for hop in node["path"])
    operand = from_json(node["of"], resolver, literal=bool(path) and vocabulary.has_literal_sources(path[-1]))
    if function != "count":
        bounds = _parse_range(node, relation := resolver.resolve_relation(node["relation"]), vocabulary)
        if function == "sum" and bounds.is_date:
            raise UserError(
                f"Dates cannot be added up, and the relation {node['relation']!r} has dates. Use min, max or count."
            )
        return Aggregate(function, (*path, make_edge_type(relation, inverse=True)), bounds, operand)
    bounds = build_range(_get_comparisons(node), is_date=False)
    if bounds.low > 0:
        return Aggregate(function, path, bounds, operand)
    if bounds.high < 0:
        return Not(Anything())
    # An entity with no items has count 0 but no aggregate concludes it, so `< 3` becomes `not >= 3`.
    complement = Range(get_next_float(bounds.high), math.inf)
    return Not(Aggregate(function, path, complement, operand)) if math.isfinite(bounds.high) else Anything()
