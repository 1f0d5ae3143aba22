"""The types, formats and literals of a table's columns."""

import ast
import math
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from abduce.errors import UserError
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.values import arrays
from abduce.graphstore.files.values.columns import encode_column, text_literal, to_text, value_literal
from abduce.graphstore.files.values.literals import parse_literals
from abduce.graphstore.language import dates
from abduce.graphstore.language.ranges import build_range
from abduce.graphstore.store.column_format import ColumnFormat


@pytest.fixture(autouse=True, params=["python", "arrow"])
def select_regex_engine(request, monkeypatch):
    """Run each test with both the loops that short columns take and the Arrow kernels that long ones take."""
    if request.param == "arrow":
        monkeypatch.setattr(arrays, "_MIN_ARROW_LENGTH", 0)


def encode(cells, name="x", *, stored=None, prefers_decimal_comma=False, **options):
    """Encode `cells`: a list is untyped text, and an Arrow array is typed. `rows` joins each row's labels by +."""
    is_untyped, report, read_options = isinstance(cells, list), IngestReport(), ReadOptions(**options)
    column = encode_column(
        f"t.{name}",
        pa.chunked_array([pa.array(cells, pa.string()) if is_untyped else cells]),
        is_untyped=is_untyped,
        requested_type=read_options.types.get(f"t.{name}"),
        stored_format=stored and ColumnFormat.model_validate_json(stored.model_dump_json()),
        options=read_options,
        report=report,
        prefers_decimal_comma=prefers_decimal_comma,
    )
    assert set(column.literal_indices) == set(range(len(column.ids)))
    labels = column.labels.take(column.literal_indices)
    return SimpleNamespace(
        format=column.format,
        type=column.format and column.format.type,
        rows=["+".join(labels.filter(column.row_indices == row).to_pylist()) or None for row in range(len(cells))],
        ids=column.ids.take(column.literal_indices).to_pylist(),
        notes=" ".join(report.notes),
    )


def parse_advice(message):
    """Return the last option that `message` suggests, as keyword arguments."""
    keyword, value = re.findall(r"(\w+)=(\{.*?\}|'.*?'|True|False)", message)[-1]
    return {keyword: ast.literal_eval(value)}


@pytest.mark.parametrize(
    ("cells", "expected_rows"),
    [
        (["30", "-4.50", "1e3", "NA", "", None, "-0.0"], ["30", "-4.5", "1000", None, None, None, "0"]),
        (["($745.25)", "$(5)", "-$1,000", "$-2", "$400.25"], ["-745.25", "-5", "-1000", "-2", "400.25"]),
        (["1.234,5 €", "2 000 €", "7,25-"], ["1234.5", "2000", "-7.25"]),
        (["USD 1,234", "5 USD"], ["1234", "5"]),
        (["1,23,456", "1'000"], ["123456", "1000"]),
        (["\uff17\uff14\uff15", "\u0664\u0662", "\u22123"], ["745", "42", "-3"]),
        (["1.234.567", "1.490"], ["1234567", "1490"]),
        (["1.125", "2", "3.375"], ["1.125", "2", "3.375"]),
        (["1.490", "2.300"], ["1.49", "2.3"]),
        (["1.10", "1.20", "2.50"], ["1.1", "1.2", "2.5"]),
        (["51234", "62345", "73456"], ["51234", "62345", "73456"]),
        (["1", "2", "3", "10²"], ["1", "2", "3", "10²"]),
    ],
)
def test_untyped_numbers_are_parsed(cells, expected_rows):
    column = encode(cells)
    assert (column.type, column.rows) == ("number", expected_rows)


