"""Recovery of planted ranges, aggregates and hierarchies under the `support` objective."""

import random

import numpy as np
import pandas as pd
import pytest

import abduce
from abduce.graphstore.names.terms import OWL, RDFS


@pytest.fixture(scope="module")
def shop():
    rng = np.random.default_rng(0)

    def make_table(size, **columns):
        return pd.DataFrame({"id": range(size), **{name: sample(size) for name, sample in columns.items()}})

    def make_sampler(*values):
        return lambda size: rng.choice(values[0] if len(values) == 1 else values, size)

    days = pd.date_range("2020-01-01", "2024-12-31").to_numpy()
    tables = {
        "customers": make_table(
            300, age=make_sampler([*range(18, 80), *[np.nan] * 15]), land=make_sampler("Peru", "Chad", "Laos")
        ),
        "orders": make_table(
            900, customer_id=make_sampler(300), day=make_sampler(days), total=make_sampler(np.arange(100, 3000) / 100)
        ),
        "lines": make_table(1500, order_id=make_sampler(900), song_id=make_sampler(400), quantity=make_sampler(1, 2)),
        "songs": make_table(
            400, genre=make_sampler("rock", "rock", "pop", "jazz", "folk", "soul"), seconds=make_sampler(700)
        ),
    }
    with abduce.ingest(tables) as graph:
        yield graph


def get_conclusion_ids(graph, hypothesis):
    return [entity.id for entity in graph.conclusions(hypothesis, limit=None).entities]


PURCHASE_TEMPLATE = "orders.customer_id(lines.order_id(^lines.song_id({})))"


@pytest.mark.parametrize(
    ("planted", "text"),
    [
        ("customers.age > 45", "Any customer whose age is over 45"),
        ("customers.age < 30", "Any customer whose age is under 30"),
        ("orders.day = 2022", "Any order whose day is in 2022"),
        ("^land(Peru) and age > 60", "Any customer whose land is Peru and whose age is over 60"),
        ("^row_of(customers) except orders.customer_id()", "Any customer that has no order"),
        ("^row_of(customers) except ^age()", "Any customer that has no age"),
        ("count(orders.customer_id()) > 4", "Any customer that has at least 5 orders"),
        ("^row_of(customers) and count(orders.customer_id()) < 3", "Any customer that has at most 2 orders"),
        ("sum(total, orders.customer_id()) > 70", "Any customer whose summed total across its orders is over 70"),
        ("max(day, orders.customer_id()) < 2023", "Any customer whose latest day across its orders is before 2023"),
        ("orders.customer_id(day = 2021)", "Any customer that has an order whose day is in 2021"),
        (
            PURCHASE_TEMPLATE.format("^genre(jazz)"),
            "Any customer that has an order that has a line whose song is one whose genre is jazz",
        ),
        (
            PURCHASE_TEMPLATE.format("^genre(rock) and seconds > 600"),
            "(whose genre is rock and whose seconds is over 600)",
        ),
        ("count(lines.order_id(), ^lines.song_id(^genre(rock))) > 1", "there are at least 2 songs of its lines"),
        ("(^land(Peru) or ^land(Chad)) and age < 50 and count(orders.customer_id()) > 2", "whose age is under 50"),
    ],
)
def test_planted_hypothesis_is_recovered_with_its_english_text(shop, planted, text):
    reply = shop.hypotheses(get_conclusion_ids(shop, planted))
    assert reply.significant and reply.hypotheses[0].jaccard == 1 and text in reply.hypotheses[0].text


def test_range_bound_is_round_for_a_partial_list(shop):
    listed = get_conclusion_ids(shop, "seconds > 600")[::2]
    assert shop.hypotheses(listed).hypotheses[0].syntax == "songs.seconds > 600"


def test_presence_of_a_value_does_not_make_a_range_significant(shop):
    for hypothesis in shop.hypotheses(get_conclusion_ids(shop, "^age()")[::2]).hypotheses:
        assert hypothesis.p_value > 0.05 or "range" not in hypothesis.hypothesis.model_dump_json()


def test_random_rows_are_rarely_significant(shop):
    rng, tables = (
        random.Random(0),
        [get_conclusion_ids(shop, f"^row_of({name})") for name in ("customers", "orders", "songs")],
    )
    assert (
        sum(
            shop.hypotheses(rng.sample(rng.choice(tables), rng.randint(2, 100)), top_k=1).significant for _ in range(40)
        )
        <= 1
    )


