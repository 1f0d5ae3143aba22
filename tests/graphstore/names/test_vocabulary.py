"""Name matching, search and resolution."""

import pytest

from abduce.errors import UnresolvedNamesError
from abduce.graphstore.names.resolver import Resolver
from abduce.graphstore.names.vocabulary import Names, Vocabulary

LABELS = {
    "Q1": "New York",
    "Q2": "Paris",
    "Q3": "Paris",
    "Q4": "Q1",
    "Q5": "Turkey",
    "Q6": "turkey",
    "Q7": "São Paulo",
    "Q8": "York",
    "Q9": "Yorkshire",
    "Los_Angeles": "Los_Angeles",
}
NAMES = Names("entity", list(LABELS), list(LABELS.values()))
VOCABULARY = Vocabulary(NAMES, Names("relation", ["P1"], ["place of birth"]), 1)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Q1", ["Q1"]),
        (" Q2 ", ["Q2"]),
        ("q2", ["Q2"]),
        ("q1", ["Q4"]),
        ("new_york", ["Q1"]),
        ("  NEW   YORK", ["Q1"]),
        ("newyork", ["Q1"]),
        ("los angeles", ["Los_Angeles"]),
        ("Sa\u0303o Paulo", ["Q7"]),
        ("turkey", ["Q6"]),
        ("TURKEY", ["Q5", "Q6"]),
        ("Paris", ["Q2", "Q3"]),
        ("Lyon", []),
        ("_", []),
    ],
)
def test_ids_take_precedence_over_normalized_labels(name, expected):
    assert [NAMES.ids[key] for key in NAMES.find_matching_keys(name)] == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [("york", ["York", "Yorkshire", "New York"]), ("sao", ["São Paulo"]), ("Yorkshre", ["Yorkshire"]), ("zzz", [])],
)
def test_search_puts_the_best_match_first(query, expected):
    assert [NAMES.labels[key] for key in NAMES.search(query, 5)] == expected


@pytest.mark.parametrize(
    ("labels", "name", "expected"),
    [
        (["Bogotá", "Medellín"], "medellin", ["Medellín"]),
        (["Bogota"], "Bogotá", ["Bogota"]),
        (["Łódź", "Tromsø", "İzmir"], "lodz", ["Łódź"]),
        (["Łódź", "Tromsø", "İzmir"], "izmir", ["İzmir"]),
        (["Côte d’Ivoire"], "Cote d'Ivoire", ["Côte d’Ivoire"]),
        (["Guinea-Bissau", "St. Lucia"], "st lucia", ["St. Lucia"]),
        (["Córdoba", "Cordoba"], "cordoba", ["Cordoba"]),
        (["Córdoba", "Cordoba"], "CÓRDOBA", ["Córdoba"]),
        (["pêche", "péché"], "peche", ["pêche", "péché"]),
        (["C++", "IL-2", "1.5", "がき", "край"], "C", []),
        (["C++", "IL-2", "1.5", "がき", "край"], "15", []),
        (["C++", "IL-2", "1.5", "がき", "край"], "かき", []),
    ],
)
def test_accents_are_ignored_unless_they_distinguish_names(labels, name, expected):
    names = Names("entity", [f"e{n}" for n in range(len(labels))], labels)
    assert [names.labels[key] for key in names.find_matching_keys(name)] == expected


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("Rusia", "Russia"),
        ("USA", "United States"),
        ("UK", "United Kingdom"),
        ("Frnace", "France"),
        ("chin", "China"),
        ("ger", "Germany"),
    ],
)
def test_most_likely_name_is_suggested_first(demo_store, query, expected):
    names = demo_store.vocabulary.entities
    assert names.labels[names.search(query, 5)[0]] == expected


def test_all_unresolved_names_are_reported_in_one_error():
    with pytest.raises(UnresolvedNamesError) as caught, Resolver(VOCABULARY) as resolver:
        resolver.resolve_observation(["Q1", "Paris", "Sao Paolo", "Paris"])
        resolver.resolve_relation("birth")
    assert [
        (unresolved.name, unresolved.kind, unresolved.reason, [suggestion.id for suggestion in unresolved.suggestions])
        for unresolved in caught.value.names
    ] == [
        ("Paris", "entity", "ambiguous", ["Q2", "Q3"]),
        ("Sao Paolo", "entity", "unknown", ["Q7"]),
        ("birth", "relation", "unknown", ["P1"]),
    ]
