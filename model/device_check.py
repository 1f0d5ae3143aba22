"""`abduce check-device`: check that each trainer runs on a device, matches the CPU and resumes, and time it."""

import math
import shutil
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel

from abduce.errors import TrainingDivergedError, UserError
from abduce.graphstore.demo import ensure_demo_directory
from abduce.graphstore.store import manifest
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.fuzzqe import settings as fuzzqe
from abduce.model.completion.fuzzqe.training import train_fuzzqe
from abduce.model.completion.uniker import settings as uniker
from abduce.model.completion.uniker.trainer import train_uniker
from abduce.model.generator.checkpoints import STAGES, Stage
from abduce.model.generator.training.request import TrainingRequest, resolve_settings
from abduce.model.generator.training.trainer import train_models
from abduce.model.ranking.ranker import fitting
from abduce.model.training.clock import clock
from abduce.model.training.devices import select_device
from abduce.model.training.loop import TrainerCallback, TrainingInterruptedError, TrainingStatus

_LOSS_TOLERANCE = 0.02  # relative to the expected loss, or absolute if that is below 1
_INTERRUPT_STEP = 3
_MINIMAL_VALIDATION = "raw_validation=2 guided_validation=1 sft.validations=1 ppo.validations=1"
_SMALL_GENERATOR = (
    f"{_MINIMAL_VALIDATION} network.width=32 network.heads=2 network.layers=1 network.feed_forward=64 compile=false "
    "workers=0 sft.batch=64 sft.guided_pairs=4 sft.negatives=128 sft.log_every=1 ppo.batch=128 ppo.minibatch=64"
)
_SMALL_LINK_MODEL = "minutes=null steps=12 dimension=16 batch=128 negatives=128 bf16=false"


class TrainerCheckResult(BaseModel):
    """The result for one trainer. The field names are public, as keys of `--json`."""

    trainer: str
    from_cpu: float | None = None  # the largest loss difference from the CPU, over a few steps in float32
    after_resuming: float | None = None  # the difference in the last loss between a resumed and an uninterrupted run
    examples_a_second: float | None = None  # with the default settings
    problem: str | None = None


class DeviceReport(BaseModel):
    """The result of `abduce check-device`."""

    device: str
    trainers: list[TrainerCheckResult]


class _TrainerSpec(NamedTuple):
    """How to run one trainer. Assignments are separated by spaces."""

    stage: str  # as in `TrainingStatus`
    run: Callable[[GraphStore, Sequence[str], TrainerCallback, bool], int]  # returns the batch size
    comparison_assignments: str
    timing_assignments: str  # a format string with an optional `minutes` field


def _run_generator(
    stage: Stage, store: GraphStore, assignments: Sequence[str], callback: TrainerCallback, restart: bool
) -> int:
    """Train the generator's `stage` with `assignments`, and return its batch size."""
    request = TrainingRequest([stage], assignments=assignments, restart=restart)
    train_models(store, request, callback)
    return resolve_settings(store, request).get_stage_settings(stage).batch_size


def _run_ranker(store: GraphStore, assignments: Sequence[str], callback: TrainerCallback, restart: bool) -> int:
    """Train the ranker with `assignments`, and return its batch size."""
    train_models(store, TrainingRequest([], assignments=assignments, restart=restart, include_ranker=True), callback)
    return fitting.BATCH_SIZE


def _run_uniker(store: GraphStore, assignments: Sequence[str], callback: TrainerCallback, restart: bool) -> int:
    """Train UniKER with `assignments`, and return its batch size."""
    settings = uniker.resolve_settings(store, assignments, restart=restart)
    train_uniker(store, None, settings, callback, restart=restart)
    return settings.batch_size


def _run_fuzzqe(store: GraphStore, assignments: Sequence[str], callback: TrainerCallback, restart: bool) -> int:
    """Train FuzzQE with `assignments`, and return its batch size."""
    settings = fuzzqe.resolve_settings(store, None, assignments, restart=restart)
    train_fuzzqe(store, settings, callback, restart=restart)
    return settings.batch_size


_TRAINER_SPECS: dict[str, _TrainerSpec] = {
    **{
        str(stage): _TrainerSpec(
            stage,
            partial(_run_generator, stage),
            f"{_SMALL_GENERATOR} bf16=false {stage}.minutes=null {stage}.steps=6",
            f"{_MINIMAL_VALIDATION} {stage}.minutes={{minutes}}",
        )
        for stage in STAGES
    },
    "ranker": _TrainerSpec(
        fitting.STAGE_NAME,
        _run_ranker,
        "ranker.minutes=null ranker.observations=150 ranker.epochs=5",
        "ranker.observations=300 ranker.epochs=50",
    ),
    # Iterations are not validated, since a rounding difference could decide whether one is kept.
    "complete": _TrainerSpec(
        "complex", _run_uniker, f"{_SMALL_LINK_MODEL} iterations=1 checked=false", "iterations=0 minutes={minutes}"
    ),
    "embed": _TrainerSpec("fuzzqe", _run_fuzzqe, f"{_SMALL_LINK_MODEL} dropout=0", "minutes={minutes}"),
}


