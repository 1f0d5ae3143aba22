"""The 13 query patterns of Bai et al. (2024), in the order of their tables."""

from abduce.graphstore.language.tree import And, Entity, Hypothesis, Not, Or, Project, canonicalize, get_operands


def _make_projection(operand: Hypothesis) -> Project:
    """Wrap `operand` in a projection with a placeholder relation."""
    return Project(0, False, operand)


_ONE_HOP = _make_projection(Entity(0))
_TWO_HOPS = _make_projection(_ONE_HOP)

# Templates, with placeholder keys. Operators are binary, as the sampler and Smatch require.
PATTERNS: dict[str, Hypothesis] = {
    "1p": _ONE_HOP,
    "2p": _TWO_HOPS,
    "2i": And((_ONE_HOP, _ONE_HOP)),
    "3i": And((And((_ONE_HOP, _ONE_HOP)), _ONE_HOP)),
    "ip": _make_projection(And((_ONE_HOP, _ONE_HOP))),
    "pi": And((_ONE_HOP, _TWO_HOPS)),
    "2u": Or((_ONE_HOP, _ONE_HOP)),
    "up": _make_projection(Or((_ONE_HOP, _ONE_HOP))),
    "2in": And((Not(_ONE_HOP), _ONE_HOP)),
    "3in": And((And((Not(_ONE_HOP), _ONE_HOP)), _ONE_HOP)),
    "pni": And((Not(_TWO_HOPS), _ONE_HOP)),
    "pin": And((Not(_ONE_HOP), _TWO_HOPS)),
    "inp": _make_projection(And((Not(_ONE_HOP), _ONE_HOP))),
}
# Query answering is evaluated on these patterns and 3p, in this order (Ren and Leskovec, 2020).
QUERY_TYPES = {
    name: PATTERNS.get(name, _make_projection(_TWO_HOPS))
    for name in ("1p", "2p", "3p", "2i", "3i", "pi", "ip", "2u", "up", "2in", "3in", "inp", "pin", "pni")
}


def _compute_signature(tree: Hypothesis) -> str:
    """Serialize the node types of `tree`, ignoring keys and the order of siblings."""
    return f"{type(tree).__name__}({','.join(sorted(map(_compute_signature, get_operands(tree))))})"


_PATTERN_BY_SIGNATURE = {_compute_signature(canonicalize(template)): name for name, template in PATTERNS.items()}


def find_pattern(tree: Hypothesis) -> str | None:
    """Return the name of the pattern of `tree`, regardless of the order and grouping of siblings, or None."""
    return _PATTERN_BY_SIGNATURE.get(_compute_signature(canonicalize(tree)))
