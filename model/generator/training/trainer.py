"""The entry point of `abduce train`, which starts or resumes each requested stage and then trains the ranker."""

from contextlib import nullcontext
from functools import cached_property, partial

import torch

from abduce.errors import UserError
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.checkpoints import GeneratorCheckpoint, GeneratorMetadata, Stage, find_checkpoint
from abduce.model.generator.network import GeneratorModel
from abduce.model.generator.tokens import Tokenizer
from abduce.model.generator.training.initialization import initialize_from_graph
from abduce.model.generator.training.learner import Learner
from abduce.model.generator.training.ppo import PpoLearner
from abduce.model.generator.training.request import TrainingRequest, resolve_settings
from abduce.model.generator.training.run_directory import TRAIN_COMMAND, RunDirectory, StageState
from abduce.model.generator.training.settings import GeneratorSettings
from abduce.model.generator.training.sft import SftLearner
from abduce.model.generator.training.stage import StageTrainer
from abduce.model.generator.training.validation import Validator
from abduce.model.generator.training.workers import BatchWorkerPool
from abduce.model.ranking.ranker.training import train_ranker
from abduce.model.training.checkpoints import Arrays, acquire_training_lock, is_outdated
from abduce.model.training.clock import clock
from abduce.model.training.devices import ProcessGroup, open_process_group
from abduce.model.training.loop import TrainerCallback, format_finished_message
from abduce.model.training.resume import ResumeAction, ResumePlan, format_kept_model_message, plan_resume
from abduce.model.training.settings import CannotResumeError


def train_models(store: GraphStore, request: TrainingRequest, callback: TrainerCallback) -> list[str]:
    """Train the stages of `request` on `store`, and return a summary line for each model (in the main process only)."""
    settings, run_directory = resolve_settings(store, request), RunDirectory(store)
    summaries = []
    with (
        open_process_group(settings.device, settings.use_bf16, settings.worker_count, settings.use_compile) as group,
        acquire_training_lock(run_directory.serving_directory, TRAIN_COMMAND)
        if group.is_main_process
        else nullcontext(),
    ):
        if list(request.stages) == ["ppo"] and is_outdated(run_directory.find_checkpoint_metadata("sft"), store):
            raise CannotResumeError(
                f"The graph has been updated since SFT was trained. Run `abduce train {store.directory}`."
            )
        runner = _StageRunner(
            store, settings, run_directory, group, callback if group.is_main_process else TrainerCallback()
        )
        group.wait_at_barrier()  # once the main process holds the lock, no other trainer changes the files
        for stage in request.stages:
            runner.run_stage(stage, restart=request.restart)
        group.wait_at_barrier()
        if request.stages and group.is_main_process:
            run_directory.publish()
            for stage in request.stages:
                if metadata := run_directory.find_checkpoint_metadata(stage):
                    path = run_directory.get_checkpoint_path(stage)
                    summaries.append(f"{path}: step {metadata.step:,}, {metadata.validation}")
    if request.include_ranker and group.is_main_process:  # after the group is closed, so that no process waits for it
        summaries += train_ranker(
            store, settings.ranker, settings.seed, group.device, callback, restart=request.restart
        )
    return summaries


