"""The routes of a real server on the demo graph."""

import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import abduce
from abduce import HypothesesBatchReply, HypothesesReply
from abduce.client.operations import OPERATIONS
from abduce.local.graph import LocalGraph
from abduce.model.reasoner import Reasoner
from abduce.schema.limits import MAX_BODY_BYTES, MAX_LISTED_ENTITIES
from abduce.service.http.app import create_app
from abduce.service.http.settings import ServerSettings
from tests.support import get_ids, make_and, make_entity, make_not, make_or, make_projection

BALTIC_STATES = ["Estonia", "Latvia", "Lithuania"]
EURO_NEIGHBORS = make_and(make_projection("borders", "Russia"), make_projection("currency", "Euro", inverse=True))
JSON_HEADERS = {"content-type": "application/json"}


def post_json(client, route, **body):
    response = client.post(f"/v1/{route}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def assert_problem(response, status=422):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status and response.json()["title"]
    return response.json()


def make_projection_chain(depth):
    tree = make_entity("Estonia")
    for _ in range(depth - 1):
        tree = make_projection("borders", tree)
    return tree


def test_baltic_states_get_an_exact_hypothesis(demo_client):
    reply = post_json(demo_client, "hypotheses", observation=BALTIC_STATES, objective="fit")
    HypothesesReply.model_validate(reply)
    first = reply["hypotheses"][0]
    assert (get_ids(reply["observation"]), reply["unknown"], len(reply["hypotheses"])) == (BALTIC_STATES, [], 5)
    assert (
        first["text"] == "Anything that borders Russia and whose currency is Euro, except anything that borders Sweden"
    )
    assert (first["jaccard"], first["pattern"], first["source"], first["smatch"]) == (1, "3in", "search", None)
    assert get_ids(first["conclusion"]["entities"]) == BALTIC_STATES


@pytest.mark.parametrize("graph", ["train", "valid", "all"])
def test_returned_hypothesis_matches_its_cypher_result_and_its_score(demo_client, demo_store, graph):
    for proposed in post_json(demo_client, "hypotheses", observation=BALTIC_STATES, graph=graph, top_k=10)[
        "hypotheses"
    ]:
        assert sorted(demo_store.database.query(proposed["cypher"])[0].to_pylist()) == get_ids(
            proposed["conclusion"]["entities"]
        )
        scored = post_json(
            demo_client, "score", hypothesis=proposed["hypothesis"], observation=BALTIC_STATES, graph=graph
        )
        assert {name: (scored | {"source": proposed["source"]})[name] for name in proposed} == proposed


def test_reply_is_independent_of_order_duplicates_case_and_concurrent_requests(demo_client):
    expected = post_json(demo_client, "hypotheses", observation=BALTIC_STATES)
    observations = [["lithuania", "LATVIA", "Estonia", "Latvia"], ["Peru", "Chile"], BALTIC_STATES * 500, ["Euro"]] * 6
    with ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda names: post_json(demo_client, "hypotheses", observation=names), observations))
    assert replies[::2] == [expected] * 12


def test_score_resolves_labels_and_reports_metrics(demo_client):
    by_label = make_and(make_projection("Borders", "russia"), make_projection("currency", "EURO", inverse=True))
    scored = post_json(
        demo_client, "score", hypothesis=by_label, observation=[*BALTIC_STATES, "Turkey"], reference=EURO_NEIGHBORS
    )
    assert scored["hypothesis"] == EURO_NEIGHBORS
    assert [scored[name] for name in ("jaccard", "precision", "recall", "smatch")] == [3 / 5, 3 / 4, 3 / 4, 1]
    assert (scored["missing"], get_ids(scored["extra"])) == ([{"id": "Turkey", "label": "Türkiye"}], ["Finland"])


def test_reference_affects_only_smatch(demo_client):
    baseline = post_json(demo_client, "hypotheses", observation=BALTIC_STATES)["hypotheses"]
    compared = post_json(demo_client, "hypotheses", observation=BALTIC_STATES, reference=baseline[1]["hypothesis"])[
        "hypotheses"
    ]
    assert compared[0]["smatch"] < compared[1]["smatch"] == 1
    assert [proposed | {"smatch": None} for proposed in compared] == baseline


def test_long_conclusions_are_capped_and_can_be_paged(demo_client):
    tree, size = make_not(make_entity("Euro")), demo_client.get("/v1/graph").json()["entities"] - 1
    scored = post_json(demo_client, "score", hypothesis=tree, observation=["Estonia"])
    assert (scored["conclusion"]["size"], scored["jaccard"]) == (size, 1 / size)
    assert len(scored["conclusion"]["entities"]) == len(scored["extra"]) == MAX_LISTED_ENTITIES
    pages = [
        post_json(demo_client, "conclusions", hypothesis=tree, limit=700, offset=offset)
        for offset in (0, 700, 1400, 10**30)
    ]
    listed = [name for page in pages for name in get_ids(page["entities"])]
    assert listed == sorted(set(listed)) and len(listed) == size == pages[-1]["size"]


