import random

import pytest

from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.graphstore.language.tree import And, Entity, Not, Or, Project, canonicalize
from abduce.model.generator.grammar import PREFIXES, TRANSITIONS
from abduce.model.generator.tokens import (
    START,
    Action,
    ActionType,
    Tokenizer,
    from_actions,
    is_admissible,
    move_negations_last,
    to_actions,
)
from tests.support import encode_tree, generate_random_tree

TOKENIZER = Tokenizer(edge_type_count=10, entity_count=50)
A, B = Project(0, False, Entity(1)), Project(2, True, Entity(7))


def test_random_trees_round_trip_through_tokens():
    rng = random.Random(0)
    for _ in range(500):
        tree = generate_random_tree(rng, range(50), 5, depth=4, anything_probability=0)
        tokens = encode_tree(TOKENIZER, tree)
        assert canonicalize(TOKENIZER.decode(tokens)) == canonicalize(tree) == canonicalize(move_negations_last(tree))
        assert encode_tree(TOKENIZER, TOKENIZER.decode(tokens)) == tokens
        assert TOKENIZER.decode(tokens[:-1]) is None
        assert TOKENIZER.decode(tokens + tokens[-1:]) is None


def test_actions_are_in_prefix_order():
    assert list(to_actions(And((A, Not(B))))) == [
        (ActionType.AND, 0),
        (ActionType.PROJECT, 0),
        (ActionType.ENTITY, 1),
        (ActionType.NOT, 0),
        (ActionType.PROJECT, 5),
        (ActionType.ENTITY, 7),
    ]
    assert all(from_actions(list(to_actions(template))) == template for template in PATTERNS.values())


@pytest.mark.parametrize("token", [START, ActionType.ENTITY])
def test_start_and_bare_entity_tokens_are_malformed(token):
    assert TOKENIZER.decode([ActionType.PROJECT, token]) is None


def test_bare_entities_unbounded_negation_and_long_trees_are_inadmissible():
    assert all(map(is_admissible, PATTERNS.values()))
    entity_lists = [
        Entity(1),
        Or((Entity(1), Entity(2))),
        Or((A, Entity(2))),
        Project(0, False, Or((Entity(1), Entity(2)))),
    ]
    assert not any(map(is_admissible, [*entity_lists, Not(A), Or((A, B, A, B))]))


def test_grammar_accepts_exactly_the_13_patterns():
    complete_prefixes = [prefix for prefix, transitions in zip(PREFIXES, TRANSITIONS, strict=True) if not transitions]
    trees = [from_actions([Action(action_type) for action_type in prefix]) for prefix in complete_prefixes]
    assert sorted(map(find_pattern, trees)) == sorted(PATTERNS)
