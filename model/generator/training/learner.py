"""The base class of the SFT and PPO learners: an objective, its optimizer, and its learning-rate schedule."""

import math
from abc import ABC, abstractmethod
from typing import ClassVar, TypeAlias

import torch
from torch import Tensor, nn

from abduce.model.generator.network import GeneratorModel
from abduce.model.generator.training.settings import StageSettings
from abduce.model.training.checkpoints import Arrays
from abduce.model.training.clock import register_torch_compile_callbacks
from abduce.model.training.devices import ProcessGroup
from abduce.model.training.stored_module import StoredModule
from abduce.model.training.weights import (
    export_module_state,
    export_optimizer_state,
    load_module_state,
    load_optimizer_state,
)

StepMetrics: TypeAlias = dict[str, Tensor | float]  # tensors stay on their device until they are logged

_WEIGHTS_PREFIX, _OPTIMIZER_PREFIX = "weights/", "optimiser/"  # stored in resume files


class Objective(StoredModule):
    """The base class of the modules that a learner optimizes, which wrap the generator."""

    stored_names: ClassVar = {"network": "network"}

    def __init__(self, network: GeneratorModel) -> None:
        super().__init__()
        self.network = network


class Learner(ABC):
    """Optimizes `objective`, which must contain all state that a resumed run needs besides the optimizer's.

    Parameters whose peak learning rate is 0 are frozen.
    """

    def __init__(
        self,
        objective: Objective,
        settings: StageSettings,
        group: ProcessGroup,
        *,
        guided_head_learning_rate: float = 0,
        logit_scale_learning_rate: float = 0,
    ) -> None:
        self.network = network = objective.network
        self.group = group
        self._unwrapped_objective = objective.to(group.device)
        self._schedule, self._max_gradient_norm = settings.schedule, settings.max_gradient_norm or math.inf

        embeddings, logit_scales = (
            [parameter for parameter in parameters if parameter is not None]
            for parameters in ((network.observation_embeddings, network.anchor_embeddings), (network.log_logit_scale,))
        )
        guided_head_parameters = list(network.guided_head.parameters())
        separate_ids = set(map(id, [*embeddings, *logit_scales, *guided_head_parameters]))
        main_parameters = [parameter for parameter in objective.parameters() if id(parameter) not in separate_ids]
        matrix_ids = {id(module.weight) for module in network.backbone.modules() if isinstance(module, nn.Linear)}
        decayed = [parameter for parameter in main_parameters if id(parameter) in matrix_ids]
        undecayed = [parameter for parameter in main_parameters if id(parameter) not in matrix_ids]
        # Adam bounds the embeddings' updates well enough, and their gradients are too large to scan cheaply.
        self._clipped_parameters = decayed + undecayed
        parameter_groups = []
        # Resume files store optimizer state by parameter index, so this order must not change.
        for parameters, peak_rate, weight_decay in (
            (decayed, settings.learning_rate, settings.weight_decay),
            (undecayed, settings.learning_rate, 0),
            (embeddings, settings.learning_rate * settings.embedding_rate_factor, 0),
            (guided_head_parameters, guided_head_learning_rate, 0),
            (logit_scales, logit_scale_learning_rate, 0),
        ):
            for parameter in parameters:
                parameter.requires_grad_(peak_rate > 0)
            parameter_groups.append({"params": parameters, "peak_lr": peak_rate, "weight_decay": weight_decay})
        self._optimizer = torch.optim.AdamW(parameter_groups, fused=True)
        if group.use_compile:
            register_torch_compile_callbacks()
            objective.compile()
        self.objective = group.wrap_data_parallel(objective)

    @abstractmethod
    def run_step(self, deadline: float) -> StepMetrics:
        """Train on the next batch and return its metrics. `deadline` is the `clock` value at which the stage ends."""

    def update_learning_rates(self, progress: float, step: int) -> None:
        """Set each parameter group's learning rate for `step`, which begins at `progress`."""
        factor = self._schedule.compute_factor(progress, step)
        for parameter_group in self._optimizer.param_groups:
            parameter_group["lr"] = parameter_group["peak_lr"] * factor

    def run_optimizer_step(self, loss: Tensor, *, skip: Tensor | None = None) -> Tensor:
        """Backpropagate `loss`, update the weights, and return whether the gradient norm was not finite.

        No weight changes in that case, or if the boolean scalar `skip` is true.
        """
        self._optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        has_diverged = ~nn.utils.clip_grad_norm_(self._clipped_parameters, self._max_gradient_norm).isfinite()
        # A fused optimizer skips its step on the device if `found_inf` is 1, so the host does not have to wait. This is
        # GradScaler's private protocol, and has no public equivalent; test_torch_internals.py covers it.
        should_skip = has_diverged if skip is None else has_diverged | skip
        self._optimizer.found_inf = should_skip.float()  # type: ignore[attr-defined]
        self._optimizer.step()
        return has_diverged

    def export_state(self) -> Arrays:
        """Return the weights and the optimizer state, for a resume file."""
        weights = export_module_state(self._unwrapped_objective, _WEIGHTS_PREFIX)
        return weights | export_optimizer_state(self._optimizer, _OPTIMIZER_PREFIX)

    def load_state(self, arrays: Arrays) -> None:
        """Restore the weights and the optimizer state from the `arrays` of a resume file."""
        load_module_state(self._unwrapped_objective, arrays, _WEIGHTS_PREFIX)
        load_optimizer_state(self._optimizer, arrays, _OPTIMIZER_PREFIX)
