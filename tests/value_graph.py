"""An RDF graph with numbers, dates and hierarchies, and random trees of every node type over it."""

import math
import random

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.language.ranges import build_range
from abduce.graphstore.language.tree import (
    AGGREGATE_FUNCTIONS,
    Aggregate,
    And,
    Anything,
    Below,
    Entity,
    Not,
    Or,
    make_projection,
)
from abduce.graphstore.names.terms import RDFS, XSD

BASE_IRI = "http://x.org/"
NUMBERS = [("0.1", "decimal"), ("0.2", "decimal"), ("0.3", "decimal"), ("-2", "integer"), ("0", "integer")]
NUMBERS += [("5", "integer"), ("7.5", "double"), ("45", "int"), ("-0.3", "decimal")]
DATES = [("2023", "gYear"), ("2024-03", "gYearMonth"), ("2023-12-31", "date"), ("2024-01-01Z", "date")]
DATES += [("2024-02-29T23:59:59.5-02:00", "dateTime"), ("2024-03-01T10:30:00", "dateTime"), ("-0044-03-15", "date")]
NUMBER_BOUNDS = [0, 0.1, 0.3, 0.6, -2, 5, 5.1, 7.5, 12.5, 45, 50]
DATE_BOUNDS = ["2023", "2024", "2024-02", "2024-03", "2023-12-31", "2024-02-29", "2024-03-01T10:30", "0001"]


def generate_ntriples(entity_count=40):
    """Return a graph whose hierarchies have cycles. An entity has any number of values, some of the wrong datatype."""
    rng = random.Random(0)

    def sample_lines(count, relation, tails):
        return {f"<{BASE_IRI}e{rng.randrange(entity_count)}> <{relation}> {rng.choice(tails)} ." for _ in range(count)}

    entity_iris = [f"<{BASE_IRI}e{n}>" for n in range(entity_count)]
    numbers, dates = ([f'"{text}"^^<{XSD}{type_}>' for text, type_ in values] for values in (NUMBERS, DATES))
    lines = sample_lines(70, f"{BASE_IRI}knows", entity_iris)
    lines |= sample_lines(50, f"{BASE_IRI}owns", entity_iris[:12])
    lines |= sample_lines(25, f"{RDFS}subClassOf", entity_iris)
    lines |= sample_lines(15, f"{BASE_IRI}within", entity_iris)
    lines |= sample_lines(50, f"{BASE_IRI}size", [*numbers, '"large"', dates[0]])
    lines |= sample_lines(30, f"{BASE_IRI}cost", numbers)
    lines |= sample_lines(45, f"{BASE_IRI}made", [*dates, '"2024"', numbers[0]])
    return "\n".join(sorted(lines)) + "\n"


def generate_random_range(rng, bounds, is_date):
    operators = rng.choice([["gt"], ["gte"], ["lt"], ["lte"], ["gte", "lte"], ["gt", "lt"], ["gte", "lt"]])
    values = sorted(rng.choices(bounds, k=len(operators)))
    return build_range(dict(zip(operators, values, strict=True)), is_date=is_date)


def generate_random_value_tree(rng, store, depth):
    """Return a random hypothesis over `store`, with ranges, aggregates and hierarchies, nested up to `depth`."""
    relation_types, ids = store.vocabulary.relation_types, store.vocabulary.entities.ids
    entity_relations = [key for key, type_ in enumerate(relation_types) if type_ not in ("number", "date")]
    node_type = rng.choice(["project", "project", "aggregate", "aggregate", "below", "and", "or", "not", "range"])
    relation = rng.choice(store.get_index("all").schema.get_relations_of_type("number", "date"))
    value_edge_type, is_date = make_edge_type(relation, inverse=True), relation_types[relation] == "date"
    bounds = generate_random_range(rng, DATE_BOUNDS if is_date else NUMBER_BOUNDS, is_date)
    if not depth and rng.random() < 0.7:
        return Anything() if rng.random() < 0.6 else Entity(rng.randrange(len(ids)))
    if not depth or node_type == "range":
        return make_projection(value_edge_type, bounds)
    left, right = (generate_random_value_tree(rng, store, rng.randrange(depth)) for _ in range(2))
    path_length = rng.choice([1, 1, 2, 3])
    path = tuple(make_edge_type(rng.choice(entity_relations), rng.randrange(2)) for _ in range(path_length))
    if node_type == "aggregate":
        function = rng.choice([name for name in AGGREGATE_FUNCTIONS if not (is_date and name == "sum")])
        if function != "count":
            return Aggregate(function, (*path[rng.randrange(2) :], value_edge_type), bounds, left)
        count_bounds = {"gte": rng.randint(1, 3), "lte": rng.choice([2, 3, math.inf, math.inf])}
        return Aggregate(function, path, build_range(count_bounds, is_date=False), left)
    if node_type == "below":
        return Below(tuple(sorted(rng.sample(entity_relations, rng.randint(1, 2)))), left)
    if node_type == "project":
        return make_projection(path[0], left)
    return {"and": And((left, right)), "or": Or((left, right)), "not": Not(left)}[node_type]
