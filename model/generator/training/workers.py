"""Worker processes that sample batches and compute rewards in parallel with training."""

import multiprocessing
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, TypeVar

import torch

from abduce.errors import GraphChangedError, WorkerDiedError
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.training.batches import BatchFactory
from abduce.model.training.clock import clock

JobType: TypeAlias = Literal["samples", "rewards"]  # logged as `waiting_for_…`
ResultT = TypeVar("ResultT")


class BatchWorkerPool:
    """Runs jobs on a `BatchFactory` in `worker_count` processes. With none, a job runs when its result is requested.

    `store`, `seed` and `process_count` are the arguments of each process's factory.
    """

    def __init__(self, store: GraphStore, seed: str, process_count: int, worker_count: int) -> None:
        self.local_factory, self.worker_count = BatchFactory(store, seed, process_count), worker_count
        self.wait_seconds = defaultdict[JobType, float](float)
        self._factory_arguments = (store.directory, store.fingerprint, seed, process_count)
        context = multiprocessing.get_context("spawn")  # a forked child hangs on an inherited database
        self._executor = ProcessPoolExecutor(worker_count, context, _initialize_worker) if worker_count else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def submit(self, job_type: JobType, job: Callable[..., ResultT], *arguments: Any) -> Callable[[], ResultT]:
        """Schedule `job(factory, *arguments)`, and return a function that waits for its result."""
        if not self._executor:
            return partial(self._wait_for_result, job_type, partial(job, self.local_factory, *arguments))
        with self._translate_pool_errors():
            future = self._executor.submit(_run_job, self._factory_arguments, job, *arguments)
        return partial(self._wait_for_result, job_type, future.result)

    def iter_batches(
        self, job: Callable[..., ResultT], first_step: int, prefetch_count: int, *arguments: Any
    ) -> Iterator[ResultT]:
        """Yield `job(factory, step, *arguments)` for each step from `first_step` on, `prefetch_count` jobs ahead."""
        with clock.pause():  # the first job runs locally, so the workers find its compiled kernels in the cache
            batch = job(self.local_factory, first_step, *arguments)
        submissions = (self.submit("samples", job, step, *arguments) for step in count(first_step + 1))
        pending = deque(next(submissions) for _ in range(prefetch_count))
        while True:
            yield batch
            pending.append(next(submissions))
            batch = pending.popleft()()

    def _wait_for_result(self, job_type: JobType, get_result: Callable[[], ResultT]) -> ResultT:
        """Return `get_result()`, and add its duration to the waiting time of `job_type`."""
        start_time = clock()
        try:
            with self._translate_pool_errors():
                return get_result()
        finally:
            self.wait_seconds[job_type] += clock() - start_time

    @contextmanager
    def _translate_pool_errors(self) -> Iterator[None]:
        """Raise `WorkerDiedError` if the block finds that a worker process has exited."""
        try:
            yield
        except BrokenProcessPool as error:
            raise WorkerDiedError(
                f"A worker process died, with workers={self.worker_count}. If memory ran out, run the command again "
                f"with fewer, such as --set workers={self.worker_count // 2}."
            ) from error


def _initialize_worker() -> None:
    """Detach this worker from the trainer's signals, tie it to the trainer's lifetime, and limit it to one thread."""
    if hasattr(os, "setpgrp"):  # Ctrl-C and torchrun signal a whole process group, but the trainer must finish its step
        os.setpgrp()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    torch.set_num_threads(1)


def _exit_with_parent() -> None:
    """Wait for the parent process to exit, and then exit this one."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_job(factory_arguments: tuple[Path, str, str, int], job: Callable[..., ResultT], *arguments: Any) -> ResultT:
    """Run `job` in a worker, on the factory for `factory_arguments`."""
    return job(_load_batch_factory(*factory_arguments), *arguments)


@cache
def _load_batch_factory(directory: Path, fingerprint: str, seed: str, process_count: int) -> BatchFactory:
    """Open the graph in `directory`, which must still have `fingerprint`, and return this worker's factory."""
    if (store := GraphStore(directory)).fingerprint != fingerprint:
        raise GraphChangedError(f"{directory} was updated while a stage was starting. Run the command again.")
    return BatchFactory(store, seed, process_count)
