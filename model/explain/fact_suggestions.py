"""Suggestions of the most plausible facts that would make a hypothesis conclude an entity that it misses."""

import math
from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, intersect, subsample_evenly, subtract, to_keys
from abduce.graphstore.language.tree import Aggregate, And, Anything, Below, Entity, Hypothesis, Not, Or, Project, Range
from abduce.model.completion.link_prediction.predictor import AnyLinkPredictor
from abduce.model.completion.link_prediction.ranks import compute_plausibilities
from abduce.model.completion.uniker.completion import InferredFacts
from abduce.model.explain.evidence import Triple

_NEIGHBOR_BUDGET = 256  # per projection, divided among the missing entities


class FactSuggestion(NamedTuple):
    """Facts that together make a hypothesis conclude one entity, and their joint plausibility."""

    plausibility: float
    facts: Sequence[tuple[Triple, float]]  # each with its plausibility


_NO_SUGGESTION = FactSuggestion(0.0, ())


class FactSuggester:
    """Suggests facts to add to `index`, from a link `predictor` and, if there are any, from the `inferred` facts.

    It never suggests a removal, so it has no suggestion for an entity that a negation excludes.
    """

    def __init__(self, index: Index, predictor: AnyLinkPredictor, inferred: InferredFacts | None) -> None:
        self._index, self._predictor, self._inferred = index, predictor, inferred
        self._conclusions = index.create_conclusion_cache()

    def suggest_facts(self, tree: Hypothesis, entities: Keys) -> dict[int, FactSuggestion]:
        """Return the most plausible suggestion for each of `entities` that `tree` does not conclude."""
        missing = subtract(entities, self._conclusions[tree])
        tests_value = isinstance(tree, Project) and isinstance(tree.of, Range)  # link predictors do not predict values
        if isinstance(tree, Entity | Anything | Not | Range | Below | Aggregate) or tests_value or not len(missing):
            return dict.fromkeys(missing.tolist(), _NO_SUGGESTION)
        if isinstance(tree, Project):
            return self._suggest_for_projection(tree, missing)
        combine = _merge_all if isinstance(tree, And) else _select_best if isinstance(tree, Or) else assert_never(tree)
        branches = [self.suggest_facts(branch, missing) for branch in tree.of]
        return {key: combine([branch[key] for branch in branches if key in branch]) for key in missing.tolist()}

    def _suggest_for_projection(self, projection: Project, missing: Keys) -> dict[int, FactSuggestion]:
        """Return the best suggestion for each of `missing`, none of which `projection` concludes.

        A suggestion either links the entity to the operand's conclusion, or adds an existing neighbor to that.
        """
        inverse, sources = invert_edge_type(projection.edge_type), self._conclusions[projection.of]
        neighbors = {key: self._index.project(to_keys([key]), inverse) for key in missing.tolist()}
        sample_size = max(1, _NEIGHBOR_BUDGET // len(missing))
        sampled_neighbors = {key: subsample_evenly(keys, sample_size).tolist() for key, keys in neighbors.items()}
        all_sampled = to_keys(neighbor for keys in sampled_neighbors.values() for neighbor in keys)
        neighbor_suggestions = self.suggest_facts(projection.of, all_sampled)
        logit_rows = self._predictor.iter_link_logits(missing, np.full_like(missing, inverse))
        suggestions = {}
        for key, logits in zip(neighbors, logit_rows, strict=True):
            scored_facts = []
            if len(embedded_sources := sources[sources < len(logits)]):
                best_source = embedded_sources[[logits[embedded_sources].argmax()]]
                [plausibility] = compute_plausibilities(logits, len(neighbors[key]), best_source).tolist()
                scored_facts.append((Triple.from_projection(projection, int(best_source[0]), key), plausibility))
            if self._inferred:
                for source in intersect(self._inferred.index.project(to_keys([key]), inverse), sources)[:1].tolist():
                    fact = Triple.from_projection(projection, source, key)
                    if provenance := self._inferred.find_provenance(*fact):
                        scored_facts.append((fact, provenance[1]))
            direct = [FactSuggestion(plausibility, [(fact, plausibility)]) for fact, plausibility in scored_facts]
            indirect = [neighbor_suggestions[neighbor] for neighbor in sampled_neighbors[key]]
            suggestions[key] = _select_best(direct + indirect)
        return suggestions


def _select_best(suggestions: Sequence[FactSuggestion]) -> FactSuggestion:
    """Return the most plausible of `suggestions`, which are alternatives."""
    return max(suggestions, key=lambda suggestion: suggestion.plausibility, default=_NO_SUGGESTION)


def _merge_all(suggestions: Sequence[FactSuggestion]) -> FactSuggestion:
    """Merge `suggestions`, which are all needed, treating their distinct facts as independent."""
    if not all(suggestion.facts for suggestion in suggestions):
        return _NO_SUGGESTION
    plausibility_by_fact = dict(fact for suggestion in suggestions for fact in suggestion.facts)
    return FactSuggestion(math.prod(plausibility_by_fact.values()), list(plausibility_by_fact.items()))
