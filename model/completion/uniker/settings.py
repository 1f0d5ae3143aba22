"""The settings of `abduce complete`. A field's alias is its `--set` name and its stored key."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.manifest import COMPLETION_DIRECTORY
from abduce.model.completion.link_prediction.settings import LinkSettings, LinkState
from abduce.model.training.checkpoints import find_metadata, get_resume_path
from abduce.model.training.settings import CannotResumeError, apply_overrides, merge_with_saved_settings

ModelName = Literal["complex", "transe", "distmult", "rotate"]

COMPLETE_COMMAND = "complete"


class UniKERSettings(LinkSettings):
    """The settings of the embedding, of rule mining and of the loop."""

    model: ModelName
    penalty_weight: float = Field(alias="penalty", ge=0, description="Weight of the N3 penalty on the embeddings.")
    iteration_count: int = Field(
        alias="iterations", default=4, ge=0, le=100, description="Iterations of the loop; 0 trains only the embedding."
    )
    validate_iterations: bool = Field(
        alias="checked", default=True, description="Keep an iteration only if it raises the MRR on the valid split."
    )
    min_weight: float = Field(default=0.5, ge=0, le=1, description="Minimum weight of a rule that is applied.")
    min_agreement: float = Field(
        default=0.5, ge=0, le=1, description="Minimum stated fraction of an applied rule's checkable conclusions."
    )
    min_confidence: float = Field(
        default=0.65, ge=0, le=1, description="Minimum confidence of a mined rule on the train graph."
    )
    min_support: int = Field(default=5, ge=1, description="Minimum number of train facts that a mined rule implies.")
    max_inferred_ratio: float = Field(
        alias="growth", default=2, gt=0, le=100, description="Maximum number of inferred facts per stated fact."
    )
    noise_fraction: float = Field(
        alias="drop_stated",
        default=0,
        ge=0,
        lt=1,
        description="Fraction of stated facts, the least likely, that the loop excludes as noise.",
    )
    drop_percentile: float = Field(
        alias="drop_inferred",
        default=0.005,
        ge=0,
        lt=1,
        description="Drop an inferred fact if less than this fraction of stated facts scores lower.",
    )
    add_percentile: float = Field(
        alias="add_above",
        default=0.5,
        ge=0,
        le=1,
        description="Add a hidden fact if more than this fraction of stated facts scores lower.",
    )


def build_default_settings(model: ModelName, fact_count: int) -> UniKERSettings:
    """Return the default settings of `model` for a graph with `fact_count` train facts."""
    model_fields: dict[str, Any]
    if model == "complex":
        epoch_count = 100
        model_fields = {
            "dimension": 512,
            "negative_count": 1024,
            "downweight_hubs": False,
            "entity_optimizer": "adagrad",
            "learning_rate": 0.002,
            "entity_learning_rate": 0.3,
            "penalty_weight": 0.08,
        }
    else:
        epoch_count = 30
        model_fields = {
            "dimension": 256,
            "negative_count": 512,
            "learning_rate": 0.02,
            "entity_learning_rate": 0.05,
            "penalty_weight": 0.02 if model == "distmult" else 0,
        }
    batch_size, links_per_epoch = 1024, 2 * fact_count
    max_steps = 500 + epoch_count * links_per_epoch // batch_size
    return UniKERSettings(model=model, max_minutes=10, max_steps=max_steps, batch_size=batch_size, **model_fields)


def resolve_settings(store: GraphStore, assignments: Sequence[str], *, restart: bool) -> UniKERSettings:
    """Apply `assignments` to the settings of the unfinished run in `store`, if it can resume, or else to the defaults.

    The defaults also apply after a finished run, and with `restart`.
    """
    fact_count = store.manifest.fact_counts["train"]
    state_path = get_resume_path(get_completion_path(store.directory))
    model = apply_overrides(build_default_settings("complex", fact_count), assignments).model
    defaults = build_default_settings(model, fact_count)
    if not restart and (state := find_metadata(state_path, LinkState, store, COMPLETE_COMMAND)):
        saved = UniKERSettings.model_validate(state.settings)
        if saved.budget.compute_progress(state.step, state.elapsed_seconds) < 1:
            with suppress(CannotResumeError):
                return merge_with_saved_settings(saved, defaults, assignments, state_path.parent)
    return apply_overrides(defaults, assignments)


def get_completion_path(directory: Path) -> Path:
    """Return the path of the served UniKER checkpoint in the graph directory `directory`."""
    return directory / COMPLETION_DIRECTORY / "uniker.safetensors"
