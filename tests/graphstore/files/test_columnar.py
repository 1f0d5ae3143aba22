"""DataFrames, Arrow tables and Parquet files as typed tables."""

from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from abduce.errors import UserError
from abduce.graphstore.files.column_roles import FACTS
from abduce.graphstore.files.columnar import get_column_names, is_parquet_dataset, read_columnar
from abduce.graphstore.files.inputs import InMemorySource
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.arrow_types import to_plain_column

RANDOM_UUID = UUID("f47ac10b-58cc-4372-a567-0e02b2c3d479")
TOKYO = timezone(timedelta(hours=9))


def read_table(source, report=None):
    source = source if isinstance(source, Path) else InMemorySource(source, "the table")
    (table,) = read_columnar(source, FACTS, ReadOptions(table=True), report or IngestReport())
    return table


@pytest.fixture(params=["dataframe", "arrow", "parquet"])
def read_frame(request, tmp_path):
    """A function that reads a DataFrame directly, or after its conversion to Arrow or Parquet."""

    def read(frame):
        if request.param == "parquet":
            frame.to_parquet(tmp_path / "t.parquet")
            return read_table(tmp_path / "t.parquet")
        return read_table(pa.table(frame) if request.param == "arrow" else frame)

    return read


def test_each_dtype_becomes_a_plain_arrow_type(read_frame):
    cases = {
        "gaps": (pd.array([2**60 + 1, None], "Int64"), "int64", 2**60 + 1),
        "backed": (pd.array([1.5, None], "float64[pyarrow]"), "double", 1.5),
        "flag": (pd.array([True, None], "boolean"), "bool", True),
        "text": (["3.10 ", None], "string", "3.10 "),
        "uuid": ([RANDOM_UUID, None], "string", str(RANDOM_UUID)),
        "fee": ([Decimal("12345678901234567.01"), None], "decimal128(19, 2)", Decimal("12345678901234567.01")),
        "month": (pd.PeriodIndex(["2024-03", None], freq="M"), "date32[day]", date(2024, 3, 1)),
        "range": (pd.arrays.IntervalArray.from_tuples([(0.5, 1.5), None]), "string", "(0.5, 1.5]"),
        "grade": (pd.Categorical([7, None]), "string", "7"),
        "wait": (pd.to_timedelta(["37 days", None]).as_unit("us"), "duration[us]", timedelta(37)),
        "start": (
            pd.DatetimeIndex(["2024-01-01 09:00", None], tz="Asia/Tokyo").as_unit("us"),
            "timestamp[us, tz=Asia/Tokyo]",
            datetime(2024, 1, 1, tzinfo=UTC),
        ),
        "tags": ([["a", "b"], None], "list<item: string>", ["a", "b"]),
    }
    table = read_frame(pd.DataFrame({name: values for name, (values, _, _) in cases.items()}))
    assert (table.untyped_columns, table.uuid_columns) == (set(), {"uuid"})
    assert {name: (str(table.data[name].type), *table.data[name].to_pylist()) for name in cases} == {
        name: (type_, value, None) for name, (_, type_, value) in cases.items()
    }


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-JAN", "2M", "W", "W-WED", "D", "h", "min", "s"])
def test_period_becomes_its_start_without_the_registered_extension_type(frequency):
    periods = pd.PeriodIndex(["1931-05-17 10:20:30", "1970-01-01", "2024-12-31 23:59:59"], freq=frequency)
    array = pa.array(periods)
    metadata = {
        b"ARROW:extension:name": b"pandas.period",
        b"ARROW:extension:metadata": array.type.__arrow_ext_serialize__(),
    }
    assert list(map(pd.Timestamp, to_plain_column(array.storage, metadata).to_pylist())) == list(periods.start_time)


