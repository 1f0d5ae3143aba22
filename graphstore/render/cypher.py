"""Hypotheses as Cypher. Names appear as ids, so a query stays valid if keys change, and only in string literals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple, assert_never

from abduce.graphstore.edge_types import get_relation, is_inverse
from abduce.graphstore.engine.aggregates import get_effective_bounds
from abduce.graphstore.engine.splits import Graph, get_last_split_index
from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import COMPARISON_OPERATORS, format_number, to_comparisons
from abduce.graphstore.language.tree import Aggregate, And, Anything, Below, Entity, Hypothesis, Not, Or, Project, Range
from abduce.graphstore.names.vocabulary import Vocabulary

MAX_PATH_DEPTH = 30  # Kùzu's limit on a variable-length path


def to_cypher(
    tree: Hypothesis,
    vocabulary: Vocabulary,
    graph: Graph,
    macro_relation_count: int,
    precomputed: Mapping[Hypothesis, Sequence[int]] | None = None,
) -> str:
    """Render `tree` as one self-contained query for the ids and labels of its conclusion in `graph`.

    The tree becomes a predicate on the target node, because plain joins run out of memory on high-degree nodes.
    `precomputed` has entities that Kùzu cannot compute: additional ones for a projection or a hierarchy, and the whole
    conclusion for an aggregate. The database's `relation_key` macro covers the first `macro_relation_count` relations.
    """
    renderer = _CypherRenderer(vocabulary, graph, macro_relation_count, precomputed or {})
    clauses, predicate = renderer.render_selection(tree, "v0")
    return " ".join([*renderer.stages, clauses, f"WHERE {predicate} RETURN v0.id, v0.label"])


class _Aggregation(NamedTuple):
    """An aggregate that is computed by clauses of the query, and bound to the variable `name`."""

    name: str
    match: str
    distinct_nodes: list[str]  # the nodes that make a row distinct
    call: str


class _CypherRenderer:
    """Renders one query.

    A Kùzu subquery can count but cannot aggregate otherwise. So aggregates of the target node are clauses of the query,
    and any other aggregate is an earlier *stage*, which collects a list of keys.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        graph: Graph,
        macro_relation_count: int,
        precomputed: Mapping[Hypothesis, Sequence[int]],
    ) -> None:
        self._entity_ids, self._relation_ids = vocabulary.entities.ids, vocabulary.relations.ids
        self._macro_relation_count = macro_relation_count
        self._graph, self._precomputed, self._variable_numbers = graph, precomputed, count(1)
        self.stages: list[str] = []
        self._stage_variables: list[str] = []  # a list of entity keys from each stage
        self._aggregations: dict[str, list[_Aggregation]] = {}  # by the variable of the node that is being selected

    def render_selection(self, tree: Hypothesis, node: str) -> tuple[str, str]:
        """Return the clauses that bind `node` to each entity, and the predicate for the conclusion of `tree`."""
        self._aggregations[node] = []
        predicate = self._render_predicate(tree, node)  # first, since it registers stages and aggregations
        clauses, carried = f"MATCH ({node}:Entity)", [*self._stage_variables, node]
        for name, match, distinct_nodes, call in self._aggregations[node]:
            clauses += f" OPTIONAL {match} WITH DISTINCT {', '.join(carried + distinct_nodes)}"
            clauses += f" WITH {', '.join(carried)}, {call} AS {name}"
            carried.append(name)
        return clauses, predicate

    def _render_predicate(self, tree: Hypothesis, node: str) -> str:
        """Render the condition that `node` is in the conclusion of `tree`."""
        match tree:
            case Entity(key):
                return f"{node}.id = {quote_string(self._entity_ids[key])}"
            case Anything():
                return f"{node}.id IS NOT NULL"
            case Range():
                return _render_range_check(f"{node}.{_get_value_column(tree)}", tree)
            case Not(of):
                return f"NOT ({self._render_predicate(of, node)})"
            case Project(of=of):
                pattern, condition, [source] = self._render_path((tree.edge_type,), node)
                predicate = f"EXISTS {{ MATCH {pattern} WHERE {condition} AND {self._render_predicate(of, source)} }}"
                return self._add_precomputed(predicate, tree, node)
            case Below():
                return self._add_precomputed(self._render_below(tree, node), tree, node)
            case Aggregate():
                return (
                    self._render_membership(self._precomputed[tree], node)
                    if tree in self._precomputed
                    else self._render_aggregate(tree, node)
                )
            case And(branches) | Or(branches):
                operator = " AND " if isinstance(tree, And) else " OR "
                return "(" + operator.join([self._render_predicate(branch, node) for branch in branches]) + ")"
        assert_never(tree)

    def _add_precomputed(self, predicate: str, tree: Hypothesis, node: str) -> str:
        """Extend `predicate` to accept the precomputed entities of `tree`, if there are any."""
        return (
            f"({predicate} OR {self._render_membership(keys, node)})"
            if (keys := self._precomputed.get(tree))
            else predicate
        )

    def _render_membership(self, keys: Sequence[int], node: str) -> str:
        """Render the condition that `node` is one of the entities `keys`."""
        return (
            f"{node}.id IN {format_string_list(sorted(self._entity_ids[key] for key in keys))}"
            if keys
            else f"{node}.id IS NULL"
        )

    def _render_path(self, edge_types: Sequence[int], node: str) -> tuple[str, str, list[str]]:
        """Return a pattern along `edge_types` to `node`, its condition on facts, and its new nodes, nearest first."""
        pattern, conditions, nodes = f"({node})", [], []
        for edge_type in edge_types:
            node, fact = f"v{(number := next(self._variable_numbers))}", f"f{number}"
            relation = f"(r{number}:Relation {{id: {quote_string(self._relation_ids[get_relation(edge_type)])}}})"
            pattern = f"({node}:Entity){format_fact_pattern(fact, is_inverse(edge_type))}{pattern}, {relation}"
            conditions.append(f"{fact}.relation = r{number}.key{format_split_filter(fact, self._graph)}")
            nodes.append(node)
        return pattern, " AND ".join(conditions), nodes

    def _render_below(self, tree: Below, node: str) -> str:
        """Render the condition that `node` or one of its ancestors satisfies the operand of `tree`."""
        ancestor, fact = f"v{(number := next(self._variable_numbers))}", f"f{number}"
        keys = (
            f"relation_key({quote_string(self._relation_ids[key])})" if key < self._macro_relation_count else key
            for key in tree.relations
        )
        relations = " OR ".join(f"{fact}.relation = {key}" for key in keys)
        condition = f"({relations}){format_split_filter(fact, self._graph)}"
        path = f"[:Fact* SHORTEST 1..{MAX_PATH_DEPTH} ({fact}, n{number} | WHERE {condition})]"
        descendant_check = (
            f"EXISTS {{ MATCH ({ancestor}:Entity)<-{path}-({node}) WHERE {self._render_predicate(tree.of, ancestor)} }}"
        )
        return f"({self._render_predicate(tree.of, node)} OR {descendant_check})"

    def _render_aggregate(self, tree: Aggregate, node: str) -> str:
        """Render the range condition of the aggregate `tree` on `node`, registering the clauses or stage it needs."""
        is_subquery_count = tree.function == "count" and len(tree.edge_types) == 1 and math.isinf(tree.range.high)
        if node not in self._aggregations and not is_subquery_count:
            return f"{node}.key IN {self._add_stage(tree)}"
        pattern, conditions, path_nodes = self._render_path(tree.edge_types, node)
        item, bounds = [node, *path_nodes][len(tree.path)], tree.range
        if not isinstance(tree.of, Anything):
            conditions += f" AND {self._render_predicate(tree.of, item)}"
        match, name = f"MATCH {pattern} WHERE {conditions}", f"m{next(self._variable_numbers)}"
        if is_subquery_count:
            return _render_comparisons(f"COUNT {{ {match} }}", bounds)
        call = f"{tree.function}({path_nodes[-1]}.{'key' if tree.function == 'count' else _get_value_column(bounds)})"
        self._aggregations[node].append(_Aggregation(name, match, path_nodes[max(0, len(tree.path) - 1) :], call))
        return _render_range_check(name, get_effective_bounds(tree))

    def _add_stage(self, tree: Aggregate) -> str:
        """Append a stage that collects the keys that `tree` concludes, and return the variable of that list."""
        clauses, predicate = self.render_selection(tree, node := f"v{next(self._variable_numbers)}")
        name = f"keys{len(self._stage_variables) + 1}"  # the list is padded with -1, since an empty one would be NULL
        collection = f"collect(DISTINCT CASE WHEN {predicate} THEN {node}.key ELSE -1 END) AS {name}"
        self.stages.append(f"{clauses} WITH {', '.join([*self._stage_variables, collection])}")
        self._stage_variables.append(name)
        return name


