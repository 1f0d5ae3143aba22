"""The trainer for one generator stage, which adds logging, validation and best-checkpoint selection to the loop."""

import math
import random

import torch

from abduce.errors import TrainingDivergedError
from abduce.model.generator.checkpoints import GeneratorMetadata, Stage, ValidationMetrics
from abduce.model.generator.training.learner import Learner, StepMetrics
from abduce.model.generator.training.log import TrainingLog
from abduce.model.generator.training.run_directory import RunDirectory, StageState
from abduce.model.generator.training.validation import Validator
from abduce.model.generator.training.workers import BatchWorkerPool, JobType
from abduce.model.training.checkpoints import write_checkpoint
from abduce.model.training.clock import clock
from abduce.model.training.loop import Metrics, Trainer, TrainerCallback
from abduce.model.training.weights import export_module_state

_MAX_VALIDATION_TIME_FRACTION = 0.2
_JOB_TYPES: dict[Stage, tuple[JobType, ...]] = {"sft": ("samples",), "ppo": ("samples", "rewards")}


class StageTrainer(Trainer[StageState]):
    """Runs `learner` for `stage` from `state`, and writes its files to `run_directory`. It takes at least one step."""

    def __init__(
        self,
        stage: Stage,
        state: StageState,
        learner: Learner,
        *,
        workers: BatchWorkerPool,
        validator: Validator,
        run_directory: RunDirectory,
        callback: TrainerCallback,
        start_time: float,
    ) -> None:
        self._stage, self._settings = stage, state.settings.get_stage_settings(stage)
        super().__init__(
            stage,
            state,
            self._settings.budget,
            callback,
            learner.group,
            min_steps=state.step + 1,
            save_interval_seconds=state.settings.save_interval_seconds,
            start_time=start_time,
        )
        self._learner, self._workers, self._validator, self._run_directory = learner, workers, validator, run_directory
        self._log = TrainingLog(run_directory.working_directory)
        self._pending_metrics: list[StepMetrics] = []
        self._last_logged_metrics: Metrics = {}
        self._log_interval_start_time = clock()

    @property
    def progress(self) -> float:
        """The fraction of the budget that has been used. It stays below 1 until the stage is marked as finished."""
        return 1 if self.state.is_finished else min(self.state.compute_progress(self._stage), math.nextafter(1, 0))

    def train(self) -> None:
        """Train until the budget is used up."""
        if self.group.is_main_process:
            self._log.truncate(self._stage, self.state.step)
        self.log_start()
        # A checkpoint without a resume file counts as finished, so the resume file is written first. This also detects
        # a full disk early.
        self.save()
        self._run_loop(self._run_step)

    def _run_step(self) -> Metrics:
        """Run one step of the learner, seeded by its number, and return the most recently logged metrics."""
        state = self.state
        torch.manual_seed(random.Random(f"{state.settings.seed} {state.step} {self.group.rank}").getrandbits(63))
        self._learner.update_learning_rates(self.progress, state.step)
        self._pending_metrics.append(self._learner.run_step(self._time_origin + self.budget.max_seconds))
        return self._last_logged_metrics

    def _on_step_end(self, previous_progress: float, *, is_interrupted: bool) -> bool:
        """Log, validate and plot if they are due, and return whether a validation ran."""
        state, validation_count = self.state, self._settings.validation_count
        # An interrupted step is not validated, so it cannot be the last one.
        state.is_finished = state.compute_progress(self._stage) >= 1 and not is_interrupted
        max_validation_seconds = _MAX_VALIDATION_TIME_FRACTION * self.budget.max_seconds
        has_time = validation_count * state.validation_seconds <= max_validation_seconds
        is_scheduled = int(self.progress * validation_count) > int(previous_progress * validation_count)
        should_validate = state.is_finished or (is_scheduled and has_time and not is_interrupted)
        if should_validate or is_interrupted or state.step % self._settings.log_interval_steps == 0:
            self._flush_metrics()
        if should_validate:
            start_time = clock()
            if self.group.is_main_process:
                self._run_validation()
            state.validation_seconds, state.elapsed_seconds = self.group.all_reduce_max(
                [clock() - start_time, clock() - self._time_origin]
            )
        if (should_validate or is_interrupted) and self.group.is_main_process:
            self._log.write_plot()
            self._log_interval_start_time = clock()
        return should_validate

    def save(self) -> None:
        """Log the pending metrics, and write the resume file."""
        self._flush_metrics()
        if self.group.is_main_process:
            write_checkpoint(self._run_directory.get_state_path(self._stage), self.state, self._learner.export_state())
        self.group.wait_at_barrier()

    def _flush_metrics(self) -> None:
        """Log the mean of the pending metrics, or raise `TrainingDivergedError` if one of their steps diverged.

        This is the only method that copies metrics from the device to the host.
        """
        if not (pending := self._pending_metrics):
            return
        metrics = {name: float(sum(step[name] for step in pending)) / len(pending) for name in pending[0]}
        seconds = clock() - self._log_interval_start_time
        metrics["pairs_a_second"] = len(pending) * self._settings.batch_size / seconds
        for job_type in _JOB_TYPES[self._stage]:
            metrics[f"waiting_for_{job_type}"] = self._workers.wait_seconds.pop(job_type, 0) / seconds
        metrics = dict(zip(metrics, self.group.all_reduce_mean(list(metrics.values())), strict=True))
        has_diverged = bool(metrics.pop("diverged"))
        self._last_logged_metrics, self._pending_metrics, self._log_interval_start_time = metrics, [], clock()
        if has_diverged:
            raise TrainingDivergedError(
                f"Training diverged: the gradient norm is not finite by step {self.state.step:,} of {self._stage}, "
                f"and the loss is {metrics['loss']:g}. The saved checkpoints are intact. Lower "
                f"{self._stage}.learning_rate ({self._settings.learning_rate:g}), and run the command again."
            )
        if self.group.is_main_process:
            self._log.append(self._stage, self.state.step, self.state.elapsed_seconds, metrics)

    def _run_validation(self) -> None:
        """Validate the network, log the result, and write the stage's checkpoint if the result is the best so far."""
        stage, state, network = self._stage, self.state, self._learner.network
        result, best = self._validator(network), self._run_directory.find_checkpoint_metadata(stage)
        if is_best := best is None or self._compute_score(result) >= self._compute_score(best.validation):
            metadata = GeneratorMetadata(
                fingerprint=state.fingerprint,
                architecture=network.architecture,
                tokenizer=network.tokenizer,
                step=state.step,
                validation=result,
            )
            write_checkpoint(self._run_directory.get_checkpoint_path(stage), metadata, export_module_state(network))
        metrics = {
            "valid_jaccard_model": result.guided_jaccard,
            "valid_jaccard_model_raw": result.unguided_jaccard,
            "valid_smatch_model_raw": result.unguided_smatch,
        }
        self._log.append(stage, state.step, state.elapsed_seconds, metrics)
        self.callback.log(f"{stage} step {state.step:,}: {result}{'; the best so far' if is_best else ''}.")

    def _compute_score(self, result: ValidationMetrics) -> float:
        """Return the score of `result` by which checkpoints are compared.

        SFT serves both decoders, so it sums their Jaccard indices. PPO is for the unguided one, so it uses its reward.
        """
        if self._stage == "sft":
            return result.unguided_jaccard + result.guided_jaccard
        weight = self.state.settings.ppo.smatch_weight
        return (1 - weight) * result.unguided_jaccard + weight * result.unguided_smatch
