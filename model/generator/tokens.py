"""Converting hypotheses to sequences of actions in prefix order, and back: Algorithms 2 and 3 of Bai et al. (2024)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, NamedTuple, assert_never

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from abduce.graphstore.engine.index import Index
from abduce.graphstore.language import tree as trees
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
    make_projection,
    transform_tree,
    walk_tree,
)

MAX_GENERATED_PROJECTIONS = 3
MAX_ACTIONS = 9  # the length of the longest pattern, 3in
START = 0  # the decoder's first input token, and also the padding token


class ActionType(IntEnum):
    """The type of tree node that an action adds. Checkpoints depend on the values, from which tokens are derived."""

    AND = 1
    OR = 2
    NOT = 3
    ENTITY = 4
    PROJECT = 5


OPERAND_COUNTS = {ActionType.AND: 2, ActionType.OR: 2, ActionType.NOT: 1, ActionType.ENTITY: 0, ActionType.PROJECT: 1}


class Action(NamedTuple):
    """A tree node without its operands."""

    type: ActionType
    key: int = 0  # an entity's key, or a projection's edge type


def to_actions(tree: Hypothesis) -> Iterator[Action]:
    """Yield the actions of `tree` in prefix order. AND and OR are binary, so more branches associate to the left."""
    match tree:
        case Entity(key):
            yield Action(ActionType.ENTITY, key)
        case Project(of=operand):
            yield from (Action(ActionType.PROJECT, tree.edge_type), *to_actions(operand))
        case Not(operand):
            yield from (Action(ActionType.NOT), *to_actions(operand))
        case And(branches) | Or(branches):
            yield from [Action(ActionType.AND if isinstance(tree, And) else ActionType.OR)] * (len(branches) - 1)
            for branch in branches:
                yield from to_actions(branch)
        case Anything() | Range() | Below() | Aggregate():
            raise ValueError(f"The generator has no token for a node of type {type(tree).__name__}.")
        case _:
            assert_never(tree)


def from_actions(actions: Sequence[Action]) -> Hypothesis | None:
    """Build the tree whose prefix order is `actions`, or return None unless they form exactly one complete tree."""
    stack: list[Hypothesis] = []
    for action_type, key in reversed(actions):
        if len(stack) < OPERAND_COUNTS[action_type]:
            return None
        match action_type:
            case ActionType.ENTITY:
                stack.append(Entity(key))
            case ActionType.PROJECT:
                stack.append(make_projection(key, stack.pop()))
            case ActionType.NOT:
                stack.append(Not(stack.pop()))
            case ActionType.AND | ActionType.OR:
                stack.append((And if action_type == ActionType.AND else Or)((stack.pop(), stack.pop())))
            case _:
                assert_never(action_type)
    return stack[0] if len(stack) == 1 else None


def move_negations_last(tree: Hypothesis) -> Hypothesis:
    """Flatten the intersections in `tree`, and move their negated branches to the end.

    This is the order of generation: what to exclude can be chosen only once the other branches are known.
    """

    def reorder_branches(node: Hypothesis) -> Hypothesis:
        if not isinstance(node, And):
            return node
        branches = [part for branch in node.of for part in (branch.of if isinstance(branch, And) else (branch,))]
        return And(tuple(sorted(branches, key=lambda branch: isinstance(branch, Not))))

    return transform_tree(tree, reorder_branches)


def is_admissible(tree: Hypothesis) -> bool:
    """Return whether the generator may propose `tree`.

    Every entity must be the direct operand of a projection, so that a tree cannot simply list the observation. It must
    also have at most MAX_GENERATED_PROJECTIONS projections, and each negation must restrict a positive branch.
    """
    entity_count = sum(isinstance(node, Entity) for node in walk_tree(tree))
    anchor_count = sum(isinstance(node, Project) and isinstance(node.of, Entity) for node in walk_tree(tree))
    return (
        entity_count == anchor_count
        and trees.count_projections(tree) <= MAX_GENERATED_PROJECTIONS
        and trees.is_bounded(tree)
    )


@dataclass(frozen=True)
class Tokenizer:
    """Maps the train graph's actions to tokens: START, AND, OR, NOT, ENTITY, the edge types, and then the entities.

    The tokens before the entities are *symbols*. The symbol ENTITY stands for any entity.
    """

    # The aliases are the keys in a checkpoint's metadata.
    edge_type_count: Annotated[int, Field(alias="steps")]
    entity_count: Annotated[int, Field(alias="entities")]

    @classmethod
    def from_index(cls, train_index: Index) -> "Tokenizer":
        """Return the tokenizer for `train_index`. Its keys are the lowest, so held-out facts do not affect tokens."""
        return cls(train_index.known_edge_type_count, train_index.known_entity_count)

    @property
    def symbol_count(self) -> int:
        """The number of symbols, which is also the token of the entity with key 0."""
        return ActionType.PROJECT + self.edge_type_count

    def encode(self, action_types: NDArray[np.integer], keys: NDArray[np.integer]) -> NDArray[np.int64]:
        """Return the tokens of the actions with `action_types` and `keys`, elementwise.

        An out-of-vocabulary entity becomes ENTITY, and an out-of-vocabulary edge type becomes START.
        """
        projection_tokens = np.where(keys < self.edge_type_count, ActionType.PROJECT + keys, START)
        entity_tokens = np.where(keys < self.entity_count, self.symbol_count + keys, ActionType.ENTITY)
        other_tokens = np.where(action_types == ActionType.ENTITY, entity_tokens, action_types)
        return np.where(action_types == ActionType.PROJECT, projection_tokens, other_tokens).astype(np.int64)

    def decode(self, tokens: Iterable[int]) -> Hypothesis | None:
        """Return the tree that `tokens` encode, or None if they are malformed."""
        actions = []
        for token in tokens:
            if token in (START, ActionType.ENTITY):
                return None
            if token >= self.symbol_count:
                actions.append(Action(ActionType.ENTITY, token - self.symbol_count))
            else:
                actions.append(Action(ActionType(min(token, ActionType.PROJECT)), max(0, token - ActionType.PROJECT)))
        return from_actions(actions)
