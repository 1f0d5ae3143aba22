"""Histograms of the values that a hypothesis's ranges test."""

import pytest

import abduce

FACTS = [(f"p{n}", "age", str(n)) for n in range(20, 80)] + [
    (f"p{n}", "born", f"{2020 - n}-03-04") for n in range(20, 80)
]
FACTS += [(f"p{n}", "knows", f"p{20 + other}") for n in range(20, 80) for other in range(n % 4)]


@pytest.fixture(scope="module")
def graph():
    with abduce.ingest(FACTS) as ingested_graph:
        yield ingested_graph


@pytest.mark.parametrize(
    "text", ["age > 45", "age >= 45", "age <= 30", "age < 30", "born < 1970", "count(^knows()) >= 2"]
)
def test_bound_separates_the_bins_of_concluded_entities_from_the_others(graph, text):
    listed = [entity.id for entity in graph.conclusions(text).entities]
    [distribution] = graph.score(
        text, listed, population=[f"p{n}" for n in range(20, 80)], distributions=True
    ).distributions
    assert (
        sum(histogram_bin.listed for histogram_bin in distribution.bins),
        sum(histogram_bin.others for histogram_bin in distribution.bins),
    ) == (
        len(listed),
        60 - len(listed),
    )
    bound_index = round(distribution.bounds[0].position * len(distribution.bins))
    outside, inside = (distribution.bins[:bound_index], distribution.bins[bound_index:])[:: 1 if ">" in text else -1]
    assert not any(histogram_bin.listed for histogram_bin in outside) and not any(
        histogram_bin.others for histogram_bin in inside
    )


def test_each_range_has_one_distribution_and_a_hypothesis_without_ranges_has_none(graph):
    distributions = graph.score("age > 30 < 50 and not ^knows(born >= 1999)", ["p40"], distributions=True).distributions
    assert (distributions[0].text, [bound.value for bound in distributions[0].bounds]) == ("age", [30, 50]) and len(
        distributions
    ) == 2
    assert graph.score("^knows(p20)", ["p21"], distributions=True).distributions == []
