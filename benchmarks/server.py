"""`abduce` subprocesses, and the mix of requests that the benchmarks send to a server."""

import random
import re
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil

from abduce.graphstore.engine.splits import GRAPHS
from abduce.graphstore.render.json_form import to_json
from abduce.graphstore.store.directory import GraphStore
from abduce.model.sampling.sampler import SampledPair

ABDUCE_EXECUTABLE = Path(sys.executable).with_name("abduce")
_READY_TIMEOUT_SECONDS = 600
SCORE_BATCH_SIZE = 100

SerializedPairs = Sequence[tuple[list[str], object]]  # an observation's ids, and its reference hypothesis as JSON


@contextmanager
def start_server(directory: Path | None, *options: str) -> Iterator[tuple[httpx.Client, psutil.Process]]:
    """Run `abduce serve` on `directory`, or on the demo if it is None. Yield a client and the process once ready."""
    command = [str(ABDUCE_EXECUTABLE), "serve", *([str(directory)] if directory else []), "--port", "0", *options]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            first_line = server.stderr.readline() if server.stderr else ""
            if not (url := re.search(r"http://\S+", first_line)):
                raise SystemExit(f"`{' '.join(command)}` printed no URL. Its first line is {first_line!r}.")
            threading.Thread(target=deque, args=(server.stderr, 0), daemon=True).start()  # discards the log
            with httpx.Client(base_url=url[0], timeout=120, trust_env=False) as client:
                deadline = time.monotonic() + _READY_TIMEOUT_SECONDS
                while not client.get("/readyz").is_success:
                    if time.monotonic() > deadline:
                        raise SystemExit(f"`{' '.join(command)}` was not ready in {_READY_TIMEOUT_SECONDS} seconds.")
                    time.sleep(0.02)
                yield client, psutil.Process(server.pid)
        finally:
            server.terminate()
            server.wait()


def measure_peak_memory(command: Sequence[str | Path]) -> int:
    """Run `command`, and return the largest sample of its resident set size, in bytes."""
    peak_bytes = 0
    with psutil.Popen(command) as process:
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.05)
    if process.returncode:
        raise SystemExit(f"`{' '.join(map(str, command))}` exited with status {process.returncode}.")
    return peak_bytes


def serialize_pairs(store: GraphStore, pairs: Sequence[SampledPair]) -> SerializedPairs:
    """Convert `pairs` from the keys of `store` to the ids and JSON that a request takes."""
    vocabulary = store.vocabulary
    return [
        ([vocabulary.entities.ids[key] for key in pair.observation], to_json(pair.reference, vocabulary))
        for pair in pairs
    ]


def build_mixed_request(request_number: int, pairs: SerializedPairs, rng: random.Random) -> tuple[str, object]:
    """Return the route and body of a request for a random one of `pairs`.

    By `request_number`, half of the requests explain, the others conclude or score, and one in 100 is a score batch.
    """
    observation, hypothesis = rng.choice(pairs)
    graph = rng.choice(GRAPHS)
    if request_number % 100 == 0:
        items = [{"observation": ids, "hypothesis": tree} for ids, tree in rng.sample(pairs, SCORE_BATCH_SIZE)]
        return "/v1/score/batch", {"items": items}
    if request_number % 2:
        return "/v1/hypotheses", {"observation": observation, "graph": graph}
    if request_number % 4:
        return "/v1/conclusions", {"hypothesis": hypothesis, "graph": graph}
    reference = rng.choice(pairs)[1]
    return "/v1/score", {"observation": observation, "hypothesis": hypothesis, "reference": reference, "graph": graph}
