"""A request's constraints, translated into restrictions on a decoder's next action."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.edge_types import get_relation
from abduce.model.generator.grammar import PATTERN_ACTION_TYPES
from abduce.model.generator.tokens import Action, ActionType
from abduce.model.query.candidate_statistics import FORBIDDEN
from abduce.model.query.search_context import SearchContext

# An action's priority.
DISALLOWED = 0  # it is forbidden, or the constraints cannot be satisfied after it
ALLOWED = 1
PREFERRED = 2  # it adds a required entity or relation, or an edge type that a required entity has


class DecodingConstraints:
    """Decides which actions keep the constraints of `context` satisfiable."""

    def __init__(self, context: SearchContext) -> None:
        self._context = context
        self._patterns = [PATTERN_ACTION_TYPES[name] for name in context.constraints.list_feasible_patterns()]

    def _is_forbidden(self, action_type: ActionType, keys: NDArray[np.integer]) -> NDArray[np.bool_]:
        """Return, for each of `keys`, whether its action of `action_type` uses a forbidden entity or relation."""
        context = self._context
        flags = {ActionType.ENTITY: context.entity_flags, ActionType.PROJECT: context.edge_type_flags}.get(action_type)
        return np.zeros(len(keys), dtype=np.bool_) if flags is None else flags[keys] & FORBIDDEN != 0

    def classify_actions(
        self, previous_actions: Sequence[Action], action_type: ActionType, keys: NDArray[np.integer]
    ) -> NDArray[np.int64]:
        """Return the priority of the action of `action_type` with each of `keys`, as the next after `previous_actions`.

        A priority is DISALLOWED, ALLOWED or PREFERRED.
        """
        constraints, graph = self._context.constraints, self._context.index.adjacency
        is_entity, is_projection = action_type == ActionType.ENTITY, action_type == ActionType.PROJECT
        missing_entities = constraints.require_entities - {
            action.key for action in previous_actions if action.type == ActionType.ENTITY
        }
        missing_relations = constraints.require_relations - {
            get_relation(action.key) for action in previous_actions if action.type == ActionType.PROJECT
        }
        is_required = np.isin(keys, list(missing_entities) if is_entity else [])
        is_required |= np.isin(get_relation(keys), list(missing_relations) if is_projection else [])
        missing_entity_counts = len(missing_entities) - is_required * is_entity
        missing_relation_counts = len(missing_relations) - is_required * is_projection
        # A required entity can be the anchor only of a projection along one of its own edge types.
        anchor_edge_types = [
            edge_type
            for entity in missing_entities
            for edge_type in graph.edge_type[graph.first_atom[entity] : graph.first_atom[entity + 1]]
        ]
        leads_to_required = np.isin(keys, anchor_edge_types) & is_projection

        prefix = (*(action.type for action in previous_actions), action_type)
        is_feasible = np.zeros(len(keys), dtype=np.bool_)
        for suffix in (pattern[len(prefix) :] for pattern in self._patterns if pattern[: len(prefix)] == prefix):
            is_next_anchor_unusable = (suffix[:1] == (ActionType.ENTITY,)) & ~leads_to_required
            has_enough_anchors = missing_entity_counts <= suffix.count(ActionType.ENTITY) - is_next_anchor_unusable
            is_feasible |= has_enough_anchors & (missing_relation_counts <= suffix.count(ActionType.PROJECT))
        priorities = np.where(is_required | leads_to_required, PREFERRED, ALLOWED)
        return np.where(is_feasible & ~self._is_forbidden(action_type, keys), priorities, DISALLOWED)
