"""Generator training, with a tiny network and runs of a few seconds."""

import json
import multiprocessing
import shutil
import statistics
import tarfile

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import abduce
from abduce.errors import (
    CorruptFileError,
    IncompatibleFileError,
    LockedError,
    TrainingDivergedError,
    UserError,
    WorkerDiedError,
)
from abduce.graphstore.engine.sets import to_keys
from abduce.graphstore.language.tree import Entity, Or
from abduce.graphstore.store.directory import GraphStore
from abduce.model.evaluation.protocol import evaluate_strategy
from abduce.model.generator.checkpoints import find_checkpoints
from abduce.model.generator.guide import Guide
from abduce.model.generator.guided_head import OptionBatch
from abduce.model.generator.network import GeneratorModel, pad_observations
from abduce.model.generator.tokens import Action, ActionType, Tokenizer
from abduce.model.generator.training.batches import BatchFactory, PpoBatch
from abduce.model.generator.training.ppo import compute_generalized_advantages
from abduce.model.generator.training.request import TrainingRequest, resolve_settings
from abduce.model.generator.training.rewards import compute_rewards
from abduce.model.generator.training.run_directory import RunDirectory
from abduce.model.generator.training.settings import build_preset
from abduce.model.generator.training.sft import SftLearner
from abduce.model.generator.training.trainer import train_models
from abduce.model.generator.training.workers import BatchWorkerPool
from abduce.model.reasoner import Reasoner
from abduce.model.sampling.sampler import Sampler
from abduce.model.smatch import compute_smatch
from abduce.model.training.checkpoints import acquire_training_lock
from abduce.model.training.devices import ProcessGroup
from abduce.model.training.loop import TrainingInterruptedError
from abduce.model.training.settings import CannotResumeError, apply_overrides
from tests.support import (
    FIXTURE_DIRECTORY,
    TINY_TRAINING_SETTINGS,
    RecordingCallback,
    build_store,
    encode_tree,
    generate_random_facts,
    read_training_log,
    run_teacher_forcing,
    run_training,
)

SHORT_RUN_SETTINGS = [*TINY_TRAINING_SETTINGS, "sft.steps=6", "ppo.steps=2"]


def compute_decrease(values):
    """Return the mean of the first third of `values` minus that of the last third."""
    third = len(values) // 3
    return statistics.fmean(values[:third]) - statistics.fmean(values[-third:])


def read_weights(store, name):
    return {key: value.tolist() for key, value in load_file(store.directory / "generator" / name).items()}


def test_loss_decreases_and_reward_increases(trained_store):
    sft, ppo = read_training_log(trained_store, "sft", "loss"), read_training_log(trained_store, "ppo", "reward")
    assert compute_decrease([entry["loss"] for entry in sft]) > 0.3
    assert compute_decrease([entry["guided_loss"] for entry in sft]) > 0.1
    assert compute_decrease([entry["reward"] for entry in ppo]) < -0.03
    assert ppo[0]["kl"] == pytest.approx(0, abs=1e-4) and ppo[-1]["kl"] > 0.1  # the reference is frozen
    assert ppo[-1]["kl_coefficient"] < ppo[0]["kl_coefficient"] < 0.2  # the KL is below its target
    assert 0 < max(entry["clip_fraction"] for entry in ppo) < 1
    assert ppo[-1]["explained_variance"] > ppo[0]["explained_variance"]
    assert (trained_store.directory / "generator/curves.png").read_bytes().startswith(b"\x89PNG")


def test_saved_checkpoint_has_the_best_validation_score(trained_store):
    for stage, checkpoint in find_checkpoints(trained_store).items():
        scores = {
            entry["step"]: entry["valid_jaccard_model_raw"] + (stage == "sft") * entry["valid_jaccard_model"]
            for entry in read_training_log(trained_store, stage, "valid_jaccard_model")
        }
        assert len(scores) > 1 and scores[checkpoint.metadata.step] == max(scores.values())


