"""A graph's relation types, literal values and hidden terms."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.sets import Keys, to_keys

# What a relation's tails are: numbers, dates, the parents of its heads, or entities with no special meaning.
RelationType: TypeAlias = Literal["number", "date", "hierarchy", "plain"]
VALUE_TYPES = ("number", "date")


@dataclass(frozen=True)
class Schema:
    """The metadata that an index has besides its facts."""

    relation_types: Sequence[RelationType] = ()  # by relation
    values: Floats = field(default_factory=lambda: np.zeros((2, 0)))  # as in `Adjacency`
    # Built-in terms of ontology languages, which are excluded from explanations.
    hidden_entities: Keys = field(default_factory=lambda: to_keys([]))
    hidden_relations: Keys = field(default_factory=lambda: to_keys([]))

    def get_relations_of_type(self, *types: str) -> list[int]:
        """Return the keys of the relations whose type is among `types`."""
        return [key for key, relation_type in enumerate(self.relation_types) if relation_type in types]

    def get_value_edge_types(self) -> list[int]:
        """Return the edge types that lead from a number or a date to the entities that have it."""
        return [make_edge_type(relation, inverse=True) for relation in self.get_relations_of_type(*VALUE_TYPES)]