@pytest.mark.parametrize(
    ("cells", "expected_rows"),
    [
        (["3/20/2024 3:05 PM", "1/2/2024 12:00:01 am"], ["2024-03-20T15:05", "2024-01-02T00:00:01"]),
        (["20-Mar-24", "01JAN1999", "5 Sept 70"], ["2024-03-20", "1999-01-01", "1970-09-05"]),
        (["March 2nd, 2024 at 12:30 p.m.", "May 2020"], ["2024-03-02T12:30", "2020-05-01"]),
        (["Wed, 20 Mar 2024 23:30:00 -0100", "2024年3月2日"], ["2024-03-21T00:30", "2024-03-02"]),
        (["2024-01-01T09:00:00+09:00", "2024-01-01 09:00:00.5-05"], ["2024-01-01", "2024-01-01T14:00"]),
        (["2024-03-01+09:00", "2024-03", "-0044-03-15"], ["2024-03-01", "2024-03-01", "-0044-03-15"]),
        (["25/03/24", "03/04/24", "NA"], ["2024-03-25", "2024-04-03", None]),
        (["03.04.2024"], ["2024-04-03"]),
    ],
)
def test_dates_are_parsed_in_untyped_and_string_columns(cells, expected_rows):
    for column in (encode(cells), encode(pa.array(cells))):
        assert (column.type, column.rows) == ("date", expected_rows)


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2.10", "1.3.11"],
        ["2-Sep", "1-Mar"],
        ["<=50K", ">50K"],
        ["<50", ">=50"],
        ["9th", "11th"],
        ["12A", "14C", "3F"],
        ["09:30", "10:45"],
        ["NO", "SE", "no"],
        ["Smith, John", "Smith, Ann", "Jones, Ann"],
        ["[0, 5)", "[5, 10)"],
        ["A (x; y)", "B (x; y; z)", "A (x; y; z)"],
        ["{a}", "{b}"],
    ],
)
def test_other_text_is_unchanged_and_gets_no_note(cells):
    column = encode(cells)
    assert (column.type, column.rows, column.notes) == ("text", cells, "")


@pytest.mark.parametrize(
    ("cells", "name", "expected_rows"),
    [
        (["1.490", "310"], "x", ["1490", "310"]),
        (["1.716 €", "2.345 €"], "x", ["1716", "2345"]),
        (["1,234", "2,500"], "x", ["1.234", "2.5"]),
        (["03/04/2024"], "x", ["2024-03-04"]),
        (["192.168.100.101"], "x", ["192168100101"]),
        (["007", "12"], "x", ["7", "12"]),
        (["3.9", "3.10"], "x", ["3.9", "3.1"]),
        (["90210", "10001"], "zip", ["90210", "10001"]),
        (["$5", "€5", "$6"], "x", ["5", "€5", "6"]),
        (["5 kg", "7.5 kg"], "x", ["5", "7.5"]),
        (["5k", "7k", "9k", "800"], "x", ["5", "7", "9", "800"]),
        (["1", "2", "3", "few", "many"], "x", ["1", "2", "3", "few", "many"]),
        (["-9007199254740992", "-9007199254740993"], "x", ["-9007199254740992", "-9007199254740993"]),
        (pa.array(["12", "3.5"]), "x", ["12", "3.5"]),
    ],
)
def test_doubtful_column_stays_text_until_the_advice_is_followed(cells, name, expected_rows):
    column = encode(cells, name)
    assert (column.type, column.rows) == ("text", pa.array(cells).to_pylist())
    column = encode(cells, name, **parse_advice(column.notes))
    assert column.type != "text" and column.rows == expected_rows


def test_dot_is_ambiguous_in_a_source_that_prefers_the_decimal_comma():
    assert encode(["1.490", "2.300"], prefers_decimal_comma=True).type == "text"
    assert encode(["1.490", "2.3"], prefers_decimal_comma=True).rows == ["1.49", "2.3"]


def test_column_that_contradicts_an_option_is_reported():
    assert parse_advice(encode(["1.5", "2.5"], decimal=",").notes) == {"decimal": "."}
    assert parse_advice(encode(["03/25/2024", "03/04/2024"], day_first=True).notes) == {"day_first": False}
    assert "not a date in a known form" in encode(["2024-03-01 09:00 EST", "2024-03-02 09:00 EST"]).notes


@pytest.mark.parametrize("name", ["distance_to", "red_blood_cell", "yearID", "zip_population", "visits_per_account"])
def test_name_of_a_quantity_is_not_taken_for_a_code(name):
    assert encode(["1999", "2005"], name).type == "number"


