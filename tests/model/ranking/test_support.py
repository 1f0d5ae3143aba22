"""Ranking by support, on partial, noisy and mixed observations."""

import random
from itertools import combinations

import numpy as np
import pytest

import abduce
from abduce import ServiceError
from abduce.graphstore.language.tree import collect_anchors, iter_branch_removals
from abduce.graphstore.render.json_form import from_json
from benchmarks import chance, planted

CFA = ["Benin", "Burkina Faso", "Mali", "Niger", "Senegal", "Togo"]
BALTIC = ["Estonia", "Latvia", "Lithuania"]
THEMES = range(5)


def make_customer_ids(numbers):
    return [f"Customer:{n}" for n in numbers]


def resolve_keys(graph, names):
    with graph.reasoner.store.create_resolver() as resolver:
        return resolver.resolve_observation(names)[0]


@pytest.fixture(scope="module")
def shop():
    """Customer n lives in land n % 10. Those below 60 have a card; products are from those lands too."""
    rng = random.Random(0)
    facts = [(f"Customer:{n}", "country", f"land{n % 10}") for n in range(300)]
    facts += [(f"Customer:{n}", "card", f"tier{rng.randrange(3)}") for n in range(60)]
    facts += [(f"Product:{n}", "country", f"land{n % 10}") for n in range(900)]
    facts += [(f"Product:{n}", "colour", f"colour{n % 45}") for n in range(900)]
    facts += [(f"Customer:{n}", "bought", f"Product:{rng.randrange(900)}") for n in range(290) for _ in range(4)]
    facts += [(f"Customer:{n}", "agent", f"agent{rng.randrange(6)}") for n in range(300)]
    with abduce.ingest(facts) as graph:
        yield graph


@pytest.fixture(scope="module")
def genes():
    """Gene n has the theme n // 40, and ten random terms."""
    rng = random.Random(0)
    facts = [(f"g{n}", "term", f"theme{n // 40}") for n in range(2000)]
    with abduce.ingest(
        facts + [(f"g{n}", "term", f"t{rng.randrange(300)}") for n in range(2000) for _ in range(10)]
    ) as graph:
        yield graph


def test_support_prefers_a_simple_hypothesis_to_an_exact_fit_for_a_noisy_partial_list(request_hypotheses):
    reply = request_hypotheses(*CFA, "Norway", "Paris")
    first = reply.hypotheses[0]
    assert (first.syntax, reply.significant, reply.objective) == (
        '^currency("West African CFA Franc")',
        True,
        "support",
    )
    assert (reply.population.size, reply.population.listed, reply.population.inferred) == (249, 7, True)
    assert [entity.id for entity in reply.population.outside] == ["Paris"] and "249 entities with a" in reply.summary
    assert first.lift == pytest.approx((6 / 8) / (7 / 249)) and first.p_value < 1e-4
    assert (
        request_hypotheses(*CFA, "Norway", objective="fit").hypotheses[0].jaccard
        > request_hypotheses(*CFA, "Norway").hypotheses[0].jaccard
    )
    assert (
        request_hypotheses(*CFA, graph="train").objective == "fit"
        and request_hypotheses(*CFA, graph="train", objective="support").significant
    )
    assert (
        request_hypotheses("Lisbon", "Luanda", "Maputo").hypotheses[0].syntax
        == "capital(^official_language(Portuguese))"
    )


def test_short_list_returns_its_closest_fit_as_not_significant(request_hypotheses):
    reply = request_hypotheses(*BALTIC)
    assert reply.hypotheses[0].syntax == "^borders(Russia) and ^currency(Euro)" and not reply.significant
    assert str(reply).startswith("Nothing stands out among the 249") and "Stands out:" not in str(reply)
    assert request_hypotheses("Tallinn").hypotheses[0].syntax == "capital(Estonia)"
    assert request_hypotheses("Peru", "Chile").hypotheses[0].syntax == "^borders(Bolivia)"


