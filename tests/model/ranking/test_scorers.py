"""The default score, with facts withheld."""

from abduce.local.graph import LocalGraph
from abduce.model.reasoner import Reasoner
from tests.support import build_store


def test_fact_implied_by_symmetry_raises_the_score_of_a_hypothesis(tmp_path):
    """Ann's friends are a to f, two of them in one direction only. The club fits as well on stated facts."""
    mutual = [(f"p{n}", f"q{n}") for n in range(30)] + [("ann", name) for name in "abcd"]
    facts = [(a, "friend", b) for pair in mutual for a, b in (pair, pair[::-1])]
    facts += [("ann", "friend", "e"), ("f", "friend", "ann")] + [(name, "club", "chess") for name in "abcde"]
    with build_store(tmp_path, facts) as store:
        reply = LocalGraph(Reasoner(store)).hypotheses(list("abcdef"), graph="train", controls={"patterns": ["1p"]})
    assert [("friend" in hypothesis.syntax, hypothesis.recall) for hypothesis in reply.hypotheses[:2]] == [
        (True, 5 / 6)
    ] * 2