def test_name_decides_only_for_untyped_whole_numbers():
    assert encode(["90210.0", "NA", "10001.0"], "zip").rows == ["90210", None, "10001"]
    assert [encode(cells, "zip").type for cells in (["-1", "5"], ["0.5", "5"], pa.array([1, 5]))] == ["number"] * 3


def test_string_column_of_numerals_is_numeric_only_if_gaps_explain_its_type():
    assert encode(pa.array(["29.85", " ", "1889.5", "?"])).rows == ["29.85", None, "1889.5", None]
    assert encode(pa.array(["$1,234", "$5"])).rows == ["1234", "5"]
    for cells in (["3.1", "3.10", ""], ["007", "12", ""], ["1.5", "1.50", ""], ["NULL", "NA"]):
        assert encode(pa.array(cells)).rows == [cell or None for cell in cells]


def test_numbers_that_differ_by_a_trailing_zero_are_reported():
    column = encode(cells := ["2.5", "2.50", "3.75"])
    assert column.rows == ["2.5", "2.5", "3.75"] and encode(cells, **parse_advice(column.notes)).rows == cells


def test_bounds_are_on_the_right_side_of_every_cut_outside_them():
    column = encode(cells := ["90", "200", ">200", "<40", "40", "<0"])
    assert column.rows == cells and "only a bound" in column.notes
    values = parse_literals(pa.array(column.ids))[0]
    assert (values > 200).tolist() == [False, False, True, False, False, False]
    assert (values < 40).tolist() == [False, False, False, True, False, True] and values[-1] < 0


@pytest.mark.parametrize("cells", [["100", "-9999.0", "500", "900"], pa.array([100, -9999, 500, 900])])
def test_sentinel_is_reported_and_can_be_made_missing(cells):
    assert encode(cells, **parse_advice(encode(cells).notes)).rows == ["100", None, "500", "900"]


def test_option_missing_applies_to_every_type():
    assert encode(["1,5", "-99,0", "n.d."], missing=[-99, "n.d."]).rows == ["1.5", None, None]
    assert encode(pa.array([date(9999, 12, 31), date(2024, 1, 1)]), missing="9999-12-31").rows == [None, "2024-01-01"]
    assert encode(["N1", "NA"], **parse_advice(encode(["N1", "NA"]).notes)).rows == ["N1", None]
    assert encode(["95", "97", "98", "99", "99"]).notes == ""


@pytest.mark.parametrize(
    "number", [45371, 20240320, 20240320000000, 2460389.5, 1710892800, 1710892800 * 10**3, 1710892800 * 10**9]
)
def test_numbers_are_dates_on_request(number):
    for cells in ([str(number)], pa.array([number])):
        column = encode(cells, "join_date", **parse_advice(encode(pa.array([number]), "join_date").notes))
        assert column.rows == ["2024-03-20"] and "is 2024-03-20" in column.notes


def test_requested_type_that_no_cell_has_is_an_error():
    for cells, type_ in ((["a"], "number"), (["5"], "date"), (pa.array([date(2024, 1, 1)]), "number")):
        with pytest.raises(UserError, match="it has none"):
            encode(cells, types={"t.x": type_})


def test_boolean_words_have_one_spelling():
    assert encode(["yes", "Yes", "YES", "no", "No", "unknown"]).rows == ["Yes", "Yes", "Yes", "No", "No", "unknown"]
    assert encode(["yes", "no"]).rows == ["yes", "no"]
    assert encode(["True", "FALSE"]).ids == encode(pa.array([True, False])).ids == ['"true"', '"false"']


