"""The generator's training files. Checkpoints are replaced atomically, so a server can read them at any time."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field

from abduce.graphstore.store.atomic_write import create_directory_atomically, write_atomically
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.manifest import GENERATOR_DIRECTORY
from abduce.model.generator.checkpoints import STAGES, GeneratorMetadata, Stage, get_checkpoint_path
from abduce.model.generator.training.log import LOG_FILE, PLOT_FILE, TrainingLog
from abduce.model.generator.training.settings import GeneratorSettings
from abduce.model.training.checkpoints import RunState, find_metadata, get_resume_path
from abduce.model.training.resume import RunFiles

TRAIN_COMMAND = "train"


class StageState(RunState):
    """The metadata of a stage's resume file."""

    settings: GeneratorSettings
    sft_metadata: GeneratorMetadata | None = Field(alias="grown_from")  # of the checkpoint that PPO started from
    validation_seconds: float = 0  # the duration of the last validation
    is_finished: bool = Field(alias="finished", default=False)

    def compute_progress(self, stage: Stage) -> float:
        """Return the used fraction of the budget of `stage`, with time reserved for a final validation."""
        budget = self.settings.get_stage_settings(stage).budget
        return budget.compute_progress(self.step, self.elapsed_seconds + self.validation_seconds)


def get_stage_and_dependents(stage: Stage) -> Sequence[Stage]:
    """Return `stage` and the later stages, which start from its checkpoint."""
    return STAGES[STAGES.index(stage) :]


class RunDirectory:
    """The generator directory of `store`.

    A restarted run writes to a staging subdirectory, so the generator that it replaces is served until it finishes.
    """

    def __init__(self, store: GraphStore) -> None:
        self._store, self.serving_directory = store, store.directory / GENERATOR_DIRECTORY
        self._staging_directory = self.serving_directory / "restarted"

    @property
    def working_directory(self) -> Path:
        """The directory that the current run writes to."""
        return self._staging_directory if self._staging_directory.exists() else self.serving_directory

    def discard(self, first_stage: Stage) -> None:
        """Remove `first_stage` and its dependents from the run, which moves to staging if any of them is served."""
        stages, serving = get_stage_and_dependents(first_stage), self.serving_directory
        if self.working_directory == serving and any(self.get_checkpoint_path(stage).exists() for stage in stages):
            kept_paths = _list_stage_paths(serving, [stage for stage in STAGES if stage not in stages])
            with create_directory_atomically(self._staging_directory, replace=False, replaceable_names=()) as directory:
                for path in filter(Path.exists, [*kept_paths, serving / LOG_FILE]):
                    shutil.copyfile(path, directory / path.name)
        for stage in reversed(stages):
            for path in _list_stage_paths(self.working_directory, [stage]):
                path.unlink(missing_ok=True)
            TrainingLog(self.working_directory).truncate(stage, 0)

    def publish(self) -> None:
        """Replace the served files with the staged ones, if any. If this is interrupted, the next run repeats it."""
        serving = self.serving_directory
        if self.working_directory == serving:
            return
        for path in (*_list_stage_paths(serving, STAGES), serving / LOG_FILE, serving / PLOT_FILE):
            if (staged_path := self._staging_directory / path.name).exists():
                write_atomically(path, staged_path.read_bytes())
            else:
                path.unlink(missing_ok=True)
        # The rename is atomic, so a partly deleted staging directory is never published.
        shutil.rmtree(obsolete_directory := serving / ".replaced", ignore_errors=True)
        shutil.rmtree(self._staging_directory.rename(obsolete_directory))

    def get_checkpoint_path(self, stage: Stage) -> Path:
        """Return the path of the current run's best weights for `stage`."""
        return get_checkpoint_path(self.working_directory, stage)

    def get_state_path(self, stage: Stage) -> Path:
        """Return the path of the current run's resume file for `stage`."""
        return get_resume_path(self.get_checkpoint_path(stage))

    def get_run_files(self, stage: Stage) -> RunFiles[StageState]:
        """Return the files of `stage`, for `plan_resume`."""
        state_path, model_path = self.get_state_path(stage), self.get_checkpoint_path(stage)
        return RunFiles(TRAIN_COMMAND, state_path, StageState, model_path, GeneratorMetadata)

    def find_checkpoint_metadata(self, stage: Stage) -> GeneratorMetadata | None:
        """Return the metadata of the best checkpoint of `stage`, or None if there is none yet."""
        return find_metadata(self.get_checkpoint_path(stage), GeneratorMetadata, self._store, TRAIN_COMMAND)

    def find_state(self, stage: Stage) -> StageState | None:
        """Return the saved state of `stage`, or None if it has no resume file."""
        return find_metadata(self.get_state_path(stage), StageState, self._store, TRAIN_COMMAND)


def _list_stage_paths(directory: Path, stages: Sequence[Stage]) -> list[Path]:
    """Return the checkpoint path and the resume path in `directory` of each of `stages`."""
    checkpoint_paths = (get_checkpoint_path(directory, stage) for stage in stages)
    return [
        path for checkpoint_path in checkpoint_paths for path in (checkpoint_path, get_resume_path(checkpoint_path))
    ]
