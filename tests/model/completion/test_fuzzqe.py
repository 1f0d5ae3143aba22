import json
import random

import pytest
import torch

from abduce import Client, ServiceError
from abduce.errors import UserError
from abduce.graphstore.language.patterns import QUERY_TYPES
from abduce.graphstore.language.tree import And, Entity, Not, Or, Project
from abduce.model.completion.fuzzqe.embedding import find_embedding
from abduce.model.completion.fuzzqe.evaluation import evaluate_answers
from abduce.model.completion.fuzzqe.network import FuzzQE
from abduce.model.completion.fuzzqe.queries import read_queries, sample_queries
from abduce.model.completion.fuzzqe.settings import build_preset, get_embedding_path, resolve_settings
from abduce.model.completion.fuzzqe.training import train_fuzzqe
from abduce.model.training.loop import TrainingInterruptedError
from abduce.model.training.settings import apply_overrides
from tests.support import RecordingCallback, build_store, generate_random_tree, generate_town_splits

SMALL_SETTINGS = ["dimension=32", "bases=8", "batch=256", "group=32", "steps=200", "learning_rate=0.01", "device=cpu"]


def run_training(store, *assignments, callback=None, restart=False):
    settings = resolve_settings(store, None, [*SMALL_SETTINGS, *assignments], restart=restart)
    return train_fuzzqe(store, settings, RecordingCallback() if callback is None else callback, restart=restart)


@pytest.fixture
def store(tmp_path):
    train, valid, test = generate_town_splits()
    with build_store(tmp_path, train, valid=valid, test=[*test, ("newcomer", "nationality", "land0")]) as town_store:
        yield town_store


@pytest.mark.parametrize("logic", ["product", "godel"])
@torch.no_grad()
def test_fuzzy_operators_satisfy_logical_laws_with_random_weights(logic):
    torch.manual_seed(0)
    rng, network = (
        random.Random(0),
        FuzzQE(apply_overrides(build_preset("cpu", 0), [*SMALL_SETTINGS, f"logic={logic}"]), 20, 6),
    )
    for weight in network.parameters():
        weight.normal_()
    entity_table = network.compute_entity_table()
    assert entity_table.min() >= 0 and torch.allclose(entity_table.sum(1), torch.ones(20))

    def compute_membership(tree):
        [fuzzy_set] = network.embed_queries([tree])
        assert fuzzy_set.min() >= 0 and fuzzy_set.max() <= 1
        return entity_table @ fuzzy_set

    def is_equivalent(left, right):
        return torch.allclose(compute_membership(left), compute_membership(right), atol=1e-6)

    for _ in range(40):
        a, b, c = (generate_random_tree(rng, range(22), 4, depth=2, anything_probability=0) for _ in range(3))
        assert (
            compute_membership(And((a, b))) <= torch.minimum(compute_membership(a), compute_membership(b)) + 1e-6
        ).all()  # elimination
        assert (
            compute_membership(Or((a, b))) >= torch.maximum(compute_membership(a), compute_membership(b)) - 1e-6
        ).all()  # amplification
        for operator in (And, Or):
            assert is_equivalent(operator((a, b)), operator((b, a)))
            assert is_equivalent(operator((operator((a, b)), c)), operator((a, operator((b, c)))))
        assert is_equivalent(Not(Not(a)), a) and is_equivalent(Not(And((a, b))), Or((Not(a), Not(b))))
        assert torch.allclose(compute_membership(a) + compute_membership(Not(a)), torch.ones(20))  # complement
        assert is_equivalent(And((a, a)), a) or logic == "product"


@pytest.mark.parametrize("assignment", ["block=8", "block=null", "dimension=30"])
@torch.no_grad()
def test_grouped_projection_equals_individual_projections(assignment):
    network = FuzzQE(apply_overrides(build_preset("cpu", 0), [*SMALL_SETTINGS, assignment]), 20, 6)
    grouped = network.project(network.embed_entities(torch.tensor([[3, 4]])), torch.tensor([5]))[0]
    assert torch.allclose(grouped, network.embed_queries([Project(2, True, Entity(key)) for key in (3, 4)]), atol=1e-6)


@torch.no_grad()
def test_blocked_projection_equals_dense_block_diagonal_projection():
    blocked, dense = (
        FuzzQE(apply_overrides(build_preset("cpu", 0), [*SMALL_SETTINGS, f"block={size}"]), 20, 6)
        for size in (8, "null")
    )
    matrices = torch.stack([torch.block_diag(*basis.split(8)) for basis in blocked.basis_matrices])
    dense.load_state_dict(blocked.state_dict() | {FuzzQE.stored_names["basis_matrices"]: matrices})
    tree = Project(1, False, Project(2, True, Entity(3)))
    assert torch.allclose(blocked.embed_queries([tree]), dense.embed_queries([tree]), atol=1e-4)


