"""An unknown node type or opcode raises an error, and is never treated as `and` or `or`."""

from dataclasses import dataclass

import pytest

from abduce.graphstore.language import tree as trees
from abduce.graphstore.language.patterns import find_pattern
from abduce.graphstore.language.programs import BOUND_CHUNK, OPERATION_MASK, to_program, to_tree
from abduce.graphstore.language.tree import And, Entity, Project
from abduce.graphstore.render import cypher, english, json_form, logic, sparql, syntax
from abduce.model.explain.evidence import ProofBuilder
from abduce.model.generator.tokens import to_actions
from abduce.model.smatch import compute_smatch

HOP = Project(0, False, Entity(0))


@dataclass(frozen=True)
class Xor:
    of: tuple


@pytest.mark.parametrize("tree", [Xor((HOP, HOP)), And((HOP, Xor((HOP, HOP)))), Project(0, True, Xor((HOP, HOP)))])
def test_unknown_node_type_raises_in_every_dispatch(random_store, tree):
    vocabulary, index = random_store.vocabulary, random_store.get_index("all")
    renderers = (english.to_english, json_form.to_json, logic.to_logic, sparql.to_sparql, syntax.to_syntax)
    for consume in (
        *(
            trees.canonicalize,
            trees.count_projections,
            trees.compute_sort_key,
            trees.is_bounded,
            find_pattern,
            to_program,
        ),
        *(lambda argument, render=render: render(argument, vocabulary) for render in renderers),
        lambda argument: cypher.to_cypher(argument, vocabulary, "all", 0),
        lambda argument: random_store.conclude([argument], "all"),
        lambda argument: ProofBuilder(index).build_proof(argument, 0),
        lambda argument: compute_smatch(argument, HOP),
        lambda argument: list(to_actions(argument)),
    ):
        with pytest.raises(AssertionError, match="Xor"):
            consume(tree)


def test_unknown_opcode_or_json_op_raises(random_store):
    for opcode in range(BOUND_CHUNK + 1, OPERATION_MASK + 1):
        program = (*to_program(HOP), *to_program(HOP), opcode)
        for consume in (to_tree, lambda argument: random_store.get_index("all").run_programs([argument])):
            with pytest.raises(ValueError, match="operation"):
                consume(program)
    with pytest.raises(ValueError, match="xor"):
        json_form.from_json({"op": "xor", "of": []}, random_store.create_resolver())