@pytest.mark.parametrize(
    ("cells", "expected_type", "expected_rows"),
    [
        (pa.array([0.5, math.inf, math.nan, None, -0.0]), "number", ["0.5", None, None, None, "0"]),
        (pa.array([0.1, 2.0**30], pa.float32()), "number", ["0.1", "1073741824"]),
        (pa.array(np.array([0.1], np.float16)), "number", ["0.1"]),
        (pa.array([Decimal("7.00"), Decimal("0.00000001"), Decimal(0)]), "number", ["7", "0.00000001", "0"]),
        (pa.array([2**64 - 1], pa.uint64()), "number", ["18446744073709551615"]),
        (pa.array([3, None, 3]).dictionary_encode(), "number", ["3", None, "3"]),
        (pa.array([timedelta(days=37), None]), "number", ["37", None]),
        (pa.array([datetime(2024, 1, 1, tzinfo=UTC)], pa.timestamp("ns", "Asia/Tokyo")), "date", ["2024-01-01"]),
        (pa.array([datetime(1969, 12, 31, 23, 59, 59, 500)]), "date", ["1969-12-31T23:59:59"]),
        (pa.array([date(1, 1, 1), date(9999, 12, 31)]), "date", ["0001-01-01", "9999-12-31"]),
        (pa.array([0, 2**63 - 1], pa.timestamp("us")), "date", ["1970-01-01", None]),
        (pa.array([time(9, 30)]), "text", ["09:30:00"]),
        (pa.array([" a\tb ", "a b", " "], pa.large_string()), "text", ["a b", "a b", None]),
        (pa.array([[9], [1, 2, 1], None, [], [None, 2]])[1:], "number", ["1+2", None, None, "2"]),
        (pa.array([None, None]), None, [None, None]),
        (pa.array([math.nan]), None, [None]),
    ],
)
def test_typed_column_keeps_its_type(cells, expected_type, expected_rows):
    column = encode(cells, "id")
    assert (column.type, column.rows) == (expected_type, expected_rows)


@pytest.mark.parametrize("cells", [pa.array([b"\xff"]), pa.array([{"a": 1}]), pa.array([[{"a": 1}]])])
def test_unsupported_column_is_skipped_with_a_note(cells):
    column = encode(cells)
    assert (column.format, column.rows) == (None, [None]) and "t.x was skipped" in column.notes


@pytest.mark.parametrize(
    "numbers", [[-(2**53), -(2**53) - 1], [Decimal("12345678901234567.01"), Decimal("12345678901234567.02")]]
)
def test_numbers_that_round_to_one_float_stay_distinct(numbers):
    column = encode(pa.array(numbers))
    assert column.rows == list(map(str, numbers)) and len(set(column.ids)) == 2 and "more digits" in column.notes


@pytest.mark.parametrize(
    ("cells", "expected_rows"),
    [
        (['["film", "golf"]', "[]", '["007"]', "null"], ["film+golf", None, "007", None]),
        (["['a', 'b']", "['b']"], ["a+b", "b"]),
        (["[1, 2.50]", "[3]"], ["1+2.5", "3"]),
        (["X:3; X:15; X:10", "X:10; X:3;", "X:15"], ["X:3+X:15+X:10", "X:3+X:10", "X:15"]),
        (["a|b|a", "b|c", "c"], ["a+b", "b+c", "c"]),
    ],
)
def test_list_cells_are_split_unless_text_is_requested(cells, expected_rows):
    column = encode(cells)
    assert column.rows == expected_rows and encode(cells, **parse_advice(column.notes)).rows == cells


@pytest.mark.parametrize("cells", [["a, b", "b, c, a", "c"], ["a;b", "c;d"], ["0|1", "1|0"]])
def test_possible_lists_are_split_on_request(cells):
    column = encode(cells)
    assert column.rows == cells and "+" in encode(cells, **parse_advice(column.notes)).rows[0]


