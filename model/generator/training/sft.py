"""Supervised training by teacher forcing: section 3.2 of Bai et al. (2024).

In addition to the paper's loss, the guided decoder's head learns to select the reference's action from the guide's
options. No gradient passes between the two.
"""

from torch import Tensor

from abduce.model.generator.network import GeneratorModel
from abduce.model.generator.training.batches import BatchFactory, SftBatch
from abduce.model.generator.training.learner import Learner, Objective, StepMetrics
from abduce.model.generator.training.settings import SftSettings
from abduce.model.generator.training.workers import BatchWorkerPool
from abduce.model.training.devices import ProcessGroup, move_to_device


class SftObjective(Objective):
    """The generator with its two supervised losses."""

    def forward(self, batch: SftBatch) -> tuple[Tensor, Tensor]:
        """Return the mean negative log likelihood of the actions in `batch`, and that under the guided head."""
        network, sequences, targets = self.network, batch.bucketed_batch, batch.guided_targets
        states, logprobs = network(sequences)
        loss = -sequences.gather_by_row(logprobs).sum() / sequences.action_mask.sum()
        if targets is None:  # DDP needs a gradient for every parameter from every process, even if it is zero
            return loss, 0 * sum((parameter.sum() for parameter in network.guided_head.parameters()), loss.detach())
        option_logprobs = network.compute_guided_logprobs(states[targets.positions], targets.options)
        target_logprobs = option_logprobs.gather(1, targets.option_indices[:, None])
        return loss, -(target_logprobs[:, 0] * targets.weights).sum()


class SftLearner(Learner):
    """Trains `network` by teacher forcing, on the batches that `workers` build from `first_step` on."""

    def __init__(
        self,
        network: GeneratorModel,
        settings: SftSettings,
        group: ProcessGroup,
        workers: BatchWorkerPool,
        first_step: int,
    ) -> None:
        super().__init__(
            SftObjective(network), settings, group, guided_head_learning_rate=settings.guided_learning_rate
        )
        self._batches = workers.iter_batches(
            BatchFactory.build_sft_batch, first_step, 2 * workers.worker_count, settings
        )

    def run_step(self, deadline: float) -> StepMetrics:
        """Take one optimizer step on the next batch. A single update cannot stop early, so `deadline` is unused."""
        batch = move_to_device(next(self._batches), self.group.device)
        self.network.train()
        with self.group.autocast():
            loss, guided_loss = self.objective(batch)
        self.network.eval()
        has_diverged = self.run_optimizer_step(loss + guided_loss)
        return {"loss": loss.detach(), "guided_loss": guided_loss.detach(), "diverged": has_diverged}
