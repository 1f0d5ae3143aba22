"""Hypotheses in the text syntax, which parses back to the same tree."""

import json
import re
from typing import assert_never

from abduce.graphstore.edge_types import get_relation
from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import (
    COMPARISON_OPERATORS,
    find_period_unit,
    format_bound,
    format_number,
    to_comparisons,
)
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
    get_operands,
    make_path_projection,
)
from abduce.graphstore.names.terms import ROW_OF
from abduce.graphstore.names.vocabulary import Names, Vocabulary

_BARE_NAME = re.compile(r"(?!(?i:and|or|not|except)$)[\w./:#@+-]+")


def to_syntax(tree: Hypothesis, vocabulary: Vocabulary, *, literal: bool = False) -> str:
    """Render `tree` in the text syntax. `literal` says that names in this position resolve to literals first."""

    def render_operand(operand: Hypothesis) -> str:
        text = to_syntax(operand, vocabulary, literal=literal)
        return f"({text})" if isinstance(operand, And | Or) else text

    match tree:
        case Entity(key):
            return _render_name(key, vocabulary.entities, literal)
        case Anything():
            return "()"
        case Range():
            return _render_comparisons(tree)
        case Project(relation, _, Range() as bounds):
            return f"{_render_relation(relation, vocabulary)} {_render_comparisons(bounds)}"
        case Project(relation, inverse, of):
            argument = to_syntax(of, vocabulary, literal=vocabulary.has_literal_sources(tree.edge_type))
            name = _render_relation(relation, vocabulary)
            return f"{'^' * inverse}{name}({'' if isinstance(of, Anything) else argument})"
        case Below(relations, of):
            arguments = [to_syntax(of, vocabulary), *(_render_relation(key, vocabulary) for key in relations)]
            return f"below({', '.join(arguments)})"
        case Aggregate(function, edge_types, bounds, of):
            arguments = [] if function == "count" else [_render_relation(get_relation(edge_types[-1]), vocabulary)]
            if tree.path or not isinstance(of, Anything):
                arguments.append(to_syntax(make_path_projection(tree.path, Anything()), vocabulary))
            if not isinstance(of, Anything):
                are_literals = bool(tree.path) and vocabulary.has_literal_sources(tree.path[-1])
                arguments.append(to_syntax(of, vocabulary, literal=are_literals))
            return f"{function}({', '.join(arguments)}) {_render_comparisons(bounds)}"
        case Not(of):
            return f"not {render_operand(of)}"
        case Or(branches):
            return " or ".join(map(render_operand, branches))
        case And(branches):
            first_positive = next((index for index, branch in enumerate(branches) if not isinstance(branch, Not)), 0)
            excluded = [render_operand(*get_operands(branch)) for branch in branches[:first_positive]]
            return " except ".join([" and ".join(map(render_operand, branches[first_positive:])), *excluded])
    assert_never(tree)


def _render_comparisons(bounds: Range) -> str:
    """Render `bounds` as comparisons, or as `= value` for a single number, year, month or day."""
    if (unit := find_period_unit(bounds)) and unit <= dates.YEAR:
        return f"= {dates.format_iso(bounds.low, unit)}"
    if bounds.low == bounds.high and list(to_comparisons(bounds)) == ["gte", "lte"]:
        return f"= {format_number(bounds.low)}"
    return " ".join(
        f"{COMPARISON_OPERATORS[name]} {format_bound(bound, is_date=bounds.is_date)}"
        for name, bound in to_comparisons(bounds).items()
    )


def _render_relation(key: int, vocabulary: Vocabulary) -> str:
    """Render the name of the relation `key`. A table column uses its id, which also names the table."""
    is_column = vocabulary.phrases[key].row_nouns[0] or vocabulary.relations.ids[key] == ROW_OF
    return _quote_name(vocabulary.relations.ids[key]) if is_column else _render_name(key, vocabulary.relations)


def _render_name(key: int, names: Names, literal: bool = False) -> str:
    """Render the label of `key` if it resolves to that key alone, or else the id."""
    return _quote_name(
        names.labels[key] if names.find_matching_keys(names.labels[key], literal=literal) == [key] else names.ids[key]
    )


def _quote_name(name: str) -> str:
    """Return `name` as a JSON string, unless it is valid without quotes."""
    return name if _BARE_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)