@pytest.mark.parametrize(
    ("old_cells", "new_cells", "expected_rows"),
    [
        (["1,5", "2,25"], ["1.200"], ["1200"]),
        (["1,250.5", "3.5"], ["2,500"], ["2500"]),
        (["1", "2"], ["2,5"], ["2.5"]),
        (["25/03/2024"], ["03/04/2024"], ["2024-04-03"]),
        (["$5"], ["$6", "7", "NA"], ["6", "7", None]),
        (["Yes", "No"], ["YES", "maybe"], ["Yes", "maybe"]),
        (["Yes"], ["no"], ["No"]),
        (["Y", "N"], pa.array([True, False]), ["Y", "N"]),
        (pa.array([True]), pa.array([0, 1]), ["false", "true"]),
        (["True", "Maybe"], ["True"], ["True"]),
        (["007", "12"], ["12.0", "NA"], ["12", None]),
        (["007", "12"], pa.array([12.0, None]), ["12", None]),
        (["a;b", "b;c;a", "c"], ["d;e"], ["d+e"]),
        (["a", "b"], ["a;b", "b;c;a", "c"], ["a;b", "b;c;a", "c"]),
        (pa.array([["a"]]), ['["b", "c"]'], ["b+c"]),
        (pa.array([1, 2]), ["007"], ["7"]),
        (pa.array([1.5]), ["1.125"], ["1.125"]),
        (pa.array([0, 1]), pa.array([True]), ["1"]),
        (pa.array([timedelta(days=2)]), pa.array([timedelta(hours=12)]), ["0.5"]),
        (pa.array([timedelta(days=2)]), ["3 days"], ["3"]),
        (pa.array([date(2024, 1, 1)]), ["2024-01-02 00:00:00"], ["2024-01-02"]),
    ],
)
def test_update_reads_cells_in_the_stored_format(old_cells, new_cells, expected_rows):
    old = encode(old_cells)
    new = encode(new_cells, stored=old.format)
    assert (new.type, new.rows) == (old.type, expected_rows)
    assert encode(old_cells, stored=new.format).ids == old.ids


@pytest.mark.parametrize(
    ("old_cells", "new_cells"),
    [
        (["1", "2"], ["1.200"]),
        (["1", "2"], ["1,200"]),
        (["1.5"], ["1,5", "2,500"]),
        (["2024-01-01"], ["03/04/2024"]),
        (["03/25/2024"], ["25/03/2024", "03/04/2024"]),
    ],
)
def test_update_rejects_ambiguous_cells_until_the_advice_is_followed(old_cells, new_cells):
    stored = encode(old_cells).format
    with pytest.raises(UserError) as error:
        encode(new_cells, stored=stored)
    column = encode(new_cells, stored=stored, **parse_advice(str(error.value)))
    assert all("^^" in id_ for id_ in column.ids)


@pytest.mark.parametrize(("old_cell", "new_cell"), [("$5", "€5"), ("5", "5k"), ("5", "dear"), ("2024-01-01", "soon")])
def test_update_reports_a_cell_that_does_not_parse(old_cell, new_cell):
    column = encode([new_cell], stored=encode([old_cell]).format)
    assert column.ids == [text_literal(new_cell)] and repr(new_cell) in column.notes


def test_update_rejects_durations_for_numbers_of_no_unit():
    with pytest.raises(UserError, match="no known unit"):
        encode(pa.array([timedelta(days=2)]), stored=ColumnFormat(type="number"))


