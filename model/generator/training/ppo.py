"""RLF-KG, section 3.3 of Bai et al. (2024): PPO (Schulman et al., 2017) on

    reward(hypothesis, observation) − β log(policy / reference)

where the reference is the frozen SFT network and β adapts as in Ziegler et al. (2020).
Shapes: B samples, T actions. `action_mask` is true at the positions that a sample has; values elsewhere are 0.
"""

import copy
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from abduce.model.generator.collation import BucketedBatch, Int64Array
from abduce.model.generator.decoding import get_sampling_batch_size, sample_unguided
from abduce.model.generator.network import GeneratorModel
from abduce.model.generator.training.batches import BatchFactory, PpoBatch
from abduce.model.generator.training.learner import Learner, Objective, StepMetrics
from abduce.model.generator.training.rewards import compute_rewards
from abduce.model.generator.training.settings import PpoSettings
from abduce.model.generator.training.workers import BatchWorkerPool
from abduce.model.training.clock import clock
from abduce.model.training.devices import ProcessGroup, move_to_device


class Policy(Objective):
    """The generator with a value head, and β as a buffer so that it is saved with the weights."""

    stored_names: ClassVar = Objective.stored_names | {"value_head": "value", "kl_coefficient": "kl_coefficient"}
    kl_coefficient: Tensor

    def __init__(self, network: GeneratorModel, kl_coefficient: float) -> None:
        super().__init__(network)
        self.value_head = nn.Linear(network.architecture.width, 1)
        nn.init.zeros_(self.value_head.weight)
        nn.init.zeros_(self.value_head.bias)
        self.kl_coefficient = nn.Buffer(torch.tensor(kl_coefficient))

    def forward(self, batch: BucketedBatch) -> tuple[Tensor, Tensor]:
        """Return the log probability of each action in `batch` and the value of the state before it, both (B, T)."""
        states, logprobs = self.network(batch)
        values = self.value_head(functional.rms_norm(states, states.shape[-1:]))[:, 0].float()
        return batch.gather_by_row(logprobs), batch.gather_by_row(values)


@dataclass
class _Minibatch:
    """Samples, with the policy's outputs at sampling time. The rewards are awaited only at the first update."""

    batch: BucketedBatch
    wait_for_rewards: Callable[[], tuple[list[float], float]]
    logprobs: Tensor
    values: Tensor
    reference_log_ratios: Tensor  # log(policy / reference)
    targets: tuple[Tensor, Tensor] | None = None  # advantages and returns


