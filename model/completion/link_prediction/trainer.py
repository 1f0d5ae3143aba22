"""The trainer of link prediction networks, which UniKER and FuzzQE share."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from abduce.errors import TrainingDivergedError
from abduce.model.completion.link_prediction.network import LinkNetwork
from abduce.model.completion.link_prediction.row_adagrad import RowAdagrad
from abduce.model.completion.link_prediction.settings import LinkSettings, LinkState
from abduce.model.training import weights
from abduce.model.training.checkpoints import Arrays, write_checkpoint
from abduce.model.training.devices import select_device, set_up_local_group
from abduce.model.training.loop import Metrics, Trainer, TrainerCallback
from abduce.model.training.resume import ResumePlan
from abduce.model.training.schedule import LearningRateSchedule

LossFunction: TypeAlias = Callable[[np.random.Generator], Tensor]  # samples a batch, and returns its loss

_WARMUP_FRACTION, _MIN_RATE_FACTOR = 0.02, 0.02
_EXTRA_STATE_PREFIX, _OPTIMIZER_PREFIX = "notes.", "optimiser.{index}."  # stored in resume files


def select_extra_state(arrays: Arrays) -> Arrays:
    """Return what `export_extra_state` contributed to the `arrays` of a `LinkTrainer`'s resume file."""
    return weights.select_by_prefix(_EXTRA_STATE_PREFIX, arrays)


class LinkTrainer(Trainer[LinkState]):
    """Trains `network` from the state in `plan` or, if it has none, from scratch on the graph with `fingerprint`.

    Each save writes the weights, the optimizers' state and the result of `export_extra_state` to `state_path`.
    """

    def __init__(
        self,
        name: str,
        network: LinkNetwork,
        settings: LinkSettings,
        plan: ResumePlan[LinkState],
        *,
        fingerprint: str,
        state_path: Path,
        callback: TrainerCallback,
        export_extra_state: Callable[[], Arrays] = dict,
    ) -> None:
        state = (plan.state or LinkState(fingerprint=fingerprint)).model_copy(
            update={"settings": settings.model_dump()}
        )
        group = set_up_local_group(select_device(settings.device), settings.use_bf16)
        super().__init__(
            name, state, settings.budget, callback, group, save_interval_seconds=settings.save_interval_seconds
        )
        self._settings, self._state_path, self._export_extra_state = settings, state_path, export_extra_state
        self._network = network.to(group.device)
        embeddings = network.entity_embeddings.weight
        dense_parameters = [parameter for parameter in network.parameters() if parameter is not embeddings]
        use_adam = settings.entity_optimizer == "adam"
        # Resume files store each optimizer's state by its index, so this order must not change.
        self._peak_rates: dict[torch.optim.Optimizer, float] = {
            torch.optim.SparseAdam([embeddings]) if use_adam else RowAdagrad(embeddings): settings.entity_learning_rate,
            torch.optim.Adam(dense_parameters, fused=True): settings.learning_rate,
        }
        if plan.state:
            weights.load_module_state(network, plan.arrays)
            for index, optimizer in enumerate(self._peak_rates):
                weights.load_optimizer_state(optimizer, plan.arrays, _OPTIMIZER_PREFIX.format(index=index))

    def train(
        self, compute_loss: LossFunction, start_progress: float = 0, end_progress: float = 1, rate_scale: float = 1
    ) -> None:
        """Minimize `compute_loss` until the run's progress reaches `end_progress`.

        The learning rates warm up from `start_progress` to `rate_scale` times their peaks, and then decay linearly.
        """
        schedule = LearningRateSchedule(
            start_progress=start_progress,
            end_progress=end_progress,
            scale=rate_scale,
            warmup_fraction=_WARMUP_FRACTION,
            min_factor=_MIN_RATE_FACTOR,
        )
        self._run_loop(partial(self._run_step, compute_loss, schedule), end_progress)

    def _run_step(self, compute_loss: LossFunction, schedule: LearningRateSchedule) -> Metrics:
        """Take one optimizer step on `compute_loss`. Its random draws depend only on the seed and the step number."""
        settings = self._settings
        rng = np.random.default_rng([settings.seed, self.state.step])
        torch.manual_seed(rng.integers(1 << 62))
        with self.group.autocast():
            loss = compute_loss(rng)
        if not math.isfinite(loss_value := loss.item()):
            raise TrainingDivergedError(
                f"Loss is {loss_value} at step {self.state.step + 1:,}. Lower learning_rate "
                f"({settings.learning_rate:g}) or entity_learning_rate ({settings.entity_learning_rate:g}), and pass "
                "--restart."
            )
        factor = schedule.compute_factor(self.progress, self.state.step)
        loss.backward()  # type: ignore[no-untyped-call]
        for optimizer, peak_rate in self._peak_rates.items():
            optimizer.param_groups[0]["lr"] = peak_rate * factor
            optimizer.step()
            optimizer.zero_grad()
        return {"loss": loss_value}

    def save(self) -> None:
        """Write the resume file."""
        arrays = weights.export_module_state(self._network)
        arrays |= weights.add_prefix(_EXTRA_STATE_PREFIX, self._export_extra_state())
        for index, optimizer in enumerate(self._peak_rates):
            arrays |= weights.export_optimizer_state(optimizer, _OPTIMIZER_PREFIX.format(index=index))
        write_checkpoint(self._state_path, self.state, arrays)
