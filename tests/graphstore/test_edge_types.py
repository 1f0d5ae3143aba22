import subprocess
import sys

import numba
import numpy as np
import pytest
import torch

import abduce.graphstore.engine.jit  # noqa: F401  registers the functions with numba
from abduce.graphstore import edge_types
from abduce.graphstore.edge_types import (
    count_edge_types,
    count_relations,
    get_relation,
    invert_edge_type,
    is_forward,
    is_inverse,
    make_edge_type,
)


def apply_all_functions(edge_type):
    relation = get_relation(edge_type)
    return (
        relation,
        is_inverse(edge_type),
        is_forward(edge_type),
        invert_edge_type(edge_type),
        make_edge_type(relation),
        make_edge_type(relation, inverse=True),
        make_edge_type(relation, is_inverse(edge_type)),
    )


EXPECTED = {6: (3, False, True, 7, 6, 7, 6), 7: (3, True, False, 6, 6, 7, 7)}


@pytest.mark.parametrize("function", [apply_all_functions, numba.njit(apply_all_functions)], ids=["python", "numba"])
def test_scalar_encoding_is_twice_the_relation_plus_the_direction(function):
    for edge_type, expected in EXPECTED.items():
        assert function(edge_type) == expected
        assert list(map(type, function(edge_type))) == list(map(type, expected))


@pytest.mark.parametrize("library", [np, torch], ids=["numpy", "torch"])
def test_functions_apply_elementwise_and_keep_the_dtype(library):
    results = apply_all_functions(library.asarray(list(EXPECTED), dtype=library.int32))
    assert list(zip(*(result.tolist() for result in results), strict=True)) == list(EXPECTED.values())
    assert [result.dtype for result in results] == [library.int32, library.bool, library.bool, *[library.int32] * 4]


def test_each_relation_has_two_edge_types():
    assert (count_edge_types(5), count_relations(10)) == (10, 5)


def test_every_function_is_inlined_into_a_kernel():
    @numba.njit
    def run_kernel(edge_type):
        inverted = make_edge_type(get_relation(edge_type), is_forward(edge_type))
        return invert_edge_type(inverted) + is_inverse(edge_type) + count_relations(count_edge_types(edge_type))

    assert run_kernel(7) == 15
    calls = [line for line in run_kernel.inspect_llvm(run_kernel.signatures[0]).splitlines() if " call " in line]
    assert calls and not [line for line in calls if "10edge_types" in line]  # the mangled module name
    functions = {
        value for value in vars(edge_types).values() if getattr(value, "__module__", "") == edge_types.__name__
    }
    assert {value for value in functions if not value.__name__.startswith("_")} == set(edge_types.JITABLE_FUNCTIONS)


def test_import_loads_neither_numba_nor_numpy():
    code = "import sys, abduce.graphstore.edge_types; print(sorted({'numba', 'numpy'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
