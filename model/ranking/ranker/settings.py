"""The ranker's training settings, and the shard files in which an unfinished run keeps its examples."""

from itertools import count, takewhile
from pathlib import Path

from pydantic import Field

from abduce.graphstore.store.manifest import RANKER_DIRECTORY
from abduce.model.training.checkpoints import CheckpointMetadata
from abduce.model.training.settings import SettingsSection


class RankerSettings(SettingsSection):
    """The `ranker` section of the settings of `abduce train`."""

    max_observations: int = Field(
        alias="observations",
        default=50_000,
        ge=1,
        le=1 << 20,
        description="Observations to collect examples from, limited to two per train fact.",
    )
    max_minutes: float | None = Field(alias="minutes", default=7, gt=0, description="Time limit; null for no limit.")
    epoch_count: int = Field(alias="epochs", default=16, ge=1, description="Passes over the examples.")
    learning_rate: float = Field(default=3e-3, gt=0, description="Peak learning rate.")


class ShardMetadata(CheckpointMetadata):
    """The metadata of a file of examples. Its totals cover this shard and all earlier ones."""

    observation_count: int = Field(alias="observations", default=0)
    elapsed_seconds: float = Field(alias="seconds", default=0)
    settings: RankerSettings | None = None
    seed: int | None = None


def get_shard_path(directory: Path, shard_index: int) -> Path:
    """Return the path of shard `shard_index` under `directory`. Its parent exists only during an unfinished run."""
    return directory / RANKER_DIRECTORY / "examples" / f"{shard_index}.safetensors"


def list_shard_paths(directory: Path) -> list[Path]:
    """Return the paths of the existing shards in the graph directory `directory`, in order."""
    return list(takewhile(Path.exists, (get_shard_path(directory, shard_index) for shard_index in count())))
