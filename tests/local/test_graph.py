"""The in-process graph."""

import gc
import subprocess
import sys
from datetime import date
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import abduce
from abduce import AbduceError, Client, ServiceError
from tests.support import generate_random_facts, read_stored_facts, write_tsv

BALTIC_STATES = ["Estonia", "Latvia", "Lithuania"]
ORDERS = [(1, "bought", "tea"), (2, "bought", "tea"), (3, "bought", "tea"), (3, "bought", "jam"), (4, "bought", "jam")]


@pytest.fixture(scope="module")
def shop():
    with abduce.ingest(pd.DataFrame(ORDERS, columns=["customer", "did", "item"])) as graph:
        yield graph


def test_replies_and_errors_match_those_of_a_server(demo_client, environment, monkeypatch):
    monkeypatch.setenv("HOME", environment["HOME"])
    monkeypatch.setenv("XDG_CACHE_HOME", environment["XDG_CACHE_HOME"])
    calls = [
        lambda target: target.graph(),
        lambda target: target.relations(),
        lambda target: target.entities("eston"),
        lambda target: target.entities("eston", limit=0).entities,
        lambda target: target.hypotheses(BALTIC_STATES, evidence=True, controls={"forbid_entities": ("Euro",)}),
        lambda target: target.hypotheses(["Estonai"]),
        lambda target: target.hypotheses("Estonia"),
        lambda target: target.hypotheses(pd.Series([True, True, False], BALTIC_STATES, name="is_northern")),
        lambda target: target.score("borders(Latvia)", BALTIC_STATES, reference="borders(Poland)"),
        lambda target: target.score("borders(", BALTIC_STATES),
        lambda target: target.conclusions("borders(Latvia)", limit=np.int64(2), offset=1),
        lambda target: target.answers("borders(Latvia)"),
        lambda target: target.hypotheses_batch(
            [{"observation": np.array(BALTIC_STATES)}, {"observation": ["Narnia"]}, {}]
        ),
        lambda target: target.score_batch(
            [abduce.ScoreRequest(hypothesis="borders(Latvia)", observation=BALTIC_STATES)]
        ),
    ]

    def get_outcome(call, target):
        try:
            return call(target)
        except ServiceError as error:
            return error.problem.status, error.problem.detail.partition(": ")[2], error.problem.unknown

    with abduce.open_graph() as graph, Client(str(demo_client.base_url)) as client:
        assert [get_outcome(call, graph) for call in calls] == [get_outcome(call, client) for call in calls]
    with pytest.raises(AbduceError, match="closed"):
        graph.graph()
    with pytest.raises(AbduceError, match="not a graph directory"):
        abduce.open_graph("nowhere")


@pytest.mark.parametrize(
    "observation",
    [
        [1, 2, "3"],
        range(1, 4),
        np.array([1, 2, 3], dtype=np.uint8),
        list(np.array([1, 2, 3])),
        pd.Series([1, None, 2, 3]).dropna(),
        pd.Series([1, 2, 3], dtype="Int64").unique(),
        pd.Index(["1", "2", "3"]),
        pd.Index([1, 2, 3]),
        pd.DataFrame({"customer": [1, 2, 3]}),
        pd.Series([True, True, True, False], pd.Index([1, 2, 3, 4], name="customer")),
        pd.Series([1, 2, 3], dtype="category"),
        pa.chunked_array([[1], [2, 3]]),
        {"1": 0, "2": 0, "3": 0}.keys(),
    ],
    ids=range(13),
)
def test_observation_accepts_any_iterable_of_names(shop, observation):
    assert shop.hypotheses(observation).hypotheses[0].syntax == "^bought(tea)"


def test_observation_rejects_invalid_names_and_dataframes(shop):
    for invalid_name in (None, float("nan"), pd.NA, True, 1.5):
        with pytest.raises(ServiceError, match=r"observation\.1"):
            shop.hypotheses([1, invalid_name])
    with pytest.raises(ServiceError, match="DataFrame of several columns"):
        shop.hypotheses(pd.DataFrame({"1": [2], "2": [3]}))
    with pytest.raises(ServiceError, match="this graph has no tables"):
        shop.hypotheses(pd.Series([False, True]))


def test_reply_converts_to_dataframe_and_text(shop):
    reply = shop.hypotheses([1, 2])
    frame = reply.to_pandas()
    assert (
        list(frame.text) == [hypothesis.text for hypothesis in reply.hypotheses]
        and frame.jaccard[0] == reply.hypotheses[0].jaccard
    )
    assert set(frame.columns) == set(abduce.ProposedHypothesis.model_fields)
    assert list(shop.hypotheses(["nobody"], on_unknown="drop").to_pandas().columns) == list(frame.columns)
    assert shop.conclusions("^bought(jam)").to_pandas().to_dict("list") == {"id": ["3", "4"], "label": ["3", "4"]}
    assert "Anything that bought tea" in str(reply) == repr(reply)
    assert shop.score("^bought(tea)", reply.observation).recall == 1


