"""What an update removes or replaces is in no file of the graph directory."""

import random
import shutil
import struct
import tarfile
import zlib
from contextlib import contextmanager

import numpy as np
import pytest

import abduce
from abduce.errors import UserError
from abduce.graphstore.engine.array_file import map_array_file
from abduce.graphstore.store import database
from abduce.graphstore.store.allocator import zero_allocations
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.erasure import compute_ids_checksum, make_tombstone
from abduce.graphstore.store.row_erasure import ERASED_LABEL
from abduce.graphstore.store.row_index import RowIndex, write_row_indexes
from abduce.local import updates
from tests.support import FIXTURE_DIRECTORY, read_stored_facts

KEPT_FACTS = [("Ann", "diagnosis", "influenza"), ("Bo", "knows", "Ann")]
DIAGNOSIS = ("Bo", "diagnosis", "hepatitis")


@pytest.fixture
def directory(tmp_path):
    abduce.ingest([*KEPT_FACTS, DIAGNOSIS], tmp_path / "graph").close()
    return tmp_path / "graph"


def find_files_containing(directory, *patterns):
    patterns = [pattern.encode().lower() if isinstance(pattern, str) else pattern.lower() for pattern in patterns]
    contents = {path.name: path.read_bytes().lower() for path in directory.rglob("*") if path.is_file()}
    return [name for name, content in contents.items() if any(pattern in content for pattern in patterns)]


def apply_update(directory, add=None, remove=None, **options):
    with GraphStore(directory) as store:
        return updates.update_graph(directory, add, remove, options, lambda: store)


def test_removed_ids_labels_and_values_are_in_no_file(tmp_path):
    removed_facts = [DIAGNOSIS, ("Bo", "viral_load", "8641.97"), ("Ann", "viral_load", "1235.79")]
    labels = {"labels": {"hepatitis": "Liver inflammation"}, "relation_labels": {"viral_load": "copies per ml"}}
    patterns = ["hepatitis", "inflammation", "viral_load", "copies per", "8641.97", struct.pack("<d", 8641.97)]
    kept_facts = [*KEPT_FACTS, ("Ann", "age", "30"), ("Bo", "age", "41")]
    with abduce.ingest(kept_facts + removed_facts, tmp_path / "graph", **labels) as graph:
        graph.conclusions("viral_load > 1", graph="train")
        assert all(find_files_containing(graph.directory, pattern) for pattern in patterns)
        reply = graph.update(remove=removed_facts)
        assert find_files_containing(graph.directory, *patterns) == []
    with abduce.ingest(kept_facts) as reingested:
        assert reply.version == reingested.graph().version


@pytest.mark.parametrize(("option", "id_"), [("labels", "Bo"), ("relation_labels", "knows")])
def test_replaced_label_is_in_no_file(directory, option, id_):
    apply_update(directory, **{option: {id_: "A former name"}})
    assert "graph.kuzu" in find_files_containing(directory, "former name")
    apply_update(directory, **{option: {id_: "The present one"}})
    assert find_files_containing(directory, "former name") == []


def test_removed_text_does_not_reach_the_database_from_freed_heap_memory(directory, monkeypatch):
    """Kùzu writes uninitialized 4 KB buffers, both when it loads a database and when it edits one."""

    @contextmanager
    def dirty_heap_and_zero_allocations():
        blocks = [b"hepatitis" * length for length in range(500, 1500)]
        del blocks[::2]
        with zero_allocations():
            yield

    monkeypatch.setattr(database, "zero_allocations", dirty_heap_and_zero_allocations)
    for change in ({"remove": [DIAGNOSIS]}, {"add": [("Cy", "knows", "Ann")]}):
        apply_update(directory, **change)
        assert find_files_containing(directory, "hepatitis") == []


def test_removed_held_out_fact_leaves_only_a_digest_and_returns_to_its_split(tmp_path):
    held_out = [("Ann", "knows", "Bo"), DIAGNOSIS]
    abduce.ingest(KEPT_FACTS, directory := tmp_path / "graph", valid=held_out[:1], test=held_out[1:]).close()
    original_facts = read_stored_facts(directory)
    apply_update(directory, remove=held_out)
    shutil.rmtree(directory / "index")
    with GraphStore(directory) as store:
        rows = store.database.query("MATCH (n:WithdrawnFact) RETURN n.*")
        assert rows.column_names == ["n.digest", "n.split"] and sorted(rows["n.split"].to_pylist()) == [1, 2]
    apply_update(directory, [*held_out, ("Bo", "knows", "Bo")])
    assert read_stored_facts(directory) == sorted([*original_facts, ("Bo", "knows", "Bo", "train")])


