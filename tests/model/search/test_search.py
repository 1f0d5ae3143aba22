"""Search and ranking under the `fit` objective."""

import random
import statistics
from itertools import combinations, islice

import pytest

from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.engine.splits import GRAPHS
from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.graphstore.language.programs import to_program
from abduce.graphstore.language.tree import (
    And,
    Entity,
    Not,
    Project,
    canonicalize,
    count_projections,
    iter_branch_removals,
    make_projection,
)
from abduce.model.evaluation.protocol import evaluate_strategy
from abduce.model.evaluation.published import BENCHMARKS, find_benchmark_by_size
from abduce.model.ranking.implied_facts import add_implied_facts
from abduce.model.ranking.scorers import JaccardScorer
from abduce.model.ranking.strategy import Strategy
from abduce.model.reasoner import Reasoner
from abduce.model.sampling.sampler import Sampler
from abduce.service.cli.report_tables import format_evaluation
from benchmarks.baseline import SetBaseline
from tests.support import build_store, generate_random_facts


def compute_jaccard(a, b):
    return len(a & b) / len(a | b)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_is_recovered_from_its_conclusion(random_store, pattern):
    reasoner, baseline = Reasoner(random_store), SetBaseline(random_store, "all")
    returned_patterns, jaccards = set(), []
    for pair in islice(Sampler.from_store(random_store, "test", seed=0).iter_pairs(pattern), 40):
        hypotheses = reasoner.find_best_fits(pair.observation, "all", "auto", 3)
        returned_patterns |= {find_pattern(candidate.tree) for candidate in hypotheses}
        jaccards.append(
            compute_jaccard(baseline.compute_conclusion(hypotheses[0].tree), set(pair.observation.tolist()))
        )
    assert statistics.mean(jaccards) > 0.95
    assert pattern in returned_patterns or pattern in ("3i", "3in", "ip")  # shorter trees fit these; see the next tests


@pytest.mark.parametrize(("trait_mask", "pattern"), [(0b111, "3i"), (0b011, "3in")])
def test_three_branch_intersection_is_recovered_with_and_without_negation(tmp_path, trait_mask, pattern):
    traits = [("occupation", "actor"), ("occupation", "screenwriter"), ("born in", "Los Angeles")]
    facts = [(f"p{n}", *trait) for n in range(1, 40) for bit, trait in enumerate(traits) if n >> bit & 1]
    with build_store(tmp_path, facts) as store:
        observation = to_keys(
            store.vocabulary.entities.find_matching_keys(f"p{n}")[0] for n in range(trait_mask, 40, 8)
        )
        [first] = Reasoner(store).find_best_fits(observation, "all", "search", 1)
        assert find_pattern(first.tree) == pattern
        assert store.conclude([first.tree], "all")[0].tolist() == observation.tolist()


def test_projection_of_an_intersection_is_recovered(tmp_path):
    traits = [
        (f"p{n}", "is", job) for n in range(1, 16) for bit, job in enumerate(("actor", "director")) if n >> bit & 1
    ]
    with build_store(tmp_path, traits + [(f"p{n}", "made", f"film{n}") for n in range(1, 16)]) as store:
        observation = to_keys(store.vocabulary.entities.find_matching_keys(f"film{n}")[0] for n in range(3, 16, 4))
        [first] = Reasoner(store).find_best_fits(observation, "all", "search", 1)
        assert find_pattern(first.tree) == "ip"


def sample_observations(store):
    rng, sampler = random.Random(0), Sampler.from_store(store, "test", seed=1)
    sampled = [pair.observation for pattern in PATTERNS for pair in islice(sampler.iter_pairs(pattern), 4)]
    return sampled + [to_keys(rng.sample(range(store.manifest.entity_count), size)) for size in (1, 2, 3, 9, 70, 250)]


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("store_fixture", ["random_store", "demo_store"])
def test_ranked_candidates_are_distinct_and_have_no_redundant_branch(request, store_fixture, graph):
    store = request.getfixturevalue(store_fixture)
    reasoner, baseline = Reasoner(store), SetBaseline(store, graph)
    for observation in sample_observations(store):
        observed = set(observation.tolist())
        trees = [candidate.tree for candidate in reasoner.find_best_fits(observation, graph, "search", 10)]
        assert trees[:3] == [candidate.tree for candidate in reasoner.find_best_fits(observation, graph, "search", 3)]
        assert len(set(map(canonicalize, trees))) == len(trees)
        concluded = {tree: baseline.compute_conclusion(tree) for tree in trees}
        for tree in trees:
            assert find_pattern(tree) and concluded[tree] & observed
            assert all(
                baseline.compute_conclusion(shorter) != concluded[tree] for shorter in iter_branch_removals(tree)
            )
        for earlier, later in combinations(trees, 2):
            if concluded[earlier] == concluded[later]:
                assert count_projections(earlier) == count_projections(later)
            if graph == "all" and concluded[later] == observed and len(observed) < 6:
                assert concluded[earlier] == observed and count_projections(earlier) <= count_projections(later)


