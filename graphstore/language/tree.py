"""Hypotheses as trees over integer keys. Names are resolved on input and restored on output.

As in the public JSON form, the field `of` holds a node's operand or operands.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Literal, TypeAlias, assert_never

from abduce.graphstore.edge_types import get_relation, is_inverse, make_edge_type

AggregateFunction: TypeAlias = Literal["count", "sum", "min", "max"]
AGGREGATE_FUNCTIONS: tuple[AggregateFunction, ...] = ("count", "sum", "min", "max")


@dataclass(frozen=True, slots=True)
class Entity:
    """The set that contains only the entity `key`."""

    key: int


@dataclass(frozen=True, slots=True)
class Anything:
    """The set of all entities. As the operand of a projection it means "has any value"."""


@dataclass(frozen=True, slots=True)
class Project:
    """The tails of `relation` whose head is in `of`; with `inverse`, the heads whose tail is in `of`."""

    relation: int
    inverse: bool
    of: "Hypothesis"

    @property
    def edge_type(self) -> int:
        """The relation and the direction, encoded in one integer."""
        return make_edge_type(self.relation, self.inverse)


@dataclass(frozen=True, slots=True)
class And:
    """The intersection of the operands."""

    of: tuple["Hypothesis", ...]


@dataclass(frozen=True, slots=True)
class Or:
    """The union of the operands."""

    of: tuple["Hypothesis", ...]


@dataclass(frozen=True, slots=True)
class Not:
    """The complement of the operand."""

    of: "Hypothesis"


@dataclass(frozen=True, slots=True)
class Range:
    """The values from `low` to `high`, inclusive. `> 45` is stored with `low` as the next float above 45."""

    low: float
    high: float
    is_date: bool = False  # if true, the bounds are encoded as in the `dates` module


@dataclass(frozen=True, slots=True)
class Below:
    """The members of `of` and their descendants, by facts of `relations` that lead from child to parent."""

    relations: tuple[int, ...]
    of: "Hypothesis"


@dataclass(frozen=True, slots=True)
class Aggregate:
    """The entities for which the count of *items*, or the sum, minimum or maximum of their values, is in `range`.

    An entity's items are the distinct members of `of` that `path` projects to it. An entity with no items is never
    concluded.
    """

    function: AggregateFunction
    edge_types: tuple[int, ...]  # the path, outermost first; then, except for a count, the edge type from the values
    range: Range
    of: "Hypothesis"

    @property
    def path(self) -> tuple[int, ...]:
        """The edge types from the items to the entity, outermost first."""
        return self.edge_types if self.function == "count" else self.edge_types[:-1]


Hypothesis: TypeAlias = Entity | Anything | Range | Project | Below | Aggregate | And | Or | Not


def make_projection(edge_type: int, operand: Hypothesis) -> Project:
    """Return the projection of `operand` along `edge_type`."""
    return Project(get_relation(edge_type), bool(is_inverse(edge_type)), operand)


def make_path_projection(path: Sequence[int], operand: Hypothesis) -> Hypothesis:
    """Wrap `operand` in a projection for each edge type of `path`, which lists the outermost first."""
    for edge_type in reversed(path):
        operand = make_projection(edge_type, operand)
    return operand


def get_operands(tree: Hypothesis) -> tuple[Hypothesis, ...]:
    """Return the direct children of the root of `tree`."""
    if isinstance(tree, (Entity, Anything, Range)):
        return ()
    if isinstance(tree, (Project, Not, Below, Aggregate)):
        return (tree.of,)
    return tree.of if isinstance(tree, (And, Or)) else assert_never(tree)


def replace_operands(tree: Hypothesis, operands: Sequence[Hypothesis]) -> Hypothesis:
    """Return a copy of the root of `tree` with `operands` as its children."""
    if isinstance(tree, (Entity, Anything, Range)):
        return tree
    if isinstance(tree, Project):
        return Project(tree.relation, tree.inverse, *operands)
    if isinstance(tree, Not):
        return Not(*operands)
    if isinstance(tree, (Below, Aggregate)):
        return replace(tree, of=operands[0])
    return type(tree)(tuple(operands)) if isinstance(tree, (And, Or)) else assert_never(tree)


def transform_tree(tree: Hypothesis, transform_node: Callable[[Hypothesis], Hypothesis]) -> Hypothesis:
    """Rebuild `tree` by applying `transform_node` to each node, in post-order."""
    return transform_node(
        replace_operands(tree, [transform_tree(operand, transform_node) for operand in get_operands(tree)])
    )


def walk_tree(tree: Hypothesis) -> Iterator[Hypothesis]:
    """Yield every node of `tree`, in pre-order."""
    stack = [tree]
    while stack:
        node = stack.pop()
        yield node
        stack.extend(reversed(get_operands(node)))


def count_projections(tree: Hypothesis) -> int:
    """Count the projections in `tree`. An aggregate counts once for each of its edge types."""
    return sum(
        len(node.edge_types) if isinstance(node, Aggregate) else isinstance(node, Project) for node in walk_tree(tree)
    )


def collect_anchors(tree: Hypothesis) -> set[int]:
    """Return the keys of the `Entity` nodes in `tree`."""
    return {node.key for node in walk_tree(tree) if isinstance(node, Entity)}


def collect_relations(tree: Hypothesis) -> set[int]:
    """Return the keys of all relations that `tree` uses."""
    return {relation for node in walk_tree(tree) for relation in get_node_relations(node)}


def get_node_relations(node: Hypothesis) -> tuple[int, ...]:
    """Return the relations that `node` itself uses, excluding those of its operands."""
    if isinstance(node, Aggregate):
        return tuple(get_relation(edge_type) for edge_type in node.edge_types)
    return (node.relation,) if isinstance(node, Project) else node.relations if isinstance(node, Below) else ()


def compute_sort_key(tree: Hypothesis) -> tuple[float, ...]:
    """Return the key of `tree` in a total order on trees. Negations come first, as in the paper's patterns."""
    match tree:
        case Not(of):
            return (0, *compute_sort_key(of))
        case Entity(key):
            return (1, key)
        case Anything():
            return (5,)
        case Range():
            return (6, *astuple(tree))
        case Below(relations, of):
            return (7, len(relations), *relations, *compute_sort_key(of))
        case Aggregate(function, edge_types, bounds, of):
            return (
                8,
                AGGREGATE_FUNCTIONS.index(function),
                len(edge_types),
                *edge_types,
                *compute_sort_key(bounds),
                *compute_sort_key(of),
            )
        case Project(of=of):
            return (2, tree.edge_type, *compute_sort_key(of))
        case And(branches) | Or(branches):
            return (
                3 + isinstance(tree, Or),
                len(branches),
                *(part for branch in branches for part in compute_sort_key(branch)),
            )
    assert_never(tree)


