"""Sheets keep their cell types, and are read as a spreadsheet displays them."""

import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pandas
import pyarrow as pa
import pytest

from abduce.errors import UserError
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.tables.conversion import convert_tables
from abduce.graphstore.files.tables.workbook import read_workbook

ROWS = [[n, ["Oslo", "Lima"][n % 2], 20 + n, 100 * n] for n in range(1, 7)]
HEADER = ["id", "city", "age", "spend"]


def build_workbook(rows, merged_ranges=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cell_range in merged_ranges:
        workbook.active.merge_cells(cell_range)
    return workbook


def read_table(path, **options):
    [table] = read_workbook(path, ReadOptions(**options), report := IngestReport())
    return table, "\n".join(report.notes)


@pytest.fixture
def save(tmp_path):
    def save_workbook(workbook):
        workbook.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return save_workbook


def get_rows(table):
    return [list(row.values()) for row in table.data.to_pylist()]


def test_columns_keep_their_cell_types(save):
    columns = {
        "count": ([1, "NULL", 3], pa.array([1, None, 3])),
        "price": ([1.5, 2, "#DIV/0!"], pa.array([1.5, 2, None])),
        "version": (["3.10", " 007 ", "#N/A"], pa.array(["3.10", "007", None])),
        "active": ([True, False, None], pa.array([True, False, None])),
        "day": ([date(2024, 3, 1)] * 3, pa.array([date(2024, 3, 1)] * 3)),
        "seen": ([datetime(2024, 3, 1, n) for n in range(3)], pa.array([datetime(2024, 3, 1, n) for n in range(3)])),
        "opens": ([time(9)] * 3, pa.array([time(9)] * 3)),
        "wait": ([timedelta(2)] * 3, pa.array([timedelta(2)] * 3)),
        "mixed": ([7, "n/a", 2.5], pa.array(["7", "n/a", "2.5"])),
    }
    rows = zip(*(cells for cells, _ in columns.values()), strict=True)
    table, notes = read_table(save(build_workbook([list(columns), *rows])))
    assert table.data == pa.table({name: expected for name, (_, expected) in columns.items()})
    assert table.untyped_columns == {"mixed"} and "error, such as #N/A, were read as empty: 2" in notes


@pytest.mark.parametrize(
    ("top_rows", "merged_ranges", "expected_names"),
    [
        ([["Sales"], [], HEADER], ["A1:D1"], HEADER),
        ([["Customer", None, "Details", "Sales"], HEADER], ["A1:B1"], HEADER),
        ([HEADER, [None, None, "years", "EUR"]], [], HEADER),
        (
            [["id", "city", "Spend"], [None, None, "web", "shop"]],
            ["A1:A2", "B1:B2", "C1:D1"],
            ["id", "city", "Spend web", "Spend shop"],
        ),
    ],
)
@pytest.mark.parametrize("margin", [[], [None]])
def test_titles_units_and_totals_are_skipped(save, top_rows, merged_ranges, expected_names, margin):
    rows = [margin + row for row in (*top_rows, *ROWS, [], ["Total", None, None, 2100])]
    table, notes = read_table(save(build_workbook(rows, [] if margin else merged_ranges)))
    assert (table.data.column_names, get_rows(table)) == (expected_names, ROWS) and "'Total 2100'" in notes


def test_merged_cell_applies_to_each_row(save):
    table, notes = read_table(save(build_workbook([HEADER, *ROWS, ["Source: the shop"]], ["B2:B4", "B5:B6", "A8:D8"])))
    assert table.data["city"].to_pylist() == ["Lima", "Lima", "Lima", "Oslo", "Oslo", "Oslo"] and "Merged" in notes


def test_index_labels_are_those_of_pandas(save):
    table, _ = read_table(path := save(build_workbook([HEADER, [], *ROWS[:2], [], [], *ROWS[2:]])))
    assert list(pandas.read_excel(path, engine="openpyxl").loc[table.index_labels, "id"]) == [row[0] for row in ROWS]


def test_options_select_the_first_row(save):
    path = save(build_workbook([["a", "b", "c", "d"], HEADER, *ROWS]))
    assert read_table(path, skip_lines=1)[0].data.column_names == HEADER
    assert get_rows(read_table(path, skip_lines=2, header=False)[0]) == ROWS


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_hidden_sheet_is_skipped(save, state):
    workbook = build_workbook([HEADER, *ROWS])
    workbook.copy_worksheet(workbook.active).sheet_state = state
    assert "Skipped the hidden sheet Sheet Copy" in read_table(save(workbook))[1]


def test_header_alone_is_a_table_only_on_request(save):
    with pytest.raises(UserError, match="no rows"):
        read_table(path := save(build_workbook([HEADER])))
    assert read_table(path, table=True)[0].data.column_names == HEADER


def test_sheet_of_notes_is_skipped(save):
    workbook = build_workbook([HEADER, *ROWS])
    workbook.create_sheet("Read me", 0).append(["Exported in March"])
    assert "Skipped the sheet Read me" in read_table(save(workbook))[1]


@pytest.mark.parametrize(
    ("number_format", "expected"),
    [("00000", "00001"), (r"000\-00", "000-01"), ('"C"000', "C001"), ("0.00", 1), ("#,##0", 1)],
)
def test_zero_padding_format_is_applied(save, number_format, expected):
    workbook = build_workbook([HEADER, *ROWS])
    for cell in workbook.active["A"]:
        cell.number_format = number_format
    table, _ = read_table(save(workbook))
    assert get_rows(table)[0] == [expected, *ROWS[0][1:]] and not table.untyped_columns


@pytest.mark.parametrize(("saved_result", "expected"), [(b"<v />", None), (b"<v>0</v>", None), (b"<v>4</v>", 4)])
def test_formula_gives_its_saved_result_or_a_note(save, tmp_path, saved_result, expected):
    path = save(build_workbook([["id", "price", "double"], [1, 2, "=B2*2"], [2, 2, "=B3*2"]]))
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(tmp_path / "saved.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"<v></v>", b"<v />").replace(b"<v />", saved_result))
    table, notes = read_table(tmp_path / "saved.xlsx")
    assert table.data["double"].to_pylist() == [expected] * 2
    assert ("no saved result, such as C2, were read as empty cells: 2" in notes) == (expected is None)


@pytest.mark.parametrize("decimal", [None, ","])
def test_typed_fraction_in_a_mixed_column_is_never_read_as_thousands(save, decimal):
    table, _ = read_table(save(build_workbook([["id", "x"], ["a", 1.125], ["b", 310], ["c", "2,5"], ["d", "n/a"]])))
    facts = convert_tables([table], ReadOptions(decimal=decimal), IngestReport(), None).facts
    assert {"1.125", "310", "2.5"} <= set(facts.entity_labels)


def test_column_that_is_formatted_in_two_currencies_keeps_them_apart(save):
    workbook = build_workbook([["id", "price", "fee"], ["a", 5, 1], ["b", 5, 2]])
    for coordinate, number_format in {"B2": '"$"#,##0', "B3": "#,##0 [$€-407]", "C2": '"$"0', "C3": '"$"0'}.items():
        workbook.active[coordinate].number_format = number_format
    assert get_rows(read_table(save(workbook))[0]) == [["a", "$5", 1], ["b", "€5", 2]]


def test_section_heading_that_is_merged_across_the_table_is_skipped(save):
    table, notes = read_table(save(build_workbook([HEADER, *ROWS[:3], ["South"], *ROWS[3:]], ["A5:D5"])))
    assert get_rows(table) == ROWS and table.index_labels.tolist() == [0, 1, 2, 4, 5, 6]
    assert "one merged cell: 'South'" in notes


def test_merged_cell_of_an_ods_file_applies_to_each_row(tmp_path):
    def format_cell(text, attributes=""):
        return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'

    rows = [
        format_cell("id") + format_cell("region"),
        format_cell("a") + format_cell("North", 'table:number-rows-spanned="2"'),
        format_cell("b") + "<table:covered-table-cell/>",
        format_cell("c") + format_cell("South"),
    ]
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    )
    with zipfile.ZipFile(tmp_path / "book.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {namespaces}><office:body><office:spreadsheet><table:table table:name="t">'
            '<table:table-row table:number-rows-repeated="2"><table:table-cell/></table:table-row>'
            + "".join(f"<table:table-row>{row}</table:table-row>" for row in rows)
            + "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    assert get_rows(read_table(tmp_path / "book.ods")[0]) == [["a", "North"], ["b", "North"], ["c", "South"]]
