"""The JSON form of a hypothesis. Public class names, docstrings and descriptions are part of the OpenAPI document."""

from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, StrictBool, Tag, model_validator
from typing_extensions import TypeAliasType

from abduce.schema.limits import MAX_PATH_LENGTH, MAX_TREE_DEPTH, MAX_TREE_NODES
from abduce.schema.syntax import parse_hypothesis

# Any constraint makes pydantic check that the string is valid Unicode, which rejects a lone surrogate like "\ud800".
Name: TypeAlias = Annotated[str, Field(min_length=0)]


class _Node(BaseModel):
    """The base class of the nodes, which rejects unknown fields."""

    model_config = ConfigDict(extra="forbid")


class EntityNode(_Node):
    """One entity."""

    op: Literal["entity"]
    id: Name = Field(description="The entity's id or, in a request, its label.")


class AnyNode(_Node):
    """Every entity. Under a projection, it asks only that there be such a fact."""

    op: Literal["any"]


class ProjectNode(_Node):
    """Every tail of a fact with this relation whose head is in the operand."""

    op: Literal["project"]
    relation: Name = Field(description="The relation's id or, in a request, its label.")
    inverse: StrictBool = Field(default=False, description="Go from tails to heads instead.")
    of: "Node"


_Bound: TypeAlias = Annotated[
    Annotated[float, Field(strict=True, allow_inf_nan=False, ge=-1e300, le=1e300), Tag("number")]
    | Annotated[Name, Tag("date")],
    Discriminator(lambda bound: "date" if isinstance(bound, str) else "number"),
]


def make_optional_field(description: str) -> Any:
    """Return a field with `description` that defaults to None, and is omitted from the JSON while it is None."""
    return Field(default=None, description=description, exclude_if=lambda value: value is None)


class _BoundedNode(_Node):
    """A node with at least one numeric or date bound."""

    gt: _Bound | None = make_optional_field(
        "Over this number, or after this date: 2024, 2024-03, 2024-03-31 or a time."
    )
    gte: _Bound | None = make_optional_field("At least this.")
    lt: _Bound | None = make_optional_field("Under this.")
    lte: _Bound | None = make_optional_field("At most this.")

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        """Require at least one bound."""
        if {self.gt, self.gte, self.lt, self.lte} == {None}:
            raise ValueError("give at least one of gt, gte, lt and lte")
        return self


class RangeNode(_BoundedNode):
    """The numbers or dates within the bounds. It is the operand of an inverse projection."""

    op: Literal["range"]


class BelowNode(_Node):
    """The operand, and every entity under it in a hierarchy."""

    op: Literal["below"]
    relations: list[Name] = Field(
        min_length=1, max_length=MAX_PATH_LENGTH, description="Each leads from child to parent."
    )
    of: "Node"


class Step(_Node):
    """As in a projection."""

    relation: Name
    inverse: StrictBool = False


class AggregateNode(_BoundedNode):
    """The entities for which a figure is within the bounds: how many distinct entities the path ends at, or the sum,
    the least or the greatest of their values. An entity with no such values has no sum."""

    op: Literal["count", "sum", "min", "max"]
    relation: Name | None = make_optional_field("The one that has the values. A count has none.")
    path: list[Step] = Field(default=[], max_length=MAX_PATH_LENGTH, description="Outermost first.")
    of: "Node" = Field(default=AnyNode(op="any"), description="What an entity at the path's end has to be, to count.")

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        """Require the `path` or `relation` that `op` needs."""
        if (self.op == "count") != (self.relation is None) or not (self.path or self.relation is not None):
            raise ValueError("a count has a `path` and no `relation`, and sum, min and max have a `relation`")
        return self


class AndNode(_Node):
    """The entities in every operand."""

    op: Literal["and"]
    of: list["Node"] = Field(min_length=2)


class OrNode(_Node):
    """The entities in any operand."""

    op: Literal["or"]
    of: list["Node"] = Field(min_length=2)


class NotNode(_Node):
    """All of the graph directory's entities but those in the operand."""

    op: Literal["not"]
    of: "Node"


_NodeUnion: TypeAlias = (
    EntityNode | AnyNode | RangeNode | ProjectNode | BelowNode | AggregateNode | AndNode | OrNode | NotNode
)
# A named alias is a single OpenAPI schema. Inlined, it makes tools that traverse the document try every node order.
Node = TypeAliasType("Node", Annotated[_NodeUnion, Field(discriminator="op")])

for _model in (ProjectNode, BelowNode, AggregateNode, AndNode, OrNode, NotNode):
    _model.model_rebuild()


def _parse_and_check_size(tree: object) -> object:
    """Parse `tree` if it is text, and check its size and depth, so that pydantic never validates an oversized tree."""
    tree = parse_hypothesis(tree) if isinstance(tree, str) else tree
    level, node_count, depth = [tree], 0, 0
    while level:
        node_count, depth = node_count + len(level), depth + 1
        if node_count > MAX_TREE_NODES or depth > MAX_TREE_DEPTH:
            raise ValueError(f"a hypothesis has at most {MAX_TREE_NODES} nodes, and is at most {MAX_TREE_DEPTH} deep")
        operands = [node["of"] for node in level if isinstance(node, dict) and "of" in node]
        level = [node for operand in operands for node in (operand if isinstance(operand, list) else [operand])]
    return tree


_SyntaxText: TypeAlias = Annotated[
    str, Field(description="The text syntax.", examples=["borders(Russia) and ^currency(Euro)"])
]
Hypothesis: TypeAlias = Annotated[
    Node, BeforeValidator(_parse_and_check_size, json_schema_input_type=Node | _SyntaxText)
]
