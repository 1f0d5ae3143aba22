"""Test helpers: small graphs, random trees, JSON hypotheses, training runs and loopback servers."""

import json
import random
import signal
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np

from abduce.graphstore.engine.splits import SPLITS
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.language.tree import And, Anything, Entity, Not, Or, Project
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.collation import BucketedBatch
from abduce.model.generator.tokens import to_actions
from abduce.model.generator.training.request import TrainingRequest
from abduce.model.generator.training.trainer import train_models

FIXTURE_DIRECTORY = Path(__file__).parent  # has the archives of files that released versions wrote


def wait_until(condition, timeout, interval=0.02):
    """Call `condition` every `interval` seconds and return its first truthy result; fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        if time.monotonic() >= deadline:
            raise TimeoutError(f"Condition {condition!r} is still {result!r} after timeout={timeout} seconds.")
        time.sleep(interval)
    return result


def write_tsv(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows), encoding="utf-8")
    return path


def build_store(directory, facts, **rows_by_option):
    """Ingest `facts` as the train split in `directory`/graph, and open it. Each keyword is an ingest option's rows."""
    directory.mkdir(exist_ok=True)
    rows_by_option = {"valid": [], **rows_by_option}
    paths = {name: write_tsv(directory / f"{name}.tsv", rows) for name, rows in rows_by_option.items()}
    ingest_sources([write_tsv(directory / "facts.tsv", facts)], directory / "graph", **paths)
    return GraphStore(directory / "graph")


def generate_random_facts(seed, entity_count, relation_count, fact_count):
    """Return `fact_count` random facts, with repeats. The tail distribution is skewed, so some entities are hubs."""
    rng = random.Random(seed)
    return [
        (
            f"e{rng.randrange(entity_count)}",
            f"r{rng.randrange(relation_count)}",
            f"e{int(entity_count * rng.random() ** 2)}",
        )
        for _ in range(fact_count)
    ]


def generate_town_splits():
    """Return train, valid and test facts in which birthplace implies nationality, and `knows` is symmetric."""
    rng = random.Random(0)
    facts = {(f"person{n}", "born in", f"town{n % 20}") for n in range(200)}
    facts |= {(f"person{n}", "nationality", f"land{n % 4}") for n in range(200)}
    for n in range(200):
        acquaintance = (n + 20 * rng.randrange(1, 10)) % 200
        facts |= {(f"person{n}", "knows", f"person{acquaintance}"), (f"person{acquaintance}", "knows", f"person{n}")}
    facts = rng.sample(sorted(facts), len(facts))
    return facts[160:] + [(f"town{n}", "lies in", f"land{n % 4}") for n in range(20)], facts[:80], facts[80:160]


def generate_random_tree(rng, entity_keys, relation_count, depth, anything_probability=0.15):
    """Return a random hypothesis of at most `depth` levels, with anchors from `entity_keys`."""
    node_type = rng.choice(["project"] * 4 + ["and", "or", "not", "entity"]) if depth else "entity"
    if node_type == "entity":
        return Anything() if rng.random() < anything_probability else Entity(rng.choice(entity_keys))
    operands = [
        generate_random_tree(rng, entity_keys, relation_count, depth - 1, anything_probability)
        for _ in range(rng.choice([2, 2, 3]))
    ]
    if node_type == "project":
        return Project(rng.randrange(relation_count), rng.random() < 0.5, operands[0])
    return Not(operands[0]) if node_type == "not" else (And if node_type == "and" else Or)(tuple(operands))


def make_entity(name):
    return {"op": "entity", "id": name}


def make_projection(relation, of, inverse=False):
    return {
        "op": "project",
        "relation": relation,
        "inverse": inverse,
        "of": make_entity(of) if isinstance(of, str) else of,
    }


def make_and(*of):
    return {"op": "and", "of": list(of)}


def make_or(*of):
    return {"op": "or", "of": list(of)}


