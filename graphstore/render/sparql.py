"""Hypotheses as SPARQL, for a graph that was read from RDF, whose ids are IRIs and N-Triples literals."""

from collections.abc import Iterator
from itertools import count
from typing import assert_never

from pyoxigraph import Literal, NamedNode

from abduce.graphstore.edge_types import get_relation, is_inverse
from abduce.graphstore.engine.aggregates import get_effective_bounds
from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import COMPARISON_OPERATORS, format_number, to_comparisons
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
    collect_anchors,
    walk_tree,
)
from abduce.graphstore.names.terms import DATE_TYPES, XSD
from abduce.graphstore.names.vocabulary import Vocabulary

_RDFS_LABEL = "<http://www.w3.org/2000/01/rdf-schema#label>"
_EPOCH = f'"1970-01-01T00:00:00Z"^^<{XSD}dateTime>'


def to_sparql(tree: Hypothesis, vocabulary: Vocabulary) -> str | None:
    """Render `tree` as a SELECT query; None if it has a blank node or a hierarchy whose id is not a valid IRI."""
    hierarchies = (relation for node in walk_tree(tree) if isinstance(node, Below) for relation in node.relations)
    if not all(_is_iri(vocabulary.relations.ids[relation]) for relation in hierarchies):
        return None
    if any(vocabulary.entities.ids[key].startswith("_:") for key in collect_anchors(tree)):
        return None
    return _SparqlRenderer(vocabulary).render_select(tree, "?x")