def test_random_lists_are_not_significant_even_from_a_narrower_entity_type(shop):
    """Card holders are a narrower entity type than customers, and have more purchases."""
    replies = [shop.hypotheses(names, top_k=1) for names in chance.iter_random_observations(shop, 200)]
    assert sum(reply.significant for reply in replies) <= 4
    holders = shop.hypotheses(make_customer_ids(random.Random(1).sample(range(60), 40)))
    assert holders.population.text == "among the 300 customers" and not holders.significant
    assert "except that the list is all from the 60 entities with a card." in holders.summary
    with_permutation_test = shop.hypotheses(
        [entity.id for entity in holders.observation], chance=True, chance_trials=19
    )
    assert with_permutation_test.hypotheses[0].chance.p_value > 0.05
    population = shop.reasoner.build_population(resolve_keys(shop, make_customer_ids(range(40))), "all")
    assert set(population.redrawn(np.random.default_rng(0)).listed) < set(
        resolve_keys(shop, make_customer_ids(range(60)))
    )
    assert shop.score("^card(tier0 or tier1)", [entity.id for entity in holders.observation]).p_value > 0.05


def test_count_and_absence_conditions_are_found_in_the_demo_graph(request_hypotheses):
    islands = request_hypotheses(
        "Japan",
        "Australia",
        "Iceland",
        "Madagascar",
        "Malta",
        "Fiji",
        "Jamaica",
        "Philippines",
        "Tonga",
        "Nauru",
        "Barbados",
        "Sri Lanka",
        "Maldives",
        "Comoros",
    )
    assert islands.significant and islands.hypotheses[0].syntax == "^continent() except ^borders()"
    many_neighbors = request_hypotheses(
        "Russia", "China", "Brazil", "Germany", "Austria", "France", "Turkey", "Tanzania", "Serbia"
    )
    assert many_neighbors.hypotheses[0].text == "Anything that borders at least 8 things"


def test_with_negatives_the_best_fit_is_first_and_a_significant_hypothesis_second():
    """The first twelve are red and big. Two others are red, and eight others are big."""
    facts = [(f"e{n}", "colour", "red" if n < 14 else "blue") for n in range(24)]
    facts += [(f"e{n}", "size", "big" if n < 12 or n > 15 else "small") for n in range(24)]
    facts += [(f"e{n}", f"r{other}", f"t{other}") for n in range(24) for other in range(110)]
    with abduce.ingest(facts) as graph:
        reply = graph.hypotheses([f"e{n}" for n in range(12)], negatives=[f"e{n}" for n in range(12, 24)])
    first, second = reply.hypotheses
    assert (first.jaccard, second.syntax) == (1, "^colour(red)") and second.p_value <= 0.05 < first.p_value
    assert not reply.significant and "by a simpler hypothesis, which comes second" in reply.summary


def test_planted_hypotheses_are_recovered(demo_store):
    complete_jaccard, _, noisy_jaccard, significant = planted.measure_recovery(demo_store, per_pattern=6, seed=0)
    assert complete_jaccard > 0.9 and noisy_jaccard > 0.8 and significant > 0.6


def test_hypothesis_includes_the_entity_type_of_an_inferred_population(shop):
    first = shop.hypotheses(make_customer_ids(range(3, 300, 20))).hypotheses[0]
    assert (first.conclusion.size, first.in_population.size) == (30, 30) and "^country(land3)" in first.syntax
    without_purchases = shop.hypotheses(make_customer_ids(range(290, 300))).hypotheses[0]
    assert (without_purchases.syntax, without_purchases.jaccard) == ("^agent() except ^bought()", 1)
    assert without_purchases.text == "Anything that has an agent, except anything that bought something"


