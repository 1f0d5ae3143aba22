"""The headings that name the columns of facts and labels, and the mapping from each role to its column."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from abduce.errors import UserError
from abduce.option_names import format_option

# A heading of Neo4j's, such as `personId:START_ID(Person)`. Ids are unique only within the id space that it names.
NEO4J_ID = re.compile(r".*?:((?:START_|END_)?ID)(?:\(([^()]+)\))?(?:\{.*\})?")

# These also head columns of provenance, dates, measurements or categories.
_AMBIGUOUS_END = re.compile(r"source|src|from|start|value|to|end")
_AMBIGUOUS_RELATION = re.compile(r"type|label|link|edge|property")
_ROW_METADATA = re.compile(
    r"(edge|row)?(id|key|index)?|unnamed\d+|weights?|w|scores?|count|distance|confidence|prob\w*|notes?|comments?"
    r"|date|time(stamp)?"
)


@lru_cache(maxsize=4096)
def normalize_heading(cell: str) -> str:
    """Return the lower-case letters and digits of `cell`, or of its field type if it is a Neo4j id."""
    if match := NEO4J_ID.fullmatch(cell):
        cell = match[1]
    return re.sub(r"[\W_]", "", cell.lower())


@dataclass(frozen=True)
class RowSchema:
    """The roles that the cells of a row have, and the headings by which their columns are recognized."""

    roles: tuple[str, ...]
    heading_patterns: tuple[str, ...]  # by role
    option: str  # the keyword of the option that selects the columns
    standard_headers: tuple[str, ...] = ()  # sets of headings that take precedence over any others

    def format_hint(self) -> str:
        """Return a sentence, with a leading space, on the options that select another schema. Only FACTS has one."""
        if self is not FACTS:
            return ""
        relation, table = format_option("relation", "NAME"), format_option("table", True)
        return f" If each row is a pair, pass {relation}; and if it is an entity, pass {table}."

    def is_heading(self, cell: str, role: int) -> bool:
        """Return whether `cell` is a known heading for the role at index `role`."""
        pattern = f"({self.heading_patterns[role]})(id|name|label|entity|node|type|uri|iri)?"
        return re.fullmatch(pattern, normalize_heading(cell)) is not None

    def is_header(self, cells: Sequence[str], columns: Sequence[str] = ()) -> bool:
        """Return whether `cells` has all the names in `columns`, or else a heading for every role."""
        if names := [column for column in columns if not column.isdecimal()]:
            return {name.lower() for name in names} <= {cell.lower() for cell in cells}
        matches = self._match_headings(
            [cell for cell in cells if cell.lower() != cell.upper()]
        )  # headings have letters
        return all(matches) and len(set().union(*matches)) >= len(self.roles)

    def map_columns(self, column_count: int, header: Sequence[str], columns: Sequence[str], location: str) -> list[int]:
        """Return each role's column index: from the option `columns`, or else by heading, or else by position."""
        usage = format_option(self.option, [role.upper() for role in self.roles])
        found = f"{column_count} columns" + (f" ({', '.join(cell[:40] for cell in header[:20])})" if header else "")
        if columns:
            matches = [
                {int(column) - 1} & set(range(column_count))
                if column.isdecimal()
                else {index for index, cell in enumerate(header) if cell.lower() == column.lower()}
                for column in columns
            ]
            if not self._is_one_to_one(matches):
                hint = self.format_hint() * (len(columns) == 2)
                raise UserError(
                    f"{location}: {usage} must name or number a different one of the {found} for each.{hint}"
                )
            return [min(match) for match in matches]
        if self._is_one_to_one(matches := self._match_headings(header)):
            role_columns = [min(match) for match in matches]
            if ambiguity := self._describe_ambiguity(header, role_columns):
                raise UserError(f"{location}: {ambiguity}. Pick among the {found}, with {usage}.")
            return role_columns
        if self is FACTS and _lacks_relation(header):
            raise UserError(
                f"{location}: of the {found}, none names a relation. "
                f"If every row is of one, pass {format_option('relation', 'NAME')}. "
                f"Otherwise pick the columns, with {usage}."
            )
        has_row_names = bool(header) and not header[0] and column_count > len(self.roles)
        if len(candidates := range(int(has_row_names), column_count)) != len(self.roles):
            raise UserError(f"{location}: there are {found}. Pick by name or number, with {usage}.{self.format_hint()}")
        # Known headings keep their roles, and the other roles take the remaining columns in order.
        known = [match if len(match) == 1 and matches.count(match) == 1 else set() for match in matches]
        if not (known[0] and known[-1]):
            known = [
                {index for index in match if not _AMBIGUOUS_END.fullmatch(normalize_heading(header[index]))}
                for match in known
            ]
        remaining = iter(sorted(set(candidates).difference(*known)))
        return [min(match or {next(remaining)}) for match in known]

    def match_standard_header(self, cells: Sequence[str]) -> list[set[int]]:
        """Return each role's column in `cells` if they include one of `standard_headers`, or else an empty list."""
        names = list(map(normalize_heading, cells))
        for headings in map(str.split, self.standard_headers):
            if all(names.count(heading) == 1 for heading in headings):
                return [{names.index(heading)} for heading in headings]
        return []

    def _match_headings(self, cells: Sequence[str]) -> list[set[int]]:
        """Return, for each role, the indices of the `cells` that are headings for it."""
        return self.match_standard_header(cells) or [
            {index for index, cell in enumerate(cells) if self.is_heading(cell, role)}
            for role in range(len(self.roles))
        ]

    def _is_one_to_one(self, matches: Sequence[set[int]]) -> bool:
        return [len(match) for match in matches] == [1] * len(self.roles) and len(set().union(*matches)) == len(matches)

    def _describe_ambiguity(self, header: Sequence[str], role_columns: Sequence[int]) -> str:
        """Describe a role whose heading is ambiguous while another column is in its usual position, or return ""."""
        if self is LABELS:
            return ""
        (head, *middle, tail), names = role_columns, list(map(normalize_heading, header))
        unused = [i for i, name in enumerate(names) if i not in role_columns and not _ROW_METADATA.fullmatch(name)]
        alternatives = {
            "head": [i for i in unused if i < tail < head or (middle and i + 1 == middle[0] < tail)],
            "tail": [i for i in unused if middle and head < middle[0] == i - 1],
            "relation": [i for i in unused if head + 1 == i == tail - 1 and not self.match_standard_header(header)],
        }
        for role, index in zip(self.roles, role_columns, strict=True):
            pattern = _AMBIGUOUS_RELATION if role == "relation" else _AMBIGUOUS_END
            if alternatives[role] and pattern.fullmatch(names[index]):
                return f"the {role} could be {header[index]!r} or {header[alternatives[role][-1]]!r}"
        return ""


