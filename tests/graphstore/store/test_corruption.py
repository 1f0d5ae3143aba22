import os
import random
import shutil
import struct
import subprocess
import sys
import tarfile

import numpy as np
import pytest

import abduce
from abduce.errors import CorruptFileError, IncompatibleFileError, UserError
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.store.database import Database
from abduce.graphstore.store.directory import GraphStore
from tests.support import FIXTURE_DIRECTORY, flip_random_bit, generate_random_facts


@pytest.fixture
def directory(tmp_path):
    """The name contains "lock", which must not make an error that quotes the path look like a lock error."""
    abduce.ingest(generate_random_facts(0, 40, 3, 200), tmp_path / "block lock").close()
    return tmp_path / "block lock"


@pytest.mark.parametrize("name", ["graph.kuzu", "manifest.json"])
def test_flipped_bit_raises_an_error_that_names_the_file(directory, name):
    rng = random.Random(0)
    for _ in range(40):
        with (
            flip_random_bit(directory / name, rng),
            pytest.raises((CorruptFileError, IncompatibleFileError), match=rf"{name} is corrupt|Upgrade abduce"),
        ):
            GraphStore(directory)


def test_flipped_bit_in_a_checkpoint_raises_an_error_that_names_the_file(trained_store, tmp_path):
    copy, rng = shutil.copytree(trained_store.directory, tmp_path / "copy"), random.Random(0)
    for max_offset in [None] * 10 + [3_000] * 60:  # the header too
        with (
            flip_random_bit(copy / "generator/sft.safetensors", rng, max_offset),
            pytest.raises(UserError, match=r"sft\.safetensors"),
        ):
            abduce.open_graph(copy)


def test_index_file_is_rebuilt_only_if_corrupt_or_missing(directory):
    def request_hypotheses():
        with abduce.open_graph(directory) as graph:
            return [graph.hypotheses(["e1", "e2", "e3"], graph=name) for name in ("train", "all")]

    def read_modification_times():
        return {path: path.stat().st_mtime_ns for path in (directory / "index").glob("*.arrays")}

    expected, modification_times = request_hypotheses(), read_modification_times()
    assert (
        len(modification_times) >= 6
        and request_hypotheses() == expected
        and read_modification_times() == modification_times
    )
    for path in modification_times:
        original_bytes = path.read_bytes()
        with flip_random_bit(path, random.Random(path.name[-12:])):
            assert request_hypotheses() == expected and path.read_bytes() == original_bytes
    shutil.rmtree(directory / "index")
    (directory / "index").write_text("a file here makes the cache unwritable")
    assert request_hypotheses() == expected


def corrupt_mapped_value(directory, value):
    """Flip an exponent bit of `value` in the index file, in place, so that open graphs see the change."""
    [path] = directory.glob("index/*-graph.arrays")
    offset = (content := path.read_bytes()).index(struct.pack("<d", value)) + 6
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([content[offset] ^ 0x40]), offset)


@pytest.mark.parametrize(
    "change", [{"add": [("Ann", "likes", "Bo")]}, {"remove": [("Bo", "age", "50")]}], ids=["edit", "bulk_load"]
)
def test_update_rejects_an_index_corrupted_after_opening_and_succeeds_when_repeated(tmp_path, change):
    with abduce.ingest([("Ann", "age", "30"), ("Bo", "age", "50")], tmp_path / "graph") as graph:
        corrupt_mapped_value(graph.directory, 30)
        with pytest.raises(abduce.ServiceError, match=r"graph\.arrays became corrupt.*Try again"):
            graph.update(**change)
        assert len(list(graph.directory.glob("index/*-graph.arrays"))) == 1
        reply = graph.update(**change)
        assert reply.added + reply.removed == 1 and np.nanmin(graph.reasoner.store.snapshot.terms.values) == 30
        assert graph.conclusions("age > 100").size == 0


def test_corrupted_index_yields_no_derived_file_and_no_data_to_export(tmp_path):
    ingest_sources([("Ann", "age", "30"), ("Bo", "age", "50")], directory := tmp_path / "graph")
    with GraphStore(directory) as store:
        corrupt_mapped_value(directory, 30)
        for derive_data in (lambda: store.get_index("train"), lambda: store.graph_data):
            with pytest.raises(CorruptFileError, match="became corrupt"):
                derive_data()
    assert len(list(directory.glob("index/*.arrays"))) == 1


@pytest.mark.parametrize("name", ["graph.kuzu.wal", "graph.kuzu.shadow"])
def test_stray_log_file_is_rejected_by_name_until_it_is_deleted(directory, name):
    with abduce.open_graph(directory) as graph:
        (directory / name).write_bytes(b"changes")
        with pytest.raises(abduce.ServiceError, match=f"{name} holds changes"):
            graph.update([("a", "r0", "b")])
        with pytest.raises(CorruptFileError, match=f"{name} holds changes"):
            GraphStore(directory)
        (directory / name).unlink()
        assert graph.update([("a", "r0", "b")]).added == 1


def test_index_files_have_the_permissions_of_the_database(directory):
    shutil.rmtree(directory / "index")
    (directory / "graph.kuzu").chmod(0o600)
    with abduce.open_graph(directory) as graph:
        graph.update([("a", "r0", "b")])
    paths = [directory / "graph.kuzu", *directory.glob("index/*.arrays")]
    assert {path.stat().st_mode & 0o777 for path in paths} == {0o600}


def test_corrupt_and_locked_databases_raise_distinct_errors(directory, tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "format-2.tar.gz") as archive:  # which has no checksum
        archive.extractall(old_directory := tmp_path / "clock", filter="data")
    (old_directory / "graph.kuzu").write_bytes(b"not a database" * 1000)
    with pytest.raises(CorruptFileError, match="cannot be read"):
        GraphStore(old_directory)
    writer = Database(directory / "graph.kuzu", 0, writable=True)
    code = "import sys, abduce; abduce.open_graph(sys.argv[1])"
    stderr = subprocess.run([sys.executable, "-c", code, directory], capture_output=True, text=True).stderr
    assert "LockedError" in stderr and "open for writing" in stderr
    writer.close()


def test_update_rejects_a_database_corrupted_after_opening(directory):
    with abduce.open_graph(directory) as graph:
        path, original_status = directory / "graph.kuzu", (directory / "graph.kuzu").stat()
        path.write_bytes(path.read_bytes()[:-1] + b"\x55")
        os.utime(path, ns=(original_status.st_atime_ns, original_status.st_mtime_ns))
        with pytest.raises(abduce.ServiceError, match="is corrupt"):
            graph.update([("a", "r0", "b")])


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the limit.")
def test_ingest_and_update_fit_in_six_gigabytes_of_address_space(tmp_path):
    code = """
import resource; resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
import abduce
with abduce.ingest([("a", "r", "b")]) as graph:
    for n in range(5):
        graph.update([(f"c{n}", "r", "b")])
    print(graph.conclusions("^r(b)").size)
"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "6\n"
