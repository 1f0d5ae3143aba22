"""Worker processes under gunicorn's arbiter: first in the real server, and then with stub workers."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import pairwise

import httpx
import psutil
import pytest

from tests.support import wait_until

TIMEOUT = 120


def send_on_new_connection(server, path, **options):
    """Send a request that any worker may accept."""
    method = "POST" if options else "GET"
    return httpx.request(method, server.base_url.join(path), trust_env=False, timeout=TIMEOUT, **options)


def wait_for_workers(process, worker_count):
    parent = psutil.Process(process.pid)
    return wait_until(lambda: len(workers := parent.children()) == worker_count and workers, TIMEOUT)


def have_exited(processes):
    try:
        return not any(process.is_running() and process.status() != psutil.STATUS_ZOMBIE for process in processes)
    except psutil.NoSuchProcess:  # it was reaped between the two calls
        return False


def read_log_entries(path):
    """Parse the JSON lines that follow the line with the address."""
    return [json.loads(line) for line in path.read_text().splitlines()[1:]]


def test_workers_share_updates_and_metrics_and_are_replaced_when_killed(start_server, trained_store, tmp_path):
    directory = shutil.copytree(trained_store.directory, tmp_path / "graph")
    with start_server(directory, "--workers", 2, "--writable") as server, ThreadPoolExecutor(6) as pool:

        def add_and_score(index):
            facts = [[f"n{index}", "left", "e1"], [f"n{index}", "right", "e1"]]
            assert send_on_new_connection(server, "/v1/facts", json={"add": facts}).json()["added"] == 2
            request = {"hypothesis": "^left(e1) and ^right(e1)", "observation": [f"n{index}"]}
            for _ in range(3):
                assert send_on_new_connection(server, "/v1/score", json=request).json()["recall"] == 1

        list(pool.map(add_and_score, range(8)))
        killed_workers = wait_for_workers(server.process, 2)
        for worker in killed_workers:
            worker.kill()
        assert not psutil.wait_procs(killed_workers, TIMEOUT)[1]
        list(pool.map(add_and_score, range(8, 12)))
        request = {"observation": ["e1", "n1"], "strategy": "model"}
        assert send_on_new_connection(server, "/v1/hypotheses", json=request).is_success
        assert send_on_new_connection(server, "/v1/conclusions", json={"hypothesis": "^left(e1)"}).json()["size"] == 12
        workers = wait_for_workers(server.process, 2)
        metrics = send_on_new_connection(server, "/metrics").text.splitlines()
        [line] = [line for line in metrics if line.startswith('abduce_requests_total{route="/v1/facts"')]
        assert line.endswith(" 12.0")
    assert server.process.returncode == 0 and not any(worker.is_running() for worker in workers)
    events = [entry for entry in read_log_entries(server.log) if entry["message"] != "request"]
    assert [(event["message"], event["exit_code"]) for event in events] == [("worker replaced", -signal.SIGKILL)] * 2


def test_port_is_exclusive_and_workers_exit_when_parent_is_killed(start_server, run_abduce, random_store, tmp_path):
    with start_server(random_store.directory, "--workers", 2, TMPDIR=str(tmp_path)) as server:
        second = run_abduce("serve", random_store.directory, "--workers", 2, "--port", server.base_url.port, fails=True)
        assert "Cannot listen" in second.stderr
        workers = wait_for_workers(server.process, 2)
        server.process.kill()
        wait_until(lambda: have_exited(workers), TIMEOUT)


def test_sigint_finishes_requests_in_flight_and_leaves_no_files(start_server, random_store, tmp_path):
    variables = dict.fromkeys(("HOME", "TMPDIR", "XDG_RUNTIME_DIR"), str(tmp_path))
    with start_server(random_store.directory, "--workers", 2, **variables) as server, ThreadPoolExecutor(1) as pool:
        parent = psutil.Process(server.process.pid)
        assert {connection.laddr for connection in parent.net_connections("all")} == {
            ("127.0.0.1", server.base_url.port)
        }
        assert [path.name.startswith("abduce-metrics-") for path in tmp_path.iterdir()] == [True]

        items = [{"observation": [f"e{index}", f"e{index + 1}"]} for index in range(100)]
        future = pool.submit(send_on_new_connection, server, "/v1/hypotheses/batch", json={"items": items})
        wait_until(lambda: 'lane="batch"} 1.0' in server.get("/metrics").text, TIMEOUT, interval=0.005)
        server.process.send_signal(signal.SIGINT)
        assert all(result["hypotheses"] for result in future.result().json()["results"])
        assert server.process.wait(TIMEOUT) == 0
    assert [entry["message"] for entry in read_log_entries(server.log)] == ["request"]
    assert not list(tmp_path.iterdir())


def test_workers_start_when_forwarded_allow_ips_is_a_host_name(start_server, random_store):
    with start_server(random_store.directory, "--workers", 2, FORWARDED_ALLOW_IPS="proxy") as server:
        assert server.get("/v1/graph").status_code == 200


def test_single_worker_does_not_import_gunicorn():
    code = "import sys, abduce.service.http.server; assert 'gunicorn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, timeout=TIMEOUT)


# Runs two stub workers, each with a separate port. `behavior` selects a failure.
STUB_SERVER = """
import json, os, signal, socket, sys, time
from abduce.service.http import supervisor
from abduce.service.http.monitoring import enable_shared_metrics
from abduce.service.http.settings import STOP_SIGNALS, ServerSettings