def test_maximum_observation_is_accepted_with_whole_graph_as_population(start_server, tmp_path):
    names = [f"http://example.org/a/rather/long/namespace/for/its/entities/{n}" for n in range(45_000)]
    abduce.ingest([(name, "side", "ab"[n % 2]) for n, name in enumerate(names)], tmp_path / "g").close()
    with start_server(tmp_path / "g") as server:
        for field, background in (("population", names), ("negatives", names[1::2])):
            reply = post_json(server, "hypotheses", observation=names[:40_000:2], top_k=1, **{field: background})
            assert reply["hypotheses"][0]["syntax"] == "^side(a)" and 0 < reply["hypotheses"][0]["p_value"] < 1e-100
        problem = assert_problem(server.post("/v1/hypotheses", json={"observation": names[:20_001]}))
        assert "at most 20,000" in problem["detail"]


def test_unknown_and_ambiguous_names_get_suggestions(demo_client):
    problem = assert_problem(
        demo_client.post("/v1/hypotheses", json={"observation": ["Estonai", "Latvia", "Kingston"]})
    )
    typo, ambiguous = problem["unknown"]
    assert (typo["name"], typo["reason"], get_ids(typo["suggestions"])[0]) == ("Estonai", "unknown", "Estonia")
    assert get_ids(ambiguous["suggestions"]) == ["Kingston (Jamaica)", "Kingston (Norfolk Island)"]
    assert "capital of Jamaica" in ambiguous["suggestions"][0]["description"]
    problem = assert_problem(
        demo_client.post("/v1/conclusions", json={"hypothesis": make_projection("border", "Latvia")})
    )
    assert problem["detail"] == "Unknown relation 'border': try 'borders'."


def test_dropped_names_do_not_affect_scores(demo_client):
    reply = post_json(demo_client, "hypotheses", observation=[*BALTIC_STATES, "Narnia", "Kingston"], on_unknown="drop")
    assert reply == post_json(demo_client, "hypotheses", observation=BALTIC_STATES) | {
        "unknown": ["Kingston", "Narnia"]
    }
    empty_reply = post_json(demo_client, "hypotheses", observation=["Narnia"], on_unknown="drop")
    assert (empty_reply["observation"], empty_reply["unknown"], empty_reply["hypotheses"]) == ([], ["Narnia"], [])
    assert empty_reply["reason"] == "None of the observed names is known."


@pytest.mark.parametrize(
    ("route", "body", "detail"),
    [
        ("hypotheses", {"observation": BALTIC_STATES, "topk": 1}, "topk: unknown field"),
        ("hypotheses", {"observation": []}, "observation"),
        ("hypotheses", {"observation": "Estonia"}, "observation"),
        ("hypotheses", {"observation": [7]}, "observation.0"),
        ("hypotheses", {"observation": ["\ud800"]}, "Unicode"),
        ("hypotheses", {"observation": BALTIC_STATES, "\ud800": 1}, "Unicode"),
        ("hypotheses", {"observation": BALTIC_STATES, "top_k": 0}, "top_k"),
        ("hypotheses", {"observation": BALTIC_STATES, "graph": "test"}, "graph"),
        ("hypotheses", [], "JSON object"),
        ("hypotheses?top_k=1", {"observation": BALTIC_STATES}, "query parameter 'top_k'"),
        ("conclusions", {"hypothesis": make_and(make_entity("Euro"))}, "hypothesis.of: List should have at least 2"),
        ("conclusions", {"hypothesis": {"op": "xor"}}, "`op` should be"),
        ("conclusions", {"hypothesis": make_not(make_entity("Euro") | {"x": 1})}, "hypothesis.of.x: unknown field"),
        ("conclusions", {"hypothesis": make_projection_chain(33)}, "at most 32 deep"),
        ("conclusions", {"hypothesis": make_or(*[make_entity("Euro")] * 100)}, "at most 100 nodes"),
        ("score/batch", {"items": [{}] * 1001}, "at most 1000"),
        ("score/batch", {"items": [], "graph": "all"}, "graph: unknown field"),
    ],
    ids=range(17),
)
def test_invalid_request_gets_422_with_the_cause(demo_client, route, body, detail):
    assert (
        detail
        in assert_problem(demo_client.post(f"/v1/{route}", content=json.dumps(body), headers=JSON_HEADERS))["detail"]
    )


def test_trees_at_the_limits_are_scored(demo_client, demo_store):
    for tree in (make_projection_chain(32), make_or(*[make_entity("Estonia")] * 99)):
        scored = post_json(
            demo_client, "score", hypothesis=tree, observation=["Estonia"], reference=make_projection_chain(2)
        )
        assert scored["recall"] == 1 and 0 < scored["smatch"] < 0.1
        assert len(demo_store.database.query(scored["cypher"])) == scored["conclusion"]["size"]


