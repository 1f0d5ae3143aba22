"""The pipeline for an observation: build the population, propose and rank candidates, and evaluate them in Kùzu."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from abduce.errors import UserError
from abduce.graphstore.engine.lazy import KeyedCache
from abduce.graphstore.engine.set_metrics import ConfusionCounts
from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.engine.splits import GRAPHS, Graph
from abduce.graphstore.language.tree import Hypothesis
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.fuzzqe.embedding import QueryPredictor, find_embedding
from abduce.model.completion.uniker.completion import Completion, find_completion
from abduce.model.explain.permutation_test import PermutationTestResult, run_permutation_test
from abduce.model.generator.proposers import GeneratorProposers, WeightsChoice, open_generator
from abduce.model.missing_facts import MissingFacts
from abduce.model.query.constraints import Constraints
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.order import Candidate
from abduce.model.ranking.ranker.scorer import Ranker, find_ranker
from abduce.model.ranking.scorers import ExpectedJaccardScorer, JaccardScorer
from abduce.model.ranking.strategy import Strategy
from abduce.model.search.beam import QUICK, WIDE
from abduce.model.search.enrichment import Enrichment
from abduce.model.search.one_hop import OneHop
from abduce.model.search.proposer import Search, compile_search
from abduce.model.search.rehearsal import rehearse_support
from abduce.model.smatch import compute_smatch
from abduce.model.support.population import Population, Populations

_GENERATOR_STRATEGIES = ("model", "model-raw")


class Explanation(NamedTuple):
    """The ranked candidates for one observation."""

    candidates: list[Candidate]
    permutation_result: PermutationTestResult | None  # for the first candidate, if requested
    is_truncated: bool  # whether the deadline stopped the search early
    has_significant_second: bool = False  # whether the second candidate is significant although the first is not


@dataclass(frozen=True)
class EvaluationRequest:
    """A hypothesis `tree` to evaluate on `graph`, and to compare with `observation` and an optional `reference`."""

    tree: Hypothesis
    observation: Keys
    graph: Graph
    reference: Hypothesis | None = None
    include_inferred: bool = False


@dataclass(frozen=True)
class EvaluationResult:
    """The conclusion of the hypothesis in `request`, and the metrics that follow from it."""

    request: EvaluationRequest
    conclusion: Keys
    stated_conclusion: Keys  # the conclusion without inferred facts

    @property
    def confusion_counts(self) -> ConfusionCounts:
        return ConfusionCounts.from_sets(self.conclusion, self.request.observation)

    @property
    def smatch(self) -> float | None:
        return None if self.request.reference is None else compute_smatch(self.request.tree, self.request.reference)


class TrainedModels(NamedTuple):
    """The trained models of a graph directory. They remain valid after the graph is updated."""

    completion: Completion | None
    embedding: QueryPredictor | None
    ranker: Ranker | None
    generator: GeneratorProposers | None

    @classmethod
    def from_store(cls, store: GraphStore, weights: WeightsChoice = "best") -> "TrainedModels":
        """Open the models that `store` has. `weights` selects the generator's checkpoint."""
        return cls(find_completion(store), find_embedding(store), find_ranker(store), open_generator(store, weights))


