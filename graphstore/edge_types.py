"""Edge types: a relation and a direction, encoded in one integer as `2 * relation + inverse`.

A forward edge type leads from a fact's head to its tail, and an inverse one from the tail to the head. Checkpoints
depend on this encoding.

These are plain functions, which apply elementwise to NumPy arrays and torch tensors and keep the dtype.
`engine.jit` registers `JITABLE_FUNCTIONS` with numba, so kernels can call them and this module need not import it.
"""

from typing import TYPE_CHECKING, Any, Protocol, TypeVar, overload

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class _SupportsIntegerArithmetic(Protocol):
    """An integer, or an array or tensor of integers."""

    def __mul__(self, other: int, /) -> Any: ...
    def __rshift__(self, other: int, /) -> Any: ...
    def __and__(self, other: int, /) -> Any: ...
    def __xor__(self, other: int, /) -> Any: ...


_Integers = TypeVar("_Integers", bound=_SupportsIntegerArithmetic)


def make_edge_type(relation: _Integers, inverse: "int | _Integers | NDArray[np.bool_]" = False) -> _Integers:
    """Return the edge type of `relation`: from head to tail, or from tail to head if `inverse` is true."""
    edge_type: _Integers = relation * 2 + inverse
    return edge_type


def get_relation(edge_type: _Integers) -> _Integers:
    """Return the key of the relation of `edge_type`."""
    relation: _Integers = edge_type >> 1
    return relation


def invert_edge_type(edge_type: _Integers) -> _Integers:
    """Return the edge type with the same relation as `edge_type` and the opposite direction."""
    inverted: _Integers = edge_type ^ 1
    return inverted


@overload
def is_inverse(edge_type: "int | np.integer[Any]") -> bool: ...
@overload
def is_inverse(edge_type: "NDArray[np.integer[Any]]") -> "NDArray[np.bool_]": ...
@overload
def is_inverse(edge_type: _Integers) -> _Integers: ...
def is_inverse(edge_type: Any) -> Any:
    """Return whether `edge_type` leads from tail to head."""
    return edge_type & 1 == 1


@overload
def is_forward(edge_type: "int | np.integer[Any]") -> bool: ...
@overload
def is_forward(edge_type: "NDArray[np.integer[Any]]") -> "NDArray[np.bool_]": ...
@overload
def is_forward(edge_type: _Integers) -> _Integers: ...
def is_forward(edge_type: Any) -> Any:
    """Return whether `edge_type` leads from head to tail."""
    return edge_type & 1 == 0


def count_edge_types(relation_count: int) -> int:
    """Return the number of edge types of `relation_count` relations."""
    return 2 * relation_count


def count_relations(edge_type_count: int) -> int:
    """Return the number of relations that have `edge_type_count` edge types in total."""
    return edge_type_count // 2


JITABLE_FUNCTIONS = (
    make_edge_type,
    get_relation,
    invert_edge_type,
    is_inverse,
    is_forward,
    count_edge_types,
    count_relations,
)
