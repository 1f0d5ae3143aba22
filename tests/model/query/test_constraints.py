"""Counterexamples and controls."""

import json
import random
import statistics
from itertools import islice
from pathlib import Path
from typing import get_args

import pytest

from abduce.errors import TimeLimitError, UnresolvedNamesError, UserError
from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.engine.deadline import enforce_time_limit
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.graphstore.language.tree import (
    And,
    Entity,
    Or,
    Project,
    collect_anchors,
    count_projections,
    make_projection,
    walk_tree,
)
from abduce.graphstore.store.directory import GraphStore
from abduce.model.evaluation.protocol import evaluate_strategy
from abduce.model.query.constraints import Constraints
from abduce.model.reasoner import Reasoner
from abduce.model.sampling.sampler import Sampler
from abduce.schema.requests import Pattern
from benchmarks.baseline import SetBaseline
from tests.support import build_store

BALTIC = ("Estonia", "Latvia", "Lithuania")


def collect_projected_relations(tree):
    return {node.relation for node in walk_tree(tree) if isinstance(node, Project)}


def sample_pairs(store, pairs_per_pattern):
    sampler = Sampler.from_store(store, "test", seed=2)
    return [pair for pattern in PATTERNS for pair in islice(sampler.iter_pairs(pattern), pairs_per_pattern)]


def sample_satisfiable_constraints(pair, store, rng):
    """Return a random combination of constraints that the reference of `pair` satisfies."""
    tree, unobserved = pair.reference, set(range(store.manifest.entity_count)) - set(pair.observation.tolist())
    index = store.get_index("all")
    neighbors = index.conclude(index.get_atom_tree(index.find_atoms_concluding(pair.observation)[0][0]))
    options = {
        "counterexamples": to_keys(sorted(unobserved & set(neighbors.tolist()))[:2]),
        "patterns": frozenset([pair.pattern]),
        "require_entities": frozenset([rng.choice(sorted(collect_anchors(tree)))]),
        "require_relations": frozenset([rng.choice(sorted(collect_projected_relations(tree)))]),
        "forbid_entities": frozenset(rng.sample(sorted(unobserved), 20)) - collect_anchors(tree),
        "forbid_relations": frozenset([0, 1]) - collect_projected_relations(tree),
        "max_projections": rng.randint(count_projections(tree), 4),
    }
    return Constraints(**dict(rng.sample(sorted(options.items()), rng.randint(1, 4))))


def assert_satisfies(tree, constraints, baseline):
    assert baseline.compute_conclusion(tree).isdisjoint(constraints.counterexamples.tolist())
    assert not constraints.patterns or find_pattern(tree) in constraints.patterns
    assert constraints.require_entities <= collect_anchors(tree) and constraints.forbid_entities.isdisjoint(
        collect_anchors(tree)
    )
    assert constraints.require_relations <= collect_projected_relations(
        tree
    ) and constraints.forbid_relations.isdisjoint(collect_projected_relations(tree))
    assert count_projections(tree) <= constraints.max_projections


def test_search_satisfies_random_constraint_combinations_with_high_jaccard(random_store):
    reasoner, baseline, rng, jaccards = Reasoner(random_store), SetBaseline(random_store, "all"), random.Random(0), []
    for pair in sample_pairs(random_store, 15):
        constraints, observed = sample_satisfiable_constraints(pair, random_store, rng), set(pair.observation.tolist())
        candidates = reasoner.find_best_fits(pair.observation, "all", "search", 5, constraints)
        for candidate in candidates + reasoner.find_best_fits(pair.observation, "all", "one-hop", 5, constraints):
            assert_satisfies(candidate.tree, constraints, baseline)
        concluded = baseline.compute_conclusion(candidates[0].tree) if candidates else set()
        jaccards.append(len(concluded & observed) / len(concluded | observed))
    assert statistics.mean(jaccards) > 0.95


@pytest.mark.parametrize(("strategy", "min_success_rate"), [("model", 0.8), ("model-raw", 0.6)])
def test_constrained_decoding_finds_valid_hypotheses_for_most_observations(
    demo_client, environment, strategy, min_success_rate
):
    [directory] = Path(environment["XDG_CACHE_HOME"], "abduce").glob("demo-*")
    with GraphStore(directory) as store:
        reasoner, baseline, rng, results = Reasoner(store), SetBaseline(store, "all"), random.Random(0), []
        for pair in sample_pairs(store, 2):
            constraints = sample_satisfiable_constraints(pair, store, rng)
            results.append(reasoner.find_best_fits(pair.observation, "all", strategy, 5, constraints))
            for candidate in results[-1]:
                assert_satisfies(candidate.tree, constraints, baseline)
    assert statistics.mean(map(bool, results)) >= min_success_rate


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_can_be_requested_for_a_single_projection_observation(request_hypotheses, pattern):
    hypotheses = request_hypotheses("Spain", "Andorra", "Belgium", controls={"patterns": [pattern]}).hypotheses
    assert hypotheses and {hypothesis.pattern for hypothesis in hypotheses} == {pattern}
    [first] = request_hypotheses("Tallinn", controls={"patterns": [pattern]}, top_k=1).hypotheses
    assert (first.pattern, first.recall) == (pattern, 1)


def test_counterexample_selects_the_branch_that_excludes_it(tmp_path):
    """The counterexample is one of so many false positives that a sample of them would miss it."""
    facts = [(f"p{n}", "is", "actor") for n in range(500)] + [(f"p{n}", "lives in", "Oslo") for n in (499, 600)]
    with build_store(tmp_path, facts) as store:

        def get_key(name):
            return store.vocabulary.entities.find_matching_keys(name)[0]

        observation = to_keys(get_key(f"p{n}") for n in range(5))
        constraints = Constraints(counterexamples=to_keys([get_key("p499")]))
        [candidate] = Reasoner(store).find_best_fits(observation, "all", "search", 5, constraints)
        assert (find_pattern(candidate.tree), collect_anchors(candidate.tree)) == (
            "2in",
            {get_key("actor"), get_key("Oslo")},
        )