def test_table_without_a_unique_column_is_identified_by_exclusion():
    facts = [(f"{table}:{n}", "name", f"{table} {n}") for table in ("Artist", "Track") for n in range(100)]
    facts += [(f"Track:{n}", "artist", f"Artist:{n % 70}") for n in range(100)]
    with abduce.ingest(facts) as graph:
        first = graph.hypotheses(f"Artist:{n}" for n in range(70, 100)).hypotheses[0]
    assert (first.syntax, first.jaccard) == ("^name() except artist() except ^artist()", 1) and first.p_value < 1e-9


def test_path_can_pass_through_rows_that_each_belong_to_one_member():
    facts = [(f"Invoice:{n}", "customer", f"Customer:{n % 60}") for n in range(420)]
    facts += [(f"Line:{n}", "invoice", f"Invoice:{n % 420}") for n in range(1260)]
    facts += [(f"Line:{n}", "price", "dear" if n % 60 < 25 and n < 200 else "cheap") for n in range(1260)]
    with abduce.ingest(facts) as graph:
        assert graph.hypotheses(make_customer_ids(range(25))).hypotheses[0].syntax == "customer(invoice(^price(dear)))"


def test_list_of_mixed_entity_types_is_tested_per_stratum(shop):
    rng = random.Random(0)
    random_customers, same_color_products = (
        make_customer_ids(rng.sample(range(300), 10)),
        [f"Product:{n}" for n in range(7, 450, 45)],
    )
    reply = shop.hypotheses(random_customers + same_color_products)
    assert reply.significant and reply.hypotheses[0].syntax == "^colour(colour7)"
    assert reply.population.size == 1200 and "the 300 customers" in reply.population.text
    single_stratum_p_value = shop.score("^colour(colour7)", same_color_products).p_value
    assert (
        2 * single_stratum_p_value <= reply.hypotheses[0].p_value < 5 * single_stratum_p_value
    )  # corrected for two strata
    assert not shop.hypotheses(random_customers + [f"Product:{n}" for n in rng.sample(range(900), 10)]).significant


def test_small_group_is_found_beside_a_larger_random_group_of_another_type(shop):
    for seed in range(10):
        rng = random.Random(seed)
        products = [f"Product:{n}" for n in rng.sample(range(7, 900, 45), 6)]
        reply = shop.hypotheses(make_customer_ids(rng.sample(range(60), 17)) + products, top_k=10)
        assert reply.significant and "^colour(colour7)" in reply.hypotheses[0].syntax


def test_broad_hypothesis_with_20_percent_recall_is_the_only_significant_one(genes):
    listed = [f"g{n}" for n in [*range(30), *random.Random(0).sample(range(40, 2000), 120)]]
    reply = genes.hypotheses(listed)
    assert reply.hypotheses[0].syntax == "^term(theme0)" and reply.hypotheses[0].recall == 0.2
    assert [hypothesis.p_value <= 0.05 for hypothesis in reply.hypotheses].count(True) == 1


@pytest.mark.parametrize("max_projections", [None, 1, 2])
def test_returned_hypotheses_cover_all_groups_with_bounded_overlap(genes, max_projections):
    listed = [f"g{40 * theme + n}" for theme in THEMES for n in range(30 - 3 * theme)]
    hypotheses = genes.hypotheses(listed, controls={"max_projections": max_projections}).hypotheses
    conclusions = [
        {entity.id for entity in genes.conclusions(hypothesis.hypothesis).entities} for hypothesis in hypotheses
    ]
    assert set().union(*conclusions) == {f"g{n}" for n in range(200)}
    assert all(len(a & b) / len(a | b) <= 0.6 for a, b in combinations(conclusions, 2))
    assert all(
        hypothesis.p_value <= 0.05 and hypothesis.syntax.count("(") <= (max_projections or 5)
        for hypothesis in hypotheses
    )


