"""The ranker's stage: collect examples in shards, which an interrupted run keeps, and fit the network to them."""

import shutil
from collections.abc import Iterator
from itertools import islice

import torch

from abduce.graphstore.engine.index import Index
from abduce.graphstore.store.directory import GraphStore
from abduce.model.ranking.ranker.examples import Examples, build_example, get_default_scores, iter_subsampled_pairs
from abduce.model.ranking.ranker.fitting import RankerTrainer
from abduce.model.ranking.ranker.scorer import (
    RANKER_TRAIN_COMMAND,
    Ranker,
    RankerMetadata,
    get_ranker_path,
    read_ranker,
)
from abduce.model.ranking.ranker.settings import RankerSettings, ShardMetadata, get_shard_path, list_shard_paths
from abduce.model.sampling.sampler import SampledPair
from abduce.model.training.checkpoints import RunState, acquire_training_lock, read_checkpoint, write_checkpoint
from abduce.model.training.devices import ProcessGroup
from abduce.model.training.loop import Budget, Metrics, Trainer, TrainerCallback
from abduce.model.training.resume import ResumeAction, RunFiles, format_kept_model_message, plan_resume

_TRAINER_NAME = "ranker"
_MAX_OBSERVATIONS_PER_FACT, _MIN_EXAMPLE_COUNT = 2, 100
_OBSERVATIONS_PER_SHARD = 2600
_COLLECTION_TIME_FRACTION = 0.7
_HOLDOUT_DIVISOR = 20  # at least one example in this many is held out


def train_ranker(
    store: GraphStore,
    settings: RankerSettings,
    seed: int,
    device: torch.device,
    callback: TrainerCallback,
    *,
    restart: bool,
) -> list[str]:
    """Train the ranker of `store`, and return its summary line, or no line if the graph is too small.

    An earlier ranker is replaced only when this one is finished.
    """
    model_path, shard_directory = get_ranker_path(store.directory), get_shard_path(store.directory, 0).parent
    with acquire_training_lock(model_path.parent, "train"):
        last_shard_path = next(reversed(list_shard_paths(store.directory)), None)
        is_unfinished = shard_directory.exists()  # even with no shard yet, such a run replaces the model
        files = RunFiles(
            RANKER_TRAIN_COMMAND, last_shard_path, ShardMetadata, None if is_unfinished else model_path, RankerMetadata
        )
        action = plan_resume(_TRAINER_NAME, store, files, callback.log, restart=restart).action
        if action is ResumeAction.KEEP_MODEL:
            callback.log(format_kept_model_message(_TRAINER_NAME, RANKER_TRAIN_COMMAND))
            return [f"{model_path}: {read_ranker(store)[0]}"]
        if action is ResumeAction.RESTART:
            shutil.rmtree(shard_directory, ignore_errors=True)
        shard_directory.mkdir(exist_ok=True)

        collector = _ExampleCollector(store, settings, seed, callback)
        collector.collect()
        if (example_count := sum(len(shard.jaccards) for shard in collector.shards)) < _MIN_EXAMPLE_COUNT:
            callback.log(
                f"ranker: the graph is too small: it yields {example_count} examples, and training needs "
                f"{_MIN_EXAMPLE_COUNT}. The default score stays in use."
            )
            shutil.rmtree(shard_directory)
            return []
        features, jaccards = Examples.concatenate(collector.shards)
        collector.shards.clear()  # frees the second copy of the examples
        train_count = example_count - max(example_count // _HOLDOUT_DIVISOR, min(example_count // 3, 300))
        train_examples = Examples(features[:train_count], jaccards[:train_count])
        held_out_examples = Examples(features[train_count:], jaccards[train_count:])

        callback.log(f"ranker: fitting to {train_count:,} observations.")
        used_seconds = collector.state.elapsed_seconds
        remaining_minutes = settings.max_minutes and max(60 * settings.max_minutes - used_seconds, 1) / 60
        fit_settings = settings.model_copy(update={"max_minutes": remaining_minutes})
        weights = RankerTrainer(train_examples, fit_settings, seed, device, callback).fit()
        metadata = RankerMetadata(
            fingerprint=store.fingerprint,
            observation_count=train_count,
            jaccard=held_out_examples.compute_mean_jaccard(Ranker(weights).compute_scores),
            default_jaccard=held_out_examples.compute_mean_jaccard(get_default_scores),
        )
        write_checkpoint(model_path, metadata, weights)
        shutil.rmtree(shard_directory)
    return [f"{model_path}: {metadata}"]


class _ExampleCollector(Trainer[RunState]):
    """Adds to the shards that are saved in `store`. Each step builds the example for one observation."""

    def __init__(self, store: GraphStore, settings: RankerSettings, seed: int, callback: TrainerCallback) -> None:
        self._store, self._settings, self._seed = store, settings, seed
        self._train_index = store.get_index("train")
        self.shards: list[Examples] = []
        self._unsaved_examples: list[Examples] = []
        self._pairs: Iterator[tuple[SampledPair, Index]] = iter(())
        state = RunState(fingerprint=store.fingerprint)
        for path in list_shard_paths(store.directory):
            metadata, arrays = read_checkpoint(path, ShardMetadata, store, RANKER_TRAIN_COMMAND)
            state.step, state.elapsed_seconds = metadata.observation_count, metadata.elapsed_seconds
            self.shards.append(Examples.from_arrays(arrays))
        max_steps = min(settings.max_observations, _MAX_OBSERVATIONS_PER_FACT * self._train_index.fact_count)
        budget = Budget(max_steps, settings.max_minutes and _COLLECTION_TIME_FRACTION * settings.max_minutes)
        group, min_steps = ProcessGroup(torch.device("cpu")), min(max_steps, 2 * _MIN_EXAMPLE_COUNT)
        super().__init__(_TRAINER_NAME, state, budget, callback, group, min_steps=min_steps)

    def collect(self) -> None:
        """Collect examples into `shards` until the budget is used up or the graph yields no more."""
        if self.shards:
            self.callback.log(f"ranker: resuming at observation {self.state.step:,}.")
        self._run_loop(self._run_step)
        self.save()

    def _run_step(self) -> Metrics | None:
        """Build the next example, after saving the shard if it is full. Return None if there is no observation."""
        if not (pair_and_index := next(self._pairs, None)):
            self.save()
            shard_seed = f"{self._seed} {len(self.shards)}"
            self._pairs = islice(iter_subsampled_pairs(self._train_index, shard_seed), _OBSERVATIONS_PER_SHARD)
            if not (pair_and_index := next(self._pairs, None)):
                return None
        self._unsaved_examples.append(build_example(*pair_and_index, self._train_index))
        return {}

    def save(self) -> None:
        """Write the unsaved examples, if there are any, as a new shard."""
        if not self._unsaved_examples:
            return
        metadata = ShardMetadata(
            fingerprint=self.state.fingerprint,
            observation_count=self.state.step,
            elapsed_seconds=self.state.elapsed_seconds,
            settings=self._settings,
            seed=self._seed,
        )
        shard, self._unsaved_examples = Examples.concatenate(self._unsaved_examples), []
        write_checkpoint(get_shard_path(self._store.directory, len(self.shards)), metadata, shard.to_arrays())
        self.shards.append(shard)
