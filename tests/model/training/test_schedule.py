"""The shared learning-rate schedule, against each trainer's formula. Equality is exact, since weights depend on it."""

import math

import pytest

from abduce.model.generator.training.settings import build_preset
from abduce.model.training.schedule import LearningRateSchedule

PROGRESS_VALUES = [step / 1000 for step in range(1001)]


@pytest.mark.parametrize("preset_name", ["cpu", "paper"])
@pytest.mark.parametrize("stage", ["sft", "ppo"])
def test_generator_schedule_is_warmup_then_constant_then_cosine_decay(preset_name, stage):
    settings = build_preset(preset_name, None, 10).get_stage_settings(stage)
    warmup, initial, final = settings.warmup_fraction, settings.initial_rate_factor, settings.final_rate_factor
    decay_start = max(warmup, settings.decay_start_fraction)
    for step, progress in enumerate(PROGRESS_VALUES):
        if progress < warmup:
            expected = initial + (1 - initial) * progress / warmup
        else:
            decayed = max(0, progress - decay_start) / (1 - decay_start)
            expected = final + (1 - final) * (1 + math.cos(math.pi * decayed)) / 2
        assert settings.schedule.compute_factor(progress, step) == expected


@pytest.mark.parametrize(("start", "end", "scale"), [(0, 1, 1), (0, 0.94, 1), (0.75, 0.8125, 0.3)])
def test_schedule_over_an_interval_is_scaled_and_bounded_below(start, end, scale):
    schedule = LearningRateSchedule(
        start_progress=start, end_progress=end, scale=scale, warmup_fraction=0.02, min_factor=0.02
    )
    for step, progress in enumerate(PROGRESS_VALUES):
        fraction = (progress - start) / (end - start)
        assert schedule.compute_factor(progress, step) == scale * max(0.02, min(fraction / 0.02, 1 - fraction))


def test_warmup_in_steps_is_independent_of_progress():
    schedule = LearningRateSchedule(warmup_steps=30)
    for step, progress in enumerate(PROGRESS_VALUES):
        assert schedule.compute_factor(progress, step) == min((step + 1) / 30, 1 - progress)