def test_mislabeled_negative_is_tolerated_but_a_counterexample_is_excluded(shop):
    members, others = make_customer_ids(range(3, 200, 10)), make_customer_ids([*range(0, 200, 5), 203])
    reply = shop.hypotheses(members, negatives=others)
    assert (reply.hypotheses[0].syntax, reply.significant) == ("^country(land3)", True)
    assert (reply.population.size, reply.population.inferred, reply.population.outside) == (61, False, [])
    assert reply.hypotheses[0].lift == pytest.approx((20 / 21) / (20 / 61))
    for hypothesis in shop.hypotheses(members, counterexamples=["Customer:203"]).hypotheses:
        assert "Customer:203" not in {
            entity.id for entity in shop.conclusions(hypothesis.hypothesis, limit=None).entities
        }


def test_population_accepts_a_list_or_a_hypothesis_and_score_matches_search(shop):
    listed, population_syntax = make_customer_ids([*range(3, 150, 10), 4]), "^country(land3) and ^agent()"
    assert shop.hypotheses(listed).significant
    for population in (
        population_syntax,
        shop.score(population_syntax, listed).hypothesis,
        make_customer_ids(range(3, 300, 10)),
    ):
        reply = shop.hypotheses(listed, population=population)
        assert (reply.population.size, [entity.id for entity in reply.population.outside]) == (31, ["Customer:4"])
        assert not reply.significant and not reply.population.inferred
    for fields in (
        {},
        {"population": make_customer_ids(range(200))},
        {"negatives": make_customer_ids(range(5, 300, 5))},
    ):
        for hypothesis in shop.hypotheses(listed, **fields).hypotheses:
            scored = shop.score(hypothesis.syntax, listed, **fields)
            assert (scored.p_value, scored.lift) == pytest.approx((hypothesis.p_value, hypothesis.lift))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"negatives": ["Customer:1"]}, "both observed and a negative"),
        ({"negatives": ["Customer:2"], "population": ["Customer:3"]}, "`population` or `negatives`"),
        ({"population": []}, "population: .*at least 1"),
        ({"population": ["nobody"]}, "Unknown entity 'nobody'"),
        ({"population": [None]}, r"population\.0: "),
        ({"population": "country("}, "population: at character 9"),
        ({"objective": "best"}, "objective"),
    ],
)
def test_invalid_population_is_rejected_with_a_specific_message(shop, fields, message):
    with pytest.raises(ServiceError, match=message):
        shop.hypotheses(["Customer:1"], **fields)


@pytest.mark.parametrize("objective", ["support", "fit"])
@pytest.mark.parametrize("required", ["Asia", "Europe", "Peru", "Euro"])
def test_required_entity_is_never_only_in_a_redundant_branch(request_hypotheses, demo_store, objective, required):
    hypotheses = request_hypotheses(
        *BALTIC, objective=objective, controls={"require_entities": [required]}, top_k=10
    ).hypotheses
    assert hypotheses or required == "Peru"
    with demo_store.create_resolver() as resolver:
        key, trees = (
            resolver.resolve_entity(required),
            [from_json(hypothesis.hypothesis.model_dump(), resolver) for hypothesis in hypotheses],
        )
    for tree in trees:
        shorter_trees = [shorter for shorter in iter_branch_removals(tree) if key not in collect_anchors(shorter)]
        conclusion, *other_conclusions = (
            conclusion_keys.tolist() for conclusion_keys in demo_store.conclude([tree, *shorter_trees], "all")
        )
        assert key in collect_anchors(tree) and conclusion not in other_conclusions


def test_controls_are_enforced_under_support(shop):
    listed = make_customer_ids(range(3, 300, 20))
    for hypothesis in shop.hypotheses(
        listed, controls={"forbid_relations": ["agent"], "forbid_entities": ["land3"]}
    ).hypotheses:
        assert "agent" not in hypothesis.syntax and "land3" not in hypothesis.syntax
    assert {
        hypothesis.pattern for hypothesis in shop.hypotheses(listed, controls={"patterns": ["1p", "2u"]}).hypotheses
    } <= {
        "1p",
        "2u",
    }
    assert {hypothesis.pattern for hypothesis in shop.hypotheses(listed, strategy="one-hop").hypotheses} == {"1p"}
