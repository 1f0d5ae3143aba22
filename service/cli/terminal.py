"""Progress on standard error: a progress bar on a terminal, and periodic log lines otherwise."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import count
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from abduce.schema.display import escape_control_characters

if TYPE_CHECKING:
    from abduce.model.training.loop import TrainerCallback, TrainingStatus

_LOG_INTERVAL_SECONDS = 30
_INTERRUPTED_EXIT_CODE = 130


def log_message(message: str) -> None:
    """Print `message` to standard error, with control characters escaped."""
    print(escape_control_characters(message), file=sys.stderr)


class ProgressDisplay(Progress):
    """A single progress bar. If standard error is not a terminal, it logs its description periodically instead."""

    def __init__(self) -> None:
        columns = (BarColumn(bar_width=20), TextColumn("{task.description}"))
        super().__init__(*columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
        self._task = self.add_task("Preparing", total=1)
        self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS / 3

    def set_progress(self, description: str, fraction: float) -> None:
        """Show `description`, with the bar filled to `fraction`."""
        self.update(self._task, completed=fraction, description=description)
        if self.disable and time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            log_message(description)

    def show_training_status(self, status: "TrainingStatus") -> None:
        """Show the stage, step, reward or loss, and remaining time of `status`."""
        metrics = [f"{name} {status.metrics[name]:.3f}" for name in ("reward", "loss") if name in status.metrics]
        remaining_time = f"{timedelta(seconds=round(status.remaining_seconds))} left"
        step = f"{status.stage} step {status.step:,}: {status.progress:.0%}"
        self.set_progress(", ".join([step, *metrics[:1], remaining_time]), status.progress)


@contextmanager
def show_progress(title: str, total: int | None) -> Iterator[Callable[[], None]]:
    """Show a progress bar for `total` items, or an unknown number, and yield a function that advances it by one."""
    counter, total_text = count(1), f" of {total:,}" if total else ""
    with ProgressDisplay() as display:

        def advance() -> None:
            completed_count = next(counter)
            display.set_progress(f"{title}: {completed_count:,}{total_text}", completed_count / total if total else 0)

        yield advance


@contextmanager
def show_training_progress() -> Iterator["TrainerCallback"]:
    """Yield a trainer callback that shows progress. If a signal interrupts training, exit with status 130."""
    from abduce.model.training.loop import TrainerCallback, TrainingInterruptedError

    with ProgressDisplay() as display:
        try:
            yield TrainerCallback(log_message, display.show_training_status)
        except TrainingInterruptedError:
            log_message("Stopped, and saved. To resume, run the command again without --restart.")
            raise typer.Exit(_INTERRUPTED_EXIT_CODE) from None