behavior, preload_pids = sys.argv[1], []

def preload():
    preload_pids.append(os.getpid())
    if behavior == "stop during preload":
        signal.raise_signal(signal.SIGTERM)

def run_worker(listener, parent_pid):
    assert preload_pids == [parent_pid]
    start = {"pid": os.getpid(), "port": listener.getsockname()[1], "time": time.monotonic()}
    os.write(1, json.dumps(start).encode() + b"\\n")
    if behavior == "crash":
        raise RuntimeError("stub failure")
    while os.getppid() == parent_pid and (behavior == "hang" or not signal.sigpending() & set(STOP_SIGNALS)):
        time.sleep(0.01)

if behavior == "hang":
    supervisor._KILL_DELAY_SECONDS = 0
listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
settings = ServerSettings(worker_count=2, time_limit=0.01)
with enable_shared_metrics():
    supervisor.run_workers(listeners, settings, preload, run_worker)
"""


@pytest.fixture
def start_stub_server(environment, tmp_path):
    @contextmanager
    def start(behavior):
        command, variables = [sys.executable, "-c", STUB_SERVER, behavior], environment | {"TMPDIR": str(tmp_path)}
        with (
            (tmp_path / "stdout").open("w") as stdout,
            (tmp_path / "stderr").open("w") as stderr,
            subprocess.Popen(command, stdout=stdout, stderr=stderr, env=variables) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    return start


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def wait_for_starts(directory, min_count):
    """Return the pid, port and start time of each stub worker, once there are at least `min_count`."""
    return wait_until(lambda: len(starts := read_json_lines(directory / "stdout")) >= min_count and starts, TIMEOUT)


def test_replacement_inherits_the_preload_and_the_listener_of_the_dead_worker(start_stub_server, tmp_path):
    with start_stub_server("run") as process:
        first, second = wait_for_starts(tmp_path, 2)
        assert first["port"] != second["port"]
        assert len(psutil.Process(second["pid"]).net_connections("all")) == 1
        psutil.Process(second["pid"]).terminate()
        assert wait_for_starts(tmp_path, 3)[2]["port"] == second["port"]
        assert list(tmp_path.glob("abduce-metrics-*")), "the worker's exit must not run the parent's cleanup"
        process.terminate()
        assert process.wait(TIMEOUT) == 0
    [entry] = read_json_lines(tmp_path / "stderr")
    assert (entry["level"], entry["message"], entry["exit_code"]) == ("warning", "worker replaced", 0)


def test_crashing_worker_is_restarted_once_per_second(start_stub_server, tmp_path):
    with start_stub_server("crash") as process:
        starts = wait_for_starts(tmp_path, 7)
        process.terminate()
        assert process.wait(TIMEOUT) == 0
    port = max(starts, key=lambda start: sum(other["port"] == start["port"] for other in starts))["port"]
    intervals = [end - start for start, end in pairwise(start["time"] for start in starts if start["port"] == port)]
    assert sum(intervals) > len(intervals) / 2  # a worker's start can be delayed on a loaded machine
    entries = read_json_lines(tmp_path / "stderr")
    assert {(entry["message"], entry.get("exit_code")) for entry in entries} == {
        ("worker failed", None),
        ("worker replaced", 1),
    }
    assert "stub failure" in entries[0]["traceback"]


def test_sigterm_during_preload_exits_with_status_0(start_stub_server, tmp_path):
    with start_stub_server("stop during preload") as process:
        assert process.wait(TIMEOUT) == 0
    assert not (tmp_path / "stderr").read_text() and not list(tmp_path.glob("abduce-metrics-*"))


def test_hung_worker_is_killed_after_the_shutdown_timeout(start_stub_server, tmp_path):
    with start_stub_server("hang") as process:
        workers = [psutil.Process(start["pid"]) for start in wait_for_starts(tmp_path, 2)]
        process.terminate()
        assert process.wait(TIMEOUT) == 0
        wait_until(lambda: have_exited(workers), TIMEOUT)


def test_gunicorn_control_signals_keep_their_default_action(start_stub_server, tmp_path):
    with start_stub_server("run") as process:
        wait_for_starts(tmp_path, 2)
        process.send_signal(signal.SIGUSR2)  # gunicorn would start a second arbiter
        assert process.wait(TIMEOUT) == -signal.SIGUSR2
