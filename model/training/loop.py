"""The training loop of every trainer: budgets, progress reports, periodic saving, and interruption by a signal."""

import math
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Generic, NamedTuple, TypeAlias, TypeVar

from abduce.model.training.checkpoints import RunState
from abduce.model.training.clock import clock

if TYPE_CHECKING:
    from abduce.model.training.devices import ProcessGroup

# A second signal within this time is a duplicate: a launcher can forward one that the process also received directly.
_SIGNAL_DEBOUNCE_SECONDS = 2

Metrics: TypeAlias = dict[str, float]
StateT = TypeVar("StateT", bound=RunState)


class Budget(NamedTuple):
    """The limits of a run, which ends when it reaches either."""

    max_steps: int
    max_minutes: float | None = None

    @property
    def max_seconds(self) -> float:
        """The time limit, which is infinite if there is none."""
        return 60 * (self.max_minutes or math.inf)

    def compute_progress(self, step: int, elapsed_seconds: float) -> float:
        """Return the larger of the fractions of the limits that `step` and `elapsed_seconds` use, at most 1."""
        return min(1, max(step / self.max_steps, elapsed_seconds / self.max_seconds))

    def __str__(self) -> str:
        return f"{self.max_steps:,} steps" + (f" or {self.max_minutes:g} minutes" if self.max_minutes else "")


class TrainingStatus(NamedTuple):
    """The progress report that follows each step."""

    stage: str
    step: int
    progress: float  # from 0 to 1
    remaining_seconds: float
    metrics: Metrics


class TrainerCallback(NamedTuple):
    """The receivers of a trainer's log messages and progress reports. By default, both are ignored."""

    log: Callable[[str], None] = lambda _: None
    on_step: Callable[[TrainingStatus], None] = lambda _: None


class TrainingInterruptedError(Exception):
    """SIGINT or SIGTERM stopped the run, and its state was saved."""


class Trainer(ABC, Generic[StateT]):
    """The base class of trainers. A subclass passes its step function to `_run_loop`, and implements `save`.

    The loop continues past `budget` until `state.step` reaches `min_steps`. Time is counted from `start_time`, a value
    of `clock` that defaults to now, and is added to the time that `state` has already used.
    """

    def __init__(
        self,
        name: str,
        state: StateT,
        budget: Budget,
        callback: TrainerCallback,
        group: "ProcessGroup",
        *,
        min_steps: int = 0,
        save_interval_seconds: float = math.inf,
        start_time: float | None = None,
    ) -> None:
        self.name, self.state, self.budget, self.callback, self.group = name, state, budget, callback, group
        self._min_steps, self._save_interval_seconds = min_steps, save_interval_seconds
        self._time_origin = (clock() if start_time is None else start_time) - state.elapsed_seconds
        self._last_save_seconds = state.elapsed_seconds

    @abstractmethod
    def save(self) -> None:
        """Write everything that is needed to resume from the current step."""

    def _on_step_end(self, previous_progress: float, *, is_interrupted: bool) -> bool:
        """Run after each step, which began at `previous_progress`, and return whether to save immediately."""
        return False

    @property
    def progress(self) -> float:
        """The fraction of the budget that has been used."""
        return self.budget.compute_progress(self.state.step, self.state.elapsed_seconds)

    def log_start(self) -> None:
        """Log whether the run starts, resumes or has already finished."""
        if self.progress >= 1 and self.state.step >= self._min_steps:
            self.callback.log(format_finished_message(self.name, self.budget, self.state.step, "steps"))
        else:
            action = f"resuming at step {self.state.step:,}" if self.state.step else "starting"
            self.callback.log(f"{self.name}: {action} on {self.group}, for up to {self.budget}.")

    def _run_loop(self, run_step: Callable[[], Metrics | None], end_progress: float = 1) -> None:
        """Call `run_step` until the progress reaches `end_progress`, or until it returns None for lack of data."""
        state, initial_seconds, initial_progress = self.state, self.state.elapsed_seconds, self.progress
        with _defer_signals() as has_signal:
            while (previous_progress := self.progress) < end_progress or state.step < self._min_steps:
                if (metrics := run_step()) is None:
                    return
                # All processes use the same elapsed time and flag, so they all take the same branches below.
                state.elapsed_seconds, is_interrupted = self.group.all_reduce_max(
                    [clock() - self._time_origin, has_signal()]
                )
                state.step += 1
                progress = self.progress
                total_seconds = (state.elapsed_seconds - initial_seconds) / max(progress - initial_progress, 1e-9)
                remaining_seconds = total_seconds * (1 - progress)
                self.callback.on_step(TrainingStatus(self.name, state.step, progress, remaining_seconds, metrics))
                must_save = self._on_step_end(previous_progress, is_interrupted=bool(is_interrupted))
                unsaved_seconds = state.elapsed_seconds - self._last_save_seconds
                if must_save or is_interrupted or unsaved_seconds >= self._save_interval_seconds:
                    self._last_save_seconds = state.elapsed_seconds
                    self.save()
                if is_interrupted:
                    raise TrainingInterruptedError
            if any(self.group.all_reduce_max([has_signal()])):  # a signal after the last step cancels what follows
                self.save()
                raise TrainingInterruptedError


def format_finished_message(name: str, budget: Budget, step: int, steps_setting: str) -> str:
    """Return the log message for a run that used up `budget` at `step`. `steps_setting` is its `--set` name."""
    hint = f"--set {steps_setting} above {budget.max_steps:,}" if step >= budget.max_steps else "a larger --minutes"
    return f"{name}: already finished. To continue, pass {hint}; --restart trains from scratch."


@contextmanager
def _defer_signals() -> Iterator[Callable[[], bool]]:
    """Record SIGINT and SIGTERM instead of stopping, and yield a function that returns whether one has arrived.

    A partly applied update cannot be resumed, so the current step has to finish. A later second signal does not wait.
    """
    signal_times: list[float] = []

    def record_signal(*_: object) -> None:
        signal_times.append(time.monotonic())
        if signal_times[-1] - signal_times[0] > _SIGNAL_DEBOUNCE_SECONDS:
            raise KeyboardInterrupt  # the last saved state remains valid

    previous_handlers = {number: signal.signal(number, record_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield lambda: bool(signal_times)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
