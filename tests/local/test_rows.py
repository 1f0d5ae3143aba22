"""Naming the rows of a table, and getting them back."""

import json
from datetime import date
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest

import abduce
from abduce import HypothesesRequest, ServiceError
from abduce.client.operations import OPERATIONS
from abduce.graphstore.store.manifest import Manifest

# The keys are the index labels in another order, so that confusing the two selects other rows.
CUSTOMERS = pd.DataFrame(
    {
        "id": [5, 3, 1, 0, 2, 4, 7, 6, 9, 8],
        "name": ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ida", "3"],
        "email": [f"user{number}@x.org" for number in range(10)],
        "badge": range(7001, 7011),
        "city": ["Oslo"] * 4 + ["Lima"] * 4 + ["Graz", "Ann"],
        "spend": [900, 800, 700, 600, 10, 20, 30, 40, 50, 60],
    }
)
ORDERS = pd.DataFrame(
    {"id": range(14), "customer_id": [5, 3, 1, 0, 2, 4, 7] * 2, "total": np.arange(14) + 0.5},
).assign(customer_id=lambda frame: frame.customer_id.where(frame.id < 13, 99))
MASK = CUSTOMERS.spend > 500
OSLO_IDS = ["customers:0", "customers:1", "customers:3", "customers:5"]


@pytest.fixture(scope="module")
def customers(tmp_path_factory):
    directory = tmp_path_factory.mktemp("rows") / "graph"
    abduce.ingest({"customers": CUSTOMERS}, directory).close()
    with abduce.open_graph(directory) as graph:
        yield graph


@pytest.fixture(scope="module")
def shop():
    with abduce.ingest({"customers": CUSTOMERS, "orders": ORDERS}) as graph:
        yield graph


@pytest.fixture(scope="module")
def indexed_frames():
    frame = pd.DataFrame({"size": [1.5, 2.5, 3.5, 4.5]})
    frames = {
        "numbered": frame,
        "shuffled": frame.set_axis([30, 10, 0, 20]),
        "repeated": frame.assign(id=list("abcd")).set_axis([0, 1, 0, 2]),
        "named": frame.set_axis(pd.Index([3, 2, 1, 0], name="account")),
        "digits": frame.set_axis(["01", "2", "3", "4"]),
        "days": frame.set_axis(pd.date_range("2024-01-01", periods=4, name="day")),
        "hours": frame.set_axis(pd.date_range("2024-01-01", periods=4, freq="h", name="hour")),
        "zoned": frame.set_axis(pd.date_range("2024-01-01", periods=4, freq="h", tz="Asia/Tokyo", name="instant")),
        "pairs": frame.set_axis(pd.MultiIndex.from_product([["a,b", "c"], [1, 2]], names=["team", "season"])),
        "months": frame.set_axis(pd.period_range("2020-01", periods=4, freq="M", name="month")),
        "bins": frame.set_axis(pd.interval_range(0, 4, name="bin")),
        "waits": frame.set_axis(pd.to_timedelta([1.5, 60, 86_400, 0], unit="s").rename("wait")),
        "uuids": frame.assign(id=[UUID(int=number) for number in range(4)]),
        "decimals": frame.assign(id=[Decimal(f"{number}.50") for number in range(100, 104)]),
    }
    with abduce.ingest(frames) as graph:
        yield graph, frames


def resolve_ids(graph, names, **options):
    return [entity and entity.id for entity in graph.resolve(names, **options).entities]


def get_observed_ids(graph, observation, **options):
    return [entity.id for entity in graph.hypotheses(observation, strategy="one-hop", **options).observation]