def _render_range_check(value: str, bounds: Range) -> str:
    """Render the condition that the expression `value` is not NULL and is within `bounds`."""
    return f"({value} IS NOT NULL AND {_render_comparisons(value, bounds)})"


def _get_value_column(bounds: Range) -> str:
    """Return the property of the Entity table that `bounds` applies to."""
    return "date" if bounds.is_date else "number"


def _render_comparisons(value: str, bounds: Range) -> str:
    """Render the comparisons of the expression `value` with `bounds`."""

    def format_literal(bound: float) -> str:
        return f"timestamp('{dates.format_iso(bound)}')" if bounds.is_date else format_number(bound)

    return " AND ".join(
        f"{value} {COMPARISON_OPERATORS[name]} {format_literal(bound)}"
        for name, bound in to_comparisons(bounds).items()
    )


def format_fact_pattern(fact: str, inverse: bool) -> str:
    """Return a relationship pattern with the variable `fact`, pointing left if `inverse` and otherwise right."""
    return f"<-[{fact}:Fact]-" if inverse else f"-[{fact}:Fact]->"


def format_split_filter(fact: str, graph: Graph) -> str:
    """Return an ` AND …` suffix that limits the variable `fact` to the splits of `graph`; empty for "all"."""
    return "" if graph == "all" else f" AND {fact}.split <= {get_last_split_index(graph)}"


def quote_string(text: str) -> str:
    """Return `text` as an escaped Cypher string literal."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def format_string_list(texts: Iterable[str]) -> str:
    """Return `texts` as a Cypher list of escaped string literals."""
    return f"[{', '.join(map(quote_string, texts))}]"


def format_integer_list(numbers: Iterable[int]) -> str:
    """Return `numbers` as a cast from a string, which Kùzu reads several times faster than a long list literal."""
    return f"CAST('[{','.join(f'{number:d}' for number in numbers)}]' AS INT64[])"
