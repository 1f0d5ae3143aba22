import mmap

import numba
import numpy as np
import pyarrow as pa
import pytest

from abduce.graphstore.engine.array_file import map_array_file, write_array_file
from abduce.graphstore.engine.cache import ArrayCache, encode_strings

ARRAYS = {
    "bytes": encode_strings(["a", "b"]),
    "keys": np.arange(5, dtype=np.int32),
    "mask": np.array([True, False, True]),
    "empty": np.zeros((2, 0)),
    "scalar": np.array(1.5),
    "transposed": np.arange(6).reshape(2, 3).T,
    "strided": np.arange(6.0)[::2],
}


@pytest.fixture
def path(tmp_path):
    write_array_file(tmp_path / "test.arrays", ARRAYS, 0o644)
    return tmp_path / "test.arrays"


def test_arrays_round_trip_as_views_of_a_memory_map(path):
    mapped = map_array_file(path)
    assert list(mapped) == list(ARRAYS)
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(mapped[name], expected, strict=True)
        assert isinstance(mapped[name].base, mmap.mmap) and mapped[name].flags.aligned


def test_mapped_arrays_have_the_numba_type_of_allocated_arrays(path):
    for array in map_array_file(path).values():
        assert numba.typeof(array) == numba.typeof(np.zeros(array.shape, array.dtype))


def test_writing_to_a_mapped_array_does_not_change_the_file(path):
    map_array_file(path)["keys"][:] = 0
    assert map_array_file(path)["keys"].tolist() == ARRAYS["keys"].tolist()


def test_file_is_an_arrow_stream(path):
    assert pa.ipc.open_stream(path.read_bytes()).read_all().column_names == list(ARRAYS)


def test_every_truncation_and_every_changed_byte_is_detected(path):
    original = path.read_bytes()
    for offset in range(len(original)):
        for content in (original[:offset], original[:offset] + bytes([original[offset] ^ 4]) + original[offset + 1 :]):
            path.write_bytes(content)
            assert map_array_file(path) is None


def test_empty_group_of_arrays_is_a_cache_hit(tmp_path):
    cache = ArrayCache(tmp_path, "database")
    assert cache.get_or_build("group", dict) == cache.get_or_build("group", pytest.fail) == {}


def test_build_deletes_the_files_of_other_source_code_only(tmp_path):
    cache = ArrayCache(tmp_path, "database")
    cache.get_or_build("first", lambda: ARRAYS)
    (stale_path := tmp_path / "database-olddigest-renamed.arrays").touch()
    (other_database_path := tmp_path / "other-olddigest-second.arrays").touch()
    cache.get_or_build("second", lambda: ARRAYS)
    assert not stale_path.exists() and other_database_path.exists()
    assert list(cache.get_or_build("first", pytest.fail)) == list(ARRAYS)
