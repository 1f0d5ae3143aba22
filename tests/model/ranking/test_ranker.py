"""The learned ranker."""

import json
import shutil
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from abduce.errors import UserError
from abduce.graphstore.edge_types import invert_edge_type
from abduce.graphstore.language.programs import to_program
from abduce.graphstore.language.tree import And, Not, Or, count_projections, make_projection
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.training.request import TrainingRequest
from abduce.model.generator.training.trainer import train_models
from abduce.model.query.constraints import Constraints
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.ranker.examples import Examples, collect_examples, get_default_scores, iter_subsampled_pairs
from abduce.model.ranking.ranker.fitting import RankerNetwork, RankerTrainer
from abduce.model.ranking.ranker.scorer import Ranker, find_ranker, get_ranker_path, read_ranker
from abduce.model.ranking.ranker.settings import RankerSettings, get_shard_path
from abduce.model.ranking.ranker.training import train_ranker
from abduce.model.ranking.scorers import ExpectedJaccardScorer
from abduce.model.ranking.strategy import Strategy
from abduce.model.reasoner import Reasoner
from abduce.model.search.beam import WIDE
from abduce.model.search.proposer import Search
from abduce.model.training.checkpoints import write_checkpoint
from abduce.model.training.loop import TrainingInterruptedError
from tests.support import FIXTURE_DIRECTORY, RecordingCallback, build_store, generate_random_facts, generate_town_splits

CPU = torch.device("cpu")
FAST_SETTINGS = RankerSettings(max_observations=400, epoch_count=4, max_minutes=None)


@pytest.fixture(scope="module")
def examples(demo_store):
    index = demo_store.get_index("train")
    return collect_examples(iter_subsampled_pairs(index, "0"), index, 600)


def test_numpy_inference_matches_the_torch_network(examples):
    features = torch.from_numpy(examples.features[:20])
    network = RankerNetwork(features)
    ranker = Ranker({name: tensor.numpy() for name, tensor in network.state_dict().items()})
    candidate_mask = examples.features[:20, :, 0, 0] > 0
    assert np.isfinite(examples.features).all()
    assert ranker.compute_scores(features.float().numpy())[candidate_mask] == pytest.approx(
        network(features).detach().numpy()[candidate_mask], abs=1e-3
    )


def test_ranker_learns_labels_that_the_default_score_cannot_predict(examples):
    """The labels increase with the projection count, which the default score penalizes."""
    labels = examples.features[..., 0].sum(-1).astype(np.float32) / 3
    train_examples, held_out_examples = (
        Examples(examples.features[part], labels[part]) for part in (slice(500), slice(500, None))
    )
    ranker = Ranker(RankerTrainer(train_examples, RankerSettings(epoch_count=15), 0, CPU, RecordingCallback()).fit())
    assert (
        held_out_examples.compute_mean_jaccard(ranker.compute_scores)
        > held_out_examples.compute_mean_jaccard(get_default_scores) + 0.1
    )


def test_ranker_ignores_held_out_facts_and_is_used_only_if_it_outperforms_the_default(tmp_path):
    facts, valid, test = generate_town_splits()
    with (
        build_store(tmp_path / "a", facts, valid=valid, test=test) as store,
        build_store(tmp_path / "b", facts, valid=generate_random_facts(0, 9, 2, 30)) as other_store,
    ):
        for graph_store in (store, other_store):
            train_ranker(graph_store, FAST_SETTINGS, 0, CPU, RecordingCallback(), restart=False)
        (metadata, weights), (_, other_weights) = read_ranker(store), read_ranker(other_store)
        assert all(np.array_equal(weights[name], other_weights[name]) for name in weights)

        def compute_lengths(graph, jaccard_gain, constraints=None):
            """Return each first hypothesis's projection count, under weights that score every projection positively."""
            synthetic_weights = {name: np.zeros_like(array) for name, array in weights.items()}
            synthetic_weights["second.bias"][0] = synthetic_weights["third.weight"][0, 0] = synthetic_weights[
                "last.weight"
            ][0, 0] = 10
            synthetic_metadata = metadata.model_copy(update={"jaccard": metadata.default_jaccard + jaccard_gain})
            write_checkpoint(get_ranker_path(store.directory), synthetic_metadata, synthetic_weights)
            reasoner, index = Reasoner(store), store.get_index("all")
            observations = (
                np.union1d(*index.conclude_all([index.get_atom_tree(atom), index.get_atom_tree(atom + 50)]))
                for atom in range(0, 200, 10)
            )
            return [
                count_projections(reasoner.find_best_fits(observation, graph, "auto", 1, constraints)[0].tree)
                for observation in observations
            ]

        default, ranked = compute_lengths("train", -0.01), compute_lengths("train", 0.01)
        assert compute_lengths("train", 0) == default and compute_lengths("all", 0.01) == compute_lengths("all", -0.01)
        longer, restricted = Constraints(max_projections=4), Constraints(forbid_entities=frozenset({0}))
        assert compute_lengths("train", 0.01, longer) == compute_lengths("train", -0.01, longer)
        assert sum(compute_lengths("train", 0.01, restricted)) > sum(compute_lengths("train", -0.01, restricted))
        assert all(map(int.__ge__, ranked, default)) and sum(ranked) > sum(default)
        shutil.copy(get_ranker_path(store.directory), get_ranker_path(other_store.directory))
        with pytest.raises(UserError, match=r"another graph.*--stage ranker"):
            Reasoner(other_store)


