"""Evidence and the permutation test."""

import random

import numpy as np
import pytest

from abduce import ScoreRequest
from abduce.graphstore.engine.index import Index
from abduce.graphstore.language.tree import Not, walk_tree
from abduce.local.graph import LocalGraph
from abduce.model.explain.evidence import ProofBuilder
from abduce.model.reasoner import Reasoner
from benchmarks.baseline import SetBaseline
from tests.support import generate_random_tree


@pytest.mark.parametrize("graph", ["train", "all"])
def test_proof_facts_are_stored_and_sufficient_and_failed_branches_are_false(random_store, graph):
    rng, baseline, index = random.Random(0), SetBaseline(random_store, graph), random_store.get_index(graph)
    stored_facts, proof_count = set(map(tuple, index.to_triples().tolist())), 0
    for _ in range(150):
        tree = generate_random_tree(rng, range(40), 5, depth=3)
        concluded = baseline.compute_conclusion(tree)
        for entity in [*sorted(concluded)[:2], rng.randrange(300)]:
            proof = ProofBuilder(index).build_proof(tree, entity)
            assert proof.holds == (entity in concluded) == (not proof.failed_branches)
            failures = proof.failed_branches + proof.negated_branches
            assert {*proof.facts, *(fact for failure in failures for fact in failure.existing_facts)} <= stored_facts
            assert all(failure.entity not in baseline.compute_conclusion(failure.branch) for failure in failures)
            if proof.holds and proof.facts and not any(isinstance(node, Not) for node in walk_tree(tree)):
                proof_index = Index.from_triples(np.array(proof.facts, dtype=np.int32), index.entity_count)
                assert entity in proof_index.conclude(tree)
                proof_count += 1
    assert proof_count > 30


def test_evidence_lists_the_supporting_facts_and_the_failed_branch(demo_store):
    hypothesis = "^borders(Russia) and ^currency(Euro) except ^borders(Sweden)"
    request = ScoreRequest(hypothesis=hypothesis, observation=["Estonia", "Finland", "Poland"], evidence=True)
    estonia, finland, poland = LocalGraph(Reasoner(demo_store)).handle_request(request).evidence
    assert [fact.text for fact in estonia.facts] == ["Estonia — borders → Russia", "Estonia — currency → Euro"]
    assert [branch.syntax for branch in estonia.absent] == ["^borders(Sweden)"]
    assert [branch.text for branch in finland.failed] == ["Finland is ruled out, as something that borders Sweden"]
    assert [fact.tail.id for fact in finland.facts] == ["Sweden"]
    [branch] = poland.failed
    assert (branch.syntax, [fact.tail.id for fact in branch.instead]) == ("^currency(Euro)", ["Polish Zloty"])


def test_evidence_request_over_the_size_limit_is_rejected_by_validation(request_hypotheses):
    with pytest.raises(ValueError, match="at most 20,000"):
        request_hypotheses(*map(str, range(201)), top_k=100, evidence=True)


def test_permutation_test_is_significant_for_a_real_group_but_not_for_a_random_pair(request_hypotheses):
    real_group, *lower_ranked = request_hypotheses(
        "Benin", "Mali", "Niger", "Senegal", "Togo", "Burkina Faso", chance=True
    ).hypotheses
    [random_pair] = request_hypotheses(
        "Peru", "Mongolia", objective="fit", chance=True, chance_trials=39, top_k=1
    ).hypotheses
    assert (real_group.chance.trials, real_group.chance.as_good, real_group.chance.p_value) == (99, 0, 0.01)
    assert lower_ranked and not any(hypothesis.chance for hypothesis in lower_ranked)
    assert random_pair.jaccard >= 0.5 and random_pair.chance.p_value == (random_pair.chance.as_good + 1) / 40 > 0.2
    assert "chance" not in request_hypotheses("Peru").hypotheses[0].model_dump()


def test_permutation_test_samples_from_the_requested_population(request_hypotheses):
    """Any five of the CFA's eight countries share a currency."""
    countries = ("Benin", "Mali", "Niger", "Senegal", "Togo")
    inferred_p_value, restricted_p_value = (
        request_hypotheses(*countries, chance=True, chance_trials=19, population=population)
        .hypotheses[0]
        .chance.p_value
        for population in (None, '^currency("West African CFA Franc")')
    )
    assert inferred_p_value == 0.05 < restricted_p_value


@pytest.mark.parametrize("objective", ["support", "fit"])
def test_permutation_p_values_of_random_observations_are_approximately_uniform(random_store, objective):
    rng, graph = random.Random(0), LocalGraph(Reasoner(random_store))
    fields = {"objective": objective, "strategy": "search", "top_k": 1, "chance": True, "chance_trials": 19}
    observations = (rng.sample(random_store.graph_data.entity_ids, 12) for _ in range(60 if objective == "fit" else 20))
    p_values = np.array([graph.hypotheses(names, **fields).hypotheses[0].chance.p_value for names in observations])
    assert np.mean(p_values <= 0.05) <= 0.15 and 0.25 <= np.mean(p_values <= 0.5) <= 0.7
