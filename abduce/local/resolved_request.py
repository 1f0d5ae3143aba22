"""Resolving the names in a request to keys."""

from functools import cached_property

from abduce.graphstore.engine.sets import Keys, to_keys
from abduce.graphstore.language.tree import Hypothesis
from abduce.graphstore.names.list_matching import NO_SCOPE, Scope, infer_scope
from abduce.graphstore.names.resolver import Resolver
from abduce.graphstore.render.json_form import from_json
from abduce.local.list_resolver import ListResolver
from abduce.local.table_catalog import TableCatalog
from abduce.model.query.constraints import DEFAULT_MAX_PROJECTIONS, Constraints
from abduce.model.reasoner import EvaluationRequest
from abduce.schema.hypothesis import Node
from abduce.schema.requests import Controls, HypothesesRequest, RowSelection, ScoreRequest


class ResolvedRequest:
    """The fields that `HypothesesRequest` and `ScoreRequest` have in common, with their names resolved to keys."""

    def __init__(self, request: HypothesesRequest | ScoreRequest, resolver: Resolver, catalog: TableCatalog) -> None:
        self.request, self._resolver, self._catalog, self.dropped_names = request, resolver, catalog, set[str]()
        self.observation = self._resolve_entities(request.observation, "observation", NO_SCOPE)
        self._reference = resolve_tree(request.reference, resolver) if request.reference else None
        # The observation is compared with a list of entities, with a hypothesis's conclusion, or with neither.
        background = request.negatives or request.population
        self.background_keys: Keys | None = None
        self.population_tree: Hypothesis | None = None
        if isinstance(background, list | RowSelection):
            field = "negatives" if request.negatives else "population"
            self.background_keys = self._resolve_entities(background, field, self._scope)
        elif background is not None:
            self.population_tree = resolve_tree(background, resolver)

    def resolve_counterexamples(self) -> Keys:
        """Return the keys of the request's counter-examples."""
        counterexamples = self.request.counterexamples
        return (
            self._resolve_entities(counterexamples, "counterexamples", self._scope) if counterexamples else to_keys([])
        )

    @cached_property
    def _scope(self) -> Scope:
        """The scope of the lists that the observation is compared with."""
        return infer_scope(self._catalog.entities, self.observation)

    def _resolve_entities(self, entities: list[str] | RowSelection, field: str, scope: Scope) -> Keys:
        """Return the keys of `entities` in `field`, and add the names that `on_unknown` drops to `dropped_names`."""
        _, matches = ListResolver(self._catalog, field, scope).match(entities)
        keys, dropped = self._resolver.resolve_matches(matches, drop_unknown=self.request.on_unknown == "drop")
        self.dropped_names.update(dropped)
        return keys

    def build_evaluation_request(self, tree: Hypothesis) -> EvaluationRequest:
        """Return a request to evaluate `tree` against this request's observation and reference."""
        request = self.request
        return EvaluationRequest(tree, self.observation, request.graph, self._reference, request.include_inferred)


def resolve_constraints(counterexamples: Keys, controls: Controls, resolver: Resolver) -> Constraints:
    """Resolve the names in `controls`, and combine them with `counterexamples` into the search's constraints."""
    return Constraints(
        counterexamples,
        patterns=frozenset(controls.patterns),
        require_entities=frozenset(map(resolver.resolve_entity, controls.require_entities)),
        require_relations=frozenset(map(resolver.resolve_relation, controls.require_relations)),
        forbid_entities=frozenset(map(resolver.resolve_entity, controls.forbid_entities)),
        forbid_relations=frozenset(map(resolver.resolve_relation, controls.forbid_relations)),
        max_projections=controls.max_projections or DEFAULT_MAX_PROJECTIONS,
        can_exceed_max_projections=controls.max_projections is None,
    )


def resolve_tree(node: Node, resolver: Resolver) -> Hypothesis:
    """Convert the request's `node`, which holds names, to a tree that holds keys."""
    return from_json(node.model_dump(), resolver)
