"""A soak test: many clients on two workers, while the graph is updated and workers are killed.

Every reply is checked against Python sets of the facts in the graph version that it names.
"""

import random
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

import httpx
import psutil
import typer

from abduce import Client
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.graph_data import GraphData
from benchmarks.graphs import compute_jaccard, open_benchmark_graph, sample_pairs
from benchmarks.options import DataDirectory, GraphName
from benchmarks.server import serialize_pairs, start_server

Fact = tuple[str, str, str]
Atom = tuple[str, str, bool]  # anchor, relation, inverse

_UPDATE_INTERVAL_SECONDS, _MEAN_KILL_INTERVAL_SECONDS, _MEMORY_SAMPLE_COUNT = 3, 40, 10


class VersionHistory:
    """The facts of every graph version, stored as the initial facts and each version's symmetric difference."""

    def __init__(self, facts: set[Fact], version: str) -> None:
        self.initial_facts, self.current_facts, self._initial_targets = facts, set(facts), _group_targets_by_atom(facts)
        self.versions, self._changed_targets = [version], {version: _group_targets_by_atom(set())}

    def record_update(self, add: set[Fact], remove: set[Fact], version: str) -> None:
        """Record that removing `remove` and adding `add` produced `version`."""
        self.current_facts = self.current_facts - remove | add
        self._changed_targets[version] = _group_targets_by_atom(self.current_facts ^ self.initial_facts)
        self.versions.append(version)

    def compute_conclusion(self, tree: Any, version: str) -> set[str]:
        """Return the ids that the JSON hypothesis `tree` concludes in `version`."""
        match tree["op"]:
            case "entity":
                return {tree["id"]}
            case "project":
                atoms = (
                    (id_, tree["relation"], tree["inverse"]) for id_ in self.compute_conclusion(tree["of"], version)
                )
                initial, changed, empty = self._initial_targets, self._changed_targets[version], set[str]()
                return empty.union(*(initial.get(atom, empty) ^ changed.get(atom, empty) for atom in atoms))
            case "or":
                return set[str]().union(*(self.compute_conclusion(branch, version) for branch in tree["of"]))
        included = [self.compute_conclusion(branch, version) for branch in tree["of"] if branch["op"] != "not"]
        excluded = [self.compute_conclusion(branch["of"], version) for branch in tree["of"] if branch["op"] == "not"]
        return set.intersection(*included).difference(*excluded)


def _group_targets_by_atom(facts: set[Fact]) -> dict[Atom, set[str]]:
    """Return the ids that each atom of `facts` reaches, in both directions."""
    targets_by_atom = defaultdict(set)
    for head, relation, tail in facts:
        targets_by_atom[head, relation, False].add(tail)
        targets_by_atom[tail, relation, True].add(head)
    return targets_by_atom


def _decode_facts(graph_data: GraphData) -> set[Fact]:
    """Return the facts of `graph_data` as triples of ids."""
    entity_ids, relation_ids = graph_data.entity_ids, graph_data.relation_ids
    return {(entity_ids[h], relation_ids[r], entity_ids[t]) for h, r, t, _ in graph_data.facts.tolist()}