def test_symmetric_relation_is_returned_in_only_one_direction(tmp_path):
    facts = [fact for other in "bc" for fact in (("a", "borders", other), (other, "borders", "a"))]
    with build_store(tmp_path, facts) as store:
        assert len(Reasoner(store).find_best_fits(to_keys([1, 2]), "all", "search", 5)) == 1


def test_hypotheses_with_equal_conclusions_and_disjoint_conditions_are_both_returned(tmp_path):
    facts = [(person, *condition) for person in "ab" for condition in (("born in", "x"), ("works at", "y"))]
    with build_store(tmp_path, facts) as store:
        candidates = Reasoner(store).find_best_fits(to_keys([0, 1]), "all", "search", 5)
        assert [candidate.tree.relation for candidate in candidates] == [0, 1]


def test_one_hop_returns_the_single_projection_with_the_highest_jaccard(random_store):
    reasoner, baseline = Reasoner(random_store), SetBaseline(random_store, "train")
    for observation in sample_observations(random_store):
        observed = set(observation.tolist())
        [first] = reasoner.find_best_fits(observation, "train", "one-hop", 1)
        assert find_pattern(first.tree) == "1p"
        best = max(compute_jaccard(conclusion, observed) for conclusion in baseline.targets_by_atom.values())
        assert compute_jaccard(baseline.compute_conclusion(first.tree), observed) == best


def test_redundant_branches_are_pruned_from_a_custom_proposers_programs(tmp_path):
    useful, redundant = Project(0, False, Entity(0)), Not(Project(0, False, Entity(1)))

    class FixedProposer:
        name = "fixed"

        def propose(self, context):
            return [to_program(And((redundant, useful)))]

    with build_store(tmp_path, [("a", "r", "b"), ("a", "r", "c"), ("b", "r", "d")]) as store:
        reasoner = Reasoner(store)
        reasoner.strategies["fixed"] = Strategy((FixedProposer(),), JaccardScorer())
        assert reasoner.find_best_fits(to_keys([1, 2]), "all", "fixed", 5) == [(useful, "fixed")]


def test_observation_of_1000_entities_around_a_hub_is_recovered(hub_store):
    [hub] = hub_store.vocabulary.entities.find_matching_keys("hub")
    [neighbors] = hub_store.conclude([make_projection(make_edge_type(2), Entity(hub))], "all")
    assert len(neighbors) == 1000
    [first] = Reasoner(hub_store).find_best_fits(neighbors, "all", "search", 1)
    assert first.tree == make_projection(make_edge_type(2), Entity(hub))


def test_facts_are_implied_for_a_nearly_symmetric_relation_but_not_a_random_one(tmp_path, random_store):
    pairs = [(f"a{n:02}", "knows", f"b{n:02}") for n in range(20)]
    facts = pairs + [fact[::-1] for fact in pairs[2:]] + generate_random_facts(0, 50, 1, 40)
    with build_store(tmp_path, facts) as store:
        assert add_implied_facts(store.get_index("train")).fact_count == store.get_index("train").fact_count + 2
    assert add_implied_facts(random_store.get_index("train")) is random_store.get_index("train")


def test_evaluation_scores_the_first_hypothesis_on_the_full_graph(random_store):
    reasoner, baseline = Reasoner(random_store), SetBaseline(random_store, "all")
    report = evaluate_strategy(reasoner, "search", pairs_per_pattern=12, seed=3)
    scores = [
        compute_jaccard(
            baseline.compute_conclusion(reasoner.find_best_fits(pair.observation, "train", "search", 1)[0].tree),
            set(pair.observation.tolist()),
        )
        for pair in islice(Sampler.from_store(random_store, "test", seed=3).iter_pairs("2u"), 12)
    ]
    assert report.patterns["2u"].jaccard == pytest.approx(statistics.mean(scores))
    assert report.patterns["2u"].jaccard_se == pytest.approx(statistics.stdev(scores) / 12**0.5)
    assert report.mean.jaccard == pytest.approx(statistics.mean(row.jaccard for row in report.patterns.values()))
    assert report.mean.jaccard > evaluate_strategy(reasoner, "one-hop", pairs_per_pattern=12, seed=3).mean.jaccard + 0.1
    assert (report.mean.observations, report.paper, report.mean.paper_jaccard) == (13 * 12, None, None)


def test_evaluation_of_a_known_benchmark_includes_its_published_scores(random_store, monkeypatch):
    assert find_benchmark_by_size(40_559, 11) is BENCHMARKS["wn18rr"]
    monkeypatch.setattr("abduce.model.evaluation.protocol.find_benchmark_by_size", lambda *_: BENCHMARKS["wn18rr"])
    baseline, search = (evaluate_strategy(Reasoner(random_store), strategy, 2) for strategy in ("one-hop", "search"))
    assert (baseline.mean.paper_jaccard, baseline.patterns["inp"].paper_smatch) == (0.742, 0.156)
    assert "0.753" in format_evaluation(search) and "consults the train graph" in format_evaluation(search)
