"""Readers for OBO ontologies and GMT gene sets."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from abduce.errors import UserError
from abduce.graphstore.files.dialects import unquote_cells
from abduce.graphstore.files.inputs import open_input
from abduce.graphstore.files.name_cleaning import clean_name, normalize_unicode
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.report import IngestReport

OBO_HIERARCHIES = ("is_a", "part_of")

_FACT_TAGS = ("is_a", "instance_of", "relationship", "intersection_of", "union_of")
_TAGS = frozenset({"id", "name", "alt_id", "is_obsolete", *_FACT_TAGS})
_ESCAPE = re.compile(r"\\(.)")
_ID_CLAUSE = re.compile(r"((?:\\.|[^\\{!])*)(\{(?:\"(?:\\.|[^\\\"])*\"|[^}])*)?")  # ids, and then any qualifiers
# Qualifiers under which a relationship is denied, is optional, or holds only under a condition.
_NON_ASSERTING_QUALIFIER = re.compile(
    r"""[{,]\s*((min|max)?cardinality\s*=\s*"?0+\b|gci_relation\s*=|all_only\s*=\s*"?true(?!.*all_some))""",
    re.IGNORECASE,
)
_PLACEHOLDER_DESCRIPTIONS = ("", "na", "n/a", "nan", "none", "null")


@dataclass
class _Stanza:
    """The clauses of an OBO stanza that the graph uses, as unparsed values by tag."""

    kind: str
    clauses: dict[str, list[str]] = field(default_factory=dict)

    def get_ids(self, tag: str) -> list[str]:
        """Return the identifier in each clause with `tag`."""
        return [" ".join(ids) for value in self.clauses.get(tag, ()) if (ids := _parse_id_clause(value)[0])]


class GeneSet(NamedTuple):
    """One line of a GMT file."""

    name: str
    description: str
    members: list[str]


def read_obo(path: Path, options: ReadOptions, report: IngestReport, labels: dict[str, str]) -> Iterator[list[str]]:
    """Yield the facts of the OBO file at `path`, add its names to `labels`, and add its alt_ids to `report.aliases`."""
    from obonet.read import parse_tag_line  # deferred: it imports networkx, which is slow

    with open_input(path, options.encoding) as file:
        stanzas = _parse_stanzas(file, path)
    counts, current_ids, alias_targets = Counter[str](), set[str](), dict[str, set[str]]()
    for stanza in stanzas:
        if not (id_ := next(iter(stanza.get_ids("id")), "")):
            raise UserError(f"{path} has a stanza with no id.")
        for value in stanza.clauses.get("name", ()):
            if name := clean_name(_unescape(parse_tag_line(f"name: {value}").value or "")):
                labels[id_] = name
        if stanza.kind == "Typedef":
            continue
        for alias in stanza.get_ids("alt_id"):
            alias_targets.setdefault(alias, set()).add(id_)
        if "true" in stanza.get_ids("is_obsolete"):
            counts[f"Obsolete terms skipped in {path}"] += 1
            continue
        current_ids.add(id_)
        yield from _get_facts(stanza, id_, path, counts)
    for alias, targets in alias_targets.items():
        if alias in current_ids or len(targets) > 1 or report.aliases.get(alias) not in (None, *targets):
            counts[f"Values of alt_id in {path} ignored because they also identify another term"] += 1
        else:
            _add_alias(report.aliases, alias, min(targets))
    report.aliases = {alias: _resolve_alias(report.aliases, alias) for alias in report.aliases}
    report.notes += [f"{description}: {count:,}." for description, count in counts.items()]


def _parse_stanzas(lines: Iterable[str], path: Path) -> list[_Stanza]:
    """Return the terms, instances and relations in `lines`. `path` is used in error messages."""
    stanzas = [_Stanza("header")]
    for line in filter(None, (normalize_unicode(line).strip() for line in lines)):
        tag, separator, value = line.partition(":")
        if line.startswith("["):
            stanzas.append(_Stanza(line[1:].partition("]")[0]))
        elif tag in _TAGS:
            stanzas[-1].clauses.setdefault(tag, []).append(value)
        elif not separator and not line.startswith("!"):
            raise UserError(f"{path} is not valid OBO: the line {line[:80]!r} has no tag.")
    return [stanza for stanza in stanzas if stanza.kind in ("Term", "Instance", "Typedef")]


def _parse_id_clause(value: str) -> tuple[list[str], str]:
    """Return the identifiers and the qualifiers in the `value` of a clause, without its comment."""
    match = _ID_CLAUSE.match(value)
    return (list(map(_unescape, match[1].split())), match[2] or "") if match else ([], "")


def _unescape(text: str) -> str:
    """Replace OBO's backslash escapes in `text`. Those for whitespace become spaces."""
    return _ESCAPE.sub(lambda match: " " if match[1] in "ntW" else match[1], text) if "\\" in text else text


def _get_facts(stanza: _Stanza, id_: str, path: Path, counts: Counter[str]) -> list[list[str]]:
    """Return the distinct facts that `stanza` states about the term `id_`, and count skipped clauses in `counts`."""
    facts = []
    for tag in _FACT_TAGS:
        for value in stanza.clauses.get(tag, ()):
            ids, qualifiers = _parse_id_clause(value)
            if len(ids) < (2 if tag == "relationship" else 1):
                raise UserError(f"{path}: {id_} has the incomplete {tag} {value.strip()!r}.")
            if _NON_ASSERTING_QUALIFIER.search(qualifiers):
                counts[f"Relationships in {path} skipped because a qualifier denies or restricts them"] += 1
            elif tag == "union_of":
                facts.append((ids[0], "is_a", id_))
            elif tag in ("relationship", "intersection_of") and len(ids) > 1:
                facts.append((id_, ids[0], ids[1]))
            else:
                facts.append((id_, "is_a" if tag == "intersection_of" else tag, ids[0]))
    return list(map(list, dict.fromkeys(facts)))


def _add_alias(aliases: dict[str, str], alias: str, id_: str) -> None:
    """Make `alias` refer to `id_` in `aliases`, unless that would close a cycle."""
    if _resolve_alias(aliases, id_) != alias:
        aliases.setdefault(alias, id_)


def _resolve_alias(aliases: dict[str, str], id_: str) -> str:
    """Return the id at the end of the chain of `aliases` that starts at `id_`."""
    while id_ in aliases:
        id_ = aliases[id_]
    return id_


def read_gmt(path: Path, options: ReadOptions, report: IngestReport) -> Iterator[list[str]]:
    """Yield a `member_of` fact for each member of each gene set in the GMT file at `path`."""
    with open_input(path, options.encoding) as file:
        gene_sets = parse_gmt_sets(file, path, report.notes)
    for name, _, members in gene_sets:
        yield from ([member, "member_of", name] for member in members)


def parse_gmt_sets(lines: Iterable[str], path: Path, notes: list[str] | None = None) -> list[GeneSet]:
    """Return the gene sets in the `lines` of `path`, and append to `notes` if they seem to lack descriptions."""
    gene_sets, notes = [], [] if notes is None else notes
    for line_number, line in enumerate(lines, 1):
        name, *cells = unquote_cells(list(map(clean_name, line.split("\t"))))
        if any([name, *cells]) and not (name and cells):
            raise UserError(f"{path}, line {line_number}: GMT requires a tab-separated name, description and members.")
        if name:
            gene_sets.append(GeneSet(name, cells[0], list(filter(None, cells[1:]))))
    has_placeholders = any(gene_set.description.lower() in _PLACEHOLDER_DESCRIPTIONS for gene_set in gene_sets)
    if has_placeholders or 2 * sum(map(_has_derived_description, gene_sets)) >= len(gene_sets):
        return gene_sets
    members = {member for gene_set in gene_sets for member in gene_set.members}
    if 2 * sum(gene_set.description in members for gene_set in gene_sets) >= len(gene_sets):
        notes.append(
            f"The second column of {path} was read as members, since other sets have its values as members. "
            "If it holds descriptions, empty it."
        )
        return [GeneSet(name, "", [first_member, *others]) for name, first_member, others in gene_sets]
    if _resemble_members([gene_set.description for gene_set in gene_sets], members):
        notes.append(
            f"The second column of {path} was skipped as descriptions, but its values look like members. "
            "If they are, insert an empty column before it."
        )
    return gene_sets


def _has_derived_description(gene_set: GeneSet) -> bool:
    """Return whether the description of `gene_set` repeats a member, the size or a part of the name."""
    name, description, members = gene_set
    return description in (*members, str(len(members)), name, *re.split(r"[\W_]+", name))


def _resemble_members(descriptions: Sequence[str], members: set[str]) -> bool:
    """Return whether most `descriptions` have the pattern of letters, digits and punctuation of one of `members`."""
    if len(descriptions) > 1 and len(set(descriptions)) == 1:
        return False
    patterns = set(map(_get_character_pattern, members))
    return 2 * sum(_get_character_pattern(description) in patterns for description in descriptions) > len(descriptions)


def _get_character_pattern(text: str) -> str:
    """Return `text` with one character for each run of a class, such as "A0" for "BRCA1"."""
    return re.sub(r"\d+", "0", re.sub("[a-z]+", "a", re.sub("[A-Z]+", "A", text)))