def test_guided_decoding_uses_sft_and_unguided_decoding_uses_the_best_stage(trained_store):
    def find_hypotheses(strategy, weights):
        reasoner = Reasoner(trained_store, weights)
        return [reasoner.find_best_fits(to_keys(range(key, key + 3)), "train", strategy, 16) for key in range(30)]

    checkpoints = find_checkpoints(trained_store)
    best_stage = max(checkpoints, key=lambda stage: checkpoints[stage].metadata.validation.unguided_jaccard)
    assert find_hypotheses("model", "best") == find_hypotheses("model", "sft") != find_hypotheses("model", "ppo")
    assert find_hypotheses("model-raw", "best") == find_hypotheses("model-raw", best_stage)


def test_trained_guided_decoder_outperforms_untrained_weights(trained_store):
    def evaluate_jaccard(weights):
        return evaluate_strategy(Reasoner(trained_store, weights), "model", pairs_per_pattern=5).mean.jaccard

    assert evaluate_jaccard("best") > evaluate_jaccard("untrained") + 0.1


def test_decoder_only_backbone_trains_in_bfloat16(small_store):
    run_training(
        small_store,
        *TINY_TRAINING_SETTINGS,
        "network.backbone=decoder-only",
        "bf16=true",
        "sft.steps=45",
        "ppo.steps=2",
    )
    assert compute_decrease([entry["loss"] for entry in read_training_log(small_store, "sft", "loss")]) > 0.3
    assert find_checkpoints(small_store)["ppo"].metadata.architecture.backbone == "decoder-only"


def test_paper_preset_trains_and_disables_dropout_for_inference(small_store):
    assignments = [
        *TINY_TRAINING_SETTINGS,
        "network.encoder_layers=1",
        "ppo.samples=1",
        "ppo.smatch_weight=0.2",
        "sft.warm_up=0.1",
    ]
    run_training(small_store, *assignments, "sft.steps=45", "ppo.steps=2", preset="paper")
    assert compute_decrease([entry["loss"] for entry in read_training_log(small_store, "sft", "loss")]) > 0.3
    assert read_training_log(small_store, "ppo", "kl")[0]["kl"] == pytest.approx(0, abs=1e-4)
    network = find_checkpoints(small_store)["sft"].build_network()
    assert network.observation_embeddings is None
    assert torch.equal(*run_teacher_forcing(network, [[1, 2]] * 2, [[6, 20]] * 2)[1])


def test_weights_are_independent_of_worker_count(small_store, tmp_path):
    run_training(small_store, *SHORT_RUN_SETTINGS, "sft.margin=0.3", "ppo.samples=4")
    with GraphStore(shutil.copytree(small_store.directory, tmp_path / "copy")) as copy_store:
        run_training(copy_store, *SHORT_RUN_SETTINGS, "sft.margin=0.3", "ppo.samples=4", "workers=1", restart=True)
        assert read_weights(small_store, "ppo.safetensors") == read_weights(copy_store, "ppo.safetensors")
        for entry in read_training_log(copy_store, "ppo", "reward"):
            assert entry["pairs_a_second"] > 0 and 0 < entry["waiting_for_rewards"] < 1 - entry["waiting_for_samples"]


def test_weights_are_independent_of_held_out_facts(tmp_path):
    facts, valid = generate_random_facts(0, 40, 3, 120), generate_random_facts(1, 40, 3, 30)
    facts_with_new_entities = generate_random_facts(2, 60, 5, 90)
    with (
        build_store(tmp_path / "a", facts, valid=valid) as baseline,
        build_store(tmp_path / "b", facts, valid=valid, test=facts_with_new_entities) as other_test,
        build_store(tmp_path / "c", facts, valid=facts_with_new_entities) as other_valid,
    ):
        for store in (baseline, other_test, other_valid):
            run_training(store, *SHORT_RUN_SETTINGS)
        assert (
            read_weights(baseline, "ppo.safetensors")
            == read_weights(other_test, "ppo.safetensors")
            == read_weights(other_valid, "ppo.safetensors")
        )
        assert (
            find_checkpoints(baseline)["ppo"].metadata.validation
            == find_checkpoints(other_test)["ppo"].metadata.validation
        )


