import hashlib
import json
import random
import shutil

import numpy as np
import pytest
import torch

import abduce
from abduce import ConclusionsRequest, HypothesesRequest, ScoreRequest
from abduce.errors import UserError
from abduce.graphstore.edge_types import make_edge_type
from abduce.graphstore.store.directory import GraphStore
from abduce.local.graph import LocalGraph
from abduce.model.completion.link_prediction.ranks import RankMetrics, compute_filtered_ranks
from abduce.model.completion.uniker.chaining import run_forward_chaining
from abduce.model.completion.uniker.completion import find_completion
from abduce.model.completion.uniker.embeddings import FactEmbedding
from abduce.model.completion.uniker.matrices import FactMatrices, decode_triples, encode_triples
from abduce.model.completion.uniker.mining import mine_rules
from abduce.model.completion.uniker.rules import Rule, format_rules, read_rules
from abduce.model.completion.uniker.settings import build_default_settings, get_completion_path, resolve_settings
from abduce.model.completion.uniker.statistics import compute_rule_statistics
from abduce.model.completion.uniker.trainer import train_uniker
from abduce.model.reasoner import Reasoner
from abduce.model.training.loop import TrainingInterruptedError
from abduce.model.training.settings import apply_overrides
from tests.support import RecordingCallback, build_store, generate_random_facts, generate_town_splits, get_ids

RULES = "1.0\tnationality\tborn in\tlies in\n0.9\tknows\tknows_v\n0.2\tborn in\tknows\tborn in\n"


def run_training(store, *assignments, model="rotate", rules=RULES, callback=None):
    path = store.directory.with_name("rules.txt")
    path.write_text(rules or "")
    settings = apply_overrides(
        build_default_settings(model, 0), ["steps=80", "dimension=32", "batch=256", "device=cpu", *assignments]
    )
    return train_uniker(store, path if rules else None, settings, RecordingCallback() if callback is None else callback)


@pytest.fixture(scope="module")
def trained_store(tmp_path_factory):
    train, valid, test = generate_town_splits()
    with build_store(tmp_path_factory.mktemp("trained"), train, valid=valid, test=test) as store:
        store.report = run_training(store)
        yield store


def hash_database(store):
    return hashlib.sha256((store.directory / "graph.kuzu").read_bytes()).digest()


def compute_naive_fixpoint(facts, rules):
    facts = set(facts)
    relations_with_self_loops = {r for h, r, t in facts if h == t}
    while True:
        pairs = {
            make_edge_type(relation, inverse): {(t, h) if inverse else (h, t) for h, r, t in facts if r == relation}
            for relation in range(4)
            for inverse in (False, True)
        }
        next_facts = set(facts)
        for head, body, _ in rules:
            body_pairs = pairs[body[0]]
            if len(body) == 2:
                body_pairs = {(x, y) for x, z in body_pairs for w, y in pairs[body[1]] if z == w}
            next_facts |= {(x, head, y) for x, y in body_pairs if x != y or head in relations_with_self_loops}
        if next_facts == facts:
            return facts
        facts = next_facts


