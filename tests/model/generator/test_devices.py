"""The properties that make a training step efficient on a GPU, as far as they can be tested without one."""

import math
import sys
import time
from types import SimpleNamespace

import numba
import numpy as np
import pytest
import torch

from abduce.graphstore.engine.jit import jit
from abduce.model.generator.backbones import BACKBONES
from abduce.model.generator.collation import BucketedBatch
from abduce.model.generator.decoding import sample_unguided
from abduce.model.generator.network import GeneratorModel
from abduce.model.generator.tokens import Tokenizer
from abduce.model.generator.training.batches import BatchFactory
from abduce.model.generator.training.ppo import Policy, PpoLearner
from abduce.model.generator.training.request import TrainingRequest, resolve_settings
from abduce.model.generator.training.settings import build_preset
from abduce.model.generator.training.sft import SftLearner, SftObjective
from abduce.model.generator.training.workers import BatchWorkerPool
from abduce.model.training import clock as clock_module
from abduce.model.training.clock import clock
from abduce.model.training.devices import ProcessGroup
from abduce.model.training.settings import apply_overrides
from tests.support import TINY_TRAINING_SETTINGS


def build_tiny_network(store, backbone, *assignments):
    """Return the settings, which are based on the `gpu` preset, and a network."""
    assignments = [*TINY_TRAINING_SETTINGS, "sft.negatives=64", "sft.margin=0.2", *assignments]
    settings = apply_overrides(build_preset("gpu", backbone, 1), assignments)
    return settings, GeneratorModel(settings.network, Tokenizer.from_index(store.get_index("train")))


@pytest.mark.parametrize("backbone", BACKBONES)
def test_training_steps_do_not_read_values_from_the_device(demo_store, backbone, monkeypatch):
    """A meta tensor has no values, so `.item()`, boolean indexing or a branch on one would raise."""
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda *_: None)
    monkeypatch.setattr(ProcessGroup, "autocast", lambda _: torch.autocast("cpu", enabled=False))
    settings, network = build_tiny_network(demo_store, backbone, "sft.batch=128", "ppo.epochs=2")
    group, workers = ProcessGroup(torch.device("meta")), BatchWorkerPool(demo_store, "", 1, 0)
    metrics = SftLearner(network, settings.sft, group, workers, 0).run_step(math.inf)
    assert metrics["loss"].is_meta and network.anchor_embeddings.grad.is_meta

    observations, references = workers.local_factory.build_ppo_batch(0, settings.ppo, 32)
    assert all(tensor.is_meta for tensor in sample_unguided(network, torch.from_numpy(observations)))
    learner = PpoLearner(network, settings.ppo, group, workers, 0)
    minibatch = learner._build_minibatch(observations, references, references, np.count_nonzero(references, axis=1))
    metrics = learner._optimize_policy([minibatch], math.inf)
    assert metrics["loss"].is_meta and metrics["kl_coefficient"].is_meta and metrics["reward"] > 0.5


@pytest.mark.parametrize("backbone", BACKBONES)
def test_each_objective_compiles_without_graph_breaks(demo_store, backbone):
    settings, network = build_tiny_network(demo_store, backbone)
    factory = BatchFactory(demo_store, "")
    observations, references = factory.build_ppo_batch(0, settings.ppo, 32)
    lengths = np.count_nonzero(references, axis=1)
    torch.compiler.reset()
    for objective, batch in (
        (SftObjective(network), factory.build_sft_batch(0, settings.sft)),
        (Policy(network, 0), BucketedBatch.from_rows(observations, references, lengths, network.tokenizer)),
    ):
        compiled_objective = torch.compile(objective, backend="eager", fullgraph=True, dynamic=backbone == "direct")
        assert all(map(torch.allclose, compiled_objective(batch), objective(batch)))


def test_batches_have_few_distinct_shapes(demo_store):
    settings = apply_overrides(build_preset("gpu", None, 1), ["sft.batch=2048", "sft.guided_pairs=4"])
    factory = BatchFactory(demo_store, "")
    batches = [factory.build_sft_batch(step, settings.sft).bucketed_batch for step in range(20)]
    shapes = {
        tuple(tensor.shape for tensor in (*batch.observations, *batch.sequences, batch.entity_positions))
        for batch in batches
    }
    assert len(shapes) <= 8


def test_default_preset_depends_on_gpu_availability_and_device_setting(small_store, monkeypatch):
    for has_gpu, assignments, name in ((False, [], "cpu"), (True, [], "gpu"), (True, ["device=cpu"], "cpu")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda has_gpu=has_gpu: has_gpu)
        expected = build_preset(name, None, small_store.manifest.fact_counts["train"])
        assert resolve_settings(small_store, TrainingRequest(assignments=assignments)).sft == expected.sft


def test_clock_is_paused_during_numba_compilation(monkeypatch):
    current_time = [start_time := time.monotonic()]
    monkeypatch.setattr(clock_module, "time", SimpleNamespace(monotonic=lambda: current_time[0]))

    class SlowToCompile:
        """Advances the time whenever numba infers its type."""

        @property
        def _numba_type_(self):
            current_time[0] += 1e-3
            return numba.types.none

    value, initial_reading = SlowToCompile(), clock()
    assert jit(lambda: value is None)() and current_time[0] > start_time
    assert clock() == pytest.approx(initial_reading, abs=1e-6, rel=0)
    current_time[0] += 1
    assert clock() == pytest.approx(initial_reading + 1, abs=1e-6, rel=0)