OSLO_SELECTIONS = {
    "index": CUSTOMERS.index[MASK],
    "range_index": CUSTOMERS.index[:4],
    "named_index": CUSTOMERS.set_index("id").index[:4],
    "mask": MASK,
    "sorted_mask": MASK.sort_values(),
    "filtered_mask": MASK[CUSTOMERS.spend != 10],
    "nullable_mask": MASK.astype("boolean").where(MASK),
    "object_mask": MASK.astype(object).where(MASK),
    "mask_by_key": CUSTOMERS.set_index("id").spend > 500,
    "mask_by_email": CUSTOMERS.set_index("email").spend > 500,
    "mask_by_repeated_value": CUSTOMERS.set_index("city").spend > 500,
    "array_mask": MASK.to_numpy(),
    "list_mask": list(MASK.to_numpy()),
    "key_series": CUSTOMERS.id[MASK],
    "float_series": CUSTOMERS.id[MASK].astype(float),
    "label_series": CUSTOMERS.name[MASK],
    "value_series": CUSTOMERS.spend[MASK],
    "key_frame": CUSTOMERS.loc[MASK, ["id"]],
    "keys": [5, 3, np.int8(1), "0.0"],
    "emails": CUSTOMERS.email[MASK].tolist(),
    "badges": CUSTOMERS.badge[MASK].tolist(),
    "mixed": ["Ann", "user1@x.org", 1, "customers:0"],
    "with_table": {"Customers": CUSTOMERS.index[MASK]},
    "json": {"table": "customers", "values": [5, 3, 1, 0]},
}


@pytest.mark.parametrize("form", OSLO_SELECTIONS)
def test_every_form_of_list_selects_the_same_rows(customers, form):
    assert get_observed_ids(customers, OSLO_SELECTIONS[form]) == OSLO_IDS
    fields = OPERATIONS["resolve"].build_fields(OSLO_SELECTIONS[form])
    assert json.loads(json.dumps(fields)) == fields


@pytest.mark.parametrize("rows", [CUSTOMERS.index[4:7], CUSTOMERS.spend.between(10, 30), CUSTOMERS.email[4:7].tolist()])
def test_every_list_field_accepts_rows(customers, rows):
    for field in ("negatives", "population"):
        reply = customers.score("^city(Lima)", MASK, **{field: rows})
        assert (reply.population.size, reply.in_population.size) == (7, 3)
    included = customers.score("^city(Lima)", MASK, counterexamples=rows).wrongly_included
    assert {entity.label for entity in included} == {"Ed", "Flo", "Gus"}
    assert [entity.label for entity in customers.conclusions("^city(Lima)", exclude=rows).entities] == ["Hal"]


def test_batch_items_accept_rows_and_fail_separately(customers):
    items = [{"observation": MASK}, HypothesesRequest(observation=CUSTOMERS.index[MASK]), {"observation": [True]}]
    *replies, failure = customers.hypotheses_batch(items).results
    assert [[entity.id for entity in reply.observation] for reply in replies] == [OSLO_IDS] * 2
    assert "the mask has 1 items, and customers was ingested with 10 rows" in failure.error.detail


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (MASK.set_axis(range(1, 11)), r"not in the table.*df.loc\[mask, 'id'\]"),
        (MASK[2:].reset_index(drop=True), "may have been reset"),
        (MASK & False, "selects no rows"),
        (CUSTOMERS[MASK], "pass its key column"),
        (pd.Index([1, 10]), "Unknown entity '10'.*no such label"),
        (pd.Index([1, 2], name="other"), "keys or index labels"),
        (CUSTOMERS.reset_index()["index"], "keys or index labels"),
        (CUSTOMERS.set_index("city").spend[::-1] > 850, r"repeated labels.*mask.to_numpy\(\)"),
        (CUSTOMERS.set_index("city").index[:2], "Ambiguous entity 'Oslo'.*or a boolean mask"),
        ({"values": [1], "index": [1, 2]}, "a label for each value"),
        (MASK.astype(int).rename("has_left"), "a 0 or a 1 for each row"),
        ({"staff": MASK}, "no table of rows called 'staff'"),
        ({"index": [1], "mask": [True, False]}, "`mask` has 2 items"),
        ({"index": [2**70]}, r"observation\.index\.0"),
        (["3"], "Ambiguous entity '3'"),
        ([1, 2, 900], r"Unknown entity '900'\. A number is read as a row's key"),
        ([900], "Ambiguous entity '900'"),
        (pd.Series([1, 900], name="id"), "Unknown entity '900'.*column 'id'"),
        (["id", "Ann"], "heading"),
    ],
)
def test_rows_that_cannot_be_identified_are_rejected(customers, rows, message):
    with pytest.raises(ServiceError, match=message):
        customers.hypotheses(rows)