@pytest.mark.parametrize("seed", range(25))
def test_forward_chaining_matches_naive_fixpoint(seed, monkeypatch):
    monkeypatch.setattr("abduce.model.completion.uniker.matrices._PATHS_PER_CHUNK", 10 + 1000 * (seed % 2))
    rng = random.Random(seed)
    facts = {(rng.randrange(15), rng.randrange(4), rng.randrange(15)) for _ in range(25)}
    rules = [Rule(rng.randrange(4), tuple(rng.choices(range(8), k=rng.choice([1, 2]))), rng.random()) for _ in range(4)]
    codes = np.sort(encode_triples(np.array(sorted(facts)), 15))
    expected = compute_naive_fixpoint(facts, rules) - facts
    chained = run_forward_chaining(codes, 15, rules, max_inferred_count=len(expected))
    assert sorted(map(tuple, decode_triples(chained.codes, 15).tolist())) == sorted(expected) and not chained.is_capped
    assert [rules[index].head for index in chained.rule_indices] == decode_triples(chained.codes, 15)[:, 1].tolist()
    if expected:
        capped = run_forward_chaining(codes, 15, rules, max_inferred_count=len(expected) // 2)
        assert capped.is_capped and len(capped.codes) == len(expected) // 2 and set(capped.codes) <= set(chained.codes)


def test_mined_rules_have_exact_statistics_and_round_trip_through_a_file(trained_store, tmp_path):
    train = trained_store.get_index("train")
    matrices = FactMatrices(np.sort(encode_triples(train.to_triples(), train.entity_count)), train.entity_count)
    rules = {rule.render(trained_store.vocabulary.relations.ids): rule for rule in mine_rules(train, matrices, 0.5, 5)}
    rule = rules["nationality(x, y) ← born in(x, z) ∧ lies in(z, y)"]
    facts = generate_town_splits()[0]
    pairs = {(x, y) for x, r, z in facts if r == "born in" for w, s, y in facts if (w, s) == (z, "lies in")}
    support = sum((x, "nationality", y) in facts for x, y in pairs)
    assert compute_rule_statistics(rule, matrices)[:2] == (support, len(pairs))
    assert rule.weight == round(support / len(pairs), 4)
    assert "knows(x, y) ← knows(y, x)" in rules and all(mined.weight >= 0.5 for mined in rules.values())
    (path := tmp_path / "rules").write_text(format_rules(rules.values(), trained_store))
    assert read_rules(path, trained_store) == list(rules.values())


def test_rules_file_tolerates_spreadsheet_formatting_and_rejects_malformed_lines(tmp_path):
    with build_store(tmp_path, [("a", "r", "b"), ("a", "r_v", "c"), ("b", "s", "c")]) as store:
        (path := tmp_path / "rules").write_bytes(b'\xef\xbb\xbf# mine\r\n\r\n2\tS_v\t r \tr_v\t\r\n".5"\t"s"\t"r _v"')
        assert read_rules(path, store) == [Rule(2, (3, 1), 1), Rule(2, (1,), 0.5)]
        path.write_text(format_rules(rules := read_rules(path, store), store))
        assert read_rules(path, store) == rules
        for line, message in [
            ("1 s r", "0 tabs"),
            ("0,9\ts\tr", "not a weight"),
            ("nan\ts\tr", "not a weight"),
            ("#REF!\ts\tr", "not a weight"),
            ("1\ts\tq", "Unknown relation 'q'"),
        ]:
            path.write_text(f"1\ts\tr\n{line}\n")
            with pytest.raises(UserError, match=f"line 2: .*{message}"):
                read_rules(path, store)


def test_filtered_ranks_average_ties_and_exclude_true_entities():
    scores = np.array([9, 5, 5, 5, 5, 1], dtype=np.float32)
    ranks = compute_filtered_ranks(scores, np.array([1, 5, 6]), true_entities=np.array([0, 1, 5, 6]), entity_count=9)
    assert ranks.tolist() == [2.5, 4, 5]
    metrics = RankMetrics.from_ranks([np.array([1.0, 20.0]), np.array([2.0])])
    assert metrics == RankMetrics(mrr=0.5125, hits_at_1=0.25, hits_at_10=0.75)


@pytest.mark.parametrize("model", ["transe", "distmult", "rotate"])
def test_link_logits_match_scoring_formula_in_both_directions(model):
    network = FactEmbedding(
        apply_overrides(build_default_settings(model, 0), ["dimension=8"]), entity_count=5, edge_type_count=4
    )
    (h, t), r = network.compute_entity_table()[[1, 3]], network.relation_embeddings[1]
    if model == "rotate":
        expected = -(torch.complex(*h.chunk(2)) * torch.polar(torch.ones(4), r) - torch.complex(*t.chunk(2))).norm()
    else:
        expected = -(h + r - t).norm() if model == "transe" else (h * r * t).sum()
    logits = network.compute_link_logits(torch.tensor([1, 3]), torch.tensor([2, 3]), network.compute_entity_table())
    assert logits[0, 3].item() == pytest.approx(expected.item(), abs=1e-5) == logits[1, 1].item()


def test_complex_logits_match_formula_and_n3_penalty_passes_gradcheck():
    network = FactEmbedding(
        apply_overrides(build_default_settings("complex", 0), ["dimension=8"]), entity_count=5, edge_type_count=4
    )
    h, t, r, inverse_r = (
        torch.complex(*vector.chunk(2))
        for vector in (*network.compute_entity_table()[[1, 3]], *network.relation_embeddings[2:])
    )
    logits = network.compute_link_logits(torch.tensor([1, 3]), torch.tensor([2, 3]), network.compute_entity_table())
    expected = [(h * r * t.conj()).sum().real.item(), (t * inverse_r * h.conj()).sum().real.item()]
    assert [logits[0, 3].item(), logits[1, 1].item()] == pytest.approx(expected, rel=1e-4)
    vectors = torch.randn(3, 8, dtype=torch.float64, requires_grad=True)
    expected_penalty = torch.complex(*vectors.chunk(2, 1)).abs().pow(3).sum().item()
    assert network._compute_n3_penalty(vectors).item() == pytest.approx(expected_penalty)
    assert torch.autograd.gradcheck(network._compute_n3_penalty, vectors)


@pytest.mark.parametrize("does_mrr_improve", [True, False])
def test_iteration_is_rolled_back_unless_valid_mrr_improves(tmp_path, monkeypatch, does_mrr_improve):
    train, valid, test = generate_town_splits()
    validated_tables = []

    def fake_valid_mrr(store, predictor, inferred_scores):
        validated_tables.append(predictor.load()[1].clone())
        return len(validated_tables) * (1 if does_mrr_improve else -1)

    monkeypatch.setattr("abduce.model.completion.uniker.loop.compute_valid_mrr", fake_valid_mrr)
    with build_store(tmp_path, train, valid=valid, test=test) as store:
        report, table = run_training(store, "drop_stated=0.1"), find_completion(store).predictor.load()[1]
    assert (
        len(validated_tables) == 8
        and not torch.equal(validated_tables[0], validated_tables[-1])
        and torch.equal(table, validated_tables[-1 if does_mrr_improve else 0])
    )
    assert report.set_aside == does_mrr_improve * (len(train) // 10) and report.inferred["train"] > 0


def test_supplied_rule_weight_is_capped_at_its_confidence(trained_store):
    rule, _, _ = trained_store.report.rules
    assert 0.5 < rule.weight == round(rule.confidence, 4) < 1
    assert find_completion(trained_store).inferred["train"].scores.max() < 1


def test_iterations_improve_mrr_over_embedding_and_do_not_modify_the_database(tmp_path):
    train, valid, test = generate_town_splits()
    with build_store(tmp_path, train, valid=valid, test=test) as store:
        original_digest, baseline = hash_database(store), run_training(store, "iterations=0", model="transe")
        iterated, noisy = (
            run_training(store, model="transe"),
            run_training(store, "drop_stated=0.1", "checked=false", model="distmult"),
        )
        assert iterated.test.mrr > baseline.test.mrr + 0.05 and baseline.inferred["all"] == 0
        assert [rule.applied for rule in iterated.rules] == [True, True, False]
        assert noisy.set_aside == len(train) // 10 and hash_database(store) == original_digest
        for graph, inferred in find_completion(store).inferred.items():
            stated = set(map(tuple, store.get_index(graph).to_triples().tolist()))
            assert stated.isdisjoint(map(tuple, inferred.triples.tolist()))


def test_all_consequences_of_a_supplied_rule_are_inferred_on_a_small_graph(tmp_path):
    facts = [(f"p{n}", "parent", f"p{n + 1}") for n in range(20)] + [("p0", "grandparent", "p2")]
    with build_store(tmp_path, facts) as store:
        assert run_training(store, "steps=20", rules="1\tgrandparent\tparent\tparent\n").inferred["all"] == 18


def test_rule_with_low_agreement_is_not_applied(tmp_path):
    with build_store(tmp_path, generate_town_splits()[0]) as store:
        report = run_training(store, "steps=4", rules="1\tborn in\tnationality\n")
    assert (report.rules[0].applied, report.inferred["all"], report.test) == (False, 0, None)


@pytest.mark.parametrize(("stop_at", "saved_step"), [(51, 51), (78, 77)])
def test_interrupted_run_resumes_to_identical_report_and_checkpoint(trained_store, tmp_path, stop_at, saved_step):
    """In the second case, the interruption comes after the last step of an iteration."""
    shutil.copytree(trained_store.directory, tmp_path / "graph", ignore=shutil.ignore_patterns("completion"))
    with GraphStore(tmp_path / "graph") as store:
        with pytest.raises(TrainingInterruptedError):
            run_training(store, callback=RecordingCallback(stop_at=("rotate", stop_at)))
        assert find_completion(store) is None
        resumed, fresh = (resolve_settings(store, overrides, restart=False) for overrides in ([], ["model=transe"]))
        assert (resumed.dimension, fresh.dimension) == (32, 256)
        assert run_training(store, callback=(callback := RecordingCallback())) == trained_store.report
        assert f"resuming at step {saved_step}" in callback[0]
        expected_bytes = get_completion_path(trained_store.directory).read_bytes()
        assert get_completion_path(store.directory).read_bytes() == expected_bytes


def test_inferred_facts_are_used_only_with_include_inferred_and_report_their_provenance(trained_store):
    local_graph, (train, _, _) = LocalGraph(Reasoner(trained_store)), generate_town_splits()
    request_fields = {"hypothesis": "^nationality(land0)", "graph": "train"}
    stated = local_graph.handle_request(ConclusionsRequest(**request_fields))
    assert get_ids(stated.model_dump()["entities"]) == sorted(
        h for h, r, t in train if (r, t) == ("nationality", "land0")
    )
    assert "inferred" not in stated.model_dump()

    with_inferred = local_graph.handle_request(ConclusionsRequest(**request_fields, include_inferred=True))
    inferred_entities = [entity for entity in with_inferred.entities if entity not in stated.entities]
    assert inferred_entities and (with_inferred.inferred.size, with_inferred.inferred.entities) == (
        len(inferred_entities),
        inferred_entities,
    )
    complement = local_graph.handle_request(
        ConclusionsRequest(hypothesis="not ^nationality(land0)", graph="train", include_inferred=True)
    )
    assert complement.inferred.excluded == inferred_entities

    observation = [entity.id for entity in with_inferred.entities]
    scored = local_graph.handle_request(
        ScoreRequest(**request_fields, observation=observation, include_inferred=True, evidence=True)
    )
    assert scored.jaccard == 1 and sorted(trained_store.database.query(scored.cypher)[0].to_pylist()) == observation
    provenances = {evidence.entity.id: evidence.facts[0].inferred for evidence in scored.evidence}
    assert [name for name, provenance in provenances.items() if provenance] == [
        entity.id for entity in inferred_entities
    ]
    assert provenances[inferred_entities[0].id].rule == "nationality(x, y) ← born in(x, z) ∧ lies in(z, y)"
    [hypothesis] = local_graph.handle_request(
        HypothesesRequest(observation=observation, graph="train", include_inferred=True, top_k=1)
    ).hypotheses
    assert hypothesis.syntax == request_fields["hypothesis"]


def test_missing_entity_has_plausibility_and_suggested_fact(trained_store):
    _, valid, test = generate_town_splits()
    held_out = [h for h, r, t in valid + test if (r, t) == ("nationality", "land0")]
    request = {"observation": [*held_out, "person1", "town0"], "graph": "train", "evidence": True}
    local_graph = LocalGraph(Reasoner(trained_store))
    reply = local_graph.handle_request(ScoreRequest(hypothesis="^nationality(land0)", **request))
    plausibility = {entity.id: entity.plausibility for entity in reply.missing}
    assert np.median([plausibility[name] for name in held_out]) > 0.5 > 0.1 > plausibility["person1"]
    assert [[fact.text for fact in evidence.to_add] for evidence in reply.evidence] == [
        [f"{entity.id} — nationality → land0"] for entity in reply.missing
    ]
    negated_reply = local_graph.handle_request(
        ScoreRequest(hypothesis='not ^"lies in"(land0)', observation=["town0"], evidence=True)
    )
    assert (negated_reply.missing[0].plausibility, negated_reply.evidence[0].to_add) == (0, [])


def test_test_split_does_not_affect_inference_on_train_graph(trained_store, tmp_path):
    test_facts = [("aaron", "born in", "town0"), ("aaron", "admires", "person1"), *generate_random_facts(0, 30, 2, 50)]
    with build_store(tmp_path, generate_town_splits()[0], valid=generate_town_splits()[1], test=test_facts) as store:
        run_training(store)
        request = HypothesesRequest(
            observation=["person0", "person4", "person9"], graph="train", include_inferred=True, evidence=True
        )
        changed, original = LocalGraph(Reasoner(store)), LocalGraph(Reasoner(trained_store))
        assert changed.handle_request(request).model_dump() == original.handle_request(request).model_dump()
        conclusion_sizes = [
            changed.handle_request(
                ConclusionsRequest(hypothesis="nationality(aaron)", graph=graph, include_inferred=True)
            ).size
            for graph in ("train", "all")
        ]
        assert conclusion_sizes == [0, 1]


def test_complete_command_mines_rules_and_prints_json_report(run_abduce, tmp_path):
    train, valid, test = generate_town_splits()
    build_store(tmp_path, train, valid=valid, test=test).close()
    assert (
        "abduce complete"
        in run_abduce("explain", "--graph-dir", "graph", "town0", "--include-inferred", fails=True).stderr
    )
    report = json.loads(run_abduce("complete", "graph", "--set", "steps=40", "--set", "dimension=16", "--json").stdout)
    assert report["test"]["mrr"] > 0.5 and report["inferred"]["train"] > 0
    assert len((tmp_path / report["mined_rules_file"]).read_text().splitlines()) == len(report["rules"]) > 1


def test_update_removes_inferred_facts_that_are_stated_or_no_longer_derivable(tmp_path):
    facts = [(f"p{n}", "parent", f"p{n + 1}") for n in range(8)] + [("p0", "=grand", "p2")]
    with build_store(tmp_path, facts) as store:
        run_training(store, "steps=20", rules="1\t=grand\tparent\tparent\n")
        [rule] = find_completion(store).metadata.rules
        (tmp_path / "written.tsv").write_text(text := format_rules([rule], store))
        assert "\t'=grand" in text and read_rules(tmp_path / "written.tsv", store) == [rule]
    with abduce.open_graph(tmp_path / "graph") as graph:

        def list_inferred_ids():
            return [entity.id for entity in graph.conclusions('^"=grand"()', include_inferred=True).inferred.entities]

        assert list_inferred_ids() == ["p1", "p2", "p3", "p4", "p5", "p6"]
        graph.update([("p1", "=grand", "p3"), ("new", "parent", "p0")], [facts[4], facts[7]])
        assert list_inferred_ids() == ["p2", "p5"]
        [evidence] = graph.score('^"=grand"(p3)', ["p1"], evidence=True).evidence
        assert evidence.facts[0].inferred is None
        assert run_training(graph.reasoner.store, "steps=20", rules="1\t=grand\tparent\tparent\n").inferred["all"] == 3