def test_run_interrupted_in_each_stage_matches_an_uninterrupted_run(small_store, tmp_path):
    shutil.copytree(small_store.directory, tmp_path / "copy")
    with GraphStore(tmp_path / "copy") as uninterrupted:
        run_training(uninterrupted, *SHORT_RUN_SETTINGS, "ppo.steps=3")
        for assignments, stop_at in (([*SHORT_RUN_SETTINGS, "ppo.steps=3"], ("sft", 2)), ([], ("ppo", 2))):
            with pytest.raises(TrainingInterruptedError):
                train_models(small_store, TrainingRequest(assignments=assignments), RecordingCallback(stop_at))
        assert "ppo: resuming at step 2" in run_training(small_store)
        for name in ("sft.resume.safetensors", "ppo.resume.safetensors"):
            assert read_weights(small_store, name) == read_weights(uninterrupted, name)
        assert any(name.endswith("exp_avg_sq") for name in read_weights(small_store, "ppo.resume.safetensors"))
        run_training(uninterrupted, *SHORT_RUN_SETTINGS, "ppo.steps=3", "seed=1", restart=True)
        assert read_weights(small_store, "sft.safetensors") != read_weights(uninterrupted, "sft.safetensors")


def test_old_generator_is_served_until_a_restarted_run_finishes(small_store):
    run_training(small_store, *SHORT_RUN_SETTINGS)
    directory = small_store.directory / "generator"

    def read_served_files():
        return {path.name: path.read_bytes() for path in directory.glob("*.safetensors")}

    old_files = read_served_files()
    for request, stop_at in (
        (TrainingRequest(assignments=[*SHORT_RUN_SETTINGS, "seed=1", "ppo.steps=3"], restart=True), ("sft", 2)),
        (TrainingRequest(), ("ppo", 2)),
    ):
        with pytest.raises(TrainingInterruptedError):
            train_models(small_store, request, RecordingCallback(stop_at))
        assert read_served_files() == old_files and "model" in Reasoner(small_store).strategies
    assert "ppo: resuming at step 2" in run_training(small_store)
    assert read_served_files().keys() == old_files.keys() and not set(read_served_files().values()) & set(
        old_files.values()
    )
    assert not (directory / "restarted").exists() and len(read_training_log(small_store, "ppo", "reward")) == 3


def test_graph_update_restarts_training_and_invalidates_checkpoints_of_other_copies(small_store, tmp_path):
    run_training(small_store, *SHORT_RUN_SETTINGS)
    copy_directory = shutil.copytree(small_store.directory, tmp_path / "copy")
    old_count = find_checkpoints(small_store)["sft"].metadata.tokenizer.edge_type_count
    for directory, name in ((small_store.directory, "first"), (copy_directory, "second")):
        with abduce.open_graph(directory) as graph:
            graph.update([(f"{name}{n}", "new relation", f"e{n % 3}") for n in range(9)])
    with GraphStore(small_store.directory) as store:
        with pytest.raises(CannotResumeError, match="updated since SFT"):
            run_training(store, stages=["ppo"])
        assert "sft: The graph has been updated" in run_training(store) and "already finished" in run_training(store)
        assert find_checkpoints(store)["ppo"].metadata.tokenizer.edge_type_count == old_count + 2
    shutil.copytree(small_store.directory / "generator", copy_directory / "generator", dirs_exist_ok=True)
    with pytest.raises(IncompatibleFileError, match="or copy of this one"):
        abduce.open_graph(copy_directory)


def test_finished_run_is_unchanged_unless_extended_or_restarted(small_store):
    with pytest.raises(UserError, match="PPO starts from an SFT checkpoint"):
        run_training(small_store, *SHORT_RUN_SETTINGS, stages=["ppo"])
    run_training(small_store, *SHORT_RUN_SETTINGS)
    sft, ppo = read_weights(small_store, "sft.safetensors"), read_weights(small_store, "ppo.safetensors")
    assert run_training(small_store).count("already finished") == 2
    with pytest.raises(CannotResumeError, match=r"network\.width=32.*network\.width=64"):
        run_training(small_store, "network.width=64")
    assert (sft, ppo) == (read_weights(small_store, "sft.safetensors"), read_weights(small_store, "ppo.safetensors"))

    run_training(small_store, "ppo.smatch_weight=0.2", stages=["ppo"], restart=True)
    assert sft == read_weights(small_store, "sft.safetensors") and ppo != read_weights(small_store, "ppo.safetensors")
    output = run_training(small_store, "sft.steps=40")
    assert "sft: resuming at step 6" in output and "ppo: The SFT checkpoint has changed" in output
    assert [entry["step"] for entry in read_training_log(small_store, "ppo", "reward")] == [1, 2]
    assert resolve_settings(small_store, TrainingRequest()).ppo.smatch_weight == 0.2

    for path in small_store.directory.glob("generator/*.resume.*"):
        path.unlink()
    assert run_training(small_store).count("already trained") == 2


