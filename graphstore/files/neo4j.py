"""Reads a node file of Neo4j's importer as facts, with the ids that its relationship files use."""

from collections.abc import Iterable, Iterator, Sequence

from abduce.graphstore.files.column_roles import NEO4J_ID
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.files.values.literals import text_literal, value_literal
from abduce.graphstore.files.values.numbers import parse_plain_number
from abduce.graphstore.files.values.timestamps import parse_iso_date

_NUMBER_TYPES = ("int", "long", "float", "double", "short", "byte")
_DATE_TYPES = ("date", "datetime", "localdatetime")


def iter_node_facts(
    header: Sequence[str], id_column: int, rows: Iterable[Sequence[str]], report: IngestReport
) -> Iterator[list[str]]:
    """Yield a fact for each property and Neo4j label in `rows`. Names and titles become labels in `report`."""
    id_space = match[2] if (match := NEO4J_ID.fullmatch(header[id_column])) else None
    columns = [(name, type_.lower()) for name, _, type_ in (cell.partition(":") for cell in header)]
    for cells in rows:
        node = f"{id_space}:{cells[id_column]}" if id_space else cells[id_column]
        for index, ((name, type_), cell) in enumerate(zip(columns, cells, strict=False)):
            if index == id_column or type_ == "ignore" or not cell:
                continue
            if name.lower() in ("name", "title"):
                report.labels.add_candidate(node, cell, "", "en", int(name.lower() == "title"))
                continue
            for value in (
                filter(None, map(str.strip, cell.split(";"))) if type_ == "label" or type_.endswith("[]") else [cell]
            ):
                yield (
                    [node, "type", value]
                    if type_ == "label"
                    else [node, name or header[index], _register_literal(value, type_.removesuffix("[]"), report)]
                )


def _register_literal(text: str, type_: str, report: IngestReport) -> str:
    """Return the id of the literal `text` of the Neo4j type `type_`, and add its label to `report`."""
    value = (
        parse_plain_number(text) if type_ in _NUMBER_TYPES else parse_iso_date(text) if type_ in _DATE_TYPES else None
    )
    id_, label = (text_literal(text), text) if value is None else value_literal(value, is_date=type_ in _DATE_TYPES)
    report.labels.add_derived(id_, label)
    return id_