@pytest.mark.parametrize(
    ("values", "expected", "is_untyped"),
    [
        (["a ", np.nan, pd.NA], ["a ", None, None], False),
        ([1, 2.5, pd.NaT], [1, 2.5, None], False),
        ([2**70, -1], [2**70, -1], False),
        ([2**53 + 1, 0.5], [2**53 + 1, Decimal("0.5")], False),
        ([np.int32(1), 2**60 + 1], [1, 2**60 + 1], False),
        ([Decimal("Infinity"), Decimal("NaN"), Decimal("2.5"), 1], [None, None, Decimal("2.5"), 1], False),
        ([date(2020, 1, 1), datetime(2020, 1, 1, 5)], [datetime(2020, 1, 1), datetime(2020, 1, 1, 5)], False),
        (
            [datetime(2020, 1, 1, 9, tzinfo=TOKYO), datetime(2020, 1, 1, tzinfo=UTC)],
            [datetime(2020, 1, 1, tzinfo=UTC)] * 2,
            False,
        ),
        ([np.datetime64("2020-01-01"), np.datetime64("NaT"), None], [datetime(2020, 1, 1), None, None], False),
        ([pd.Period("2024Q2"), None], [datetime(2024, 4, 1), None], False),
        ([("a", 1), "b", np.nan, np.array([])], [["a", "1"], ["b"], None, []], False),
        ([" x ", 7.0, date(2020, 1, 2), True, ""], ["x", "7", "2020-01-02", "true", None], True),
        ([date(2020, 1, 1), 5], ["2020-01-01", "5"], True),
    ],
    ids=range(13),
)
def test_object_column_is_untyped_only_if_its_types_are_mixed(values, expected, is_untyped):
    table = read_table(pd.DataFrame({"x": pd.Series(values, dtype=object)}))
    assert (table.data["x"].to_pylist(), bool(table.untyped_columns)) == (expected, is_untyped)


def test_binned_and_sparse_columns_are_read_and_unsupported_ones_are_reported():
    frame = pd.DataFrame(
        {"bin": pd.cut([600, 5], [500, 1000]), "sparse": pd.arrays.SparseArray([0, 3]), "opaque": [object(), None]}
    )
    assert read_table(frame, report := IngestReport()).data.to_pydict() == {
        "bin": ["(500, 1000]", None],
        "sparse": [0, 3],
    }
    assert "Skipped the column row.opaque" in report.notes[0]


def test_arrow_stream_is_decoded_and_not_consumed_by_get_column_names():
    data = pa.table(
        {
            "view": pa.array(["a", None], pa.string_view()),
            "encoded": pa.array([5, 5]).dictionary_encode(),
            "runs": pa.compute.run_end_encode(pa.array([1.5, np.nan])),
            "uuids": pa.ListArray.from_arrays([0, 1, 1], pa.array([UUID(int=1).bytes], pa.uuid())),
            "pair": pa.array([None, [1, 2]], pa.list_(pa.int8(), 2)),
        }
    )
    stream = data.to_reader(max_chunksize=1)
    assert get_column_names(InMemorySource(stream, "")) == data.column_names
    assert read_table(stream).data.to_pylist() == [
        {"view": "a", "encoded": 5, "runs": 1.5, "uuids": [str(UUID(int=1))], "pair": None},
        {"view": None, "encoded": 5, "runs": None, "uuids": [], "pair": [1, 2]},
    ]


def test_column_names_are_distinct_strings(read_frame):
    columns = pd.MultiIndex.from_tuples([("id", ""), ("spend", "online"), ("spend", "shop")])
    assert read_frame(pd.DataFrame([[1, 2, 3]], columns=columns)).data.column_names == [
        "id",
        "spend online",
        "spend shop",
    ]
    assert read_table(pd.DataFrame([[1, 2, 3]], columns=["a", 7, "a"])).data.to_pylist() == [{"a": 1, "7": 2, "a 3": 3}]
    assert read_table([{"a": 1}, {"b": "x"}]).data.to_pydict() == {"a": [1, None], "b": [None, "x"]}


@pytest.mark.parametrize(
    ("index", "expected_names", "expected_key"),
    [
        (pd.Index([7, 5], name="code"), ["code", "x", "id"], ["code"]),
        (pd.RangeIndex(2, name="code"), ["code", "x", "id"], ["code"]),
        (pd.Index(["a", None], name="code"), ["code", "x", "id"], []),
        (pd.Index(["a", "b"]), ["index", "x", "id"], ["index"]),
        (pd.Index(["p", "q"]), ["id", "x"], ["id"]),
        (pd.Index(["p", "q"], name="id"), ["id", "x"], ["id"]),
        (pd.Index([7, 5], name="x"), ["x index", "x", "id"], ["x index"]),
        (
            pd.MultiIndex.from_arrays([[1, 1], ["a", "b"]], names=["n", None]),
            ["n", "level_1", "x", "id"],
            ["n", "level_1"],
        ),
    ],
    ids=range(8),
)
def test_index_with_a_name_or_without_integers_is_the_key(read_frame, index, expected_names, expected_key):
    frame = pd.DataFrame({"x": [1.5, 2.5], "id": ["p", "q"]}, index=index)
    table = read_frame(frame)
    assert (table.data.column_names, list(table.primary_key)) == (expected_names, expected_key)
    assert (table.index_labels.tolist(), table.row_numbers) == ([0, 1], None)
    assert get_column_names(InMemorySource(frame, "")) == expected_names