def join_branches(operator: type[And] | type[Or], *branches: Hypothesis) -> Hypothesis:
    """Combine `branches` under `operator`, flattened and sorted. A single branch is returned without an operator."""
    operands = [
        operand for branch in branches for operand in (get_operands(branch) if type(branch) is operator else (branch,))
    ]
    return operands[0] if len(operands) == 1 else operator(tuple(sorted(operands, key=compute_sort_key)))


def canonicalize(tree: Hypothesis) -> Hypothesis:
    """Return the form shared by all trees that differ from `tree` only in the order and grouping of siblings."""
    return transform_tree(
        tree, lambda node: join_branches(type(node), *node.of) if isinstance(node, (And, Or)) else node
    )


def iter_branch_removals(tree: Hypothesis) -> Iterator[Hypothesis]:
    """Yield each tree that results from removing one operand of one `And` or `Or` of `tree`, at any depth."""
    for position, operand in enumerate(operands := get_operands(tree)):
        before, after = operands[:position], operands[position + 1 :]
        if isinstance(tree, (And, Or)):
            yield join_branches(type(tree), *before, *after)
            yield from (
                join_branches(type(tree), *before, *after, reduced) for reduced in iter_branch_removals(operand)
            )
        else:
            yield from (replace_operands(tree, (*before, reduced, *after)) for reduced in iter_branch_removals(operand))


def is_bounded(tree: Hypothesis) -> bool:
    """Return whether every negation in `tree` has a positive sibling under `And`, so that no complement is needed."""
    if isinstance(tree, And):
        return not all(isinstance(branch, Not) for branch in tree.of) and all(
            is_bounded(branch.of if isinstance(branch, Not) else branch) for branch in tree.of
        )
    return not isinstance(tree, Not) and all(map(is_bounded, get_operands(tree)))
