"""Handling a request: resolve its names, call the reasoner, and build the reply."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from abduce.errors import RequestCancelledError, TimeLimitError, UserError
from abduce.graphstore.engine.deadline import check_deadline, get_deadline
from abduce.graphstore.engine.sets import Keys, intersect, subtract, to_keys
from abduce.graphstore.language.tree import walk_tree
from abduce.graphstore.names.list_matching import NO_SCOPE, infer_scope
from abduce.graphstore.names.resolver import Resolver
from abduce.local.list_resolver import ListResolver
from abduce.local.problems import to_problem
from abduce.local.reply_builder import ReplyBuilder
from abduce.local.resolved_request import ResolvedRequest, resolve_constraints, resolve_tree
from abduce.local.summary_text import render_narrower_type, render_population, render_summary
from abduce.local.table_catalog import TableCatalog
from abduce.model.explain.distributions import compute_distributions
from abduce.model.reasoner import EvaluationRequest, EvaluationResult, Reasoner
from abduce.model.support.population import Population
from abduce.schema import replies, requests
from abduce.schema.limits import SIGNIFICANCE_LEVEL
from abduce.schema.replies import FailedItem, HypothesesReply, ProposedHypothesis, ScoreReply
from abduce.schema.requests import Controls, HypothesesRequest, ScoreRequest

BatchRequest = requests.HypothesesBatchRequest | requests.ScoreBatchRequest
_TimeLimiter = Callable[[], AbstractContextManager[None]]
_Result = TypeVar("_Result")

# Bounds memory: each node's conclusion is held until its chunk of a batch is finished, and can be the whole graph.
_NODES_PER_CHUNK = 3_000
_DEFAULT_CONTROLS = Controls()


@dataclass(frozen=True)
class _PendingReply:
    """A reply whose hypotheses have yet to be evaluated, so that many replies can be batched into one Kùzu query."""

    evaluation_requests: list[EvaluationRequest]
    build_reply: Callable[[list[EvaluationResult]], BaseModel]


class RequestHandler:
    """Handles read-only requests on one version of a graph."""

    def __init__(self, reasoner: Reasoner, examples: Sequence[replies.Example] = ()) -> None:
        self.reasoner = reasoner
        self._store = reasoner.store
        self._vocabulary = reasoner.store.vocabulary
        self.catalog = TableCatalog(reasoner.store)
        self._builder = ReplyBuilder(reasoner, self.catalog)
        self.examples, self.version = examples, str(reasoner.store.snapshot.version)

    @cached_property
    def entity_names_byte_count(self) -> int:
        """The size of a JSON list of every entity, by id or by label, whichever is larger."""
        entities = self._vocabulary.entities
        return max(len(json.dumps(names)) for names in (entities.ids, entities.labels))

    def handle_request(self, request: BaseModel) -> BaseModel:
        """Return the reply to `request`, whose type selects the operation."""
        match request:
            case HypothesesRequest() | ScoreRequest():
                pending = self._prepare_reply(request)
                return pending.build_reply(self.reasoner.evaluate_hypotheses(pending.evaluation_requests))
            case requests.HypothesesBatchRequest():
                return replies.HypothesesBatchReply.model_validate({"results": list(self.iter_batch_results(request))})
            case requests.ScoreBatchRequest():
                return replies.ScoreBatchReply.model_validate({"results": list(self.iter_batch_results(request))})
            case requests.ConclusionsRequest():
                return self._compute_conclusion(request)
            case requests.AnswersRequest():
                return self._predict_answers(request)
            case requests.ResolveRequest():
                return self._resolve_names(request)
            case requests.EntitiesRequest():
                keys = self._vocabulary.entities.search(request.q, request.limit)
                return replies.EntitiesReply(entities=list(map(self._builder.build_entity, keys)))
            case requests.GraphRequest():
                return self._describe_graph()
            case requests.RelationsRequest():
                return self._list_relations()
            case requests.ReadinessRequest():
                self.reasoner.warm_up()
                return replies.Status()
        raise TypeError(f"`request` has the unsupported type {type(request).__name__}.")

    def iter_batch_results(
        self, batch: BatchRequest, limit_item_time: _TimeLimiter = nullcontext
    ) -> Iterator[BaseModel]:
        """Yield a reply or a `FailedItem` for each item of `batch`. An item's work runs under `limit_item_time()`."""
        item_type = ScoreRequest if isinstance(batch, requests.ScoreBatchRequest) else HypothesesRequest

        def prepare_item(item: object) -> _PendingReply:
            return self._prepare_reply(item_type.model_validate(item))

        chunk: list[_PendingReply | FailedItem] = []
        node_count = 0
        for item in batch.items:
            chunk.append(pending := _run_batch_item(prepare_item, item, limit_item_time))
            if isinstance(pending, _PendingReply):
                node_count += sum(1 for request in pending.evaluation_requests for _ in walk_tree(request.tree))
            if node_count >= _NODES_PER_CHUNK:
                yield from self._finish_chunk(chunk, limit_item_time)
                chunk, node_count = [], 0
        yield from self._finish_chunk(chunk, limit_item_time)

    def _finish_chunk(
        self, chunk: Sequence[_PendingReply | FailedItem], limit_item_time: _TimeLimiter
    ) -> Iterator[BaseModel]:
        """Evaluate all hypotheses of `chunk` together, and yield each item's result in order."""
        evaluation_requests = [
            request for item in chunk if isinstance(item, _PendingReply) for request in item.evaluation_requests
        ]
        results = iter(self.reasoner.evaluate_hypotheses(evaluation_requests))
        for item in chunk:
            if isinstance(item, FailedItem):
                yield item
            else:
                item_results = [next(results) for _ in item.evaluation_requests]
                yield _run_batch_item(item.build_reply, item_results, limit_item_time)

    def _create_resolver(self) -> Resolver:
        """Create a resolver that recognizes the tables' column names as headings."""
        resolver = self._store.create_resolver()
        resolver.column_names = self.catalog.tables_by_column
        return resolver

    def _describe_graph(self) -> replies.GraphReply:
        """Return the graph's version, counts, strategies and examples."""
        manifest, missing_facts = self._store.manifest, self.reasoner.missing_facts
        return replies.GraphReply(
            version=self.version,
            entities=manifest.entity_count,
            relations=manifest.relation_count,
            facts=replies.FactCounts.model_validate(manifest.fact_counts),
            strategies=list(self.reasoner.strategies),
            has_inferred=missing_facts.completion is not None,
            has_embedding=missing_facts.embedding is not None,
            examples=list(self.examples),
        )

    def _list_relations(self) -> replies.RelationsReply:
        """Return the relations that have not been retired, sorted by id."""
        vocabulary, names = self._vocabulary, self._vocabulary.relations
        rows = zip(names.ids, names.labels, vocabulary.phrases, vocabulary.relation_types, strict=True)
        relations = [
            replies.Relation(id=id_, label=label, text=phrase.name, type=None if type_ == "plain" else type_)
            for id_, label, phrase, type_ in rows
            if names.key_by_id[id_] not in names.retired
        ]
        return replies.RelationsReply(relations=sorted(relations, key=lambda relation: relation.id))

    def _resolve_names(self, request: requests.ResolveRequest) -> replies.ResolveReply:
        """Return the entity for each of `request.names`, or None for an unknown or ambiguous name."""
        scope = NO_SCOPE
        if request.observation:
            _, matches = ListResolver(self.catalog, "observation").match(request.observation)
            observation, _ = self._create_resolver().resolve_matches(matches, drop_unknown=True)
            scope = infer_scope(self._vocabulary.entities, observation)
        names, matches = ListResolver(self.catalog, "names", scope).match(request.names)
        key_lists = (matches[name].keys for name in names)
        entities = [self._builder.build_entity(*keys) if len(keys) == 1 else None for keys in key_lists]
        return replies.ResolveReply(entities=entities)

    def _compute_conclusion(self, request: requests.ConclusionsRequest) -> replies.Conclusion:
        """Return the requested page of the conclusion of `request.hypothesis`, without `request.exclude`."""
        with self._create_resolver() as resolver:
            tree = resolve_tree(request.hypothesis, resolver)
            scope = NO_SCOPE
            if not resolver.has_unresolved_names:  # otherwise the block raises, with the bad names of `exclude` too
                [result] = self.reasoner.evaluate_hypotheses(
                    [EvaluationRequest(tree, to_keys([]), request.graph, None, request.include_inferred)]
                )
                scope = infer_scope(self._vocabulary.entities, result.conclusion) if request.exclude else NO_SCOPE
            _, matches = ListResolver(self.catalog, "exclude", scope).match(request.exclude)
            excluded, _ = resolver.resolve_matches(matches)
        remainder = EvaluationResult(
            result.request, subtract(result.conclusion, excluded), subtract(result.stated_conclusion, excluded)
        )
        page = slice(request.offset, None if request.limit is None else request.offset + request.limit)
        return self._builder.build_conclusion(remainder, page)

    def _predict_answers(self, request: requests.AnswersRequest) -> replies.AnswersReply:
        """Return the entities that the embedding ranks highest for `request.hypothesis`."""
        with self._create_resolver() as resolver:
            tree = resolve_tree(request.hypothesis, resolver)
        answers = self.reasoner.missing_facts.predict_answers(
            tree, request.graph, request.limit, predicted_only=request.predicted_only
        )
        rows = self.catalog.describe_rows([self._vocabulary.entities.key_by_id[answer.id] for answer in answers], tree)
        return replies.AnswersReply.model_validate({"answers": answers, "rows": rows}, from_attributes=True)

    def _prepare_reply(self, request: HypothesesRequest | ScoreRequest) -> _PendingReply:
        """Do the work for `request` that comes before the evaluation of its hypotheses."""
        if isinstance(request, ScoreRequest):
            return self._prepare_score_reply(request)
        return self._prepare_hypotheses_reply(request)

    def _prepare_hypotheses_reply(self, request: HypothesesRequest) -> _PendingReply:
        """Resolve the names in `request`, build its population, and propose and rank hypotheses."""
        objective = request.objective or ("support" if request.graph == "all" else "fit")
        with self._create_resolver() as resolver:
            resolved = ResolvedRequest(request, resolver, self.catalog)
            counterexamples = resolved.resolve_counterexamples()
            constraints = resolve_constraints(counterexamples, request.controls or _DEFAULT_CONTROLS, resolver)
        self._check_disjoint(resolved.observation, counterexamples, "a counter-example")
        population, population_reply = self._build_population(resolved)
        explanation = self.reasoner.explain(
            resolved.observation,
            request.graph,
            request.strategy,
            request.top_k,
            constraints,
            population,
            rank_by_support=objective == "support",
            chance_trials=request.chance_trials if request.chance else 0,
        )

        def build_reply(results: list[EvaluationResult]) -> HypothesesReply:
            permutation_results = [explanation.permutation_result][: len(results)]  # for the first hypothesis only
            hypotheses = [
                ProposedHypothesis(
                    **self._builder.build_scored_fields(result, population, include_evidence=request.evidence),
                    source=candidate.source,
                    chance=replies.Chance.model_validate(chance, from_attributes=True) if chance else None,
                )
                for candidate, result, chance in zip_longest(explanation.candidates, results, permutation_results)
                if result.confusion_counts.true_positives  # an unguided sample can conclude no observed entity
            ]
            reason = None
            if not hypotheses:
                reason = constraints.describe_infeasibility(resolved.observation, population.index, self._vocabulary)
                reason = reason or constraints.describe_empty_result(request.strategy)
            is_significant = bool(hypotheses) and hypotheses[0].p_value <= SIGNIFICANCE_LEVEL
            summary = render_summary(
                population_reply,
                hypotheses,
                reason,
                "" if is_significant else render_narrower_type(population, self._vocabulary),
                has_significant_second=explanation.has_significant_second,
            )
            return HypothesesReply(
                summary=summary,
                significant=is_significant,
                objective=objective,
                population=population_reply,
                observation=self._builder.build_entity_list(resolved.observation),
                counterexamples=self._builder.build_entity_list(counterexamples),
                unknown=sorted(resolved.dropped_names),
                hypotheses=hypotheses,
                reason=reason,
                cut_short=explanation.is_truncated,
            )

        trees = (candidate.tree for candidate in explanation.candidates)
        return _PendingReply(list(map(resolved.build_evaluation_request, trees)), build_reply)

    def _prepare_score_reply(self, request: ScoreRequest) -> _PendingReply:
        """Resolve the names in `request`, and build its population."""
        with self._create_resolver() as resolver:
            resolved, tree = (
                ResolvedRequest(request, resolver, self.catalog),
                resolve_tree(request.hypothesis, resolver),
            )
            counterexamples = resolved.resolve_counterexamples()
        self._check_disjoint(resolved.observation, counterexamples, "a counter-example")
        population, population_reply = self._build_population(resolved)

        def build_reply(results: list[EvaluationResult]) -> ScoreReply:
            [result] = results
            fields = self._builder.build_scored_fields(result, population, include_evidence=request.evidence)
            if request.counterexamples:
                concluded_counterexamples = intersect(counterexamples, result.conclusion)
                fields["wrongly_included"] = self._builder.build_entity_list(concluded_counterexamples)
            if request.distributions:
                fields["distributions"] = [
                    replies.Distribution.model_validate(histogram, from_attributes=True)
                    for histogram in compute_distributions(tree, population, self._vocabulary)
                ]
            return ScoreReply(
                **fields,
                population=population_reply,
                significant=fields["p_value"] <= SIGNIFICANCE_LEVEL,
                unknown=sorted(resolved.dropped_names),
            )

        return _PendingReply([resolved.build_evaluation_request(tree)], build_reply)

    def _build_population(self, resolved: ResolvedRequest) -> tuple[Population, replies.Population]:
        """Return the population that `resolved` specifies, or else an inferred one, and its form in a reply."""
        observation, background, request = resolved.observation, resolved.background_keys, resolved.request
        if request.negatives and background is not None:
            self._check_disjoint(observation, background, "a negative")
        elif resolved.population_tree:
            [result] = self.reasoner.evaluate_hypotheses([resolved.build_evaluation_request(resolved.population_tree)])
            background = result.conclusion
        population = self.reasoner.build_population(
            observation,
            request.graph,
            background,
            include_inferred=request.include_inferred,
            are_negatives=bool(request.negatives),
        )
        outside_keys = (
            observation[:0]
            if request.negatives
            else subtract(observation, population.members if background is None else background)
        )
        return population, replies.Population(
            size=len(population.members),
            text=render_population(population, resolved, self._vocabulary),
            inferred=population.inferred,
            listed=len(population.listed),
            outside=self._builder.build_entity_list(outside_keys),
        )

    def _check_disjoint(self, observation: Keys, keys: Keys, role: str) -> None:
        """Raise if an entity of `observation` is among `keys`, which the message calls `role`."""
        if len(overlap := intersect(observation, keys)):
            labels = ", ".join(repr(entity.label) for entity in self._builder.build_entity_list(overlap, slice(10)))
            raise UserError(f"An entity cannot be both observed and {role}: {labels}.")


def _run_batch_item(
    function: Callable[[Any], _Result], argument: object, limit_item_time: _TimeLimiter
) -> _Result | FailedItem:
    """Return `function(argument)`, or a `FailedItem` if the item is at fault.

    Cancellation, and the expiry of the batch's own time limit, fail the whole batch.
    """
    check_deadline()
    try:
        with limit_item_time():
            return function(argument)
    except RequestCancelledError:
        raise
    except (UserError, ValidationError) as error:
        if isinstance(error, TimeLimitError) and error.deadline == get_deadline():
            raise
        return FailedItem(error=to_problem(error))