@pytest.mark.parametrize(("index", "expected_numbers"), [(range(4, 0, -2), [4, 2]), ([9, 3], [9, 3]), ([9, 9], [0, 1])])
def test_unnamed_integer_index_gives_row_labels(index, expected_numbers, tmp_path):
    frame = pd.DataFrame({"x": [1.5, 2.5]}, index=index)
    frame.to_parquet(tmp_path / "t.parquet")
    in_memory, stored = read_table(frame), read_table(tmp_path / "t.parquet")
    assert in_memory.data.column_names == stored.data.column_names == ["x"]
    assert in_memory.index_labels.tolist() == stored.index_labels.tolist() == list(index)
    assert (in_memory.row_numbers.tolist(), stored.row_numbers) == (expected_numbers, None)


def test_named_integer_index_with_repeats_is_a_column_and_keeps_its_labels(read_frame):
    table = read_frame(pd.DataFrame({"x": [1.5, 2.5, 3.5]}, index=pd.Index([1, 1, 0], name="shop")))
    assert (table.data.column_names, list(table.primary_key), table.row_numbers) == (["shop", "x"], [], None)
    assert table.index_labels.tolist() == [1, 1, 0]


def test_facts_use_a_stored_index_only_if_it_is_a_named_field(tmp_path):
    frame = pd.DataFrame({"head": [RANDOM_UUID], "relation": ["r"], "tail": [7.0]})
    for variant in (frame.set_index("head"), frame.rename_axis("n").set_axis(list("abc"), axis=1)):
        variant.to_parquet(tmp_path / "f.parquet")
        facts = read_columnar(tmp_path / "f.parquet", FACTS, ReadOptions(table=False), IngestReport())
        assert list(facts) == [[str(RANDOM_UUID), "r", "7"]]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        ("part-0.parquet part-1.parquet README.md", True),
        ("part.0.parquet", True),
        ("part-00000-1f2e-c000.snappy.parquet .part-00000.crc", True),
        ("a.parquet b.parquet _SUCCESS", True),
        ("000000_0 000001_0", True),
        ("orders_1.parquet orders_2.parquet", True),
        ("year=2023/a.parquet year=2024/month=1/a.parquet", True),
        ("train-00000-of-00002.parquet train-00001-of-00002.parquet", True),
        ("train-00000-of-00001.parquet test-00000-of-00001.parquet", False),
        ("buyers.parquet sellers.parquet", False),
        ("01_buyers.parquet 02_sellers.parquet", False),
        ("sales_2023.parquet sales_2024.parquet", False),
        ("part.parquet partsupp.parquet", False),
        ("part-0.parquet shops.csv", False),
        ("lines/part-0.parquet", False),
    ],
)
def test_dataset_is_recognized_by_its_layout(paths, expected, tmp_path):
    for path in (tmp_path / "orders" / name for name in paths.split()):
        path.parent.mkdir(parents=True, exist_ok=True)
        parquet.write_table(pa.table({"id": [1]}), path)
    assert is_parquet_dataset(tmp_path / "orders") == expected


def test_dataset_is_one_table_with_its_partition_columns(tmp_path):
    frame = pd.DataFrame({"id": [1, 2, 7], "total": [5.5, None, 2.5], "city": ["São Paulo/SP", None, "Oslo"]})
    frame.set_index("id").to_parquet(tmp_path / "orders", partition_cols=["city"])
    table = read_table(tmp_path / "orders")
    assert (table.name, list(table.primary_key), table.untyped_columns) == ("orders", ["id"], {"city"})
    assert table.data.sort_by("id").equals(pa.table(frame).cast(table.data.schema))


def test_parts_may_add_columns_but_not_change_types(tmp_path):
    pd.DataFrame({"n": [1, 2]}).rename_axis("id").to_parquet(tmp_path / "part-0.parquet")
    pd.DataFrame({"n": [2.5], "note": ["x"]}, pd.RangeIndex(2, 3, name="id")).to_parquet(tmp_path / "part-1.parquet")
    assert is_parquet_dataset(tmp_path)
    assert read_table(tmp_path).data.to_pydict() == {"id": [0, 1, 2], "n": [1, 2, 2.5], "note": [None, None, "x"]}
    pd.DataFrame({"n": ["a"], "other": [1]}).to_parquet(tmp_path / "part-2.parquet")
    assert not is_parquet_dataset(tmp_path)
    with pytest.raises(UserError, match="incompatible columns"):
        read_table(tmp_path)
