"""The arguments of `abduce train`, and the settings that result from them and from the directory's saved run."""

from collections.abc import Sequence
from dataclasses import dataclass

from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.checkpoints import STAGES, Stage
from abduce.model.generator.training.run_directory import RunDirectory, get_stage_and_dependents
from abduce.model.generator.training.settings import GeneratorSettings, PresetName, build_preset
from abduce.model.ranking.ranker.scorer import RANKER_TRAIN_COMMAND
from abduce.model.ranking.ranker.settings import ShardMetadata, list_shard_paths
from abduce.model.training.checkpoints import read_checkpoint
from abduce.model.training.settings import apply_overrides, merge_with_saved_settings

_DEFAULT_TIME_WEIGHTS = {"sft": 9, "ppo": 4}  # divide --minutes if the preset has no time limits for these stages


@dataclass(frozen=True)
class TrainingRequest:
    """What to train. Unspecified settings come from the saved run or, without one, from this machine's preset."""

    stages: Sequence[Stage] = STAGES
    preset: PresetName | None = None
    minutes: float | None = None  # the total for the requested stages, including the time of earlier invocations
    assignments: Sequence[str] = ()  # NAME=VALUE
    restart: bool = False
    include_ranker: bool = False

    @property
    def discarded_stages(self) -> Sequence[Stage]:
        """The stages whose saved runs `restart` discards."""
        return get_stage_and_dependents(self.stages[0]) if self.restart and self.stages else ()


def resolve_settings(store: GraphStore, request: TrainingRequest) -> GeneratorSettings:
    """Combine `request`, the settings of the runs that are saved in `store`, and a preset, in that order of priority.

    A preset that `request` names takes priority over the saved settings.
    """
    run_directory, fact_count = RunDirectory(store), store.manifest.fact_counts["train"]
    kept_stages = [stage for stage in STAGES if stage not in request.discarded_stages]
    sft_state, ppo_state = (run_directory.find_state(stage) if stage in kept_stages else None for stage in STAGES)
    sft_metadata = run_directory.find_checkpoint_metadata("sft") if "sft" in kept_stages else None
    architecture = sft_state.settings.network if sft_state else sft_metadata.architecture if sft_metadata else None

    # A preset depends on the backbone and the device, so those assignments are applied first.
    early_assignments = [
        assignment
        for assignment in request.assignments
        if assignment.partition("=")[0].strip() in ("network.backbone", "device")
    ]
    backbone = architecture.backbone if architecture else None
    provisional = apply_overrides(build_preset(request.preset or "cpu", backbone, fact_count), early_assignments)
    preset_name = request.preset or ("gpu" if provisional.device != "cpu" and _has_gpu() else "cpu")
    preset = build_preset(preset_name, provisional.network.backbone, fact_count)

    # Each stage keeps the settings of its own last run.
    saved = (sft_state.settings if sft_state else preset).model_copy(update={"network": architecture or preset.network})
    saved.ppo = ppo_state.settings.ppo if ppo_state else saved.ppo
    if not (request.restart and request.include_ranker) and (shard_paths := list_shard_paths(store.directory)):
        shard, _ = read_checkpoint(shard_paths[-1], ShardMetadata, store, RANKER_TRAIN_COMMAND)
        saved.ranker = shard.settings or saved.ranker
        saved.seed = saved.seed if sft_state or shard.seed is None else shard.seed
    if "sft" not in request.stages:
        preset.network = saved.network

    assignments = [*_allocate_minutes(request, preset), *request.assignments]
    if not architecture:  # no network exists yet, so no setting is fixed
        return apply_overrides(preset if request.preset else saved, assignments)
    return merge_with_saved_settings(
        saved, preset, assignments, run_directory.working_directory, is_preset_explicit=bool(request.preset)
    )


def _allocate_minutes(request: TrainingRequest, preset: GeneratorSettings) -> list[str]:
    """Return assignments that divide `request.minutes` between its stages, in proportion to the limits of `preset`."""
    if request.minutes is None:
        return []
    sections = [*request.stages, *["ranker"] * request.include_ranker]
    weights = {section: getattr(preset, section).max_minutes or _DEFAULT_TIME_WEIGHTS[section] for section in sections}
    minutes_per_weight = request.minutes / sum(weights.values())
    return [f"{section}.minutes={minutes_per_weight * weights[section]}" for section in sections]


def _has_gpu() -> bool:
    """Return whether CUDA is available."""
    import torch  # slow to import, and `--show-settings` needs it for nothing else

    return torch.cuda.is_available()
