"""The settings of `abduce embed`, and their presets. A field's alias is its `--set` name and its stored key."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.manifest import EMBEDDING_DIRECTORY
from abduce.model.completion.link_prediction.settings import LinkSettings, LinkState
from abduce.model.training.checkpoints import find_metadata, get_resume_path
from abduce.model.training.settings import merge_with_saved_settings

Logic = Literal["product", "godel"]
PresetName = Literal["cpu", "paper"]

EMBED_COMMAND = "embed"
_CPU_EPOCH_COUNT = 80


class FuzzQESettings(LinkSettings):
    """The settings of the FuzzQE network and its loss."""

    logic: Logic = Field(default="product", description="Fuzzy logic that defines `and` and `or`.")
    basis_count: int = Field(
        alias="bases", ge=1, le=256, description="Basis matrices that each relation's projection combines."
    )
    max_block_size: int | None = Field(
        alias="block", default=None, ge=1, description="Maximum block size of the basis matrices; null for dense ones."
    )
    group_size: int = Field(
        alias="group", ge=1, description="Links in a step that share a relation, and so one combination of the bases."
    )
    dropout: float = Field(default=0.1, ge=0, lt=1, description="Dropout rate of a projection's input.")
    penalty_weight: float = Field(
        alias="penalty", default=6, ge=0, description="Weight of the penalty on the entity embeddings' mean square."
    )
    query_count: int = Field(
        alias="queries", default=0, ge=0, le=1 << 16, description="Sampled queries per step, in addition to the links."
    )


def build_preset(name: PresetName, fact_count: int) -> FuzzQESettings:
    """Return the preset `name` for a graph with `fact_count` train facts."""
    if name == "paper":
        return FuzzQESettings(
            dimension=1000,
            basis_count=30,
            batch_size=512,
            negative_count=128,
            group_size=16,
            max_steps=450_000,
            max_minutes=None,
            learning_rate=5e-4,
            entity_learning_rate=0.03,
        )
    batch_size, links_per_epoch = 1024, 2 * fact_count
    return FuzzQESettings(
        dimension=512,
        basis_count=128,
        max_block_size=8,
        batch_size=batch_size,
        negative_count=1024,
        group_size=8,
        max_steps=500 + _CPU_EPOCH_COUNT * links_per_epoch // batch_size,
        max_minutes=30,
        learning_rate=0.02,
        entity_learning_rate=1.2,
        entity_optimizer="adagrad",
    )


def resolve_settings(
    store: GraphStore, preset_name: PresetName | None, assignments: Sequence[str], *, restart: bool
) -> FuzzQESettings:
    """Apply `assignments` to the preset `preset_name`, or else to the settings saved in `store`, or else to `cpu`.

    With `restart`, the saved settings are ignored.
    """
    state_path = select_state_path(store.directory)
    state = None if restart else find_metadata(state_path, LinkState, store, EMBED_COMMAND)
    saved = FuzzQESettings.model_validate(state.settings) if state else None
    preset = build_preset(preset_name or "cpu", store.manifest.fact_counts["train"])
    return merge_with_saved_settings(
        saved, preset, assignments, state_path.parent, is_preset_explicit=bool(preset_name)
    )


def select_state_path(directory: Path) -> Path:
    """Return the file in the graph directory `directory` to resume from, which may not exist.

    Without a resume file it is the served checkpoint, which has the last weights, the step and the settings.
    """
    model_path = get_embedding_path(directory)
    return resume_path if (resume_path := get_resume_path(model_path)).exists() else model_path


def get_embedding_path(directory: Path) -> Path:
    """Return the path of the served FuzzQE checkpoint in the graph directory `directory`."""
    return directory / EMBEDDING_DIRECTORY / "fuzzqe.safetensors"