class _StageRunner:
    """Sets up and runs the generator's stages. Every process of `group` must make the same calls."""

    def __init__(
        self,
        store: GraphStore,
        settings: GeneratorSettings,
        run_directory: RunDirectory,
        group: ProcessGroup,
        callback: TrainerCallback,
    ) -> None:
        self._store, self._settings, self._run_directory = store, settings, run_directory
        self._group, self._callback = group, callback

    def run_stage(self, stage: Stage, *, restart: bool) -> None:
        """Start or resume `stage`, or train it from scratch if `restart` is set."""
        start_time, group, run_directory = clock(), self._group, self._run_directory  # setup counts toward the budget
        sft = find_checkpoint(self._store, "sft", run_directory.working_directory) if stage == "ppo" else None
        sft_metadata = sft.metadata if sft else None
        if not group.is_equal_across_processes([sft_metadata.step if sft_metadata else 0]):
            raise self._build_unshared_directory_error()
        if stage == "ppo" and not sft:
            raise UserError(f"PPO starts from an SFT checkpoint. Run `abduce train {self._store.directory}` first.")
        plan = plan_resume(
            stage,
            self._store,
            run_directory.get_run_files(stage),
            self._callback.log,
            restart=restart,
            find_input_change=partial(_find_sft_change, sft_metadata),
        )
        # This is also a barrier, so every process has read the files before the main process discards any.
        if not group.is_equal_across_processes([plan.action, plan.state.step if plan.state else 0]):
            raise self._build_unshared_directory_error()
        if plan.action is ResumeAction.RESTART:
            if group.is_main_process:
                run_directory.discard(stage)
            group.wait_at_barrier()
        if not (state := self._build_initial_state(stage, plan, sft_metadata)):
            return

        worker_seed = f"{self._settings.seed} {stage} {group.rank}"
        with BatchWorkerPool(self._store, worker_seed, group.size, group.worker_count) as workers:
            learner = self._build_learner(sft, workers, state.step)
            if state.step:
                learner.load_state(plan.arrays)
            del plan  # frees the second copy of the weights
            StageTrainer(
                stage,
                state,
                learner,
                workers=workers,
                validator=self._validator,
                run_directory=run_directory,
                callback=self._callback,
                start_time=start_time,
            ).train()

    def _build_unshared_directory_error(self) -> UserError:
        """Return the error for processes that read different files at the same path."""
        return UserError(
            f"The machines see different checkpoints in {self._store.directory}. Put it on a shared file system."
        )

    def _build_initial_state(
        self, stage: Stage, plan: ResumePlan[StageState], sft_metadata: GeneratorMetadata | None
    ) -> StageState | None:
        """Return the state from which `stage` trains under `plan`, or log why it does not train and return None."""
        if plan.action is ResumeAction.KEEP_MODEL:
            command = TRAIN_COMMAND if stage == "sft" else f"{TRAIN_COMMAND} --stage {stage}"
            self._callback.log(format_kept_model_message(stage, command))
            return None
        if not (saved := plan.state):
            return StageState(fingerprint=self._store.fingerprint, settings=self._settings, sft_metadata=sft_metadata)
        state = saved.model_copy(update={"settings": self._settings, "is_finished": False})
        if saved.is_finished and state.compute_progress(stage) >= saved.compute_progress(stage):  # not extended
            budget = self._settings.get_stage_settings(stage).budget
            self._callback.log(format_finished_message(stage, budget, state.step, f"{stage}.steps"))
            return None
        return state

    def _build_learner(self, sft: GeneratorCheckpoint | None, workers: BatchWorkerPool, first_step: int) -> Learner:
        """Return a PPO learner that starts from the checkpoint `sft` or, without one, an SFT learner."""
        settings = self._settings
        if sft:
            return PpoLearner(sft.build_network(), settings.ppo, self._group, workers, first_step)
        torch.manual_seed(settings.seed)
        train_index = self._store.get_index("train")
        network = GeneratorModel(settings.network, Tokenizer.from_index(train_index))
        if settings.sft.is_graph_initialized:
            initialize_from_graph(network, train_index)
        return SftLearner(network, settings.sft, self._group, workers, first_step)

    @cached_property
    def _validator(self) -> Validator:
        """The validator that both stages share, built on first use."""
        validator = Validator(self._store, self._settings)
        if validator.split == "train":
            self._callback.log("The valid split yields no pairs, so checkpoints are selected on pairs from train.")
        return validator


def _find_sft_change(sft_metadata: GeneratorMetadata | None, saved: StageState, _arrays: Arrays) -> str | None:
    """Describe the change if the `saved` run started from an SFT checkpoint other than that of `sft_metadata`."""
    return "The SFT checkpoint has changed" if saved.sft_metadata != sft_metadata else None