def make_not(of):
    return {"op": "not", "of": of}


def get_ids(entities):
    return [entity["id"] for entity in entities]


TINY_TRAINING_SETTINGS = [
    *("network.width=32", "network.heads=2", "network.layers=1", "network.feed_forward=64", "device=cpu"),
    *("bf16=false", "sft.margin=null", "ppo.samples=1"),
    *("sft.batch=32", "sft.guided_pairs=8", "sft.learning_rate=1e-2", "sft.embedding_boost=3", "sft.log_every=1"),
    *("ppo.batch=64", "ppo.minibatch=32", "ppo.learning_rate=2e-3", "sft.validations=1", "ppo.validations=1"),
    *("sft.minutes=null", "ppo.minutes=null", "raw_validation=5", "guided_validation=1"),
    *("ranker.observations=120", "ranker.epochs=1"),
]


class RecordingCallback(list):
    """A trainer callback that is the list of logged messages. SIGINT stops the run at `stop_at`, a (stage, step)."""

    def __init__(self, stop_at=None):
        self._stop_at = stop_at

    log = list.append

    def on_step(self, status):
        if (status.stage, status.step + 1) == self._stop_at:
            signal.raise_signal(signal.SIGINT)


def run_training(store, *assignments, **request):
    """Train with the `--set` `assignments` and the `TrainingRequest` fields `request`, and return the log text."""
    train_models(store, TrainingRequest(assignments=assignments, **request), callback := RecordingCallback())
    return "\n".join(callback)


def run_teacher_forcing(network, observations, sequences):
    """Return the hidden states and log probabilities of `sequences`, indexed by row and action."""
    lengths = np.array(list(map(len, sequences)))
    padded = np.array([[*row, *[0] * (lengths.max() - len(row))] for row in sequences])
    batch = BucketedBatch.from_rows(np.asarray(observations), padded, lengths, network.tokenizer)
    states, logprobs = network(batch)
    return states[batch.action_positions.clamp(max=len(states) - 1)], batch.gather_by_row(logprobs)


def read_training_log(store, stage, metric_name):
    entries = map(json.loads, (store.directory / "generator/log.jsonl").read_text().splitlines())
    return [entry for entry in entries if entry["stage"] == stage and metric_name in entry]


def read_stored_facts(directory):
    with GraphStore(directory) as store:
        entity_ids, relation_ids = store.graph_data.entity_ids, store.graph_data.relation_ids
        rows = store.graph_data.facts.tolist()
    return sorted((entity_ids[h], relation_ids[r], entity_ids[t], SPLITS[s]) for h, r, t, s in rows)


@contextmanager
def flip_random_bit(path, rng, max_offset=None):
    """Flip one bit of `path` before `max_offset` within the block, but not of whitespace, which JSON may ignore."""
    original = bytearray(path.read_bytes())
    while original[offset := rng.randrange(max_offset or len(original))] in b" \n":
        pass
    path.write_bytes(original[:offset] + bytes([original[offset] ^ 1 << rng.randrange(8)]) + original[offset + 1 :])
    try:
        yield
    finally:
        path.write_bytes(original)


@contextmanager
def start_http_server(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def start_proxy(upstream, choose_response, retry_after="0"):
    """Proxy to `upstream`. `choose_response(body)` returns a status, "drop" to disconnect, or None to forward."""

    class Handler(BaseHTTPRequestHandler):
        def handle_request(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if (status := choose_response(body)) == "drop":
                return
            content = b"<html>"
            if not status:
                headers = {"Content-Type": "application/json", "If-Match": self.headers.get("If-Match", "*")}
                response = upstream.request(self.command, self.path, content=body, headers=headers)
                status, content = response.status_code, response.content
            self.send_response(status)
            self.send_header("Retry-After", retry_after)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = handle_request

    return start_http_server(Handler)


def encode_tree(tokenizer, tree):
    return tokenizer.encode(*np.array(list(to_actions(tree))).T).tolist()
