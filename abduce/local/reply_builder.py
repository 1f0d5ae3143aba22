"""Converting the reasoner's results, which hold keys, to the parts of a reply, which hold ids and labels."""

import math
from typing import Any, cast

import numpy as np

from abduce.graphstore.engine.deadline import check_deadline
from abduce.graphstore.engine.sets import Keys, has_key, intersect, subtract, to_keys
from abduce.graphstore.language.patterns import find_pattern
from abduce.graphstore.language.programs import to_program
from abduce.graphstore.language.ranges import format_bound
from abduce.graphstore.language.tree import Aggregate, Below, Hypothesis, Not, Project, collect_anchors, walk_tree
from abduce.graphstore.render.cypher import MAX_PATH_DEPTH, to_cypher
from abduce.graphstore.render.english import measured, to_english
from abduce.graphstore.render.json_form import to_json
from abduce.graphstore.render.logic import to_logic
from abduce.graphstore.render.range_text import format_grouped_number
from abduce.graphstore.render.sparql import to_sparql
from abduce.graphstore.render.syntax import to_syntax
from abduce.local.table_catalog import TableCatalog
from abduce.model.explain.evidence import FailedBranch, ProofBuilder, Triple, compute_depths
from abduce.model.explain.fact_suggestions import FactSuggestion
from abduce.model.reasoner import EvaluationRequest, EvaluationResult, Reasoner
from abduce.model.support.population import Population
from abduce.schema.hypothesis import Node
from abduce.schema.limits import MAX_LISTED_ENTITIES, MAX_PLAUSIBILITIES
from abduce.schema.replies import (
    Branch,
    Conclusion,
    Evidence,
    Fact,
    Inference,
    Measurement,
    Missing,
    Named,
    RestingOnInferred,
)


