"""The constraints that a request puts on every hypothesis: its counterexamples and its controls."""

from dataclasses import dataclass, field, replace

import numpy as np

from abduce.graphstore.edge_types import get_relation, make_edge_type
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, to_keys
from abduce.graphstore.language.patterns import PATTERNS
from abduce.graphstore.language.tree import Entity, count_projections, walk_tree
from abduce.graphstore.names.vocabulary import Vocabulary

DEFAULT_MAX_PROJECTIONS = 3

# The projection count and the anchor count of each pattern.
_PATTERN_SIZES = {
    name: (count_projections(template), sum(isinstance(node, Entity) for node in walk_tree(template)))
    for name, template in PATTERNS.items()
}


@dataclass(frozen=True)
class Constraints:
    """The counterexamples and controls of a request, with names resolved to keys."""

    counterexamples: Keys = field(default_factory=lambda: to_keys([]))
    patterns: frozenset[str] = frozenset()  # empty allows any tree
    require_entities: frozenset[int] = frozenset()
    require_relations: frozenset[int] = frozenset()
    forbid_entities: frozenset[int] = frozenset()
    forbid_relations: frozenset[int] = frozenset()
    max_projections: int = DEFAULT_MAX_PROJECTIONS
    can_exceed_max_projections: bool = False  # under the support objective, if no control sets the length

    @property
    def has_requirements(self) -> bool:
        return bool(self.require_entities or self.require_relations)

    @property
    def can_force_branches(self) -> bool:
        """Whether the constraints can require a branch that does not improve the fit."""
        return self.has_requirements or bool(self.patterns)

    @property
    def is_active(self) -> bool:
        """Whether any constraint differs from its default."""
        collections = (self.patterns, self.forbid_entities, self.forbid_relations, self.counterexamples)
        return self.has_requirements or any(map(len, collections)) or self.max_projections != DEFAULT_MAX_PROJECTIONS

    def drop_observation_constraints(self) -> "Constraints":
        """Return a copy without the counterexamples and required names, which are specific to one observation."""
        return replace(self, counterexamples=to_keys([]), require_entities=frozenset(), require_relations=frozenset())

    def list_feasible_patterns(self) -> list[str]:
        """Return the allowed patterns that are within `max_projections` and large enough for the required names."""
        return [
            name
            for name, (projection_count, anchor_count) in _PATTERN_SIZES.items()
            if name in (self.patterns or PATTERNS)
            and len(self.require_relations) <= projection_count <= self.max_projections
            and len(self.require_entities) <= anchor_count
        ]

    @property
    def is_feasible(self) -> bool:
        """Whether some allowed tree is large enough for the required names."""
        required_count = max(len(self.require_entities), len(self.require_relations))
        return bool(self.list_feasible_patterns()) if self.patterns else required_count <= self.max_projections

    def describe_infeasibility(self, observation: Keys, index: Index, vocabulary: Vocabulary) -> str | None:
        """Return why no hypothesis can conclude any of `observation` in `index`, or None if only a search can tell."""
        if not len(observation):
            return "None of the observed names is known."
        entity_labels, relation_labels = vocabulary.entities.labels, vocabulary.relations.labels
        for labels, conflicts in (
            (entity_labels, self.require_entities & self.forbid_entities),
            (relation_labels, self.require_relations & self.forbid_relations),
        ):
            if conflicts:
                return f"{min(labels[key] for key in conflicts)!r} is both required and forbidden."
        if not self.is_feasible:
            return self._describe_size_conflict()

        graph = index.adjacency
        for key in sorted(self.require_relations, key=relation_labels.__getitem__):
            if not (graph.edge_type == make_edge_type(key)).any():
                return f"The required relation {relation_labels[key]!r} has no facts in this graph."
        subjects = [
            (f"The required entity {entity_labels[key]!r} has", to_keys([key])) for key in self.require_entities
        ]
        subjects.sort(key=lambda subject: subject[0])
        for subject, keys in [("The observed entities have", observation), *subjects]:
            used_relations = get_relation(graph.edge_type[index.find_atoms_concluding(keys)[0]])
            if not len(used_relations):
                return f"{subject} no facts in this graph."
            if np.isin(used_relations, list(self.forbid_relations)).all():
                return f"{subject} no facts but those of forbidden relations."
        return None

    def _describe_size_conflict(self) -> str:
        """Return which of `patterns`, `max_projections` and the required names make `is_feasible` false."""
        names = " or ".join(name for name in PATTERNS if name in self.patterns)
        if self.patterns and all(count_projections(PATTERNS[name]) > self.max_projections for name in self.patterns):
            return f"The pattern {names} has more projections than max_projections, which is {self.max_projections}."
        counts = {"entities": len(self.require_entities), "relations": len(self.require_relations)}
        required = " and ".join(f"the required {noun} ({count})" for noun, count in counts.items() if count)
        limit = f"max_projections {self.max_projections}" + (f" and the pattern {names}" if names else "")
        return f"With {limit}, a hypothesis has no room for {required}."

    def describe_empty_result(self, strategy: str) -> str:
        """Return a message that `strategy` found no hypothesis, which lists the active constraints."""
        conditions = {
            "leaves out every counter-example": len(self.counterexamples),
            f"has the pattern {' or '.join(name for name in PATTERNS if name in self.patterns)}": self.patterns,
            "uses all that is required": self.has_requirements,
            "avoids all that is forbidden": self.forbid_entities or self.forbid_relations,
        }
        parts = ["concludes an observed entity", *(text for text, is_set in conditions.items() if is_set)]
        limit = f", within max_projections {self.max_projections}" if self.is_active else ""
        hint = "" if strategy in ("auto", "search") else " The strategy 'auto' tries more."
        return f"The strategy {strategy!r} found no hypothesis that {' and '.join(parts)}{limit}.{hint}"
