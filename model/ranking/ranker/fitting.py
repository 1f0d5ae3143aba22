"""The ranker's network in torch, and the trainer that fits it to examples."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from abduce.model.ranking.ranker import scorer
from abduce.model.ranking.ranker.examples import Examples
from abduce.model.ranking.ranker.features import DEFAULT_SCORE_COLUMN
from abduce.model.ranking.ranker.settings import RankerSettings
from abduce.model.training.checkpoints import Arrays, RunState
from abduce.model.training.devices import set_up_local_group
from abduce.model.training.loop import Budget, Metrics, Trainer, TrainerCallback
from abduce.model.training.schedule import LearningRateSchedule
from abduce.model.training.stored_module import StoredModule
from abduce.model.training.weights import export_module_state

STAGE_NAME, BATCH_SIZE = "ranker's fit", 64
_HIDDEN_WIDTH = 64
_SCHEDULE = LearningRateSchedule(warmup_steps=30)
_IMITATION_WEIGHT, _IMITATION_TEMPERATURE = 0.025, 0.05
# Scales the learned score relative to the default one, since the served graph is denser than the subsampled copies.
_LEARNED_SCORE_SHRINKAGE = 0.5


class RankerNetwork(StoredModule):
    """A differentiable `Ranker.compute_scores` that skips padding. It standardizes by the statistics of a sample."""

    stored_names: ClassVar = {
        "means": scorer.FEATURE_MEANS_KEY,
        "scales": scorer.FEATURE_SCALES_KEY,
        "input_layer": scorer.INPUT_LAYER_KEY,
        "projection_layer": scorer.PROJECTION_LAYER_KEY,
        "hypothesis_layer": scorer.HYPOTHESIS_LAYER_KEY,
        "output_layer": scorer.OUTPUT_LAYER_KEY,
    }

    def __init__(self, sample_features: Tensor) -> None:
        super().__init__()
        rows = sample_features[sample_features[..., 0] > 0][:, :DEFAULT_SCORE_COLUMN].float()
        self.means, self.scales = nn.Buffer(rows.mean(0)), nn.Buffer(1 / (rows.std(0) + 0.05))
        self.input_layer = nn.Linear(DEFAULT_SCORE_COLUMN, _HIDDEN_WIDTH)
        self.projection_layer = nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH)
        self.hypothesis_layer = nn.Linear(_HIDDEN_WIDTH, _HIDDEN_WIDTH)
        self.output_layer = nn.Linear(_HIDDEN_WIDTH, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        """Return (B, candidates) scores for (B, candidates, projections, columns) `features`."""
        projection_mask = features[..., 0] > 0
        candidate_mask = projection_mask[..., 0]
        standardized = (features[projection_mask][:, :DEFAULT_SCORE_COLUMN].float() - self.means) * self.scales
        projections = self.projection_layer(self.input_layer(standardized).relu()).relu()
        candidate_indices = projection_mask[candidate_mask].nonzero()[:, 0]  # by projection
        sums = projections.new_zeros(int(candidate_indices[-1]) + 1, _HIDDEN_WIDTH)
        scores = self.output_layer(self.hypothesis_layer(sums.index_add(0, candidate_indices, projections)).relu())
        learned_scores: Tensor = scores.new_full(candidate_mask.shape, -1e4).masked_scatter(candidate_mask, scores)
        return learned_scores + scorer.DEFAULT_SCORE_WEIGHT * features[..., 0, DEFAULT_SCORE_COLUMN].float()


class RankerTrainer(Trainer[RunState]):
    """Maximizes, over `examples`, the expected Jaccard of a candidate that is sampled by the softmax of the scores."""

    def __init__(
        self, examples: Examples, settings: RankerSettings, seed: int, device: torch.device, callback: TrainerCallback
    ) -> None:
        budget = Budget(1 + settings.epoch_count * len(examples.features) // BATCH_SIZE, settings.max_minutes)
        group = set_up_local_group(device, use_bf16=False)
        super().__init__(STAGE_NAME, RunState(fingerprint=""), budget, callback, group)
        torch.manual_seed(seed)
        self._features, self._jaccards = torch.from_numpy(examples.features), torch.from_numpy(examples.jaccards)
        self.network, self._peak_rate = RankerNetwork(self._features[:2000]).to(device), settings.learning_rate
        self._optimizer = torch.optim.AdamW(self.network.parameters(), weight_decay=0.1, fused=True)

    def fit(self) -> Arrays:
        """Train until the budget is used up, and return the weights for `Ranker`."""
        self._run_loop(self._run_step)
        self.network.output_layer.weight.data *= _LEARNED_SCORE_SHRINKAGE
        return export_module_state(self.network)

    def _run_step(self) -> Metrics:
        """Take one optimizer step on a random batch of examples."""
        factor = _SCHEDULE.compute_factor(self.progress, self.state.step)
        self._optimizer.param_groups[0]["lr"] = self._peak_rate * factor
        rows = torch.randint(len(self._features), (BATCH_SIZE,))
        features, jaccards = (tensor[rows].to(self.group.device) for tensor in (self._features, self._jaccards))
        logprobs = self.network(features).log_softmax(1)
        # A small cross-entropy term toward the best candidates prevents early convergence on poor ones.
        target_probs = (jaccards / _IMITATION_TEMPERATURE).masked_fill(features[:, :, 0, 0] == 0, -1e4).softmax(1)
        loss = -(logprobs.exp() * jaccards + _IMITATION_WEIGHT * target_probs * logprobs).sum(1).mean()
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return {"loss": loss.item()}

    def save(self) -> None:
        """Save nothing: fitting is short, so an interrupted fit starts again from the examples."""
