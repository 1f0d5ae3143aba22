"""Locating and reading the generator's checkpoints in a graph directory. Reading one does not import torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray
from pydantic import Field

from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.manifest import GENERATOR_DIRECTORY
from abduce.model.generator.architecture import Architecture
from abduce.model.generator.tokens import Tokenizer
from abduce.model.training.checkpoints import CheckpointMetadata, read_checkpoint, translate_checkpoint_errors
from abduce.model.training.stored_model import StoredModel

if TYPE_CHECKING:
    from abduce.model.generator.network import GeneratorModel

Stage = Literal["sft", "ppo"]
STAGES: tuple[Stage, ...] = ("sft", "ppo")


class ValidationMetrics(StoredModel):
    """Mean scores on the validation pairs, for the guided (`model`) and unguided (`model-raw`) decoders."""

    guided_jaccard: float = Field(alias="model")
    unguided_jaccard: float = Field(alias="model_raw")
    unguided_smatch: float = Field(alias="raw_smatch", default=0)

    def __str__(self) -> str:
        return f"validation Jaccard {self.guided_jaccard:.3f} for `model`, {self.unguided_jaccard:.3f} for `model-raw`"


class GeneratorMetadata(CheckpointMetadata):
    """The metadata of a generator checkpoint: what rebuilds its network, and the step at which it was validated."""

    architecture: Architecture
    tokenizer: Tokenizer = Field(alias="tokens")
    step: int
    validation: ValidationMetrics


@dataclass(frozen=True)
class GeneratorCheckpoint:
    """The contents of a generator checkpoint file, with `weights` keyed by stored tensor name."""

    path: Path
    metadata: GeneratorMetadata
    weights: dict[str, NDArray[Any]]

    def build_network(self) -> "GeneratorModel":
        """Build the network on the CPU. Its parameters share memory with `weights`."""
        import torch

        from abduce.model.generator.network import GeneratorModel

        with torch.random.fork_rng([]):  # random initialization must not advance the user's global generator
            network = GeneratorModel(self.metadata.architecture, self.metadata.tokenizer)
        with translate_checkpoint_errors(self.path, "train"):
            state_dict = {name: torch.from_numpy(array) for name, array in self.weights.items()}
            network.load_state_dict(state_dict, assign=True)
        return network


def get_checkpoint_path(directory: Path, stage: Stage) -> Path:
    """Return the path of the checkpoint of `stage` in `directory`."""
    return directory / f"{stage}.safetensors"


def find_checkpoint(store: GraphStore, stage: Stage, directory: Path | None = None) -> GeneratorCheckpoint | None:
    """Read the checkpoint of `stage` from `directory`, by default the one that `store` serves. None if it is absent."""
    path = get_checkpoint_path(directory or store.directory / GENERATOR_DIRECTORY, stage)
    if not path.exists():
        return None
    return GeneratorCheckpoint(path, *read_checkpoint(path, GeneratorMetadata, store, "train"))


def find_checkpoints(store: GraphStore) -> dict[Stage, GeneratorCheckpoint]:
    """Read the checkpoints that `store` serves, keyed by stage and in training order."""
    return {stage: checkpoint for stage in STAGES if (checkpoint := find_checkpoint(store, stage))}