def test_literals_of_a_column_are_canonical_and_give_their_values_back():
    random = np.random.default_rng(0)
    numbers = random.normal(size=500) * 10.0 ** random.integers(-20, 20, 500)
    numbers = np.concatenate([numbers, numbers.round() + 0, [1e15, 1e-9, 1e-7]])
    seconds = random.integers(-(10**11), 10**11, 500)
    timestamps = np.concatenate([seconds // unit * unit for unit in (1, 60, 86_400)]).astype("datetime64[s]")
    for cells, values, is_date in (
        (pa.array(numbers), numbers, False),
        (list(map(repr, numbers.tolist())), numbers, False),
        (pa.array(timestamps), dates.from_timestamps(timestamps), True),
    ):
        ids = encode(cells).ids
        assert ids == [value_literal(value, is_date=is_date)[0] for value in values.tolist()]
        assert np.array_equal(parse_literals(pa.array(ids))[int(is_date)], values)
    assert encode(texts := ['a"b', "c\\d", "é\x01"]).ids == list(map(text_literal, texts))


@pytest.mark.parametrize(
    ("cells", "expected_texts"),
    [
        (pa.array([" a ", None]), [" a ", None]),
        (pa.array([7.0, 2.0**60, 0.5, math.nan]), ["7", str(2**60), "0.5", None]),
        (pa.array([Decimal("7.00"), Decimal("100.00"), Decimal("0.50")]), ["7", "100", "0.5"]),
        (pa.array([UUID(int=1).bytes, None], pa.uuid()), [str(UUID(int=1)), None]),
        (pa.array([b"\x00\xff"]), ["00ff"]),
        (
            pa.array([datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 5000)]),
            ["2024-01-01", "2024-01-01T00:00:00.005"],
        ),
        (pa.array([True, None]).dictionary_encode(), ["true", None]),
        (pa.array([timedelta(minutes=1)]), ["60 seconds"]),
        (pa.array([None]), [None]),
    ],
)
def test_to_text_gives_canonical_text(cells, expected_texts):
    assert to_text(pa.chunked_array([cells])).to_pylist() == expected_texts


def test_offset_of_a_bound_is_converted_to_utc():
    in_tokyo, in_utc = ({"gt": bound} for bound in ("2024-01-01T08:30+09:00", "2023-12-31T23:30Z"))
    assert build_range(in_tokyo, is_date=True) == build_range(in_utc, is_date=True)


@pytest.mark.parametrize(
    ("cells", "name", "expected_rows"),
    [
        (["CHF 12.-", "CHF 1.50"], "x", ["12", "1.5"]),
        (["$ -", "$1,200.00", "$ (5.00)"], "x", ["0", "1200", "-5"]),
        (["\u20135", "3", "n.a.", ".."], "x", ["-5", "3", None, None]),
        (["0", "1", "2", "3+"], "x", ["0", "1", "2", "3"]),
        (["4.5", "4.20", "3"], "price", ["4.5", "4.2", "3"]),
        (["120", "7"], "lines_of_code", ["120", "7"]),
        (["31. 3. 2024", "2024. 1. 5.", "15.3.24"], "x", ["2024-03-31", "2024-01-05", "2024-03-15"]),
        (["Mar-24", "01/2024"], "x", ["2024-03-01", "2024-01-01"]),
        (["3/24/55", "1/2/05"], "birth_date", ["1955-03-24", "2005-01-02"]),
    ],
)
def test_values_are_parsed_as_spreadsheets_and_people_write_them(cells, name, expected_rows):
    column = encode(cells, name)
    assert column.type != "text" and column.rows == expected_rows


@pytest.mark.parametrize(
    ("cells", "name", "expected_note"),
    [
        (["2009-10", "2010-11", "2011-12"], "x", "a span of two years"),
        (["20-11-33", "30-09-88"], "sort_code", "holds codes"),
        (["2023.1.2", "2024.1.5"], "version", "holds codes"),
        (["1E5", "2E3"], "x", "written as a code"),
        (["1,2", "1,3", "2,3", "1,2,3"], "x", "may hold several values"),
        (["0|1", "1|0", "0|0", "1|1", "."], "x", "may hold several values"),
        (["3. März 2024", "5. Mai 2024"], "x", "not a date in a known form"),
        (["Oslo", "oslo", "Lima"], "x", "kept as two values"),
        (["12", "7"], "account_id", ""),
        (["333-44-5555", "111-22-3333"], "x", ""),
    ],
)
def test_text_that_resembles_values_is_unchanged(cells, name, expected_note):
    column = encode(cells, name)
    assert (column.type, column.rows) == ("text", cells)
    assert expected_note in column.notes and bool(column.notes) == bool(expected_note)


@pytest.mark.parametrize("cell", ["['a','b c']", "['a' 'b c']", "{'a', 'b c'}", '{a,"b c",NULL}'])
def test_arrays_of_python_numpy_and_postgresql_are_split(cell):
    assert encode([cell]).rows == ["a+b c"]


def test_case_of_yes_and_no_is_ignored_beside_other_answers():
    assert encode(["Yes", "yes", "No", "Maybe"]).rows == ["Yes", "Yes", "No", "Maybe"]
