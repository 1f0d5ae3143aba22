import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from abduce import HypothesesRequest
from abduce.graphstore.demo import FACTS_PATH, LABELS_PATH
from abduce.graphstore.files.ingest import ingest_sources
from abduce.graphstore.store.directory import GraphStore
from abduce.local.graph import LocalGraph
from abduce.model.reasoner import Reasoner
from tests.support import (
    TINY_TRAINING_SETTINGS,
    build_store,
    generate_random_facts,
    run_training,
    wait_until,
    write_tsv,
)

ABDUCE_EXECUTABLE = str(Path(sys.executable).with_name("abduce"))
SERVER_START_TIMEOUT_SECONDS = 600  # the first start compiles the numba kernels


def build_randomly_split_store(directory, facts):
    ingest_sources([write_tsv(directory / "facts.tsv", facts)], directory / "graph")
    return GraphStore(directory / "graph")


@pytest.fixture(scope="session")
def random_store(tmp_path_factory):
    facts = generate_random_facts(0, entity_count=300, relation_count=5, fact_count=3000)
    with build_randomly_split_store(tmp_path_factory.mktemp("random"), facts) as store:
        yield store


@pytest.fixture(scope="session")
def hub_store(tmp_path_factory):
    """A hub with more neighbors than Kùzu's batch size, 2,048: a filter on only the first batch would leak facts."""
    facts = [(f"e{n}", f"r{n % 2}", "hub") for n in range(3000)] + [("hub", f"r{n % 3}", f"e{n}") for n in range(3000)]
    facts += generate_random_facts(1, 3000, 3, 4000)
    with build_randomly_split_store(tmp_path_factory.mktemp("hub"), facts) as store:
        yield store


@pytest.fixture
def small_store(tmp_path):
    """A store with 40 entities and a valid split, which the test may modify."""
    train_facts, valid_facts = generate_random_facts(0, 40, 3, 120), generate_random_facts(1, 40, 3, 30)
    with build_store(tmp_path, train_facts, valid=valid_facts) as store:
        yield store


@pytest.fixture(scope="session")
def trained_store(tmp_path_factory):
    facts = generate_random_facts(0, entity_count=60, relation_count=3, fact_count=250)
    assignments = ("sft.steps=300", "ppo.steps=24", "ppo.batch=128", "sft.validations=3", "ppo.validations=2")
    with build_randomly_split_store(tmp_path_factory.mktemp("trained"), facts) as store:
        run_training(store, *TINY_TRAINING_SETTINGS, *assignments)
        yield store


@pytest.fixture(scope="session")
def demo_store(tmp_path_factory):
    directory = tmp_path_factory.mktemp("demo") / "graph"
    ingest_sources([FACTS_PATH], directory, labels=LABELS_PATH)
    with GraphStore(directory) as store:
        yield store


@pytest.fixture(scope="session")
def request_hypotheses(demo_store):
    """Return a function that requests hypotheses on the demo graph, with no server and no generator."""
    graph = LocalGraph(Reasoner(demo_store))
    return lambda *observation, **fields: graph.handle_request(HypothesesRequest(observation=observation, **fields))


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    """The environment variables of a user with an empty cache and no API key."""
    home = str(tmp_path_factory.mktemp("home"))
    return {**os.environ, "HOME": home, "XDG_CACHE_HOME": f"{home}/cache", "ABDUCE_API_KEY": ""}


@pytest.fixture
def run_abduce(environment, tmp_path):
    """Return a function that runs `abduce` in `tmp_path`, and asserts that it exits nonzero only if `fails`."""

    def run_command(*arguments, fails=False):
        result = subprocess.run(
            [ABDUCE_EXECUTABLE, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=environment,
            cwd=tmp_path,
            timeout=120,
        )
        assert bool(result.returncode) == fails, result.stderr
        assert "Traceback" not in result.stderr
        return result

    return run_command


@pytest.fixture(scope="session")
def start_server(environment, tmp_path_factory):
    """Return a context manager that runs `abduce serve`, and yields an HTTP client once the server is ready.

    The client has the server's `Popen` as `process`, and the path of its standard error as `log`.
    """

    @contextmanager
    def run_server(*arguments, **variables):
        log_path = tmp_path_factory.mktemp("server") / "log"
        command = [ABDUCE_EXECUTABLE, "serve", *map(str, arguments), "--port", "0"]
        with log_path.open("w") as file, subprocess.Popen(command, stderr=file, env=environment | variables) as server:

            def find_url():
                assert server.poll() is None, log_path.read_text()
                return re.search(r"http://[\d.:]+", log_path.read_text())

            def is_ready():
                assert "Traceback" not in log_path.read_text(), log_path.read_text()
                return client.get("/readyz").status_code == 200

            try:
                url = wait_until(find_url, timeout=SERVER_START_TIMEOUT_SECONDS)[0]
                with httpx.Client(base_url=url, timeout=120, trust_env=False) as client:
                    wait_until(is_ready, timeout=SERVER_START_TIMEOUT_SECONDS, interval=0.05)
                    client.process, client.log = server, log_path
                    yield client
            finally:
                server.terminate()
        assert "Traceback" not in log_path.read_text(), log_path.read_text()

    return run_server


@pytest.fixture(scope="session")
def demo_client(start_server):
    """An HTTP client of a server on the demo graph."""
    with start_server() as client:
        yield client
