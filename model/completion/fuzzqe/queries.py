"""The queries on which FuzzQE is evaluated: sampled from a split, or read from a file."""

import json
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.splits import SPLITS
from abduce.graphstore.files.inputs import open_input
from abduce.graphstore.language.patterns import QUERY_TYPES
from abduce.graphstore.language.tree import And, Entity, Hypothesis, Not, Or, Project
from abduce.graphstore.names.resolver import Resolver
from abduce.graphstore.names.vocabulary import Vocabulary
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.graph_data import SPLIT
from abduce.model.sampling.sampler import Sampler

MAX_QUERY_ANSWERS = 100  # of a sampled query
_INVERSE_SUFFIX = "_reverse"

QueriesByType: TypeAlias = dict[str, list[Hypothesis]]


def sample_queries(store: GraphStore, split: Literal["valid", "test"], count_per_type: int, seed: int) -> QueriesByType:
    """Sample up to `count_per_type` queries of each type from `split`. A 1p query is an atom of the split's facts."""
    sampler = Sampler.from_store(store, split, seed, MAX_QUERY_ANSWERS, require_partial_conclusion=False)
    facts = store.graph_data.facts
    held_out = Index.from_triples(facts[facts[:, SPLIT] == SPLITS.index(split)], store.entity_count)
    atoms = np.random.default_rng(seed).permutation(len(held_out.atom_sizes))[:count_per_type]
    queries: QueriesByType = {"1p": [held_out.get_atom_tree(atom) for atom in atoms]}
    for name in QUERY_TYPES:
        if name not in queries:
            queries[name] = [pair.reference for pair in islice(sampler.iter_pairs(name), count_per_type)]
    return queries


def read_queries(path: Path, store: GraphStore) -> QueriesByType:
    """Read the JSON Lines file at `path`, and resolve its names in `store`.

    A line is `{"type": NAME, "query": Q}`, where Q is an entity, ["p", RELATION, Q], or ["i" | "u" | "n", Q, ...].
    """
    queries: QueriesByType = defaultdict(list)
    with open_input(path, "utf-8-sig") as file:
        for line_number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                fields = json.loads(line)
                with store.create_resolver() as resolver:
                    queries[str(fields["type"])].append(_parse_query(fields["query"], store.vocabulary, resolver))
            except UserError as error:
                raise UserError(f"{path}, line {line_number}: {error}") from error
            except (ValueError, KeyError, TypeError, RecursionError) as error:
                raise UserError(
                    f"{path}, line {line_number}: expected a JSON object with the keys `type` and `query`."
                ) from error
    return dict(queries)


def _parse_query(query: object, vocabulary: Vocabulary, resolver: Resolver) -> Hypothesis:
    """Convert the JSON value `query` to a tree.

    The suffix `_reverse` inverts a relation, unless `vocabulary` has a relation with that whole name.
    """
    match query:
        case str(name):
            return Entity(resolver.resolve_entity(name))
        case ["p", str(name), operand]:
            is_inverse = name.endswith(_INVERSE_SUFFIX) and not vocabulary.relations.find_matching_keys(name)
            relation = resolver.resolve_relation(name.removesuffix(_INVERSE_SUFFIX) if is_inverse else name)
            return Project(relation, is_inverse, _parse_query(operand, vocabulary, resolver))
        case ["n", operand]:
            return Not(_parse_query(operand, vocabulary, resolver))
        case ["i" | "u" as operator, *branches] if len(branches) > 1:
            operands = tuple(_parse_query(branch, vocabulary, resolver) for branch in branches)
            return (And if operator == "i" else Or)(operands)
    raise UserError(
        'A query is an entity, ["p", RELATION, Q], ["i", Q, Q, ...], ["u", Q, Q, ...] or ["n", Q], '
        f"but got {json.dumps(query)[:40]}."
    )
