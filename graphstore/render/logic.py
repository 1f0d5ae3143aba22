"""Hypotheses in first-order notation: `r(a, b)` is the fact with head a and tail b."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import assert_never

from abduce.graphstore.edge_types import get_relation, is_inverse
from abduce.graphstore.language.ranges import format_bound, to_comparisons
from abduce.graphstore.language.tree import (
    Aggregate,
    And,
    Anything,
    Below,
    Entity,
    Hypothesis,
    Not,
    Or,
    Project,
    Range,
    canonicalize,
)
from abduce.graphstore.names.vocabulary import Vocabulary

_OPERATOR_SYMBOLS = {"gt": ">", "gte": "≥", "lt": "<", "lte": "≤"}
_BARE_CONSTANT = re.compile(r"\w+")
_NAME_PARTS = re.compile(r"[^\s(),]+")
_VARIABLE = re.compile(r"x|y\d+")


def to_logic(tree: Hypothesis, vocabulary: Vocabulary) -> str:
    """Render `tree` in set-builder notation, with the labels from `vocabulary`."""
    return f"{{x | {_render_formula(canonicalize(tree), 'x', vocabulary, count(1))}}}"


def _render_formula(tree: Hypothesis, variable: str, vocabulary: Vocabulary, variable_numbers: Iterator[int]) -> str:
    """Render the formula that `variable` is in the conclusion of `tree`, numbering new ones from `variable_numbers`."""

    def render_operand(operand: Hypothesis, subject: str) -> str:
        """Render `operand` for the variable `subject`, in parentheses if it contains an infix operator."""
        formula = _render_formula(operand, subject, vocabulary, variable_numbers)
        return f"({formula})" if isinstance(operand, And | Or | Entity | Anything | Aggregate) else formula

    match tree:
        case Entity(key):
            return f"{variable} = {_render_constant(vocabulary.entities.labels[key])}"
        case Anything():
            return f"{variable} = {variable}"
        case Range():
            return _render_comparisons(variable, tree)
        case Not(of):
            return "¬" + render_operand(of, variable)
        case Project(of=of) | Below(of=of):
            source = (
                _render_constant(vocabulary.entities.labels[of.key])
                if isinstance(of, Entity)
                else f"y{next(variable_numbers)}"
            )
            if isinstance(tree, Project):
                atom = _render_atom(tree.edge_type, source, variable, vocabulary)
            else:
                names = " ∪ ".join(_render_predicate(relation, vocabulary) for relation in tree.relations)
                atom = f"{f'({names})' if len(tree.relations) > 1 else names}*({variable}, {source})"
            if isinstance(of, Entity):
                return atom
            if isinstance(of, Anything):
                return f"∃{source} {atom}"
            conjunct = (
                render_operand(of, source)
                if isinstance(of, Or)
                else _render_formula(of, source, vocabulary, variable_numbers)
            )
            return f"∃{source} ({atom} ∧ {conjunct})"
        case Aggregate(function, edge_types, bounds, of):
            nodes = [variable, *(f"y{next(variable_numbers)}" for _ in edge_types)]
            atoms = [
                _render_atom(edge_type, nodes[index + 1], nodes[index], vocabulary)
                for index, edge_type in enumerate(edge_types)
            ]
            atoms += [] if isinstance(of, Anything) else [render_operand(of, nodes[len(tree.path)])]
            quantifiers = "".join(f"∃{node} " for node in nodes[1 : len(tree.path)])
            body = f"{quantifiers}({' ∧ '.join(atoms)})" if quantifiers else " ∧ ".join(atoms)
            aggregated = nodes[-1] + (f" for each {nodes[-2]}" if function != "count" and tree.path else "")
            return _render_comparisons(f"{function}{{{aggregated} | {body}}}", bounds)
        case And(branches) | Or(branches):
            ordered = sorted(branches, key=lambda branch: isinstance(branch, Not))
            return (" ∧ " if isinstance(tree, And) else " ∨ ").join(
                render_operand(operand, variable) for operand in ordered
            )
    assert_never(tree)


def _render_predicate(relation: int, vocabulary: Vocabulary) -> str:
    """Render the name of `relation` as a predicate symbol, with underscores between its words."""
    return _render_constant("_".join(_NAME_PARTS.findall(vocabulary.phrases[relation].name)))


def _render_atom(edge_type: int, source: str, target: str, vocabulary: Vocabulary) -> str:
    """Render the atomic formula for an edge of `edge_type` from `source` to `target`."""
    head, tail = (target, source) if is_inverse(edge_type) else (source, target)
    return f"{_render_predicate(get_relation(edge_type), vocabulary)}({head}, {tail})"


def _render_comparisons(term: str, bounds: Range) -> str:
    """Render the comparison of `term` with `bounds`, chained if there are two: `1 ≤ x < 5`."""
    texts = {name: format_bound(bound, is_date=bounds.is_date) for name, bound in to_comparisons(bounds).items()}
    if texts.keys() == {"gte", "lte"} and bounds.low == bounds.high:
        return f"{term} = {texts['gte']}"
    *lower, last = texts
    return (
        "".join(f"{texts[name]} {_OPERATOR_SYMBOLS[name.replace('g', 'l')]} " for name in lower)
        + f"{term} {_OPERATOR_SYMBOLS[last]} {texts[last]}"
    )


def _render_constant(label: str) -> str:
    """Render `label` as a constant, quoted unless it is one word that cannot be mistaken for a variable."""
    is_bare = _BARE_CONSTANT.fullmatch(label) and not _VARIABLE.fullmatch(label)
    return label if is_bare else json.dumps(label, ensure_ascii=False)