def test_client_sends_rows_and_gets_them_back(customers, start_server):
    with start_server(customers.directory) as server, abduce.Client(str(server.base_url)) as client:
        for rows in (MASK, MASK.to_numpy(), CUSTOMERS.index[MASK], CUSTOMERS.email[MASK]):
            assert get_observed_ids(client, rows) == OSLO_IDS
        assert client.conclusions("^city(Oslo)").to_pandas().equals(customers.conclusions("^city(Oslo)").to_pandas())


def test_unknown_labels_can_be_dropped(customers):
    assert customers.hypotheses(pd.Index([0, 44]), on_unknown="drop").unknown == ["44"]
    assert resolve_ids(customers, pd.Index([1, 44, 0, 1])) == ["customers:3", None, "customers:5", "customers:3"]


def test_list_decides_between_key_label_and_value(customers):
    assert resolve_ids(customers, [3, 4]) == ["customers:3", "customers:4"]
    assert resolve_ids(customers, ["3", "Bo"]) == ["customers:8", "customers:3"]
    assert resolve_ids(customers, pd.Series([3], name="name")) == ["customers:8"]
    assert resolve_ids(customers, pd.Series([3], name="id")) == ["customers:3"]
    assert resolve_ids(customers, ["Oslo", "Graz", "Ann"]) == ['"Oslo"', '"Graz"', '"Ann"']
    assert resolve_ids(customers, CUSTOMERS.city[[0, 8]]) == ['"Oslo"', '"Graz"']
    assert resolve_ids(customers, ['"user0@x.org"', "user1@x.org"]) == ['"user0@x.org"', '"user1@x.org"']
    assert resolve_ids(customers, ["Graz"], observation=["Oslo"]) == ['"Graz"']


def test_shared_value_among_identifying_values_is_ambiguous():
    frame = CUSTOMERS.assign(email=CUSTOMERS.email.replace("user9@x.org", "user0@x.org"))
    with abduce.ingest({"customers": frame}) as graph:
        assert resolve_ids(graph, frame.email[:3].tolist()) == [None, "customers:3", "customers:1"]


def test_table_is_chosen_by_column_length_or_observation(shop):
    grouped_mask = ORDERS.groupby("customer_id").total.min() < 4
    for rows in (MASK, MASK.to_numpy(), MASK.drop(5), ORDERS.customer_id[:4], grouped_mask):
        assert get_observed_ids(shop, rows) == OSLO_IDS
    assert get_observed_ids(shop, ORDERS.total < 1) == ["orders:0"]
    assert get_observed_ids(shop, ORDERS.index[-2:]) == ["orders:12", "orders:13"]
    for rows in ([2, 4], CUSTOMERS.index[4:6], CUSTOMERS.id[4:6]):
        assert resolve_ids(shop, rows, observation=["Ann"]) == ["customers:2", "customers:4"]
        assert shop.score("^city(Lima)", ["Ann"], negatives=rows).in_population.size == 2
        assert shop.conclusions("^city(Lima)", exclude=rows).size == 2
    assert resolve_ids(shop, [2, 12], observation=["Ann"]) == ["customers:2", None]
    for rows in (CUSTOMERS.index[MASK], CUSTOMERS.id[MASK], MASK.drop(5).rename(None), [5, 3, 1, 0]):
        with pytest.raises(ServiceError, match=r"To choose a table, pass \{'customers': rows\}"):
            shop.hypotheses(rows)
        assert get_observed_ids(shop, {"customers": rows}) == OSLO_IDS


def test_missing_row_is_not_a_row(shop):
    assert resolve_ids(shop, ["Ann", 99]) == ["customers:5", None]
    assert shop.hypotheses(["Ann", "Bo"]).population.size == len(CUSTOMERS)


