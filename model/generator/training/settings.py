"""The settings of `abduce train`, and their presets. A field's alias is its `--set` name and its stored key."""

import math
from typing import Any, Literal, NamedTuple

from pydantic import Field

from abduce.model.generator.architecture import Architecture, BackboneName
from abduce.model.generator.checkpoints import Stage
from abduce.model.ranking.ranker.settings import RankerSettings
from abduce.model.training.loop import Budget
from abduce.model.training.schedule import LearningRateSchedule
from abduce.model.training.settings import RunSettings, SettingsSection

PresetName = Literal["cpu", "gpu", "paper"]


class StageSettings(SettingsSection):
    """The settings that SFT and PPO both have."""

    max_steps: int = Field(alias="steps", ge=1, description="Step limit. The stage ends at this or the time limit.")
    max_minutes: float | None = Field(
        alias="minutes", gt=0, description="Time limit, including validation; null for no limit."
    )
    batch_size: int = Field(alias="batch", ge=1, le=1 << 20, description="Pairs per step, over all processes.")
    learning_rate: float = Field(gt=0, description="Peak learning rate.")
    embedding_rate_factor: float = Field(
        alias="embedding_boost", ge=0, description="Multiplier of the learning rate for the entity embeddings."
    )
    warmup_fraction: float = Field(
        alias="warm_up", ge=0, le=1, description="Fraction of the stage over which the learning rate rises to its peak."
    )
    decay_start_fraction: float = Field(
        alias="hold", default=0, ge=0, le=1, description="Fraction of the stage before the learning rate decays."
    )
    initial_rate_factor: float = Field(
        alias="first_rate", ge=0, le=1, description="Initial learning rate, as a fraction of the peak."
    )
    final_rate_factor: float = Field(
        alias="last_rate", ge=0, le=1, description="Learning rate after the cosine decay, as a fraction of the peak."
    )
    weight_decay: float = Field(default=0.01, ge=0, description="AdamW weight decay of the backbone's matrices.")
    max_gradient_norm: float | None = Field(
        alias="gradient_norm", default=1.0, gt=0, description="Norm that gradients are clipped to; null for no limit."
    )
    synthetic_fraction: float = Field(
        alias="imagined", default=0, ge=0, le=1, description="Fraction of observations that depend on synthetic facts."
    )
    validation_count: int = Field(alias="validations", ge=1, description="Number of evenly spaced validations.")
    log_interval_steps: int = Field(alias="log_every", ge=1, description="Steps that one log entry averages.")

    @property
    def budget(self) -> Budget:
        """The stage's step and time limits."""
        return Budget(self.max_steps, self.max_minutes)

    @property
    def schedule(self) -> LearningRateSchedule:
        """The stage's learning-rate schedule: a warmup, a constant phase, and a cosine decay."""
        return LearningRateSchedule(
            warmup_fraction=self.warmup_fraction,
            initial_factor=self.initial_rate_factor,
            decay_start_fraction=max(self.warmup_fraction, self.decay_start_fraction),
            decay_shape="cosine",
            final_factor=self.final_rate_factor,
        )


class SftSettings(StageSettings):
    """The settings of the supervised stage."""

    is_graph_initialized: bool = Field(
        alias="primed", description="Initialize the embeddings from the train graph instead of randomly."
    )
    random_negative_count: int = Field(
        alias="negatives", ge=0, description="Random negatives in the sampled softmax; 0 uses all entities."
    )
    hard_negative_count: int = Field(
        alias="rivals", default=0, ge=0, le=64, description="Additional hard negatives per observation."
    )
    relabeling_margin: float | None = Field(
        alias="margin",
        default=None,
        ge=0,
        le=1,
        description="Jaccard gain that a target's second projection requires; null trains on the references.",
    )
    guided_pair_count: int = Field(
        alias="guided_pairs", ge=1, description="Pairs per step that also train the guided decoder's head."
    )
    guided_learning_rate: float = Field(
        default=3e-3, gt=0, description="Peak learning rate of the guided decoder's head."
    )


class PpoSettings(StageSettings):
    """The settings of the reinforcement learning stage."""

    minibatch_size: int = Field(alias="minibatch", ge=1, description="Samples per update, over all processes.")
    epoch_count: int = Field(alias="epochs", ge=1, description="Passes over each step's samples.")
    samples_per_observation: int = Field(
        alias="samples", default=1, ge=1, le=64, description="Samples per observation. Several share a reward baseline."
    )
    temperature_learning_rate: float = Field(
        alias="temperature_rate", default=0, ge=0, description="Peak learning rate of the network's temperature."
    )
    reward_backend: Literal["kuzu", "index"] = Field(
        alias="rewards", default="kuzu", description="Backend that computes the conclusions for rewards."
    )
    smatch_weight: float = Field(default=0, ge=0, le=1, description="w in the reward (1 − w) × Jaccard + w × Smatch.")
    ratio_clip: float = Field(alias="clip", default=0.2, gt=0, description="Clipping range of the probability ratio.")
    value_clip: float = Field(default=0.2, gt=0, description="Clipping range of the change in a value estimate.")
    value_loss_weight: float = Field(alias="value_weight", default=0.1, ge=0, description="Weight of the value loss.")
    gamma: float = Field(default=0.99, ge=0, le=1, description="Discount factor.")
    gae_lambda: float = Field(default=0.95, ge=0, le=1, description="λ of generalized advantage estimation.")
    initial_kl_coefficient: float = Field(
        alias="kl_coefficient", default=0.2, ge=0, description="Initial value of β, the weight of the KL penalty."
    )
    kl_target: float = Field(default=6, gt=0, description="Target for a sequence's KL from SFT, to which β adapts.")
    kl_horizon: int = Field(alias="horizon", ge=1, description="Samples over which β changes by at most 20%.")
    max_policy_kl: float = Field(
        alias="stop_kl", default=0.15, gt=0, description="KL from the sampling policy at which a step's updates stop."
    )