def is_edge_list_header(cells: Sequence[str]) -> bool:
    """Return whether `cells` starts with headings for a head and a tail, and has none for a relation."""
    cells = cells[1:] if cells and not cells[0] else cells
    return (
        len(cells) > 1
        and all(len(cell) > 1 and PAIRS.is_heading(cell, role) for role, cell in enumerate(cells[:2]))
        and not any(FACTS.is_heading(cell, 1) for cell in cells)
    )


def _lacks_relation(header: Sequence[str]) -> bool:
    """Return whether `header` is that of an edge list with no third column that could hold the relation."""
    names = [normalize_heading(cell) for cell in header if cell]
    return is_edge_list_header(header) and (
        len(names) != 3 or bool(_ROW_METADATA.fullmatch(names[2])) or names[2] == "value"
    )


_HEAD = "head|subject|subj|source|src|from|start|entity1|node1|h|s"
_TAIL = "tail|object|obj|target|tgt|dst|destination|to|end|entity2|node2|value|t|o"
FACTS = RowSchema(
    ("head", "relation", "tail"),
    (_HEAD, "relation|relationship|rel|predicate|pred|property|edge|link|interaction|type|label|r|p", _TAIL),
    "columns",
    ("subject predicate object", "head relation tail", "node1 label node2", "startid type endid"),
)
PAIRS = RowSchema(("head", "tail"), (_HEAD, _TAIL), "columns", ("subject object", "head tail", "source target"))
LABELS = RowSchema(
    ("id", "label"), ("id|entity|relation|node|key|uri|iri", "label|name|title"), "label_columns", ("node1 node2",)
)
