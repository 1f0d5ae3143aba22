"""The JSON Lines log of a generator's training run, and the plot of its metrics."""

import io
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from abduce.errors import CorruptFileError
from abduce.graphstore.store.atomic_write import write_atomically
from abduce.model.generator.checkpoints import STAGES, Stage

LOG_FILE, PLOT_FILE = "log.jsonl", "curves.png"

# The title, stages and metric names of each subplot.
_SUBPLOTS = (
    ("SFT loss", ("sft",), ("loss", "guided_loss")),
    ("Validation Jaccard", STAGES, ("valid_jaccard_model", "valid_jaccard_model_raw")),
    ("PPO reward", ("ppo",), ("reward",)),
    ("KL from SFT", ("ppo",), ("kl",)),
    ("Clip fraction", ("ppo",), ("clip_fraction",)),
    ("Explained variance", ("ppo",), ("explained_variance",)),
)


class TrainingLog:
    """The log file and the plot file in `directory`."""

    def __init__(self, directory: Path) -> None:
        self._log_path, self._plot_path = directory / LOG_FILE, directory / PLOT_FILE

    def truncate(self, stage: Stage, step: int) -> None:
        """Remove the entries of `stage` after `step`, such as those that a killed run logged but did not save."""
        entries = (entry for entry in self._read_entries() if entry["stage"] != stage or entry["step"] <= step)
        write_atomically(self._log_path, "".join(json.dumps(entry) + "\n" for entry in entries).encode())

    def append(self, stage: Stage, step: int, elapsed_seconds: float, metrics: Mapping[str, float]) -> None:
        """Append an entry with `metrics`, rounded to five significant digits."""
        entry = {"stage": stage, "step": step, "seconds": round(elapsed_seconds, 1)}
        rounded_metrics = {name: float(f"{value:.5g}") for name, value in metrics.items()}
        with self._log_path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry | rounded_metrics) + "\n")

    def write_plot(self) -> None:
        """Plot the logged metrics against time, with PPO following SFT, and replace the plot file."""
        from matplotlib.figure import Figure  # slow to import

        entries = self._read_entries()
        sft_seconds = max((entry["seconds"] for entry in entries if entry["stage"] == "sft"), default=0)
        figure = Figure(figsize=(12, 6), layout="constrained")
        for axes, (title, stages, names) in zip(figure.subplots(2, 3).flat, _SUBPLOTS, strict=True):
            axes.set(title=title, xlabel="minutes")
            for stage in stages:
                for name in names:
                    if rows := [entry for entry in entries if entry["stage"] == stage and name in entry]:
                        minutes = [(row["seconds"] + sft_seconds * (stage == "ppo")) / 60 for row in rows]
                        label = f"{stage} {name.removeprefix('valid_jaccard_')}"
                        axes.plot(minutes, [row[name] for row in rows], ".-" if len(rows) < 30 else "-", label=label)
            if len(axes.lines) > 1:
                axes.legend()
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png")
        write_atomically(self._plot_path, buffer.getvalue())

    def _read_entries(self) -> list[dict[str, Any]]:
        """Parse the log's complete lines. Text after the last newline is a partial write of a killed process."""
        lines = self._log_path.read_bytes().split(b"\n")[:-1] if self._log_path.exists() else []
        try:
            return list(map(json.loads, lines))
        except ValueError as error:
            raise CorruptFileError(
                f"{self._log_path} is corrupt: a line is not valid JSON. Move or delete it to continue training."
            ) from error