def test_restored_relation_keeps_its_key_and_is_typed_anew():
    text_facts, numeric_facts = [("Ann", "size", "big")], [("Ann", "size", "3"), ("Bo", "size", "40")]
    with abduce.ingest(KEPT_FACTS + text_facts, relation_labels={"size": "build"}) as graph:
        relation_ids = graph.reasoner.store.snapshot.terms.relation_ids
        graph.update(remove=text_facts)
        graph.update([*numeric_facts, ("Bo", "age", "7"), ("Ann", "age", "9")])
        terms = graph.reasoner.store.snapshot.terms
        assert terms.relation_ids == terms.relation_labels == [*relation_ids, "age"]
        assert [entity.id for entity in graph.conclusions("size > 10").entities] == ["Bo"]
        graph.update(remove=numeric_facts)
        graph.update([("Ann", "size", "Bo")], hierarchy="size")
        cypher = graph.score("below(Bo, size)", ["Ann"]).cypher
        assert sorted(graph.reasoner.store.database.query(cypher)[0].to_pylist()) == ["Ann", "Bo"]


def test_entity_loses_its_value_with_its_last_numeric_fact():
    facts = [("Ann", "age", "36"), ("Bo", "age", "41"), ("Bo", "code", "36"), ("Ann", "code", "x"), ("Cy", "age", "41")]
    with abduce.ingest(facts) as graph:
        graph.update(remove=facts[:2])
        terms = graph.reasoner.store.snapshot.terms
        assert [id_ for id_, value in zip(terms.entity_ids, terms.values[0], strict=True) if value > 0] == ["41"]


def test_checksum_of_ids_is_unchanged_by_tombstones():
    rng = random.Random(0)
    ids = ["a", "Zoë", "erased:", f"x{make_tombstone('b')}", f"{make_tombstone('c')}x", "long" * 500, "z"]
    for _ in range(50):
        erased_ids = [rng.choice([id_, make_tombstone(id_)]) for id_ in ids]
        assert compute_ids_checksum(erased_ids) == zlib.crc32("\0".join(ids).encode())


def test_fingerprints_of_earlier_versions_stay_compatible_but_those_of_a_diverged_copy_do_not(directory, tmp_path):
    copy, fingerprints = shutil.copytree(directory, tmp_path / "copy"), []
    visit = ("Cy", "visits", "Bo")
    apply_update(copy, [("Di", "visits", "Bo")])
    for change in ({}, {"add": [visit]}, {"remove": [visit, DIAGNOSIS]}, {"add": [DIAGNOSIS]}):
        apply_update(directory, **change)
        with GraphStore(directory) as store, GraphStore(copy) as diverged_store:
            fingerprints.append(store.fingerprint)
            assert all(map(store.has_compatible_keys, fingerprints))
            assert not store.has_compatible_keys(diverged_store.fingerprint)


def test_id_in_the_form_of_a_tombstone_is_rejected(directory):
    with pytest.raises(UserError, match="reserved for erased ids"):
        apply_update(directory, [("Bo", "knows", make_tombstone("Cy"))])


def test_first_update_erases_what_format_3_retired(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "format-3.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert "graph.kuzu" in find_files_containing(tmp_path, "Gone away")
    assert apply_update(tmp_path).version == (tmp_path / "version.txt").read_text()
    assert find_files_containing(tmp_path, "gone") == []
    with abduce.open_graph(tmp_path) as graph:
        assert graph.graph().has_embedding


def test_repeating_a_removal_deletes_the_files_that_a_killed_update_left(directory, tmp_path):
    old_directory = shutil.copytree(directory, tmp_path / "old")
    apply_update(directory, remove=[DIAGNOSIS])
    (directory / "manifest.json").rename(directory / "manifest.next.json")
    shutil.copy(old_directory / "manifest.json", directory)
    shutil.copytree(old_directory / "index", directory / "index", dirs_exist_ok=True)
    shutil.copytree(old_directory, directory / ".update")
    assert apply_update(directory, remove=[DIAGNOSIS]).removed == 0
    assert find_files_containing(directory, "hepatitis") == [] and not (directory / "manifest.next.json").exists()
    assert [fact[:3] for fact in read_stored_facts(directory)] == KEPT_FACTS


def test_reader_of_a_replaced_version_writes_no_index_file(directory):
    with GraphStore(directory) as old_store:
        apply_update(directory, remove=[DIAGNOSIS])
        paths = set(directory.glob("index/*.arrays"))
        assert old_store.get_index("train").fact_count == 3
        assert set(directory.glob("index/*.arrays")) == paths


def test_index_label_of_a_removed_row_is_erased(directory):
    with GraphStore(directory) as store:
        keys = np.array([store.vocabulary.entities.key_by_id[id_] for id_ in ("Ann", "hepatitis")], np.int32)
    write_row_indexes(directory, {"labeled": RowIndex(np.array([70, 71]), keys), "plain": RowIndex(np.arange(2), keys)})
    apply_update(directory, remove=[DIAGNOSIS])
    labels = {name: array[0].tolist() for name, array in map_array_file(directory / "rows.arrays").items()}
    assert labels == {"labeled": [70, ERASED_LABEL], "plain": [0, 1]}
