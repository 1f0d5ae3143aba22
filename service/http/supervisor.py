"""Run worker processes under gunicorn's arbiter. They are forked after warm-up, so they share its memory.

Uvicorn's supervisor spawns its workers, so each would load the graph again. Gunicorn does not document the methods
of `Arbiter` that are overridden here; tests/service/http/test_supervisor.py fails if they change.
"""

import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TypeAlias

from gunicorn.app.base import BaseApplication  # type: ignore[import-untyped]
from gunicorn.arbiter import Arbiter  # type: ignore[import-untyped]
from gunicorn.workers.base import Worker  # type: ignore[import-untyped]
from prometheus_client.multiprocess import mark_process_dead

from abduce.service.http.logs import enable_json_logging
from abduce.service.http.settings import STOP_SIGNALS, ServerSettings

WorkerFunction: TypeAlias = Callable[[socket.socket, int], None]  # takes a listener and the arbiter's pid

_logger = logging.getLogger("abduce")
_MIN_RESTART_INTERVAL_SECONDS = 1.0  # between the starts of a worker and its replacement
_KILL_DELAY_SECONDS = 10  # from the end of a worker's shutdown timeout to SIGKILL


def run_workers(
    listeners: Sequence[socket.socket],
    settings: ServerSettings,
    preload: Callable[[], None],
    run_worker: WorkerFunction,
) -> None:
    """Call `preload`, and then keep `settings.worker_count` processes running `run_worker`. Exit on a stop signal.

    `listeners` has a socket per worker, or one for all. `run_worker` must handle `STOP_SIGNALS` and unblock them.
    """
    config = {
        "bind": [f"fd://{listener.detach()}" for listener in listeners],
        "workers": settings.worker_count,
        "worker_class": _Worker,
        # Not `preload_app`, which runs before the signal handlers are set: SIGTERM would kill the process.
        "when_ready": lambda _: preload(),
        "timeout": 0,  # no heartbeat; requests have time limits
        "graceful_timeout": settings.shutdown_timeout + _KILL_DELAY_SECONDS,
        "control_socket_disable": True,
    }
    with enable_json_logging():
        _Arbiter(_Application(config, run_worker)).run()


class _Application(BaseApplication):  # type: ignore[misc]
    """Passes `config` and `run_worker` to gunicorn, which then reads no command line or configuration file."""

    def __init__(self, config: dict[str, object], run_worker: WorkerFunction) -> None:
        self._config, self._run_worker = config, run_worker
        super().__init__()

    def load_config(self) -> None:
        """Apply the settings."""
        for name, value in self._config.items():
            self.cfg.set(name, value)

    def load(self) -> WorkerFunction:
        """Return the function that gunicorn stores as each worker's `wsgi`."""
        return self._run_worker


class _Worker(Worker):  # type: ignore[misc]
    """A process that serves one listener. Its replacement gets the same `slot`, and so the same listener."""

    slot: int
    start_time: float
    exit_code = 0  # negative for a signal

    def init_signals(self) -> None:
        """Remove the arbiter's SIGCHLD handler. The worker function installs its own handlers."""
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)

    def run(self) -> None:
        """Run the worker function, and exit the process."""
        exit_code = 1
        try:
            with enable_json_logging():
                try:
                    listener = self.sockets.pop(self.slot % len(self.sockets))
                    for other_listener in self.sockets:
                        other_listener.close()
                    self.wsgi(listener.sock, self.ppid)
                    exit_code = 0
                except Exception:
                    _logger.exception("worker failed")
        finally:
            os._exit(exit_code)  # SystemExit would run the arbiter's cleanup, which deletes the shared metrics


class _Arbiter(Arbiter):  # type: ignore[misc]
    """Keeps a worker in each slot. Connections to a dead worker's listener wait for its replacement."""

    SIGNALS = STOP_SIGNALS  # without gunicorn's signals for reloading, re-executing and resizing

    def __init__(self, application: _Application) -> None:
        super().__init__(application)
        self._latest_workers: dict[int, _Worker] = {}  # by slot
        self.cfg.set("pre_fork", lambda _, worker: self._assign_slot(worker))
        gunicorn_logger = logging.getLogger("gunicorn.error")
        gunicorn_logger.handlers, gunicorn_logger.propagate = [], True
        gunicorn_logger.addFilter(self._filter_log_record)

    def signal(self, signal_number: int, frame: FrameType | None) -> None:
        """Queue any stop signal as SIGTERM, since gunicorn drops the requests in flight on SIGINT."""
        super().signal(signal.SIGTERM, frame)

    def spawn_worker(self) -> int:
        """Fork a worker with the stop signals blocked. It would lose any that arrived before it set its handlers."""
        signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        pid: int = super().spawn_worker()  # returns only in the arbiter
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        return pid

    def _assign_slot(self, worker: _Worker) -> None:
        """Assign a vacant slot to `worker`, before it is forked. Log a replacement, and limit the restart rate."""
        worker.slot = min(set(range(self.num_workers)) - {running.slot for running in self.WORKERS.values()})
        if previous := self._latest_workers.get(worker.slot):
            mark_process_dead(previous.pid)
            time.sleep(max(0, previous.start_time + _MIN_RESTART_INTERVAL_SECONDS - time.monotonic()))
            _logger.warning("worker replaced", extra={"fields": {"exit_code": previous.exit_code}})
        worker.start_time = time.monotonic()
        self._latest_workers[worker.slot] = worker

    def _filter_log_record(self, record: logging.LogRecord) -> bool:
        """Return whether to log gunicorn's `record`. If it reports a worker's exit, store the exit code instead.

        No hook receives the exit code, so this record is its only source.
        """
        match record.args:
            case (int(pid), int() | str() as cause) if record.msg.startswith("Worker (pid:"):
                for worker in self._latest_workers.values():
                    if worker.pid == pid:
                        worker.exit_code = cause if isinstance(cause, int) else -_parse_signal_name(cause)
                return False
        return record.levelno >= logging.WARNING


def _parse_signal_name(name: str) -> int:
    """Return the number of the signal that gunicorn logs as `name`: "SIGKILL", or "signal 35" if it has no name."""
    return signal.Signals[name] if name.startswith("SIG") else int(name.split()[-1])
