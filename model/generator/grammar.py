"""The grammar of guided decoding: a finite automaton over action types that accepts exactly the 13 patterns."""

from abduce.graphstore.language.patterns import PATTERNS
from abduce.model.generator.tokens import ActionType, move_negations_last, to_actions

# By pattern name: its action types, in the order of generation.
PATTERN_ACTION_TYPES = {
    name: tuple(action.type for action in to_actions(move_negations_last(tree))) for name, tree in PATTERNS.items()
}

# The automaton's states. Checkpoints have an embedding for each, by its index here. Index 0 is the empty prefix.
PREFIXES = sorted({types[:length] for types in PATTERN_ACTION_TYPES.values() for length in range(len(types) + 1)})

# By prefix index: the prefix index that each allowed action type leads to. A complete pattern allows none.
TRANSITIONS: list[dict[ActionType, int]] = [
    {next_type: PREFIXES.index((*prefix, next_type)) for next_type in ActionType if (*prefix, next_type) in PREFIXES}
    for prefix in PREFIXES
]