class GeneratorSettings(RunSettings):
    """All settings of `abduce train`."""

    use_bf16: bool | None = Field(
        alias="bf16", default=None, description="Compute in bfloat16; null does if the hardware supports it."
    )
    use_compile: bool | None = Field(
        alias="compile", default=None, description="Use torch.compile; null does on a GPU."
    )
    worker_count: int | None = Field(
        alias="workers",
        default=None,
        ge=0,
        le=256,
        description="Processes for sampling and rewards; null is none on a CPU and several on a GPU.",
    )
    raw_validation_count: int = Field(
        alias="raw_validation", ge=1, description="Validation pairs per pattern for `model-raw`."
    )
    guided_validation_count: int = Field(
        alias="guided_validation", ge=1, description="Validation pairs per pattern for `model`."
    )
    save_interval_seconds: float = Field(
        alias="save_seconds", default=30, ge=0, description="Interval between saves, and so the most that a kill loses."
    )
    network: Architecture
    sft: SftSettings
    ppo: PpoSettings
    ranker: RankerSettings = RankerSettings()

    def get_fixed_settings(self) -> dict[str, Any]:
        """Return the architecture's settings, by `--set` name. All others can change when a run is resumed."""
        return {f"network.{name}": value for name, value in self.network.model_dump().items()}

    def get_stage_settings(self, stage: Stage) -> StageSettings:
        """Return the section for `stage`."""
        return self.sft if stage == "sft" else self.ppo


class _PaperRun(NamedTuple):
    """The published hyperparameters for one graph and backbone."""

    fact_count: int  # in the train split; the paper counts each fact twice
    sft_batch_size: int
    sft_epoch_count: int
    ppo_learning_rate: float
    ppo_batch_size: int
    ppo_minibatch_size: int
    kl_horizon: int


# From the authors' scripts for SFT, and Table 9 of Bai et al. (2024) for PPO: on FB15k-237, WN18RR and DBpedia50.
_PAPER_RUNS: dict[BackboneName, tuple[_PaperRun, ...]] = {
    "encoder-decoder": (
        _PaperRun(248_063, 224, 140, 2.4e-5, 16_384, 512, 4096),
        _PaperRun(74_066, 64, 80, 3.1e-5, 16_384, 512, 4096),
        _PaperRun(27_537, 64, 120, 1.8e-5, 4096, 64, 4096),
    ),
    "decoder-only": (
        _PaperRun(248_063, 224, 140, 0.8e-5, 3072, 96, 2048),
        _PaperRun(74_066, 64, 80, 0.8e-5, 2048, 128, 2048),
        _PaperRun(27_537, 64, 120, 0.6e-5, 2048, 128, 2048),
    ),
}
_PAIRS_PER_FACT = 26  # in one of the paper's epochs: one for each pattern and direction


def build_preset(name: PresetName, backbone: BackboneName | None, fact_count: int) -> GeneratorSettings:
    """Return the preset `name` for a graph with `fact_count` train facts, with `backbone` or else the preset's own."""
    if name == "paper":
        return GeneratorSettings.model_validate(_build_paper_fields(backbone or "encoder-decoder", fact_count))
    cpu_fields = _build_cpu_fields(backbone or "direct", fact_count)
    return GeneratorSettings.model_validate(cpu_fields if name == "cpu" else _build_gpu_fields(cpu_fields, fact_count))