@pytest.mark.parametrize("shape", ["five traits", "two groups", "four projections"])
def test_max_projections_of_five_finds_exact_hypotheses_that_the_default_cannot(tmp_path, shape):
    facts = [(f"p{n}", f"has{bit}", f"t{bit}") for n in range(256) for bit in range(5) if n >> bit & 1]
    facts += [(f"n{n}", f"child{n.bit_length()}", f"n{2 * n + side}") for n in range(1, 64) for side in (0, 1)]
    with build_store(tmp_path, facts) as store, store.create_resolver() as resolver:
        traits = [
            Project(resolver.resolve_relation(f"has{bit}"), True, Entity(resolver.resolve_entity(f"t{bit}")))
            for bit in range(5)
        ]
        descendants = Entity(resolver.resolve_entity("n2"))
        for level in range(2, 6):
            descendants = make_projection(make_edge_type(resolver.resolve_relation(f"child{level}")), descendants)
        tree = {
            "five traits": And(tuple(traits)),
            "two groups": Or((And(tuple(traits[:2])), And(tuple(traits[2:4])))),
            "four projections": descendants,
        }[shape]
        [observation], reasoner = store.conclude([tree], "all"), Reasoner(store)
        [short] = reasoner.find_best_fits(observation, "all", "search", 1)
        [long] = reasoner.find_best_fits(observation, "all", "search", 1, Constraints(max_projections=5))
        assert (
            count_projections(short.tree) <= 3
            and store.conclude([short.tree], "all")[0].tolist() != observation.tolist()
        )
        assert store.conclude([long.tree], "all")[0].tolist() == observation.tolist()


@pytest.mark.parametrize(
    ("controls", "reason"),
    [
        ({"require_entities": ["Euro"], "forbid_entities": ["euro"]}, "'Euro' is both required and forbidden"),
        ({"patterns": ["3i"], "max_projections": 2}, "3i has more projections than max_projections"),
        ({"patterns": ["2p"], "require_entities": ["Euro", "Russia"]}, "no room for the required entities (2)"),
        ({"require_entities": ["Euro", "Asia", "Peru", "Chad", "Mali", "Oslo"]}, "no room"),
        ({"require_entities": ["Euro"], "forbid_relations": ["currency"]}, "no facts but those of forbidden relations"),
        ({"require_entities": ["Peru"], "max_projections": 1}, "uses all that is required, within max_projections 1"),
    ],
)
def test_unsatisfiable_constraints_return_no_hypotheses_and_a_reason(request_hypotheses, controls, reason):
    reply = request_hypotheses(*BALTIC, controls=controls)
    assert reply.hypotheses == [] and reason in reply.reason
    assert request_hypotheses(*BALTIC).reason is None


def test_conflicting_and_unknown_names_in_constraints_are_reported(request_hypotheses):
    with pytest.raises(UserError, match="both observed and a counter-example: 'Latvia'"):
        request_hypotheses(*BALTIC, counterexamples=["latvia"])
    with pytest.raises(UnresolvedNamesError, match=r"'Finlnd'.*'curency'"):
        request_hypotheses(*BALTIC, counterexamples=["Finlnd"], controls={"forbid_relations": ["curency"]})
    reply = request_hypotheses(*BALTIC, counterexamples=["Finlnd", "Poland"], on_unknown="drop")
    assert (reply.unknown, [entity.id for entity in reply.counterexamples]) == (["Finlnd"], ["Poland"])


def test_public_pattern_type_lists_the_internal_patterns():
    assert list(get_args(Pattern)) == list(PATTERNS)


def test_constraining_the_pattern_increases_smatch(random_store):
    unconstrained, constrained = (
        evaluate_strategy(Reasoner(random_store), "search", 5, constrain_pattern=constrain_pattern)
        for constrain_pattern in (False, True)
    )
    assert constrained.mean.smatch > unconstrained.mean.smatch + 0.05 and constrained.mean.jaccard > 0.7


def test_search_near_the_deadline_is_truncated_and_permutation_test_times_out(request_hypotheses, monkeypatch):
    assert not request_hypotheses(*BALTIC).cut_short
    monkeypatch.setattr("abduce.graphstore.engine.deadline._RESERVED_TIME_FRACTION", 1)
    with enforce_time_limit(60, ""):
        reply = request_hypotheses(*BALTIC)
        assert reply.cut_short and {hypothesis.pattern for hypothesis in reply.hypotheses} <= {"1p", "2p"}
        with pytest.raises(TimeLimitError, match="fewer chance_trials"):
            request_hypotheses(*BALTIC, chance=True)


def test_explain_command_accepts_constraints_evidence_and_a_hypothesis(run_abduce):
    options = ["--not", "Switzerland", "--pattern", "2in", "--require-relation", "borders", "--objective", "fit"]
    output = run_abduce(
        "explain", "Austria", "France", "Slovenia", *options, "--evidence", "--chance-trials", 19
    ).stdout
    assert "But not:  Switzerland" in output and "^borders(Italy) except" in output
    assert "Austria — borders → Italy" in output and "of 19 random lists" in output
    scored = json.loads(run_abduce("explain", "Spain", "--hypothesis", "borders(Portugal)", "--json").stdout)
    assert scored["jaccard"] == 1
    assert "at character 17" in run_abduce("explain", "Spain", "--hypothesis", "borders(Portugal", fails=True).stderr
