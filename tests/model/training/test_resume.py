"""The shared resume rule, and its effect on the trainers whose own tests do not cover it."""

import numpy as np
import pytest
import torch

import abduce
from abduce.errors import CorruptFileError, TrainingDivergedError
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.fuzzqe import settings as fuzzqe
from abduce.model.completion.fuzzqe.training import train_fuzzqe
from abduce.model.completion.uniker import settings as uniker
from abduce.model.completion.uniker.trainer import train_uniker
from abduce.model.ranking.ranker.settings import RankerSettings, list_shard_paths
from abduce.model.ranking.ranker.training import train_ranker
from abduce.model.training.checkpoints import CheckpointMetadata, RunState, get_resume_path, write_checkpoint
from abduce.model.training.loop import TrainingInterruptedError
from abduce.model.training.resume import ResumeAction, RunFiles, plan_resume
from tests.support import RecordingCallback

TINY_LINK_SETTINGS = ["steps=4", "dimension=8", "batch=32", "device=cpu", "bf16=false"]


def add_fact(store):
    with abduce.open_graph(store.directory) as graph:
        graph.update([("new entity", "r0", "e0")])


def run_uniker(store, *assignments, restart=False):
    settings = uniker.resolve_settings(store, [*TINY_LINK_SETTINGS, "iterations=0", *assignments], restart=restart)
    train_uniker(store, None, settings, callback := RecordingCallback(), restart=restart)
    return "\n".join(callback)


def run_fuzzqe(store, *assignments):
    settings = fuzzqe.resolve_settings(store, None, [*TINY_LINK_SETTINGS, *assignments], restart=False)
    train_fuzzqe(store, settings, callback := RecordingCallback())
    return "\n".join(callback)


def test_action_depends_on_the_files_the_inputs_and_the_graph(small_store, tmp_path):
    files, messages = RunFiles("train", tmp_path / "state", RunState, tmp_path / "model"), []

    def plan(store=small_store, restart=False, **options):
        return plan_resume("trainer", store, files, messages.append, restart=restart, **options)

    assert plan().action is ResumeAction.START
    write_checkpoint(files.model_path, CheckpointMetadata(fingerprint=small_store.fingerprint), {})
    assert plan().action is ResumeAction.KEEP_MODEL
    write_checkpoint(files.state_path, RunState(fingerprint=small_store.fingerprint, step=7), {"weight": np.ones(1)})
    assert (plan().action, plan().state.step, list(plan().arrays)) == (ResumeAction.RESUME, 7, ["weight"])
    assert plan(restart=True).action is ResumeAction.RESTART and not messages

    assert plan(find_input_change=lambda *_: "The rules have changed").action is ResumeAction.RESTART
    assert messages.pop().startswith("trainer: The rules have changed")
    add_fact(small_store)
    with GraphStore(small_store.directory) as updated_store:
        assert (plan(updated_store).action, plan(updated_store).state) == (ResumeAction.RESTART, None)
        files.state_path.unlink()
        assert plan(updated_store).action is ResumeAction.RESTART
        assert messages.pop().startswith("trainer: The graph has been updated")

        files.state_path.write_bytes(b"not safetensors")
        with pytest.raises(CorruptFileError, match=r"state is corrupt.*abduce train DIR --restart"):
            plan(updated_store)
        assert plan(updated_store, restart=True).action is ResumeAction.RESTART


def test_ranker_discards_its_shards_after_a_graph_update(small_store):
    def interrupt_ranker(store):
        callback = RecordingCallback(stop_at=("ranker", 3))
        with pytest.raises(TrainingInterruptedError):
            train_ranker(store, RankerSettings(), 0, torch.device("cpu"), callback, restart=False)
        return "\n".join(callback)

    interrupt_ranker(small_store)
    add_fact(small_store)
    with GraphStore(small_store.directory) as updated_store:
        output = interrupt_ranker(updated_store)
    assert "The graph has been updated" in output and "resuming" not in output
    assert len(list_shard_paths(small_store.directory)) == 1


def test_uniker_trains_from_scratch_without_a_resume_file_or_with_other_settings(small_store):
    run_uniker(small_store)
    get_resume_path(uniker.get_completion_path(small_store.directory)).unlink()
    assert "complex: starting" in run_uniker(small_store)
    assert "The settings (dimension) have changed" in run_uniker(small_store, "dimension=4")


def test_fuzzqe_without_a_resume_file_continues_from_its_served_weights(small_store):
    run_fuzzqe(small_store)
    get_resume_path(fuzzqe.get_embedding_path(small_store.directory)).unlink()
    assert "resuming at step 4" in run_fuzzqe(small_store, "steps=5")
    assert "already finished. To continue, pass --set steps above 5" in run_fuzzqe(small_store, "steps=5")


def test_link_trainer_divergence_names_the_loss_and_the_learning_rates(small_store):
    with pytest.raises(TrainingDivergedError, match=r"Loss is (nan|inf) at step \d.*entity_learning_rate \(1e\+30\)"):
        run_uniker(small_store, "entity_learning_rate=1e30")