def test_conclusion_has_the_index_and_the_key_of_the_source(shop):
    frame = shop.conclusions("^city(Oslo)").to_pandas()
    assert list(frame.id) == OSLO_IDS and list(frame.label) == list(CUSTOMERS.name.loc[frame.index])
    assert resolve_ids(shop, {"customers": frame.set_index("key").index}) == OSLO_IDS
    assert frame.key.equals(CUSTOMERS.id.loc[frame.index].rename("key"))
    empty_frame = shop.conclusions("^city(Oslo) and ^city(Lima)").to_pandas()
    assert CUSTOMERS.merge(empty_frame, left_on="id", right_on="key").empty
    assert shop.conclusions("city(Ann)").rows is None
    with pytest.raises(KeyError):
        CUSTOMERS.loc[shop.conclusions("^city(Oslo) or total < 1").to_pandas().index]


ROUND_TRIP_TABLES = ["numbered", "shuffled", "named", "digits", "days", "hours", "zoned", "pairs", "uuids", "decimals"]


@pytest.mark.parametrize("table", ROUND_TRIP_TABLES)
def test_rows_round_trip_for_every_kind_of_index(indexed_frames, table):
    graph, frames = indexed_frames
    source, hypothesis = frames[table], f"{table}.size < 3"
    mask, frame = source["size"] < 3, graph.conclusions(hypothesis).to_pandas()
    assert sorted(source.loc[frame.index, "size"]) == [1.5, 2.5]
    selections = [mask, mask[::-1], mask.to_numpy(), source.index[mask], frame.index]
    if "id" in source:
        assert len(source.merge(frame, left_on="id", right_on="key")) == 2
        selections += [source.id[mask], list(source.id[mask])]
    for rows in selections:
        assert graph.score(hypothesis, {table: rows}).jaccard == 1


def test_dates_uuids_and_tuples_are_names(indexed_frames):
    graph, frames = indexed_frames
    days = [date(2024, 1, 2), pd.Timestamp("2024-01-02"), np.datetime64("2024-01-02", "ns")]
    assert len(set(ids := resolve_ids(graph, days))) == 1 and ids[0].startswith("days:")
    for table in ("months", "bins", "waits"):
        assert graph.score(f"{table}.size < 3", frames[table]["size"] < 3).jaccard == 1
    assert resolve_ids(graph, [UUID(int=1)]) == [f"uuids:{UUID(int=1)}"]
    assert resolve_ids(graph, [("c", 2)]) == resolve_ids(graph, frames["pairs"].index[3:].swaplevel()) == ["pairs:c,2"]


def test_repeated_label_has_to_select_all_of_its_rows(indexed_frames):
    graph, frames = indexed_frames
    source = frames["repeated"]
    assert resolve_ids(graph, {"repeated": source["size"] < 2}) == ["repeated:a"]
    assert resolve_ids(graph, {"repeated": source.index[:3]}) == ["repeated:a", "repeated:b", "repeated:c"]
    with pytest.raises(ServiceError, match="several rows of repeated have the index label 0"):
        graph.resolve({"repeated": source.index[:1]})
    assert list(graph.conclusions("repeated.size < 3").to_pandas().index) == ["repeated:a", 1]


def test_keys_still_work_after_an_update_removes_a_row():
    with abduce.ingest({"customers": CUSTOMERS}) as graph:
        graph.update(remove={"customers": CUSTOMERS[-1:]})
        with pytest.raises(ServiceError, match=r"df.loc\[mask, 'id'\]"):
            graph.hypotheses(MASK)
        assert get_observed_ids(graph, CUSTOMERS.loc[MASK, "id"]) == OSLO_IDS
        frame = graph.conclusions("^city(Oslo)").to_pandas()
        assert list(frame.index) == OSLO_IDS and list(frame.key) == [0, 1, 3, 5]


