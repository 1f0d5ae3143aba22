"""An update is atomic, however its process fails."""

import errno
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import abduce
from abduce.errors import TimeLimitError
from abduce.graphstore.engine.deadline import enforce_time_limit
from abduce.graphstore.store.change_set import ChangeSet
from abduce.graphstore.store.commit import acquire_write_lock, commit_change_set
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.graph_data import GraphData
from abduce.graphstore.store.schema_mapping import SchemaMapping
from abduce.local import updates
from tests.support import generate_random_facts, read_stored_facts

FACTS = sorted(set(generate_random_facts(0, 30, 3, 100)))
CHANGE = {"add": [("new", "fresh", "e1"), ("e2", "r0", "new")], "remove": FACTS[:5]}


@pytest.fixture
def directory(tmp_path):
    abduce.ingest(FACTS, tmp_path / "graph").close()
    return tmp_path / "graph"


def read_verified_triples(directory):
    with GraphStore(directory) as store:
        assert GraphData.from_database(store.database).facts.tolist() == store.graph_data.facts.tolist()
        assert store.manifest.fact_counts == store.graph_data.count_facts_by_split()
    return {fact[:3] for fact in read_stored_facts(directory)}


def apply_update(directory, add=None, remove=None):
    return updates.update_graph(directory, add, remove, {}, lambda: GraphStore(directory))


def check_every_failure_point(directory, scratch_directory):
    """Fail an update before each of its file writes, by SIGKILL and by ENOSPC. It forks, so run it in a subprocess."""
    old_triples, new_triples = set(FACTS), set(FACTS[5:] + CHANGE["add"])
    outcomes = set()

    def run_failing_update(copy, failure_index, failure_mode):
        operation_counter = count()

        def inject_failure(event, arguments):
            is_write = event in ("os.rename", "os.remove", "os.mkdir", "shutil.copyfile") or (
                event == "open" and "w" in str(arguments[1])
            )
            if is_write and next(operation_counter) == failure_index:
                if failure_mode == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                raise OSError(errno.ENOSPC, "No space left on device")

        sys.addaudithook(inject_failure)
        try:
            apply_update(copy, **CHANGE)
        except abduce.AbduceError:
            os._exit(1)
        os._exit(0 if next(operation_counter) > failure_index else 2)

    for failure_mode in ("kill", "full"):
        for failure_index in count():
            copy = Path(shutil.copytree(directory, f"{scratch_directory}/{failure_mode}{failure_index}"))
            process = multiprocessing.get_context("fork").Process(
                target=run_failing_update, args=(copy, failure_index, failure_mode)
            )
            process.start()
            process.join()
            triples = read_verified_triples(copy)
            allowed_states = {0: [new_triples], 1: [old_triples], 2: [new_triples], -9: [old_triples, new_triples]}[
                process.exitcode
            ]
            assert triples in allowed_states, (failure_mode, failure_index)
            outcomes.add((process.exitcode, triples == new_triples))
            apply_update(copy, [("later", "r0", "e1")])
            assert read_verified_triples(copy) == triples | {("later", "r0", "e1")}
            assert not (copy / ".update").exists()
            if process.exitcode == 2:
                break
    assert outcomes >= {(-9, False), (-9, True), (1, False), (0, True)}


def test_sigkill_or_enospc_at_any_write_leaves_the_old_or_the_new_graph(directory, tmp_path):
    process = multiprocessing.get_context("spawn").Process(target=check_every_failure_point, args=(directory, tmp_path))
    process.start()
    process.join()
    assert process.exitcode == 0


def test_kuzu_write_failure_returns_507_and_leaves_the_graph_and_the_process_intact(directory):
    """The file size limit fails a bulk load, a checkpoint after other statements, a new database and an ingest."""
    size = (directory / "graph.kuzu").stat().st_size
    code = f"""
import gc, resource, abduce
graph = abduce.open_graph({str(directory)!r})
for size_limit, write in [
    ({size}, lambda: graph.update([(f"{{n}}" * 2000, "r0", "e1") for n in range(150)])),
    ({size}, lambda: graph.update([(f"e{{n}}", "r0", f"e{{n % 5}}") for n in range(30)])),
    ({size // 2}, lambda: graph.update(remove={FACTS[:1]})),
    ({size // 2}, lambda: abduce.ingest({FACTS}, graph.directory.with_name("new"))),
]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_limit, size_limit))
    try:
        write()
    except abduce.ServiceError as error:
        print(error.problem.status, graph.graph().entities)
    except abduce.errors.StorageError:
        print("StorageError")
    gc.collect()
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "507 30\n" * 3 + "StorageError\n"), result.stderr
    assert read_verified_triples(directory) == set(FACTS) and list(directory.parent.iterdir()) == [directory]


def test_waiting_for_the_write_lock_raises_time_limit_error_at_the_deadline(directory):
    def update_with_time_limit():
        with enforce_time_limit(0.05, ""):
            apply_update(directory, **CHANGE)

    with ThreadPoolExecutor(1) as pool, acquire_write_lock(directory), pytest.raises(TimeLimitError):
        pool.submit(update_with_time_limit).result(timeout=60)


def test_concurrent_updates_are_serialized_and_readers_see_no_partial_update(directory):
    def run_updates(name):
        for n in range(4):
            apply_update(directory, [(f"{name}{n}", "left", "pair"), (f"{name}{n}", "right", "pair")])

    with ThreadPoolExecutor(3) as pool, abduce.open_graph(directory) as graph:
        apply_update(directory, [("first", "left", "pair"), ("first", "right", "pair")])
        writers = [pool.submit(run_updates, name) for name in "abc"]
        while not all(writer.done() for writer in writers):
            assert graph.conclusions("^left(pair) and not ^right(pair)").size == 0
            GraphStore(directory).close()
        assert [writer.result() for writer in writers] and graph.conclusions("^left(pair)").size == 13
    assert len(read_verified_triples(directory)) == len(FACTS) + 26


def test_empty_change_set_stores_the_schema_mapping_and_none_keeps_it(directory):
    mapping, no_triples = SchemaMapping(missing=["n/a"]), np.zeros((0, 3), np.int32)
    for argument in (mapping, None):
        with GraphStore(directory) as old_store:
            snapshot = old_store.snapshot
            change_set = ChangeSet.from_triples(snapshot, snapshot.terms, no_triples[:, 0], no_triples, no_triples)
            commit_change_set(old_store, change_set, lambda _: None, is_rdf=False, schema_mapping=argument)
        with GraphStore(directory) as store:
            assert store.manifest.schema_mapping == mapping and old_store.is_current() == (argument is None)
            assert (store.fingerprint, store.snapshot.version) == (old_store.fingerprint, snapshot.version)
