"""The learning-rate schedule of every trainer."""

import math
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class LearningRateSchedule:
    """A linear warmup and then a decay, over the interval of a run's progress from `start_progress` to `end_progress`.

    Fractions are of that interval. `scale` multiplies the whole curve, whose peak is otherwise 1.
    """

    start_progress: float = 0
    end_progress: float = 1
    scale: float = 1
    warmup_fraction: float = 0
    warmup_steps: int = 1  # a warmup that is counted in steps, and so is independent of the budget
    initial_factor: float = 0  # at the start of `warmup_fraction`
    decay_start_fraction: float = 0
    decay_shape: Literal["linear", "cosine"] = "linear"
    final_factor: float = 0
    min_factor: float = 0  # a lower bound on the whole curve

    def compute_factor(self, progress: float, step: int) -> float:
        """Return the multiplier of the peak learning rate for the zero-based `step`, which begins at `progress`."""
        fraction = (progress - self.start_progress) / (self.end_progress - self.start_progress)
        warmup_factor = 1.0
        if fraction < self.warmup_fraction:
            warmup_factor = self.initial_factor + (1 - self.initial_factor) * fraction / self.warmup_fraction
        decayed = max(0, fraction - self.decay_start_fraction) / max(1 - self.decay_start_fraction, 1e-9)
        remaining = (1 + math.cos(math.pi * decayed)) / 2 if self.decay_shape == "cosine" else 1 - decayed
        decay_factor = self.final_factor + (1 - self.final_factor) * remaining
        return self.scale * max(self.min_factor, min(warmup_factor, (step + 1) / self.warmup_steps, decay_factor))