def check_device(
    requested_device: str, graph_directory: Path | None, seconds: float, log: Callable[[str], None]
) -> DeviceReport:
    """Check each trainer on `requested_device` with the demo graph, and time it for `seconds` on `graph_directory`.

    Only temporary copies of the graphs are trained. Without `graph_directory`, the demo is also used for timing.
    """
    device, results = select_device(requested_device), [TrainerCheckResult(trainer=name) for name in _TRAINER_SPECS]
    for label, directory, run_check in (
        ("Comparing", None, _compare_losses),
        ("Timing", graph_directory, partial(_measure_throughput, seconds=seconds)),
    ):
        with _open_untrained_copy(directory or ensure_demo_directory()) as store:
            for result, spec in zip(results, _TRAINER_SPECS.values(), strict=True):
                log(f"{label} {result.trainer}.")
                try:
                    run_check(result, spec, store, device.type)
                except (RuntimeError, TypeError, UserError) as error:  # the remaining trainers are still checked
                    result.problem = result.problem or f"{type(error).__name__}: {error}"
    return DeviceReport(device=torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu", trainers=results)


def _compare_losses(result: TrainerCheckResult, spec: _TrainerSpec, store: GraphStore, device_type: str) -> None:
    """Record in `result` how the losses on `device_type` differ from the CPU's, and from those of a resumed run."""
    cpu_losses, device_losses = _collect_losses(spec, store, "cpu"), _collect_losses(spec, store, device_type)
    _collect_losses(spec, store, device_type, interrupt_step=_INTERRUPT_STEP)
    cpu_difference = _compute_max_difference(cpu_losses, device_losses)
    resumed_losses = _collect_losses(spec, store, device_type, restart=False)
    resume_difference = _compute_max_difference(device_losses[-1:], resumed_losses[-1:])
    result.from_cpu, result.after_resuming = cpu_difference, resume_difference
    if max(cpu_difference, resume_difference) > _LOSS_TOLERANCE:
        result.problem = (
            f"The loss on {device_type} differs from the CPU's by {cpu_difference:.3g}, and after resuming by "
            f"{resume_difference:.3g}. The tolerance is {_LOSS_TOLERANCE}."
        )


def _collect_losses(
    spec: _TrainerSpec, store: GraphStore, device_type: str, *, interrupt_step: int | None = None, restart: bool = True
) -> list[float]:
    """Run a short training on `device_type`, with SIGINT at `interrupt_step`, and return the reported losses."""
    losses = []

    def record_loss(status: TrainingStatus) -> None:
        if status.stage == spec.stage and "loss" in status.metrics:
            losses.append(status.metrics["loss"])
        if (status.stage, status.step) == (spec.stage, interrupt_step):
            signal.raise_signal(signal.SIGINT)

    assignments = [*spec.comparison_assignments.split(), f"device={device_type}"]
    with suppress(TrainingInterruptedError):
        spec.run(store, assignments, TrainerCallback(on_step=record_loss), restart)
    return losses


def _compute_max_difference(expected_losses: Sequence[float], actual_losses: Sequence[float]) -> float:
    """Return the largest difference of `actual_losses` from `expected_losses`, scaled as `_LOSS_TOLERANCE` is."""
    message = f"The reported losses are {list(actual_losses)}, but {list(expected_losses)} were expected."
    if not all(map(math.isfinite, actual_losses)):
        raise TrainingDivergedError(message)
    if not expected_losses or len(expected_losses) != len(actual_losses):
        raise UserError(message)
    pairs = zip(expected_losses, actual_losses, strict=True)
    return max(abs(expected - actual) / max(1, abs(expected)) for expected, actual in pairs)


def _measure_throughput(
    result: TrainerCheckResult, spec: _TrainerSpec, store: GraphStore, device_type: str, *, seconds: float
) -> None:
    """Train on `device_type` for `seconds`, and record the examples per second in `result`."""
    step_times = list[float]()
    callback = TrainerCallback(
        on_step=lambda status: step_times.append(clock()) if status.stage == spec.stage else None
    )
    assignments = [*spec.timing_assignments.format(minutes=seconds / 60).split(), f"device={device_type}"]
    batch_size = spec.run(store, assignments, callback, True)
    if len(steady_times := step_times[len(step_times) // 2 :]) > 1:  # the first steps wait for the workers to start
        result.examples_a_second = batch_size * (len(steady_times) - 1) / (steady_times[-1] - steady_times[0])


@contextmanager
def _open_untrained_copy(directory: Path) -> Iterator[GraphStore]:
    """Yield a temporary copy of the graph in `directory`, without its models."""
    GraphStore(directory).close()  # rejects anything but a graph directory before it is copied
    ignore_models = shutil.ignore_patterns(
        manifest.GENERATOR_DIRECTORY,
        manifest.RANKER_DIRECTORY,
        manifest.COMPLETION_DIRECTORY,
        manifest.EMBEDDING_DIRECTORY,
    )
    with tempfile.TemporaryDirectory() as temporary_directory:
        copy_directory = shutil.copytree(directory, Path(temporary_directory, "graph"), ignore=ignore_models)
        with GraphStore(copy_directory) as store:
            yield store