def test_interrupted_run_resumes_from_its_shards_and_keeps_the_previous_ranker(tmp_path):
    def run_ranker_stage(callback, observation_count, **request):
        assignments = [f"ranker.observations={observation_count}", "ranker.epochs=1"]
        train_models(store, TrainingRequest((), assignments=assignments, include_ranker=True, **request), callback)
        return callback

    with build_store(tmp_path, generate_town_splits()[0]) as store:
        run_ranker_stage(RecordingCallback(), 120)
        previous_metadata, _ = read_ranker(store)
        with pytest.raises(TrainingInterruptedError):
            run_ranker_stage(RecordingCallback(stop_at=("ranker", 101)), 200, restart=True)
        assert read_ranker(store)[0] == previous_metadata
        # Without assignments, it resumes with the stored settings.
        train_models(store, TrainingRequest((), include_ranker=True), callback := RecordingCallback())
        assert "ranker: resuming at observation 101." in callback
        assert 120 < read_ranker(store)[0].observation_count <= 134  # two thirds are training examples
        assert not get_shard_path(store.directory, 0).parent.exists()


def test_graph_with_too_few_examples_keeps_the_default_scorer(tmp_path, run_abduce):
    build_store(tmp_path, [("a", "r", "b"), ("a", "r", "c")]).close()
    assert "too small" in run_abduce("train", "graph", "--stage", "ranker").stderr
    with GraphStore(tmp_path / "graph") as store:
        assert find_ranker(store) is None


@pytest.mark.parametrize("graph", ["train", "all"])
def test_second_proposer_runs_only_if_search_fits_poorly(demo_store, graph):
    index, received_observations = demo_store.get_index(graph), []
    second = SimpleNamespace(
        name="second", propose=lambda context: received_observations.append(context.observation) or []
    )
    strategy = Strategy((Search(WIDE), second), ExpectedJaccardScorer())
    exact, scattered = (
        index.conclude(index.get_atom_tree(0)),
        np.arange(0, index.known_entity_count, 40, dtype=np.int32),
    )
    for observation in (exact, scattered):
        assert next(strategy.iter_candidates(SearchContext(observation, graph, index)))
    assert [len(observation) for observation in received_observations] == [len(scattered)] != [len(exact)]


def test_format_1_models_reproduce_their_recorded_outputs(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "models-1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    with GraphStore(tmp_path) as store:
        assert compute_model_outputs(store) == pytest.approx(
            json.loads((tmp_path / "answers.json").read_text()), abs=1e-3
        )


def compute_model_outputs(store):
    """Return sample outputs of the ranker, UniKER and FuzzQE."""
    index, missing_facts = store.get_index("train"), Reasoner(store).missing_facts
    a, b = (
        index.get_atom_tree(0),
        index.get_atom_tree(index.find_atoms_concluding(index.conclude(index.get_atom_tree(0)))[0][-1]),
    )
    trees = [a, And((a, b)), Or((a, b)), make_projection(invert_edge_type(a.edge_type), And((Not(a), b)))]
    context = SearchContext(index.conclude(Or((a, b))), "train", index)
    context.compute_statistics(programs := list(map(to_program, trees[:3])))
    [logits] = missing_facts.completion.predictor.iter_link_logits(np.array([1]), np.array([1]))
    return [
        *Ranker(read_ranker(store)[1]).rescore_shortlist(context, programs),
        *logits[:5].tolist(),
        *missing_facts.get_inferred("train").find_provenance(*missing_facts.get_inferred("train").triples[0]),
        *(
            answer.score
            for tree in trees
            for answer in missing_facts.predict_answers(tree, "train", 2, predicted_only=False)
        ),
    ]