class _SparqlRenderer:
    """Renders one query, allocating its variables."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._entity_ids, self._relation_ids = vocabulary.entities.ids, vocabulary.relations.ids
        self._variables: Iterator[str] = (f"?y{number}" for number in count(1))

    def render_select(self, tree: Hypothesis, node: str) -> str:
        """Render a SELECT query that binds the variable `node` to the conclusion of `tree`."""
        return f"SELECT DISTINCT {node} WHERE {{ {self._render_pattern(tree, node)} }}"

    def _render_pattern(self, tree: Hypothesis, node: str) -> str:
        """Render a graph pattern that binds the variable `node` to the conclusion of `tree`."""
        match tree:
            case Entity(key):
                term, term_filter = self._render_term(self._entity_ids[key], node)
                return (
                    f"{{ {self._render_all_entities(node)}{term_filter} }}"
                    if term_filter
                    else f"VALUES {node} {{ {term} }}"
                )
            case Anything():
                return self._render_all_entities(node)
            case Range():
                return f"{self._render_all_entities(node)} {_render_range_filter(node, tree)}"
            case Project(of=Range() as bounds):
                value = next(self._variables)
                return f"{self._render_triple(tree.edge_type, value, node)} {_render_range_filter(value, bounds)}"
            case Below(relations, of):
                path, ancestor = (
                    "|".join(f"<{self._relation_ids[relation]}>" for relation in relations),
                    next(self._variables),
                )
                return f"{{ {self.render_select(of, ancestor)} }} {node} ({path})* {ancestor} ."
            case Aggregate():
                return self._render_aggregate(tree, node)
            case Project(of=of):
                if isinstance(of, Entity):
                    (source, source_filter), inner = self._render_term(self._entity_ids[of.key]), ""
                else:
                    source, source_filter = next(self._variables), ""
                    inner = "" if isinstance(of, Anything) else f"{{ {self.render_select(of, source)} }} "
                return f"{inner}{self._render_triple(tree.edge_type, source, node)}{source_filter}"
            case Or(branches):
                return " UNION ".join(f"{{ {self._render_pattern(branch, node)} }}" for branch in branches)
            case And() | Not():
                operands = tree.of if isinstance(tree, And) else (tree,)
                included = [
                    self._render_conjunct(operand, node) for operand in operands if not isinstance(operand, Not)
                ]
                excluded = [
                    f"MINUS {{ {self._render_pattern(operand.of, node)} }}"
                    for operand in operands
                    if isinstance(operand, Not)
                ]
                return " ".join((included or [self._render_all_entities(node)]) + excluded)
        assert_never(tree)

    def _render_triple(self, edge_type: int, source: str, target: str) -> str:
        """Render the triple pattern for an edge of `edge_type` from `source` to `target`."""
        predicate, term_filter = self._render_term(self._relation_ids[get_relation(edge_type)])
        head, tail = (target, source) if is_inverse(edge_type) else (source, target)
        return f"{head} {predicate} {tail} .{term_filter}"

    def _render_aggregate(self, tree: Aggregate, node: str) -> str:
        """Render the aggregate `tree` as a subquery that groups distinct items by `node`."""
        nodes, bounds = [node, *(next(self._variables) for _ in tree.edge_types)], get_effective_bounds(tree)
        patterns = [
            self._render_triple(edge_type, nodes[index + 1], nodes[index])
            for index, edge_type in enumerate(tree.edge_types)
        ]
        item, aggregated = nodes[len(tree.path)], nodes[-1]
        if not isinstance(tree.of, Anything):
            patterns.append(f"{{ {self.render_select(tree.of, item)} }}")
        if tree.function != "count":
            patterns.append(f"FILTER({_render_type_check(aggregated, bounds)})")
        rows = f"SELECT DISTINCT {' '.join(dict.fromkeys([node, item, aggregated]))} WHERE {{ {' '.join(patterns)} }}"
        having = _render_comparisons(f"{tree.function.upper()}({_render_comparable(aggregated, bounds)})", bounds)
        return f"{{ SELECT {node} WHERE {{ {rows} }} GROUP BY {node} HAVING ({having}) }}"

    def _render_conjunct(self, tree: Hypothesis, node: str) -> str:
        """Render `tree` as an operand of a conjunction: in braces, unless it is a projection."""
        return (
            self._render_pattern(tree, node)
            if isinstance(tree, Project)
            else f"{{ {self._render_pattern(tree, node)} }}"
        )

    def _render_all_entities(self, node: str) -> str:
        """Render a subquery that binds `node` to every subject and object, ignoring rdfs:label literals."""
        predicate, other = next(self._variables), next(self._variables)
        patterns = (
            f"{{ {head} {predicate} {tail} FILTER({predicate} != {_RDFS_LABEL} || !isLiteral({tail})) }}"
            for head, tail in ((node, other), (other, node))
        )
        return f"{{ SELECT DISTINCT {node} WHERE {{ {' UNION '.join(patterns)} }} }}"

    def _render_term(self, id_: str, variable: str = "") -> tuple[str, str]:
        """Return the term for `id_` and "", or for an invalid IRI, a variable and a filter on its text."""
        if id_.startswith('"'):
            text, quote, suffix = id_.rpartition('"')
            if not suffix.startswith("^^") or _is_iri(suffix[3:-1]):
                return id_, ""
            type_function, value = "isLiteral", text + quote
        elif _is_iri(id_):
            return f"<{id_}>", ""
        else:
            type_function, value = "isIRI", str(Literal(id_))
        variable = variable or next(self._variables)
        return variable, f" FILTER({type_function}({variable}) && STR({variable}) = {value})"


def _render_range_filter(variable: str, bounds: Range) -> str:
    """Render a FILTER that keeps the values of `variable` within `bounds`."""
    comparisons = _render_comparisons(_render_comparable(variable, bounds), bounds)
    return f"FILTER({_render_type_check(variable, bounds)} && {comparisons})"


def _render_type_check(variable: str, bounds: Range) -> str:
    """Render the test that `variable` is a date or a number, as `bounds` requires."""
    return (
        f'REGEX(STR(DATATYPE({variable})), "#({"|".join(DATE_TYPES)})$")'
        if bounds.is_date
        else f"isNumeric({variable})"
    )


def _render_comparable(variable: str, bounds: Range) -> str:
    """Render the expression of `variable` that is compared with `bounds`.

    Dates are compared as text, since SPARQL cannot compare a year with a time, or times with and without a zone.
    A time with an offset is converted to UTC first, unless the store has no arithmetic on times.
    """
    if not bounds.is_date:
        return variable
    utc_time = f"{_EPOCH} - ({_EPOCH} - {variable})"  # in Oxigraph, the equivalent sum fails in some queries
    value = f'COALESCE(IF(REGEX(STR({variable}), "T.*[-+]"), {utc_time}, {variable}), {variable})'
    return f'REPLACE(STR({value}), "^[+]|(Z|[-+][0-9]+:[0-9]+)$", "")'


def _render_comparisons(value: str, bounds: Range) -> str:
    """Render the comparisons of the expression `value` with `bounds`."""

    def format_literal(bound: float) -> str:
        return f'"{dates.format_iso(bound, dates.get_largest_unit(bound))}"' if bounds.is_date else format_number(bound)

    return " && ".join(
        f"{value} {COMPARISON_OPERATORS[name]} {format_literal(bound)}"
        for name, bound in to_comparisons(bounds).items()
    )


def _is_iri(text: str) -> bool:
    """Return whether `text` is a valid absolute IRI."""
    try:
        NamedNode(text)
    except ValueError:
        return False
    return True
