"""The generator's hyperparameters, in a separate module so that they can be read without importing torch."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from abduce.model.training.stored_model import StoredModel

BackboneName = Literal["direct", "encoder-decoder", "decoder-only"]

MAX_INPUT_ENTITIES = 32  # per observation; a larger observation is subsampled


class Architecture(StoredModel):
    """The hyperparameters that determine the generator's layers and the shapes of its weights."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    backbone: BackboneName
    width: int = Field(ge=8, le=8192)
    head_count: int = Field(alias="heads", ge=1)
    decoder_layer_count: int = Field(alias="layers", ge=1, le=64, description="Number of decoder layers.")
    encoder_layer_count: int | None = Field(
        alias="encoder_layers",
        default=None,
        ge=1,
        le=64,
        description="Number of encoder layers, if the backbone has an encoder; null is the same as `layers`.",
    )
    feed_forward_width: int = Field(alias="feed_forward", ge=1, le=65536)
    dropout: float = Field(default=0, ge=0, lt=1, description="Dropout rate on each sublayer's output, during SFT.")
    tie_embeddings: bool = Field(
        alias="one_table", default=False, description="Tie the entities' input and output embeddings."
    )
    has_learned_temperature: bool = Field(
        alias="learns_temperature", default=False, description="Add a scale for all logits, which PPO trains."
    )

    @model_validator(mode="after")
    def _check_width_is_divisible(self) -> Self:
        """Raise unless `width` is a multiple of `head_count`."""
        if self.width % self.head_count:
            raise ValueError(f"width ({self.width}) must be a multiple of heads, and there are {self.head_count} heads")
        return self