class SoakTest:
    """The loops that threads run for `duration_seconds` against the server at `url`, and the counts of outcomes."""

    def __init__(self, store: GraphStore, url: str, duration_seconds: float) -> None:
        self._url, self._deadline, self.outcomes = url, time.monotonic() + duration_seconds, Counter[str]()
        self._observations = [ids for ids, _ in serialize_pairs(store, sample_pairs(store, "test", 10))]
        self.history = VersionHistory(_decode_facts(store.graph_data), str(store.snapshot.version))
        observed_ids = {id_ for observation in self._observations for id_ in observation}
        self._boundary_facts = sorted(  # those with exactly one observed entity
            fact for fact in self.history.initial_facts if (fact[0] in observed_ids) != (fact[2] in observed_ids)
        )
        self._update_recorded = threading.Condition()

    def should_continue(self, delay_seconds: float = 0) -> bool:
        """Sleep for `delay_seconds` or until the deadline, and return whether there is time left."""
        time.sleep(max(0, min(delay_seconds, self._deadline - time.monotonic())))
        return time.monotonic() < self._deadline

    def send_updates(self) -> None:
        """Remove facts about observed entities and add new entities, and undo both in the next update."""
        rng, previous_removed, previous_added = random.Random(0), set[Fact](), set[Fact]()
        with Client(self._url, retries=20) as client:
            while self.should_continue(_UPDATE_INTERVAL_SECONDS):
                number, sampled = len(self.history.versions), rng.sample(self._boundary_facts, 50)
                removed = {fact for fact in sampled[:25] if fact in self.history.current_facts}
                added = {(f"new {number} {n}", relation, tail) for n, (_, relation, tail) in enumerate(sampled[25:])}
                add = added | previous_removed | {(f"kept {number}", "soak", sampled[0][0])}
                remove = removed | previous_added
                version = client.update(sorted(add), sorted(remove)).version
                previous_removed, previous_added = removed, added
                with self._update_recorded:
                    self.history.record_update(add, remove, version)
                    self._update_recorded.notify_all()

    def send_requests(self, seed: int) -> None:
        """Request hypotheses for observations drawn with `seed`, and count each outcome."""
        rng, versions = random.Random(seed), self.history.versions
        with httpx.Client(base_url=self._url, timeout=60, trust_env=False) as client:
            while self.should_continue():
                min_version_index, observation = len(versions) - 1, rng.choice(self._observations)
                try:
                    response = client.post("/v1/hypotheses", json={"observation": observation, "objective": "fit"})
                except httpx.TransportError:
                    self.outcomes["cut off by a kill"] += 1
                    continue
                self.outcomes[self._classify_response(response, set(observation), min_version_index)] += 1

    def _classify_response(self, response: httpx.Response, observation: set[str], min_version_index: int) -> str:
        """Return the outcome of `response`. `min_version_index` is the last update acknowledged before the request."""
        if not response.is_success:
            return str(response.status_code)
        version, versions = response.headers["X-Graph-Version"], self.history.versions
        with self._update_recorded:  # a reply can arrive before its update's acknowledgment
            if not self._update_recorded.wait_for(lambda: version in versions, 60):
                return "of no known version"
        if versions.index(version) < min_version_index:
            return "out of date"
        has_changed = False
        for result in response.json()["hypotheses"]:
            expected, actual = self.history.compute_conclusion(result["hypothesis"], version), result["conclusion"]
            if (
                actual["size"] != len(expected)
                or [entity["id"] for entity in actual["entities"]] != sorted(expected)[:100]
                or result["jaccard"] != compute_jaccard(expected, observation)
            ):
                return "wrong"
            has_changed = has_changed or expected != self.history.compute_conclusion(result["hypothesis"], versions[0])
        return "right, and not so of the first version" if has_changed else "right"

    def kill_workers(self, server: psutil.Process) -> None:
        """Kill the newest worker of `server` at random intervals. The other lives long enough to reveal a leak."""
        rng = random.Random(0)
        while self.should_continue(rng.uniform(0.5, 1.5) * _MEAN_KILL_INTERVAL_SECONDS):
            max(server.children(), key=psutil.Process.create_time).kill()
            self.outcomes["workers killed"] += 1


def main(
    data_directory: DataDirectory,
    graph_name: GraphName = "fb15k-237",
    client_count: Annotated[int, typer.Option("--clients", help="The number of concurrent clients.")] = 32,
    minutes: float = 5,
) -> None:
    """Run the soak test, and fail if any reply is incorrect or any update is lost."""
    with (
        open_benchmark_graph(data_directory, graph_name) as store,
        start_server(store.directory, "--workers", "2", "--writable") as (client, server),
        ThreadPoolExecutor(client_count + 2) as pool,
    ):
        soak = SoakTest(store, str(client.base_url), 60 * minutes)
        futures = [
            pool.submit(soak.send_updates),
            pool.submit(soak.kill_workers, server),
            *(pool.submit(soak.send_requests, seed) for seed in range(client_count)),
        ]
        while soak.should_continue(60 * minutes / _MEMORY_SAMPLE_COUNT):
            oldest_worker = min(server.children(), key=psutil.Process.create_time)
            usage = f"{oldest_worker.memory_info().rss / 1e6:,.0f} MB resident, {oldest_worker.num_fds()} open files"
            print(f"{soak.outcomes.total():>7,} requests; the worker that is never killed: {usage}", flush=True)
        for future in futures:
            future.result()
        with GraphStore(store.directory) as final_store:
            database_facts = _decode_facts(GraphData.from_database(final_store.database))
            has_all_updates = database_facts == _decode_facts(final_store.graph_data) == soak.history.current_facts
        size_mb = sum(path.stat().st_size for path in store.directory.rglob("*") if path.is_file()) / 1e6
    update_count = len(soak.history.versions) - 1
    print(f"{dict(soak.outcomes)}; {update_count} updates, all kept: {has_all_updates}; {size_mb:.0f} MB stored")
    failures = [outcome for outcome in soak.outcomes if not outcome.startswith(("right", "cut off", "workers"))]
    if failures or not has_all_updates:
        raise SystemExit(f"The soak test failed: unexpected outcomes are {failures}, {has_all_updates=}.")


if __name__ == "__main__":
    typer.run(main)
