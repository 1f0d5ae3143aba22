"""Horn rules, and the rules file: each line has a weight, a head and one or two body relations, separated by tabs."""

import math
import re
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from abduce.errors import UserError
from abduce.graphstore.edge_types import get_relation, invert_edge_type, is_inverse, make_edge_type
from abduce.graphstore.files.dialects import unquote_cells
from abduce.graphstore.files.inputs import open_input
from abduce.graphstore.files.name_cleaning import normalize_unicode
from abduce.graphstore.store.directory import GraphStore
from abduce.schema.csv_escaping import ESCAPE_NOTICE, escape_cell, escape_formula, is_escape_notice, unescape_cell

_INVERSE_SUFFIX = "_v"
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]?\t)")  # except a spreadsheet error, such as #REF! or #N/A, as the weight
_FORMAT_HINT = "A rule is a weight, a head relation and one or two body relations, separated by tabs."


class Rule(NamedTuple):
    """The rule that head(x, y) holds if a path along the edge types in `body` leads from x to y.

    Checkpoints store it as a list, so the order of the fields must not change.
    """

    head: int  # a relation
    body: tuple[int, ...]
    weight: float

    @classmethod
    def from_edge_types(cls, head_edge_type: int, body: Iterable[int], weight: float) -> "Rule":
        """Build the rule that `body` implies `head_edge_type`. If that is an inverse, the whole path is reversed."""
        edge_types = tuple(body)
        if is_inverse(head_edge_type):
            edge_types = tuple(map(invert_edge_type, reversed(edge_types)))
        return cls(get_relation(head_edge_type), edge_types, weight)

    def render(self, relation_names: list[str]) -> str:
        """Return the rule in logical notation with `relation_names`, as in `h(x, y) ← a(x, z) ∧ b(z, y)`."""
        variables = ["x", *"z" * (len(self.body) - 1), "y"]
        atoms = []
        for edge_type, (source, target) in zip(self.body, pairwise(variables), strict=True):
            arguments = f"{target}, {source}" if is_inverse(edge_type) else f"{source}, {target}"
            atoms.append(f"{relation_names[get_relation(edge_type)]}({arguments})")
        return f"{relation_names[self.head]}(x, y) ← {' ∧ '.join(atoms)}"


def read_rules(path: Path, store: GraphStore) -> list[Rule]:
    """Read the rules file at `path`, and resolve its relations in `store`. Blank lines and # comments are skipped."""
    rules, is_escaped = [], False
    with open_input(path, "utf-8") as file:
        for line_number, line in enumerate(file, 1):
            if is_escape_notice(text := normalize_unicode(line).strip()):
                is_escaped = True
            elif text and not _COMMENT.match(text):
                cells = unquote_cells([cell.strip() for cell in text.split("\t")])
                try:
                    rules.append(_parse_rule(list(map(unescape_cell, cells)) if is_escaped else cells, store))
                except UserError as error:
                    raise UserError(f"{path}, line {line_number}: {error}") from error
    if not rules:
        raise UserError(f"There are no rules in {path}. Omit --rules to mine rules from the graph.")
    return rules


def _parse_rule(cells: list[str], store: GraphStore) -> Rule:
    """Parse the `cells` of a line of a rules file. A weight above 1 is clamped to 1."""
    if len(cells) not in (3, 4):
        raise UserError(f"{_FORMAT_HINT} This line has {len(cells) - 1} tabs.")
    try:
        weight = float(cells[0])
    except ValueError:
        weight = math.nan
    if not 0 <= weight < math.inf:
        raise UserError(
            f"{cells[0][:40]!r} is not a weight: expected a number of at least 0, such as 0.9. {_FORMAT_HINT}"
        )
    with store.create_resolver() as resolver:
        names = [_split_inverse_suffix(cell, store) for cell in cells[1:]]
        head, *body = (make_edge_type(resolver.resolve_relation(name), has_suffix) for name, has_suffix in names)
    return Rule.from_edge_types(head, body, min(weight, 1))


def _split_inverse_suffix(name: str, store: GraphStore) -> tuple[str, bool]:
    """Return `name` without the inverse suffix, and whether it had one.

    If `store` has a relation called `NAME_v`, that is not a suffix. `NAME _v`, with a space, always is.
    """
    is_relation_name = store.vocabulary.relations.find_matching_keys(name) and not name.endswith(f" {_INVERSE_SUFFIX}")
    has_suffix = name.endswith(_INVERSE_SUFFIX) and not is_relation_name
    return (name.removesuffix(_INVERSE_SUFFIX).rstrip() if has_suffix else name), has_suffix


def format_rules(rules: Iterable[Rule], store: GraphStore) -> str:
    """Return `rules` as the text of a rules file, escaping cells if a spreadsheet would read any as a formula."""
    relations = store.vocabulary.relations

    def format_edge_type(edge_type: int) -> str:
        name = relations.ids[get_relation(edge_type)]
        if not is_inverse(edge_type):
            return name
        separator = " " if relations.find_matching_keys(name + _INVERSE_SUFFIX) else ""
        return name + separator + _INVERSE_SUFFIX

    rows = [[repr(rule.weight), *map(format_edge_type, (make_edge_type(rule.head), *rule.body))] for rule in rules]
    if any(escape_formula(cell) != cell for row in rows for cell in row):
        rows = [[ESCAPE_NOTICE], *(list(map(escape_cell, row)) for row in rows)]
    return "".join("\t".join(row) + "\n" for row in rows)