def test_mask_with_repeated_dates_or_foreign_keys_selects_its_own_rows(shop):
    assert resolve_ids(shop, ORDERS.set_index("customer_id").total < 2) == ["orders:0", "orders:1"]
    frame = CUSTOMERS.set_axis(pd.date_range("2024-01-01", periods=5).repeat(2))
    with abduce.ingest({"customers": frame}) as graph:
        assert get_observed_ids(graph, frame.spend > 500) == OSLO_IDS


def test_index_of_a_series_disambiguates_its_names():
    frame = CUSTOMERS.assign(name=CUSTOMERS.name.replace("Ed", "Ann"))
    with abduce.ingest({"customers": frame}) as graph:
        assert resolve_ids(graph, frame.name[[4, 1]]) == ["customers:2", "customers:3"]
        for names in (frame.name[[4, 1]].reset_index(drop=True), frame.name[[4, 1]].set_axis([0, 2])):
            assert resolve_ids(graph, names) == [None, "customers:3"]


@pytest.mark.parametrize("columns", [["name", "spend"], ["id", "name", "spend"]])
@pytest.mark.parametrize("labels", [range(1, 11), [3, 2, 4, 0, 1, 5, 6, 7, 9, 8]])
def test_index_that_a_file_has_is_not_confused_with_the_default_index(tmp_path, columns, labels):
    frame = CUSTOMERS[columns].set_axis(labels)
    frame.to_csv(path := tmp_path / "customers.csv")
    with abduce.ingest(path, table=True) as graph:
        for source in (frame, pd.read_csv(path)):
            assert graph.score("spend > 500", source.spend > 500).jaccard == 1
        with pytest.raises(ServiceError, match="two sets of rows"):
            graph.resolve(frame.index[frame.spend > 500])
        with pytest.raises(KeyError):
            frame.loc[graph.conclusions("spend > 500").to_pandas().index]


@pytest.mark.parametrize("has_mapping", [True, False])
def test_unnamed_index_holds_keys_if_it_cannot_hold_labels(tmp_path, has_mapping):
    frames = {"customers": CUSTOMERS.assign(id=range(101, 111)), "orders": ORDERS[["id", "total"]]}
    abduce.ingest(frames, tmp_path / "graph").close()
    if not has_mapping:
        manifest = Manifest.read(tmp_path / "graph")
        manifest.schema_mapping.tables.clear()
        manifest.write(tmp_path / "graph")
    with abduce.open_graph(tmp_path / "graph") as graph:
        assert resolve_ids(graph, (MASK & MASK.shift(-3)).set_axis(range(101, 111))) == ["customers:101"]
        with pytest.raises(ServiceError, match="no table has the rows" if has_mapping else "ingest the table again"):
            graph.resolve(pd.Index([101, 102]))
        if not has_mapping:
            assert resolve_ids(graph, pd.Series([1, 101], name="order_id")) == ["orders:1", None]


def test_labels_of_a_table_without_a_key_survive_updates():
    frame = CUSTOMERS[["city", "spend"]]
    with abduce.ingest({"visits": frame[2:], "orders": ORDERS[:5]}) as graph:
        for change, source in (({"add": frame[1:2]}, frame[1:]), ({"remove": frame[9:]}, frame[1:9])):
            graph.update(**{action: {"visits": rows} for action, rows in change.items()})
            mask = source.spend > 500
            for rows in (mask, mask.rename(None), {"visits": source.index[mask]}):
                assert resolve_ids(graph, rows) == ["visits:1", "visits:2", "visits:3"]
            assert list(graph.conclusions("spend > 500").to_pandas().index) == [1, 2, 3]


def test_row_numbers_do_not_win_over_a_unique_column():
    frame = CUSTOMERS[["city", "spend"]].assign(seat=CUSTOMERS.id)
    with abduce.ingest({"guests": frame}) as graph:
        with pytest.raises(ServiceError, match="row numbers or values of its column 'seat'"):
            graph.resolve([5, 3])
        assert resolve_ids(graph, frame.seat[:2]) == resolve_ids(graph, [0, "guests:1"]) == ["guests:0", "guests:1"]
        assert resolve_ids(graph, [6, 7]) == ["guests:6", "guests:7"]  # the same rows either way