class ReplyBuilder:
    """Builds the parts of replies for one version of a graph."""

    def __init__(self, reasoner: Reasoner, catalog: TableCatalog) -> None:
        self._store, self._missing_facts = reasoner.store, reasoner.missing_facts
        self._vocabulary, self._catalog = reasoner.store.vocabulary, catalog

    def build_entity(self, key: int) -> Named:
        """Return the id and label of the entity `key`."""
        names = self._vocabulary.entities
        return Named(id=names.ids[key], label=names.labels[key])

    def build_entity_list(self, keys: Keys, page: slice = slice(None)) -> list[Named]:
        """Return the ids and labels of `keys`, sorted by id and then sliced by `page`."""
        return list(map(self.build_entity, self._sort_by_id(keys, page)))

    def build_conclusion(self, result: EvaluationResult, page: slice) -> Conclusion:
        """Return the size of `result`'s conclusion, its entities in `page`, and the effect of inferred facts."""
        page_keys, inferred = self._sort_by_id(result.conclusion, page), None
        if result.request.include_inferred:
            added_keys = subtract(result.conclusion, result.stated_conclusion)
            excluded_keys = subtract(result.stated_conclusion, result.conclusion)
            inferred = RestingOnInferred(
                size=len(added_keys),
                entities=[self.build_entity(key) for key in page_keys if has_key(added_keys, key)],
                excluded=self.build_entity_list(excluded_keys, slice(MAX_LISTED_ENTITIES)),
            )
        entities = list(map(self.build_entity, page_keys))
        rows = self._catalog.describe_rows(page_keys, result.request.tree)
        return Conclusion(size=len(result.conclusion), entities=entities, inferred=inferred, rows=rows)

    def build_scored_fields(
        self, result: EvaluationResult, population: Population, *, include_evidence: bool
    ) -> dict[str, Any]:
        """Return the fields of a `ScoredHypothesis` for `result`, with its support tested within `population`."""
        request, counts, vocabulary = result.request, result.confusion_counts, self._vocabulary
        tree, manifest, names = request.tree, self._store.manifest, vocabulary.entities
        support = population.test(to_program(tree), result.conclusion)
        missing_keys = subtract(request.observation, result.conclusion)
        suggestions = self._suggest_facts(request, missing_keys)
        plausibilities = {key: suggestion.plausibility for key, suggestion in suggestions.items()}
        has_sparql = manifest.is_rdf and not request.include_inferred
        return {
            "hypothesis": to_json(tree, vocabulary),
            "anchors": self.build_entity_list(to_keys(collect_anchors(tree))),
            "pattern": find_pattern(tree),
            "text": to_english(tree, vocabulary),
            "syntax": to_syntax(tree, vocabulary),
            "logic": to_logic(tree, vocabulary),
            "cypher": to_cypher(
                tree, vocabulary, request.graph, manifest.macro_relation_count, self._compute_inlined_keys(request)
            ),
            "sparql": to_sparql(tree, vocabulary) if has_sparql else None,
            "p_value": support.p_value,
            "lift": support.lift,
            "in_population": {"size": support.members, "listed": support.listed},
            "jaccard": counts.jaccard,
            "precision": counts.precision,
            "recall": counts.recall,
            "smatch": result.smatch,
            "conclusion": self.build_conclusion(result, slice(MAX_LISTED_ENTITIES)),
            "missing": [
                Missing(id=names.ids[key], label=names.labels[key], plausibility=plausibilities.get(key))
                for key in self._sort_by_id(missing_keys)
            ],
            "extra": self.build_entity_list(
                subtract(result.conclusion, request.observation), slice(MAX_LISTED_ENTITIES)
            ),
            "evidence": self._build_evidence(result, suggestions) if include_evidence else None,
        }

    def _sort_by_id(self, keys: Keys, page: slice = slice(None)) -> list[int]:
        """Return `keys`, sorted by entity id and then sliced by `page`."""
        sorted_keys: list[int] = self._vocabulary.entities.sort_by_id(keys)[page].tolist()
        return sorted_keys

    def _suggest_facts(self, request: EvaluationRequest, missing_keys: Keys) -> dict[int, FactSuggestion]:
        """Return, by key, the facts that would make the hypothesis hold for each of `missing_keys`.

        Only the first `MAX_PLAUSIBILITIES` by id are included, and none if the graph has no link predictor.
        """
        if not len(missing_keys):
            return {}
        if not (suggester := self._missing_facts.create_suggester(request.graph, request.include_inferred)):
            return {}
        return suggester.suggest_facts(request.tree, to_keys(self._sort_by_id(missing_keys, slice(MAX_PLAUSIBILITIES))))

    def _compute_inlined_keys(self, request: EvaluationRequest) -> dict[Hypothesis, list[int]]:
        """Return, by node, the keys that the Cypher query has to list as literals, since Kùzu cannot derive them.

        They are those that depend on inferred facts, and those deeper in a hierarchy than a Kùzu path can reach.
        """
        if not request.include_inferred and not any(isinstance(node, Below) for node in walk_tree(request.tree)):
            return {}
        index = self._missing_facts.get_index(request.graph, request.include_inferred)
        conclusions = index.create_conclusion_cache()
        keys_by_node: dict[Hypothesis, Keys] = {}
        for node in walk_tree(request.tree):
            if request.include_inferred and isinstance(node, Project):
                inferred_index = self._missing_facts.get_inferred(request.graph).index
                keys_by_node[node] = inferred_index.project(conclusions[node.of], node.edge_type)
            elif request.include_inferred and isinstance(node, Below | Aggregate):
                keys_by_node[node] = conclusions[node]
            elif isinstance(node, Below):
                keys_by_node[node] = np.flatnonzero(compute_depths(index, node) > MAX_PATH_DEPTH + 1).astype(np.int32)
        return {node: keys.tolist() for node, keys in keys_by_node.items()}

    def _build_evidence(self, result: EvaluationResult, suggestions: dict[int, FactSuggestion]) -> list[Evidence]:
        """Return why the hypothesis holds or fails for each observed entity, from stated facts where they suffice."""
        request = result.request
        stated_builder = ProofBuilder(self._missing_facts.get_index(request.graph, False))
        full_builder = ProofBuilder(self._missing_facts.get_index(request.graph, request.include_inferred))
        stated_keys, evidence = intersect(result.stated_conclusion, result.conclusion), []
        for key in self._sort_by_id(request.observation):
            check_deadline()
            proof = (stated_builder if has_key(stated_keys, key) else full_builder).build_proof(request.tree, key)
            suggested_facts = suggestions[key].facts if key in suggestions else ()
            evidence.append(
                Evidence(
                    entity=self.build_entity(key),
                    holds=proof.holds,
                    facts=[self._build_fact(triple, request) for triple in proof.facts],
                    absent=[self._build_branch(branch, request) for branch in proof.negated_branches],
                    failed=[self._build_branch(branch, request) for branch in proof.failed_branches],
                    to_add=[self._build_fact(triple, request, score) for triple, score in suggested_facts],
                    measurements=[
                        self._build_measurement(entity_key, aggregate, value)
                        for (entity_key, aggregate), value in proof.aggregate_values.items()
                    ],
                )
            )
        return evidence

    def _build_fact(self, triple: Triple, request: EvaluationRequest, plausibility: float | None = None) -> Fact:
        """Return `triple` with its names and, if it was inferred on `request.graph`, its provenance."""
        relations, completion, inference = self._vocabulary.relations, self._missing_facts.completion, None
        if completion and (provenance := self._missing_facts.get_inferred(request.graph).find_provenance(*triple)):
            rule_index, score = provenance
            rule_text = None if rule_index is None else completion.metadata.rules[rule_index].render(relations.labels)
            inference = Inference(rule=rule_text, score=score)
        head, tail = self.build_entity(triple.head), self.build_entity(triple.tail)
        return Fact(
            head=head,
            relation=Named(id=relations.ids[triple.relation], label=relations.labels[triple.relation]),
            tail=tail,
            text=f"{head.label} — {self._vocabulary.phrases[triple.relation].name} → {tail.label}",
            inferred=inference,
            plausibility=plausibility,
        )

    def _build_measurement(self, key: int, aggregate: Aggregate, raw_value: float) -> Measurement:
        """Describe `raw_value`, the result of `aggregate` for the entity `key`. It is NaN if there are no values."""
        value: float | str | None = 0 if aggregate.function == "count" else None
        if not math.isnan(raw_value):
            value = format_bound(raw_value, is_date=True) if aggregate.range.is_date else float(f"{raw_value:.14g}")
        value_text = "unknown" if value is None else value if isinstance(value, str) else format_grouped_number(value)
        entity = self.build_entity(key)
        text = f"{entity.label}: {measured(aggregate, self._vocabulary)} is {value_text}"
        return Measurement(entity=entity, value=value, text=text)

    def _build_branch(self, failure: FailedBranch, request: EvaluationRequest) -> Branch:
        """Describe `failure`, a subtree that is false of an entity, in English, JSON and the text syntax."""
        entity, branch = self.build_entity(failure.entity), failure.branch
        if isinstance(branch, Not):
            text = f"{entity.label} is ruled out, as {to_english(branch.of, self._vocabulary, 'something')}"
        else:
            text = f"{entity.label} is not {to_english(branch, self._vocabulary, 'something')}"
        tree, syntax = to_json(branch, self._vocabulary), to_syntax(branch, self._vocabulary)
        existing_facts = [self._build_fact(triple, request) for triple in failure.existing_facts]
        return Branch(entity=entity, hypothesis=cast(Node, tree), syntax=syntax, text=text, instead=existing_facts)