def test_controls_are_enforced_for_ranges_and_aggregates(shop):
    listed = get_conclusion_ids(shop, "sum(total, orders.customer_id()) > 70")
    for hypothesis in shop.hypotheses(listed, controls={"forbid_relations": ["total"]}).hypotheses:
        assert "total" not in hypothesis.syntax
    for hypothesis in shop.hypotheses(listed, controls={"max_projections": 1}).hypotheses:
        assert hypothesis.syntax.count("orders.") + hypothesis.syntax.count("customers.") == 1
    assert shop.hypotheses(listed, controls={"require_relations": ["total"]}).hypotheses[0].jaccard == 1
    for hypothesis in shop.hypotheses(listed[1:], counterexamples=listed[:1]).hypotheses:
        assert listed[0] not in get_conclusion_ids(shop, hypothesis.hypothesis)
    assert all(
        hypothesis.pattern or "sum" not in hypothesis.syntax
        for hypothesis in shop.hypotheses(listed, objective="fit").hypotheses
    )


def test_union_is_found_when_neither_branch_improves_the_score_alone():
    rng = random.Random(0)
    facts = [(f"p{n}", "sex", "FM"[n % 2]) for n in range(300)]
    facts += [
        (f"p{n}", relation, f"p{rng.randrange(300)}")
        for relation in ("child", "sibling", "spouse")
        for n in rng.sample(range(300), 190)
    ]
    with abduce.ingest(facts) as graph:
        aunts = get_conclusion_ids(graph, "^sex(F) and (^sibling(^child()) or ^spouse(^sibling(^child())))")
        reply = graph.hypotheses(aunts, negatives={f"p{n}" for n in range(300)} - set(aunts))
        assert reply.hypotheses[0].jaccard == 1


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    """Three levels of three classes under Animal, a cycle, and OWL declarations for them all."""
    lines = [
        f"@prefix : <http://x/> . @prefix owl: <{OWL}> . @prefix rdfs: <{RDFS}> .",
        ":C rdfs:subClassOf :Animal, owl:Thing .",
    ]
    lines.append(":Animal rdfs:subClassOf :C . :C0 rdfs:subClassOf [ a owl:Restriction ; owl:onProperty :eats ] .")
    for n in range(270):
        leaf = f"C{n % 3}{n // 3 % 3}{n // 9 % 3}"
        lines += [f":{leaf[:end]} a owl:Class ; rdfs:subClassOf :{leaf[: end - 1]} ." for end in (2, 3, 4)]
        lines.append(f":a{n} a :{leaf}{', owl:NamedIndividual' * (n < 40)} .")
        lines.append(f":keeper{n // 2} :feeds :a{n} . :zoo{n % 135} :employs :keeper{n % 135} .")
    (path := tmp_path_factory.mktemp("zoo") / "zoo.ttl").write_text("\n".join(lines))
    with abduce.ingest(path) as graph:
        yield graph


@pytest.mark.parametrize("planted", ["^type({})", "^feeds(^type({}))", "^employs(^feeds(^type({})))"])
@pytest.mark.parametrize("level", ["below(C0, subClassOf)", "below(C12, subClassOf)"])
def test_planted_hierarchy_level_is_recovered(zoo, planted, level):
    listed = get_conclusion_ids(zoo, planted.format(level))
    reply = zoo.hypotheses(random.Random(0).sample(listed, len(listed) * 3 // 4))
    assert reply.significant and reply.hypotheses[0].syntax == planted.format(level)


def test_classes_are_explained_by_their_common_ancestor(zoo):
    assert zoo.hypotheses(get_conclusion_ids(zoo, "below(C2, subClassOf)")).hypotheses[0].text == "Any kind of C2"


@pytest.mark.parametrize("objective", ["support", "fit"])
def test_owl_vocabulary_and_blank_nodes_never_appear_in_hypotheses(zoo, objective):
    for listed in ([f"a{n}" for n in range(40)], get_conclusion_ids(zoo, "^type(Class)"), ["C0"]):
        reply = zoo.hypotheses(listed, objective=objective, top_k=20)
        assert not any(
            word in hypothesis.hypothesis.model_dump_json() for hypothesis in reply.hypotheses for word in (OWL, "_:")
        )
        assert "NamedIndividual" not in reply.population.text