def test_names_are_escaped_in_html_and_terminal_output():
    with abduce.ingest([("a", "r", "<b>$x$\x1b")]) as graph:
        for reply in (graph.hypotheses(["a"]), graph.conclusions("r(a)")):
            assert "&lt;b&gt;$x$" in reply._repr_html_() and "<b>" not in reply._repr_html_()
            assert "<b>$x$\\x1b" in str(reply)


def test_every_source_type_ingests_the_same_facts_as_a_file(tmp_path):
    rows = generate_random_facts(0, 30, 3, 80)
    frame, path = pd.DataFrame(rows, columns=["head", "relation", "tail"]), write_tsv(tmp_path / "f.tsv", rows)
    sources = [path, str(path), [path], iter(rows), np.array(rows), frame.to_dict("records"), frame.iloc[::-1, ::-1]]
    sources += [frame.astype("category"), frame.astype(object), pa.table(frame), [frame[:9], frame[9:]]]
    for index, source in enumerate(sources):
        abduce.ingest(source, tmp_path / str(index)).close()
        assert read_stored_facts(tmp_path / str(index)) == read_stored_facts(tmp_path / "0"), index


def test_non_string_values_are_converted_to_canonical_names():
    values = [12345678901.0, 2**70, "007", 1.5, np.int32(7), date(2020, 1, 2), UUID(int=1)]
    frame = pd.DataFrame({"weight": 0, "who": np.arange(7) * 1.0, "what": pd.Series(values, dtype=object), "how": "r"})
    with abduce.ingest(frame, columns=["who", 4, "what"], labels={0: "Zero"}, relation_labels=[("r", "has")]) as graph:
        tails = [graph.conclusions(f"has({head})").entities[0].id for head in ("Zero", *range(1, 7))]
    assert tails == ["12345678901", str(2**70), "007", "1.5", "7", "2020-01-02", str(UUID(int=1))]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (pd.DataFrame([("a", "r", "b"), ("c", "r", None)]), {}, "row 2: the tail is empty"),
        ([("a", "r", "b"), ("c", "r")], {}, "row 2: the tail is empty"),
        ([("a", "r", "b"), "crd"], {}, "'crd' is not"),
        (pd.DataFrame([("a", "r", "b", 1)]), {}, "4 columns"),
        (pd.DataFrame([("a", "r", ["b"])]), {}, "holds list"),
        ([], {}, "no facts"),
        (ORDERS, {"colums": "1,2,3"}, "colums: unknown field"),
    ],
    ids=range(7),
)
def test_invalid_source_error_names_the_cause(source, options, message):
    with pytest.raises(AbduceError, match=message):
        abduce.ingest(source, **options)


def test_temporary_graph_is_deleted_and_existing_output_is_not_overwritten(tmp_path):
    with abduce.ingest(ORDERS) as closed_graph:
        unclosed_directory = abduce.ingest(ORDERS).directory
    gc.collect()
    assert not closed_graph.directory.parent.exists() and not unclosed_directory.parent.exists()
    abduce.ingest(ORDERS, tmp_path / "g").close()
    with pytest.raises(AbduceError, match="force"):
        abduce.ingest(ORDERS[:1], tmp_path / "g")
    assert len(read_stored_facts(tmp_path / "g")) == 5


def test_torch_is_imported_lazily_and_its_global_state_is_preserved(trained_store, tmp_path):
    (tmp_path / "model.py").write_text("raise SystemExit('The wrong model was imported.')")
    code = f"""
import sys, abduce
from abduce.service.cli import app
directory = {str(trained_store.directory)!r}
graph = abduce.open_graph(directory)
assert graph.hypotheses(["e1"], strategy="search").hypotheses and graph.score("r0(e1)", ["e1"])
for command in ("train", "complete", "embed"):
    app([command, directory, "--show-settings", "--set", "device=cpu"], standalone_mode=False)
assert not {{"torch", "fastapi", "matplotlib"}} & sys.modules.keys()
import torch
torch.set_num_threads(3)
state = torch.get_rng_state()
assert graph.hypotheses(["e1"], strategy="model").hypotheses
assert torch.get_num_threads() == 3 and torch.equal(state, torch.get_rng_state())
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=tmp_path, stdout=subprocess.DEVNULL)