def test_body_host_and_routing_errors_are_problem_documents(demo_client):
    assert (
        "not valid JSON" in assert_problem(demo_client.post("/v1/score", content="{", headers=JSON_HEADERS))["detail"]
    )
    assert (
        "nested" in assert_problem(demo_client.post("/v1/score", content="[" * 100_000, headers=JSON_HEADERS))["detail"]
    )
    assert "Content-Type" in assert_problem(demo_client.post("/v1/score", data={"a": "b"}), 415)["detail"]
    assert_problem(
        demo_client.post("/v1/score", content=iter([b" " * MAX_BODY_BYTES, b"{}"]), headers=JSON_HEADERS), 413
    )
    assert_problem(demo_client.get("/v1/graph", headers={"host": "localhost.example"}), 403)
    assert_problem(demo_client.get("/v1/nothing"), 404)
    assert_problem(demo_client.get("/v1/score"), 405)


def test_batch_results_equal_single_replies_and_item_errors_are_isolated(demo_client):
    items = [
        {"observation": BALTIC_STATES},
        {"observation": ["Narnia"]},
        {"observation": ["Peru", "Chile"], "graph": "train", "top_k": 2},
        {"observation": BALTIC_STATES, "colour": "red"},
        None,
        {"observation": ["Euro"], "strategy": "one-hop"},
    ]
    single_responses = [
        demo_client.post("/v1/hypotheses", content=json.dumps(item), headers=JSON_HEADERS) for item in items
    ]
    reply = post_json(demo_client, "hypotheses/batch", items=items * 80)
    HypothesesBatchReply.model_validate(reply)
    for index, (single, result) in enumerate(zip(single_responses * 80, reply["results"], strict=True)):
        if items[index % len(items)] is None:
            assert result["error"]["status"] == 422
        else:
            assert result == (single.json() if single.is_success else {"error": single.json()})


def test_score_batch_accepts_maximum_and_zero_items(demo_client):
    item = {"hypothesis": EURO_NEIGHBORS, "observation": BALTIC_STATES}
    *results, last = post_json(demo_client, "score/batch", items=[item] * 999 + [{"observation": BALTIC_STATES}])[
        "results"
    ]
    assert results == [post_json(demo_client, "score", **item)] * 999
    assert last["error"]["errors"] == [{"field": "hypothesis", "message": "Field required"}]
    assert post_json(demo_client, "score/batch", items=[]) == {"results": []}


def test_get_routes_describe_graph_entities_and_relations(demo_client, demo_store):
    graph = demo_client.get("/v1/graph").json()
    assert graph.pop("version") == str(demo_store.snapshot.version)
    assert graph.pop("examples") and not graph.pop("has_inferred") and not graph.pop("has_embedding")
    assert graph == {
        "entities": demo_store.manifest.entity_count,
        "relations": demo_store.manifest.relation_count,
        "facts": demo_store.manifest.fact_counts,
        "strategies": ["auto", "search", "one-hop", "model", "model-raw"],
    }
    assert get_ids(demo_client.get("/v1/entities", params={"q": "eston", "limit": 2}).json()["entities"]) == [
        "Estonia",
        "Estonian",
    ]
    assert {"id": "time_zone", "label": "time_zone", "text": "time zone"} in demo_client.get("/v1/relations").json()[
        "relations"
    ]
    assert demo_client.get("/healthz").json() == {"status": "ok"}


def test_openapi_routes_have_schemas_and_valid_examples(demo_client):
    document = demo_client.get("/openapi.json").json()
    example_count = 0
    for path, operations in document["paths"].items():
        for operation in operations.values():
            assert "$ref" in operation["responses"]["200"]["content"]["application/json"]["schema"]
            assert list(operation["responses"]["default"]["content"]) == ["application/problem+json"]
            if "requestBody" in operation:
                name = operation["requestBody"]["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                for example in document["components"]["schemas"][name]["examples"]:
                    response = demo_client.post(path, json=example)
                    # The demo has no embedding, and this server is not writable.
                    assert response.status_code == 200 or "abduce embed" in response.text or path == "/v1/facts"
                    assert '"error"' not in response.text
                    example_count += 1
    assert example_count == 8
    assert document["components"]["schemas"]["ScoreBatchRequest"]["properties"]["items"]["items"]["required"]


def test_each_operation_is_registered_once(random_store):
    app = create_app(LocalGraph(Reasoner(random_store)), ServerSettings())
    registrations = Counter((method, route.path) for route in app.routes for method in getattr(route, "methods", ()))
    assert {registrations[operation.http_method, operation.path] for operation in OPERATIONS.values()} == {1}


def test_api_key_is_required_only_for_v1_routes(start_server, random_store):
    with start_server(random_store.directory, ABDUCE_API_KEY="sesame") as client:
        assert client.get("/healthz").status_code == 200
        assert_problem(client.get("/v1/graph"), 401)
        for authorization in ("Bearer wrong", "Bearer ses", "Bearer sesame1", "Bearer", "Basic sesame"):
            assert_problem(
                client.post("/v1/score", content="{", headers=JSON_HEADERS | {"authorization": authorization}), 401
            )
        assert_problem(client.post("/v1/score", content="{", headers=JSON_HEADERS), 401)
        assert client.get("/v1/graph", headers={"authorization": "Bearer sesame"}).json()["relations"] == 5