@pytest.mark.parametrize("assignments", [("bf16=false",), ("bf16=true",), ("queries=16", "logic=godel")])
def test_training_improves_mrr_on_hard_answers(store, assignments):
    queries = sample_queries(store, "test", 15, seed=0)
    untrained = evaluate_answers(store, run_training(store, "steps=1"), queries, "test")
    trained = evaluate_answers(store, run_training(store, *assignments, restart=True), queries, "test")
    assert list(trained.types) == list(QUERY_TYPES)
    assert trained.types["1p"].mrr > 0.3 and trained.positive_mrr > 3 * untrained.positive_mrr
    assert trained.negation_mrr > 2 * untrained.negation_mrr


def test_interrupted_run_resumes_to_identical_checkpoint(store):
    run_training(store, "steps=20")
    expected_bytes = get_embedding_path(store.directory).read_bytes()
    with pytest.raises(TrainingInterruptedError):
        run_training(store, "steps=20", callback=RecordingCallback(stop_at=("fuzzqe", 8)), restart=True)
    assert get_embedding_path(store.directory).read_bytes() == expected_bytes
    get_embedding_path(store.directory).unlink()
    run_training(store, "steps=20", callback=(callback := RecordingCallback()))
    assert "resuming at step 8" in callback[0] and get_embedding_path(store.directory).read_bytes() == expected_bytes
    with pytest.raises(UserError, match=r"dimension=32.*dimension=8.*--restart"):
        run_training(store, "dimension=8")
    get_embedding_path(store.directory).write_bytes(expected_bytes[:100])
    with pytest.raises(UserError, match=r"corrupt.*abduce embed"):
        find_embedding(store)


def test_query_file_is_evaluated_only_on_hard_answers(store, tmp_path):
    query = ["i", ["p", "nationality_reverse", "land0"], ["n", ["p", "born in_reverse", "town0"]]]
    lines = [{"type": "2in", "query": query}, {"type": "1p", "query": ["p", "lies in", "land0"]}]
    (path := tmp_path / "queries.jsonl").write_text("\n".join(map(json.dumps, lines)))
    result = evaluate_answers(store, run_training(store, "steps=1"), read_queries(path, store), "test")
    assert (list(result.types), result.positive_mrr) == (["2in"], None)
    path.write_text('\n{"type": "1p", "query": ["x"]}')
    with pytest.raises(UserError, match="line 2: A query is"):
        read_queries(path, store)


def test_answers_are_sorted_by_score_and_flagged_as_stated(store, run_abduce, start_server, demo_client):
    with Client(str(demo_client.base_url)) as client, pytest.raises(ServiceError, match="abduce embed"):
        client.answers("borders(Spain)")
    settings = [*SMALL_SETTINGS, "steps=1000"]  # enough to converge, whatever the seed or the CPU's precision
    assert "positive" in run_abduce("embed", "graph", *(f"--set={setting}" for setting in settings)).stdout
    train, valid, test = generate_town_splits()
    stated, held_out = (
        {h for h, r, t in facts if (r, t) == ("nationality", "land0")} for facts in (train, valid + test)
    )
    with start_server(store.directory) as server, Client(str(server.base_url)) as client:
        answers = client.answers("^nationality(land0)", graph="train", limit=10_000).answers
        scores = [answer.score for answer in answers]
        assert scores == sorted(scores, reverse=True) and 1 >= scores[0] > scores[-1] >= 0
        assert {answer.id for answer in answers if answer.stated} == stated and "newcomer" not in {
            answer.id for answer in answers
        }
        predictions = client.answers(
            "^nationality(land0)", graph="train", limit=len(held_out), predicted_only=True
        ).answers
        assert len(held_out & {answer.id for answer in predictions}) >= 0.7 * len(held_out)
        assert client.answers("^nationality(land0)", limit=10_000).answers[-1].id == "newcomer"
        assert len(client.answers("not knows(newcomer) or town1", limit=3).answers) == 3
        for hypothesis in ("count(knows()) > 1", "knows(below(town1, knows))"):
            with pytest.raises(ServiceError, match=r"422.*cannot rank .* `(count|below)`"):
                client.answers(hypothesis)

        reply = client.score("^nationality(land0)", [predictions[0].id, "person1"], graph="train")
        plausibility = {entity.id: entity.plausibility for entity in reply.missing}
        assert plausibility[predictions[0].id] > 5 * plausibility["person1"]
