"""Trees as JSON, English and logic."""

import random

import pytest

from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.graphstore.language.tree import And, Entity, Not, Or, Project, canonicalize
from abduce.graphstore.names.resolver import Resolver
from abduce.graphstore.names.vocabulary import Names, Vocabulary
from abduce.graphstore.render.english import to_english
from abduce.graphstore.render.json_form import from_json, to_json
from abduce.graphstore.render.logic import to_logic
from tests.support import generate_random_tree, make_and, make_entity, make_not, make_or, make_projection


def build_vocabulary(entities, relations):
    return Vocabulary(Names("entity", entities, entities), Names("relation", relations, relations), len(relations))


GEOGRAPHY = build_vocabulary(["Russia", "Sweden", "Euro", "New York", "x"], ["borders", "currency", "located_in"])
BORDERS_RUSSIA = make_projection("borders", "Russia", inverse=True)
BORDERS_SWEDEN = make_projection("borders", "Sweden", inverse=True)
USES_EURO = make_projection("currency", "Euro", inverse=True)


def resolve_tree(node):
    with Resolver(GEOGRAPHY) as resolver:
        return from_json(node, resolver)


def scramble_tree(tree, rng):
    """Return a tree of the same pattern with random keys, and siblings in a random order and grouping."""
    match tree:
        case Entity():
            return Entity(rng.randrange(99))
        case Project(of=of):
            return Project(rng.randrange(9), rng.random() < 0.5, scramble_tree(of, rng))
        case Not(of):
            return Not(scramble_tree(of, rng))
    branches = [scramble_tree(branch, rng) for branch in canonicalize(tree).of]
    rng.shuffle(branches)
    if len(branches) == 3 and rng.random() < 0.5:
        branches = [branches[0], And(tuple(branches[1:]))]
    return type(tree)(tuple(branches))


@pytest.mark.parametrize("name", PATTERNS)
def test_pattern_is_recognized_in_any_order_and_grouping(name):
    rng = random.Random(name)
    assert {find_pattern(scramble_tree(PATTERNS[name], rng)) for _ in range(50)} == {name}


def test_other_trees_have_no_pattern():
    hop = PATTERNS["1p"]
    others = [Entity(0), Not(hop), Or((hop, hop, hop)), And((Not(hop), Not(hop))), Project(0, False, PATTERNS["2p"])]
    assert len(PATTERNS) == 13
    assert [find_pattern(tree) for tree in others] == [None] * len(others)


def test_random_trees_round_trip_json_and_render_balanced_parentheses():
    rng = random.Random(0)
    for _ in range(300):
        tree = generate_random_tree(rng, list(range(5)), 3, 4)
        assert resolve_tree(to_json(tree, GEOGRAPHY)) == tree
        for text in (to_english(tree, GEOGRAPHY), to_logic(tree, GEOGRAPHY)):
            assert text.count("(") == text.count(")")


@pytest.mark.parametrize(
    ("node", "english", "logic"),
    [
        (BORDERS_RUSSIA, "Anything that borders Russia", "borders(x, Russia)"),
        (make_projection("borders", "Russia"), "Anything that is bordered by Russia", "borders(Russia, x)"),
        (
            make_projection("located_in", "New York"),
            "Anything that New York is located in",
            'located_in("New York", x)',
        ),
        (
            make_and(make_not(BORDERS_SWEDEN), make_and(USES_EURO, BORDERS_RUSSIA)),
            "Anything that borders Russia and whose currency is Euro, except anything that borders Sweden",
            "borders(x, Russia) ∧ currency(x, Euro) ∧ ¬borders(x, Sweden)",
        ),
        (
            make_or(BORDERS_RUSSIA, BORDERS_SWEDEN),
            "Anything that borders either Russia or Sweden",
            "borders(x, Russia) ∨ borders(x, Sweden)",
        ),
        (
            make_projection("located_in", make_and(BORDERS_RUSSIA, USES_EURO), inverse=True),
            "Anything that is located in something (that borders Russia and whose currency is Euro)",
            "∃y1 (located_in(x, y1) ∧ borders(y1, Russia) ∧ currency(y1, Euro))",
        ),
        (
            make_and(make_projection("borders", BORDERS_RUSSIA, inverse=True), USES_EURO),
            "Anything whose currency is Euro and that borders something that borders Russia",
            "∃y1 (borders(x, y1) ∧ borders(y1, Russia)) ∧ currency(x, Euro)",
        ),
        (
            make_projection("currency", make_or(BORDERS_RUSSIA, make_entity("x"))),
            "Anything that is a currency of something (that borders Russia or that is x)",
            '∃y1 (currency(y1, x) ∧ ((y1 = "x") ∨ borders(y1, Russia)))',
        ),
        (make_not(make_entity("Euro")), "Anything other than Euro", "¬(x = Euro)"),
        (make_or(make_entity("Russia"), make_entity("Sweden")), "Russia or Sweden", "(x = Russia) ∨ (x = Sweden)"),
    ],
)
def test_tree_renders_as_english_and_logic(node, english, logic):
    assert to_english(resolve_tree(node), GEOGRAPHY) == english
    assert to_logic(resolve_tree(node), GEOGRAPHY) == f"{{x | {logic}}}"


@pytest.mark.parametrize(
    ("relation", "head_clause", "tail_clause"),
    [
        ("birthPlace", "whose birth place is X", "that is a birth place of X"),
        ("http://example.org/v1.0#occupation", "whose occupation is X", "that is an occupation of X"),
        ("_has_part", "whose part is X", "that is a part of X"),
        ("member of", "that is a member of X", "whose member is X"),
        ("part_of", "that is part of X", "that X is part of"),
        ("consists_of", "that consists of X", "that X consists of"),
        ("ACTED_IN", "that acted in X", "that X acted in"),
        ("born in", "that was born in X", "that X was born in"),
        ("bought", "that bought X", "that was bought by X"),
        ("treats", "that treats X", "that is treated by X"),
        ("notable works", "whose notable works include X", "that is among the notable works of X"),
        ("/people/person/place_of_birth", "whose place of birth is X", "that is a place of birth of X"),
        ("/people/person/spouse_s./people/marriage/spouse", "whose spouse is X", "that is a spouse of X"),
        (
            "/people/person/places_lived./people/place_lived/location",
            "whose places lived include the location X",
            "that is a location in the places lived of X",
        ),
        ("_", "whose _ is X", "that is a _ of X"),
        ("{0} %s", "whose {0} %s include X", "that is among the {0} %s of X"),
    ],
)
def test_relation_name_renders_as_head_and_tail_clauses(relation, head_clause, tail_clause):
    vocabulary = build_vocabulary(["X"], [relation])
    assert to_english(Project(0, True, Entity(0)), vocabulary) == f"Anything {head_clause}"
    assert to_english(Project(0, False, Entity(0)), vocabulary) == f"Anything {tail_clause}"


def test_relations_with_the_same_phrase_are_disambiguated():
    relations = ["/film/actor/film./film/performance/film", "/film/director/film", "birthPlace", "birth_place"]
    vocabulary = build_vocabulary(["X"], relations)
    assert [to_english(Project(key, True, Entity(0)), vocabulary) for key in range(4)] == [
        "Anything that is an actor whose film is X",
        "Anything that is a director whose film is X",
        "Anything whose birth place is X (birthPlace)",
        "Anything whose birth place is X (birth_place)",
    ]