class Reasoner:
    """Finds and evaluates hypotheses on the graph version in `store`. Unless `models` is passed, it opens them."""

    def __init__(self, store: GraphStore, weights: WeightsChoice = "best", models: TrainedModels | None = None) -> None:
        self.store, self.models = store, (models := models or TrainedModels.from_store(store, weights))
        self.missing_facts = MissingFacts(store, models.completion, models.embedding)
        search, default_scorer = Search(WIDE), ExpectedJaccardScorer()
        best_scorer, support_proposers = models.ranker or default_scorer, (Enrichment(), Search(QUICK))
        self._populations = KeyedCache[Populations]()
        self.strategies = {
            "auto": Strategy((search,), best_scorer, support_proposers),
            "search": Strategy((Search(QUICK),), default_scorer, support_proposers),
            "one-hop": Strategy((OneHop(),), JaccardScorer(), (Enrichment(),), is_one_hop=True),
        }
        if generator := models.generator:
            self.strategies |= {
                "auto": Strategy((search, generator.guided_with_search), best_scorer, support_proposers),
                "model": Strategy((generator.guided,), best_scorer),
                "model-raw": Strategy((generator.unguided,), None),
            }

    def create_for_version(self, store: GraphStore) -> "Reasoner":
        """Return a reasoner for `store`, a newer version of the directory. Reuse the models if it is the same graph."""
        is_same_graph = (
            store.has_compatible_keys(self.store.fingerprint)
            and store.manifest.update_count >= self.store.manifest.update_count
        )
        return Reasoner(store, models=self.models if is_same_graph else None)

    def warm_up(self) -> None:
        """Compile the kernels and fill the caches that the first request on each graph would otherwise wait for."""
        self.store.vocabulary.entities.search("warm up", 1)
        compile_search()
        rehearse_support()
        observation = self.store.get_index("train").adjacency.anchor[:1].copy()
        for graph in GRAPHS:
            for strategy in self.strategies:
                for population in (None, self.build_population(observation, graph)):
                    self.explain(
                        observation, graph, strategy, 1, Constraints(), population, rank_by_support=bool(population)
                    )
        self.missing_facts.warm_up()

    def get_strategy(self, name: str) -> Strategy:
        """Return the strategy called `name`. Raises UserError if it is unknown or needs an untrained generator."""
        if name in self.strategies:
            return self.strategies[name]
        needs_generator = name in _GENERATOR_STRATEGIES
        problem = "needs a trained generator, which `abduce train` makes" if needs_generator else "does not exist"
        raise UserError(f"The strategy {name!r} {problem}. Use one of: {', '.join(self.strategies)}.")

    def find_best_fits(
        self, observation: Keys, graph: Graph, strategy: str, top_k: int, constraints: Constraints | None = None
    ) -> list[Candidate]:
        """Return the `top_k` candidates of `strategy` that best fit `observation`, using only the facts of `graph`."""
        return self.explain(observation, graph, strategy, top_k, constraints or Constraints()).candidates

    def build_population(
        self,
        observation: Keys,
        graph: Graph,
        others: Keys | None = None,
        *,
        include_inferred: bool = False,
        are_negatives: bool = False,
    ) -> Population:
        """Return the population of `observation` and `others` on `graph`, or infer one if `others` is None.

        `are_negatives` means that `others` are labeled as not belonging to the observation.
        """
        index = self.missing_facts.get_index(graph, include_inferred)
        populations = self._populations.get_or_build(index, lambda: Populations(index, self.store.vocabulary))
        if others is None:
            return populations.inferred(observation)
        return populations.given(observation, others, are_negatives=are_negatives)

    def explain(
        self,
        observation: Keys,
        graph: Graph,
        strategy: str,
        top_k: int,
        constraints: Constraints,
        population: Population | None = None,
        *,
        rank_by_support: bool = False,
        chance_trials: int = 0,
    ) -> Explanation:
        """Return the `top_k` candidates of `strategy` for `observation` that satisfy `constraints`.

        They are ranked by support within `population` if `rank_by_support`, and otherwise by fit. A `population` also
        supplies the index, which may include inferred facts, and enables a permutation test of `chance_trials` trials.
        """
        selected_strategy = self.get_strategy(strategy)
        index = population.index if population else self.store.get_index(graph)
        if not len(observation) or not constraints.is_feasible:
            return Explanation([], None, is_truncated=False)
        if rank_by_support and selected_strategy.is_one_hop:
            constraints = replace(constraints, max_projections=1, can_exceed_max_projections=False)
        context = SearchContext(observation, graph, index, constraints, population if rank_by_support else None)
        candidates, permutation_result = list(islice(selected_strategy.iter_candidates(context), top_k)), None
        if candidates and population and chance_trials:
            permutation_result = run_permutation_test(
                context, population, candidates[0], selected_strategy.iter_candidates, chance_trials
            )
        return Explanation(candidates, permutation_result, context.is_truncated, context.has_significant_second)

    def evaluate_hypotheses(self, requests: Sequence[EvaluationRequest]) -> list[EvaluationResult]:
        """Evaluate `requests` in Kùzu, with one batch for each graph and value of `include_inferred`."""
        batches: defaultdict[tuple[Graph, bool], list[Hypothesis]] = defaultdict(list)
        for request in requests:
            for include_inferred in {False, request.include_inferred}:
                batches[request.graph, include_inferred].append(request.tree)
        conclusions = {}
        for (graph, include_inferred), trees in batches.items():
            inferred = self.missing_facts.get_inferred(graph).index if include_inferred else None
            conclusions[graph, include_inferred] = iter(self.store.conclude(trees, graph, inferred))
        results = []
        for request in requests:
            stated = next(conclusions[request.graph, False])
            conclusion = next(conclusions[request.graph, True]) if request.include_inferred else stated
            results.append(EvaluationResult(request, conclusion, stated))
        return results