def test_time_limit_ends_a_stage_and_a_larger_limit_extends_it(small_store):
    run_training(small_store, *TINY_TRAINING_SETTINGS, "sft.steps=1000000", "sft.minutes=0.005", stages=["sft"])
    steps = RunDirectory(small_store).find_state("sft").step
    assert "already finished" in run_training(small_store, stages=["sft"], minutes=0.005)
    run_training(small_store, stages=["sft"], minutes=RunDirectory(small_store).find_state("sft").elapsed_seconds / 30)
    assert steps < RunDirectory(small_store).find_state("sft").step < 1_000_000


def test_graph_with_two_facts_can_be_trained(tmp_path):
    with build_store(tmp_path, [("a", "r", "b"), ("c", "r", "d")]) as store:
        assert "pairs from train" in run_training(store, *SHORT_RUN_SETTINGS)
        assert list(find_checkpoints(store)) == ["sft", "ppo"]


def test_locked_directory_rejects_a_second_trainer(small_store):
    with (
        acquire_training_lock(RunDirectory(small_store).serving_directory, "train"),
        pytest.raises(LockedError, match="Another `abduce train`"),
    ):
        run_training(small_store, *SHORT_RUN_SETTINGS)


def test_divergence_error_names_the_learning_rate(small_store):
    with pytest.raises(TrainingDivergedError, match=r"diverged.*sft\.learning_rate \(1e\+30\)"):
        run_training(small_store, *SHORT_RUN_SETTINGS, "sft.learning_rate=1e30")


def test_checkpoint_is_rejected_if_from_another_graph_corrupt_or_of_a_later_format(trained_store, small_store):
    shutil.copytree(trained_store.directory / "generator", small_store.directory / "generator")
    for load in (Reasoner, run_training):
        with pytest.raises(IncompatibleFileError, match="another graph, or on another split"):
            load(small_store)
    run_training(small_store, *SHORT_RUN_SETTINGS, restart=True)

    path = small_store.directory / "generator/sft.safetensors"
    original = path.read_bytes()
    for content, error_class, message in (
        (original[:-100], CorruptFileError, "is corrupt"),
        (b"", CorruptFileError, "is corrupt"),
        (original.replace(rb"format_version\": 2", rb"format_version\": 9"), IncompatibleFileError, "Upgrade abduce"),
    ):
        path.write_bytes(content)
        with pytest.raises(error_class, match=message):
            Reasoner(small_store)


def test_dead_worker_raises_when_waiting_and_when_submitting(small_store):
    settings, job = build_preset("cpu", None, 1).ppo, BatchFactory.build_ppo_batch
    with BatchWorkerPool(small_store, "", 1, 1) as workers:
        other_children = set(multiprocessing.active_children())
        wait_for_batch = workers.submit("samples", job, 0, settings, 1)
        [worker] = set(multiprocessing.active_children()) - other_children
        worker.kill()
        for use_pool in (wait_for_batch, lambda: workers.submit("samples", job, 1, settings, 1)):
            with pytest.raises(WorkerDiedError, match="with workers=1"):
                use_pool()


def test_reward_mixes_jaccard_and_smatch_and_is_zero_for_malformed_samples(random_store):
    index = random_store.get_index("train")
    sampler, tokenizer = Sampler.from_store(random_store, "train", 0), Tokenizer.from_index(index)
    pair = next(pair for pair in sampler.iter_pairs("2in") if len(pair.observation) == 2)
    generalization, enumeration = pair.reference.of[1], Or(tuple(map(Entity, pair.observation.tolist())))
    sequences = [encode_tree(tokenizer, tree) for tree in (pair.reference, generalization, enumeration)]
    sequences.append(encode_tree(tokenizer, generalization)[:1])  # truncated
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, sequences)), batch_first=True).numpy()
    batch = PpoBatch(pad_observations([pair.observation] * 4, tokenizer).numpy(), padded[[0] * 4])

    def compute_with(*assignments):
        settings = apply_overrides(build_preset("cpu", None, 1), assignments).ppo
        return compute_rewards(BatchFactory(random_store, ""), batch, padded, (padded > 0).sum(1), settings)

    jaccard = 2 / len(index.conclude(generalization))
    assert compute_with() == compute_with("ppo.rewards=index") == ([1, jaccard, 0, 0], 0.5)
    mixed_reward = 0.8 * jaccard + 0.2 * compute_smatch(generalization, pair.reference)
    assert compute_with("ppo.smatch_weight=0.2")[0] == pytest.approx([1, mixed_reward, 0, 0])


