"""Inference of number and date types, and the values that stay text."""

import pytest

import abduce
from abduce.errors import UserError
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.values.relation_types import parse_new_values
from abduce.graphstore.files.values.timestamps import parse_iso_date
from abduce.graphstore.names.terms import XSD


def ingest_relation(name, cells, head="p{}", **options):
    """Ingest `cells` as the tails of relation `name`, and return its type, the parsed values and the notes."""
    with abduce.ingest([(head.format(n), name, cell) for n, cell in enumerate(cells)], **options) as graph:
        [relation], values = graph.relations().relations, []
        if relation.type:
            reply = graph.score(f'max("{name}") > 1', [head.format(n) for n in range(len(cells))], evidence=True)
            values = [evidence.measurements[0].value for evidence in reply.evidence]
        return relation.type, values, " ".join(graph.notes)


@pytest.mark.parametrize(
    ("name", "cells", "expected_values"),
    [
        ("age", ["30", "-4.5", "1e3", "NA", "?"], [30, -4.5, 1000, None, None]),
        ("salary", ["51234", "62345", "73456"], [51234, 62345, 73456]),
        ("population_number", ["145273.0", "7"], [145273, 7]),
        ("price", ["1,5", "1.234,50", "2 000"], [1.5, 1234.5, 2000]),
        ("price", ["$1,234", "$5"], [1234, 5]),
        ("share", ["12%", "1,234.5 %"], [12, 1234.5]),
        (
            "day",
            ["2024-03-01", "2024/3/2 9:05", "2024-03-03T01:00:00+09:00"],
            ["2024-03-01", "2024-03-02T09:05", "2024-03-02T16:00"],
        ),
        ("day", ["03/04/2024", "03/25/2024"], ["2024-03-04", "2024-03-25"]),
        ("day", ["25 May 1979", "Sept 3, 2001", "01-Feb-2020"], ["1979-05-25", "2001-09-03", "2020-02-01"]),
        ("size", ["1", "2", "3", "about 4", "#DIV/0!"], [1, 2, 3, None, None]),
        ("day", ["03.04.2024"], ["2024-04-03"]),
        ("P1", [f'"+12"^^<{XSD}decimal>', '"7"^^xsd:int', '"9"'], [12, 7, None]),
    ],
)
def test_numbers_and_dates_are_parsed(name, cells, expected_values):
    assert ingest_relation(name, cells)[1] == expected_values


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("agent", ["007", "12", "8"]),
        ("postcode", ["90210", "10001"]),
        ("lives at", ["90210", "10001", "60614"]),
        ("productId", ["5", "17"]),
        ("phone number", ["5551234", "911"]),
        ("card", ["4111111111111111", "5"]),
        ("version", ["1.2.3", "2"]),
        ("zip", [f'"90210"^^<{XSD}integer>']),
    ],
)
def test_identifiers_and_codes_stay_text(name, cells):
    assert ingest_relation(name, cells)[0] is None


def test_only_measurements_are_numbers_when_entity_ids_are_numeric():
    assert [ingest_relation(name, ["2", "31", "0"], head="{}")[0] for name in ("father", "bought", "age")] == [
        None,
        None,
        "number",
    ]


@pytest.mark.parametrize(
    ("cells", "hint", "option", "expected_values"),
    [
        (["1,234", "2,500"], "decimal=','", {"decimal": ","}, [1.234, 2.5]),
        (["03/04/2024"], "day_first=True", {"day_first": True}, ["2024-04-03"]),
        (["007", "12"], "types={'x': 'number'}", {"types": ["x=number"]}, [7, 12]),
    ],
)
def test_ambiguous_values_stay_text_until_the_suggested_option_is_passed(cells, hint, option, expected_values):
    type_, _, notes = ingest_relation("x", cells)
    assert type_ is None and hint in notes and ingest_relation("x", cells, **option)[1] == expected_values


def test_new_tails_are_parsed_in_the_notation_of_the_old_ones():
    with abduce.ingest([("a", "price", "1,5 €"), ("a", "size", "3"), ("a", "day", "25/03/2024")]) as graph:
        snapshot = graph.reasoner.store.snapshot

        def parse_tails(relation, *tails):
            return parse_new_values(snapshot, list(snapshot.terms.relation_ids).index(relation), tails, ReadOptions())

        assert parse_tails("price", "1.200", "$5", "7 €") == {"1.200": 1200, "7 €": 7}
        assert parse_tails("size", "1.125") == {"1.125": 1.125} and parse_tails("size", "5k") == {}
        assert parse_tails("day", "03/04/2024", "45371") == {"03/04/2024": parse_iso_date("2024-04-03")}
        with pytest.raises(UserError, match="two ways"):
            parse_tails("size", "1,200")


def test_option_missing_leaves_a_tail_without_a_value():
    assert ingest_relation("size", ["5", "-9999.0", "n.d."], missing=[-9999, "n.d."])[1] == [5, None, None]


def test_dot_is_ambiguous_in_a_file_of_facts_with_semicolons(tmp_path):
    (path := tmp_path / "facts.csv").write_text("head;relation;tail\nAnn;spend;1.490\nBo;spend;2.300\n")
    with abduce.ingest(path) as graph:
        assert graph.relations().relations[0].type is None and "decimal=','" in " ".join(graph.notes)