def _build_cpu_fields(backbone: BackboneName, fact_count: int) -> dict[str, Any]:
    """Return the fields of the `cpu` preset for `backbone` and `fact_count` train facts."""
    pairs_per_epoch = _PAIRS_PER_FACT * fact_count
    width, layer_count = {"direct": (256, 2), "encoder-decoder": (128, 2), "decoder-only": (128, 4)}[backbone]
    common_fields = {
        "warmup_fraction": 0.03,
        "initial_rate_factor": 0.1,
        "decay_start_fraction": 0.3,
        "final_rate_factor": 0.02,
        "synthetic_fraction": 0.5,
    }
    return {
        "raw_validation_count": 100,
        "guided_validation_count": 20,
        "network": {
            "backbone": backbone,
            "width": width,
            "head_count": 4,
            "decoder_layer_count": layer_count,
            "feed_forward_width": 2 * width,
            "has_learned_temperature": True,
        },
        "sft": {
            **common_fields,
            "max_steps": 100 + 20 * pairs_per_epoch // 1024,
            "max_minutes": 11.5,
            "batch_size": 1024,
            "learning_rate": 2e-3,
            "embedding_rate_factor": 20,
            "log_interval_steps": 20,
            "validation_count": 3,
            "is_graph_initialized": True,
            "guided_pair_count": 16,
            "random_negative_count": 1024,
            "hard_negative_count": 6,
            # The more facts a network has to memorize, the less capacity it has for longer hypotheses.
            "relabeling_margin": min(max(round(fact_count / 400_000, 2), 0.25), 0.6),
        },
        "ppo": {
            **common_fields,
            "max_steps": 10 + 2 * pairs_per_epoch // 2048,
            "max_minutes": 1.5,
            "batch_size": 2048,
            "learning_rate": 1e-4,
            "embedding_rate_factor": 0,
            "log_interval_steps": 1,
            "validation_count": 2,
            "minibatch_size": 512,
            "epoch_count": 1,
            "kl_horizon": 4096,
            "samples_per_observation": 4,
            "temperature_learning_rate": 0.05,
            "initial_kl_coefficient": 0.005,
        },
    }


def _build_gpu_fields(cpu_fields: dict[str, Any], fact_count: int) -> dict[str, Any]:
    """Return the fields of the `gpu` preset: `cpu_fields`, scaled up to an hour for `fact_count` train facts."""
    pairs_per_epoch = _PAIRS_PER_FACT * fact_count
    return {
        "raw_validation_count": 500,
        "guided_validation_count": 20,
        "save_interval_seconds": 120,
        "network": {
            **cpu_fields["network"],
            "width": 768,
            "head_count": 12,
            "decoder_layer_count": 4,
            "feed_forward_width": 2048,
        },
        "sft": {
            **cpu_fields["sft"],
            "max_steps": 100 + 400 * pairs_per_epoch // 8192,
            "max_minutes": 45,
            "batch_size": 8192,
            "learning_rate": 1e-3,
            "embedding_rate_factor": 20,
            "log_interval_steps": 50,
            "validation_count": 10,
            "guided_pair_count": 64,
            "random_negative_count": 8192,
            # A larger network memorizes more of the graph, so it can learn longer hypotheses.
            "relabeling_margin": cpu_fields["sft"]["relabeling_margin"] / 2,
        },
        "ppo": {
            **cpu_fields["ppo"],
            "max_steps": 10 + 20 * pairs_per_epoch // 32_768,
            "max_minutes": 8,
            "batch_size": 32_768,
            "minibatch_size": 2048,
            "learning_rate": 3e-5,
            "validation_count": 5,
            "kl_horizon": 65_536,
            "temperature_learning_rate": 0.005,
        },
    }


def _build_paper_fields(backbone: BackboneName, fact_count: int) -> dict[str, Any]:
    """Return the fields of the `paper` preset for `backbone`, from the paper's graph nearest to `fact_count`."""
    runs = _PAPER_RUNS.get(backbone, _PAPER_RUNS["encoder-decoder"])
    run = min(runs, key=lambda run: abs(math.log(run.fact_count / fact_count)))
    pairs_per_epoch = _PAIRS_PER_FACT * fact_count
    sft_steps = 100 + run.sft_epoch_count * pairs_per_epoch // run.sft_batch_size
    width, layer_count, learning_rate = (768, 12, 1e-5) if backbone == "decoder-only" else (512, 6, 1e-4)
    common_fields = {"embedding_rate_factor": 1, "weight_decay": 0, "max_gradient_norm": None, "max_minutes": None}
    return {
        "raw_validation_count": 500,
        "guided_validation_count": 50,
        "network": {
            "backbone": backbone,
            "width": width,
            "head_count": width // 64,
            "feed_forward_width": 4 * width,
            "decoder_layer_count": layer_count,
            "encoder_layer_count": 3,
            "dropout": 0.1,
            "tie_embeddings": True,
        },
        "sft": {
            **common_fields,
            "max_steps": sft_steps,
            "batch_size": run.sft_batch_size,
            "learning_rate": learning_rate,
            "warmup_fraction": 100 / sft_steps,
            "initial_rate_factor": 0,
            "final_rate_factor": 1,
            "log_interval_steps": 100,
            "validation_count": 20,
            "is_graph_initialized": False,
            "random_negative_count": 0,
            "guided_pair_count": 4,
        },
        "ppo": {
            **common_fields,
            "max_steps": 10 + pairs_per_epoch // run.ppo_batch_size,
            "batch_size": run.ppo_batch_size,
            "learning_rate": run.ppo_learning_rate,
            "warmup_fraction": 0.1,
            "initial_rate_factor": 0.1,
            "final_rate_factor": 0.1,
            "log_interval_steps": 1,
            "validation_count": 10,
            "epoch_count": 4,
            "minibatch_size": run.ppo_minibatch_size,
            "kl_horizon": run.kl_horizon,
        },
    }