def test_generalized_advantages_match_a_manual_calculation():
    advantages = compute_generalized_advantages(torch.tensor([[0, 1, 0.0]]), torch.tensor([[0.2, 0.5, 0]]), 0.9, 0.8)
    assert advantages[0].tolist() == pytest.approx([(0.9 * 0.5 - 0.2) + 0.9 * 0.8 * 0.5, 0.5, 0])


@pytest.mark.parametrize("backbone", ["encoder-decoder", "decoder-only"])
def test_paper_preset_scales_with_fact_count_and_sets_the_schedule(backbone, small_store):
    """The paper's three graphs have about these fact counts. Any other graph gets the nearest one's settings."""
    tiny, dbpedia, wordnet, freebase, huge = (
        build_preset("paper", backbone, n) for n in (99, 27_504, 74_066, 248_065, 10**7)
    )
    assert tiny.ppo.learning_rate == dbpedia.ppo.learning_rate and huge.sft.batch_size == freebase.sft.batch_size
    assert freebase.sft.batch_size > wordnet.sft.batch_size >= dbpedia.sft.batch_size
    assert freebase.sft.max_steps * freebase.sft.batch_size == pytest.approx(903e6, rel=0.01)  # as in the authors' run

    settings = apply_overrides(dbpedia, ["network.width=16", "network.heads=2", "network.feed_forward=16"])
    network = GeneratorModel(settings.network, Tokenizer.from_index(small_store.get_index("train")))
    learner = SftLearner(
        network, settings.sft, ProcessGroup(torch.device("cpu")), BatchWorkerPool(small_store, "", 1, 0), 0
    )
    rates = []
    for step in (0, 50, 100, settings.sft.max_steps):
        learner.update_learning_rates(step / settings.sft.max_steps, step)
        rates.append(learner._optimizer.param_groups[0]["lr"] / settings.sft.learning_rate)
    assert rates == pytest.approx([0, 0.5, 1, 1])  # 100 steps of warmup, and then no decay


def test_format_1_checkpoint_gives_recorded_logprobs_and_resumes(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "generator-1.tar.gz") as archive:
        for member in archive:
            (tmp_path / member.name).parent.mkdir(exist_ok=True)
            (tmp_path / member.name).write_bytes(archive.extractfile(member).read())
    with GraphStore(tmp_path) as store:
        recorded = json.loads((tmp_path / "answers.json").read_text())
        assert compute_action_logprobs(store, recorded["observation"], recorded["actions"]) == pytest.approx(
            recorded["chances"], abs=1e-3
        )
        assert "resuming at step 2" in run_training(store, "ppo.steps=3", stages=["ppo"])
        assert "resuming at step 40" in run_training(store, "sft.steps=41", stages=["sft"])


def compute_action_logprobs(store, observation, actions):
    """Return the unguided and then the guided log probability of each of `actions`."""
    network, observation = find_checkpoints(store)["ppo"].build_network(), to_keys(observation)
    sequence = torch.from_numpy(network.tokenizer.encode(*np.array(actions).T))
    states, logprobs = run_teacher_forcing(
        network, pad_observations([observation], network.tokenizer), [sequence.tolist()]
    )
    states, logprobs = states[0, : len(actions)], logprobs[0, : len(actions)].tolist()
    decoding_state = Guide(store.get_index("train")).build_initial_state(observation)
    for state, token, (action_type, key) in zip(states, sequence, actions, strict=True):
        options = OptionBatch.from_options([decoding_state.options], network.tokenizer)
        logprobs.append(network.compute_guided_logprobs(state[None], options)[options.tokens == token].item())
        decoding_state = decoding_state.apply_action(Action(ActionType(action_type), key))
    return logprobs
