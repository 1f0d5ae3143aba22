"""The settings and state that UniKER and FuzzQE share. A field's alias is its `--set` name and its stored key."""

from typing import Any, Literal

from pydantic import Field

from abduce.model.training.checkpoints import RunState
from abduce.model.training.loop import Budget
from abduce.model.training.settings import RunSettings


class LinkSettings(RunSettings):
    """The settings of `LinkTrainer` and of its batches."""

    max_minutes: float | None = Field(
        alias="minutes", gt=0, description="Time limit, including earlier invocations; null for no limit."
    )
    max_steps: int = Field(alias="steps", ge=1, description="Step limit. The run ends at this or the time limit.")
    save_interval_seconds: float = Field(
        alias="save_seconds", default=60, ge=0, description="Interval between saves, and so the most that a kill loses."
    )
    use_bf16: bool | None = Field(
        alias="bf16", default=None, description="Multiply in bfloat16; null does if the hardware supports it."
    )
    dimension: int = Field(ge=2, le=4096, multiple_of=2)
    batch_size: int = Field(alias="batch", ge=1, le=1 << 16, description="Links per step.")
    negative_count: int = Field(alias="negatives", ge=1, le=1 << 16, description="Random negative entities per step.")
    downweight_hubs: bool = Field(
        alias="damp_hubs", default=True, description="Weight a link by 1 / √(4 + its query's answer count)."
    )
    learning_rate: float = Field(gt=0, description="Peak learning rate of all weights but the entity embeddings.")
    entity_optimizer: Literal["adam", "adagrad"] = Field(
        alias="entity_optimiser",
        default="adam",
        description="Optimizer of the entity embeddings. Adagrad is much faster.",
    )
    entity_learning_rate: float = Field(gt=0, description="Peak learning rate of the entity embeddings.")

    @property
    def budget(self) -> Budget:
        """The run's step and time limits."""
        return Budget(self.max_steps, self.max_minutes)

    def get_fixed_settings(self) -> dict[str, Any]:
        """Return all settings but the budget and those of the hardware and of saving, by `--set` name."""
        return self.model_dump(exclude={"device", "use_bf16", "max_minutes", "max_steps", "save_interval_seconds"})


class LinkState(RunState):
    """The metadata of a `LinkTrainer`'s resume file."""

    settings: dict[str, Any] = Field(default_factory=dict)  # a serialized subclass of `LinkSettings`