class PpoLearner(Learner):
    """Trains `network` by PPO, on the batches that `workers` build from `first_step` on."""

    def __init__(
        self,
        network: GeneratorModel,
        settings: PpoSettings,
        group: ProcessGroup,
        workers: BatchWorkerPool,
        first_step: int,
    ) -> None:
        self._settings, self._workers = settings, workers
        self._policy = Policy(network, settings.initial_kl_coefficient)
        self._reference = copy.deepcopy(self._policy).requires_grad_(False).to(group.device)
        super().__init__(self._policy, settings, group, logit_scale_learning_rate=settings.temperature_learning_rate)
        self._metric_values = defaultdict[str, list[Tensor | float]](list)
        observation_count = group.get_local_batch_size(settings.batch_size // settings.samples_per_observation)
        self._batches = workers.iter_batches(
            BatchFactory.build_ppo_batch, first_step, min(workers.worker_count, 1), settings, observation_count
        )

    def run_step(self, deadline: float) -> StepMetrics:
        """Sample hypotheses for the next batch of observations, and update the policy on them until `deadline`."""
        group, sample_count = self.group, self._settings.samples_per_observation
        batch = PpoBatch(*(array.repeat(sample_count, axis=0) for array in next(self._batches)))
        minibatch_size = sample_count * group.get_local_batch_size(self._settings.minibatch_size // sample_count)
        chunk_size = minibatch_size * max(1, get_sampling_batch_size(group.device) // minibatch_size)
        minibatches = []
        for observations, references in _split_rows(batch, chunk_size):
            with group.autocast():
                samples = sample_unguided(self.network, torch.from_numpy(observations))
            # Rewards are computed on the host, so this is the one point where it waits for the device.
            sequences, lengths = (tensor.cpu().numpy() for tensor in samples)
            for arrays in _split_rows((observations, references, sequences, lengths), minibatch_size):
                minibatches.append(self._build_minibatch(*arrays))
        return self._optimize_policy(minibatches, deadline)

    @torch.no_grad()
    def _build_minibatch(
        self, observations: Int64Array, references: Int64Array, sequences: Int64Array, lengths: Int64Array
    ) -> _Minibatch:
        """Submit the sampled `sequences` for rewards, and evaluate the policy and the reference network on them."""
        wait_for_rewards = self._workers.submit(
            "rewards", compute_rewards, PpoBatch(observations, references), sequences, lengths, self._settings
        )
        batch = BucketedBatch.from_rows(observations, sequences, lengths, self.network.tokenizer)
        batch = move_to_device(batch, self.group.device)
        with self.group.autocast():
            (logprobs, values), (reference_logprobs, _) = self._policy.forward(batch), self._reference(batch)
        return _Minibatch(batch, wait_for_rewards, logprobs, values, logprobs - reference_logprobs)

    def _optimize_policy(self, minibatches: list[_Minibatch], deadline: float) -> StepMetrics:
        """Update on `minibatches` until the policy's KL exceeds `max_policy_kl` or `deadline` passes, then adapt β."""
        settings, group, update_order = self._settings, self.group, list(minibatches)
        rng = random.Random(torch.initial_seed())
        for _ in range(1, settings.epoch_count):
            update_order += rng.sample(minibatches, len(minibatches))
        self._metric_values.clear()
        is_kl_exceeded = torch.zeros((), dtype=torch.bool, device=group.device)
        for minibatch in update_order:
            policy_kl = group.all_reduce_mean_tensor(self._run_update(minibatch, skip=is_kl_exceeded))
            is_kl_exceeded = is_kl_exceeded | (policy_kl > settings.max_policy_kl)
            if group.all_reduce_max([clock() > deadline])[0]:
                break

        sequence_kls = torch.cat([minibatch.reference_log_ratios.sum(1) for minibatch in minibatches])
        kl = group.all_reduce_mean_tensor(sequence_kls.mean())
        error = (kl / settings.kl_target - 1).clamp(-0.2, 0.2)
        self._policy.kl_coefficient *= (1 + error * len(sequence_kls) * group.size / settings.kl_horizon).clamp(min=0.1)
        means: StepMetrics = {name: sum(values) / len(values) for name, values in self._metric_values.items()}
        return means | {"kl": kl, "kl_coefficient": self._policy.kl_coefficient.clone()}

    def _compute_targets(self, minibatch: _Minibatch) -> tuple[Tensor, Tensor]:
        """Wait for the rewards of `minibatch`, and return its normalized advantages and its returns."""
        settings, mask = self._settings, minibatch.batch.action_mask
        rewards, malformed_fraction = minibatch.wait_for_rewards()
        # The baseline is the mean over the samples of one observation or, with one sample each, over the minibatch.
        baseline_size = settings.samples_per_observation if settings.samples_per_observation > 1 else len(rewards)
        scores = torch.tensor(rewards).view(-1, baseline_size)
        scores = (scores - scores.mean(1, keepdim=True)).flatten()
        scores = move_to_device(scores / (scores.square().mean() + 1e-8).sqrt(), self.group.device)

        # Every action gets the KL penalty, and the last one also gets the sequence's score.
        is_last = mask & ~functional.pad(mask[:, 1:], (0, 1))
        action_rewards = scores[:, None] * is_last - self._policy.kl_coefficient * minibatch.reference_log_ratios
        advantages = compute_generalized_advantages(
            action_rewards, minibatch.values, settings.gamma, settings.gae_lambda
        )
        returns = advantages + minibatch.values
        mean, variance = _compute_masked_moments(advantages, mask)
        _, return_variance = _compute_masked_moments(returns, mask)
        self._record_metrics(
            reward=sum(rewards) / len(rewards),
            malformed=malformed_fraction,
            explained_variance=1 - variance / return_variance,
        )
        return (advantages - mean) * variance.rsqrt(), returns

    def _run_update(self, minibatch: _Minibatch, *, skip: Tensor) -> Tensor:
        """Update once on `minibatch` unless `skip`, and return the KL from the sampling policy before that update."""
        settings, mask = self._settings, minibatch.batch.action_mask
        advantages, returns = minibatch.targets = minibatch.targets or self._compute_targets(minibatch)
        with self.group.autocast():
            logprobs, values = self.objective(minibatch.batch)
        ratio = (log_ratio := logprobs - minibatch.logprobs).exp()
        clipped_ratio = ratio.clamp(1 - settings.ratio_clip, 1 + settings.ratio_clip)
        policy_loss = -_compute_masked_mean(torch.minimum(ratio * advantages, clipped_ratio * advantages), mask)
        clipped_values = values.clamp(minibatch.values - settings.value_clip, minibatch.values + settings.value_clip)
        squared_errors = torch.maximum((values - returns) ** 2, (clipped_values - returns) ** 2)
        value_loss = _compute_masked_mean(squared_errors, mask) / 2
        loss = policy_loss + settings.value_loss_weight * value_loss
        has_diverged = self.run_optimizer_step(loss, skip=skip)
        policy_kl = _compute_masked_mean(ratio - 1 - log_ratio, mask).detach()
        self._record_metrics(
            loss=loss.detach(),
            value_loss=value_loss.detach(),
            policy_kl=policy_kl,
            diverged=has_diverged.float(),
            clip_fraction=_compute_masked_mean(ratio != clipped_ratio, mask),
        )
        return policy_kl

    def _record_metrics(self, **metrics: Tensor | float) -> None:
        """Add `metrics` to the values that are averaged at the end of the step. The keywords are the log's keys."""
        for name, value in metrics.items():
            self._metric_values[name].append(value)


def _split_rows(arrays: tuple[Int64Array, ...], row_count: int) -> list[tuple[Int64Array, ...]]:
    """Split the equally long `arrays` into aligned chunks of up to `row_count` rows."""
    starts = range(0, len(arrays[0]), row_count)
    return [tuple(array[start : start + row_count] for array in arrays) for start in starts]


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """Return the mean of `values` where `mask` is true."""
    return (values * mask).sum() / mask.sum()


def _compute_masked_moments(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the variance, which is kept positive, of `values` where `mask` is true."""
    mean = _compute_masked_mean(values, mask)
    return mean, _compute_masked_mean((values - mean) ** 2, mask) + 1e-8


def compute_generalized_advantages(rewards: Tensor, values: Tensor, gamma: float, gae_lambda: float) -> Tensor:
    """Return GAE (Schulman et al., 2016) for (B, T) `rewards` and `values`, which must be 0 past each row's end."""
    td_errors = rewards + gamma * functional.pad(values[:, 1:], (0, 1)) - values
    advantages = td_errors.clone()
    for position in reversed(range(rewards.shape[1] - 1)):
        advantages[:, position] += gamma * gae_lambda * advantages[:, position + 1]
    return advantages
