"""Reads RDF in its common serializations. Named graphs are merged, and nothing is fetched from the network.

An IRI is its own id, and a literal's id is its N-Triples form, so that 42, "42" and "42"@en stay distinct.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote
from xml.parsers import expat

from pyoxigraph import BlankNode, Literal, NamedNode, RdfFormat, Triple, parse

from abduce.errors import UserError
from abduce.graphstore.files.inputs import open_input
from abduce.graphstore.files.labels import LabelSelector
from abduce.graphstore.files.name_cleaning import clean_name, replace_line_breaks
from abduce.graphstore.files.options import ReadOptions
from abduce.graphstore.files.relative_iris import BASE_IRI, SCHEME, rebase_iri, to_relative_reference
from abduce.graphstore.files.report import IngestReport
from abduce.graphstore.names.terms import RDFS, SKOS, is_literal
from abduce.option_names import format_option

FORMATS = {"ntriples": RdfFormat.N_TRIPLES, "turtle": RdfFormat.TURTLE, "rdfxml": RdfFormat.RDF_XML}
FORMATS |= {"nquads": RdfFormat.N_QUADS, "trig": RdfFormat.TRIG, "jsonld": RdfFormat.JSON_LD}
_PROBE_STATEMENT_COUNT = 1_000  # statements past a syntax error that another format must parse

# Label predicates, by preference. Values of the second group can be shared by entities, so they also stay facts.
_LABEL_ONLY_PREDICATES = (f"{RDFS}label", f"{SKOS}prefLabel", "http://schema.org/name", "https://schema.org/name")
_LABEL_AND_FACT_PREDICATES = (
    "http://xmlns.com/foaf/0.1/name",
    "http://purl.org/dc/terms/title",
    "http://purl.org/dc/elements/1.1/title",
)
_LABEL_PREFERENCES = {
    predicate: index for index, predicate in enumerate(_LABEL_ONLY_PREDICATES + _LABEL_AND_FACT_PREDICATES)
}
_DIRECT_CLAIM = "http://wikiba.se/ontology#directClaim"  # from a Wikibase property to the predicate that states it
_DIRECT_PROPERTY = re.compile(r"(.*)/prop/direct/(P\d+)")


class RdfReader:
    """Reads RDF files, numbering blank nodes across all of them from `first_blank_number`."""

    def __init__(self, first_blank_number: int = 1) -> None:
        self._blank_numbers = count(first_blank_number)
        self.has_blank_nodes = False
        self._label_sources: dict[str, str] = {}  # by predicate: the id whose label it inherits
        self.relative_paths: Mapping[Path, str] = {}  # from `compute_relative_paths`

    def read_facts(self, path: Path, options: ReadOptions, report: IngestReport) -> Iterator[list[str]]:
        """Yield the facts of the RDF file at `path`, and add its labels to `report`. Reified statements are skipped."""
        ids, labels = _TermIds(self._blank_numbers, self.relative_paths.get(path, ""), report.labels), report.labels
        reifiers, deferred_facts, label_sources = set[str](), list[list[str]](), dict[str, str]()
        label_count = nested_count = 0
        for subject, predicate, value in _parse_statements(path, options):
            if isinstance(subject, Triple) or isinstance(value, Triple):
                reifiers.update([] if isinstance(subject, Triple) else [ids.get_id(subject)])
                nested_count += 1
                continue
            if (preference := _LABEL_PREFERENCES.get(predicate.value)) is not None and isinstance(value, Literal):
                labels.add_candidate(
                    ids.get_id(subject), clean_name(value.value), value.language or "", options.language, preference
                )
                if preference < len(_LABEL_ONLY_PREDICATES):
                    label_count += 1
                    continue
            head, relation, tail = fact = [ids.get_id(subject), ids.get_id(predicate), ids.get_id(value)]
            if relation not in label_sources:
                label_sources[relation] = _DIRECT_PROPERTY.sub(r"\1/entity/\2", relation)
            if relation == _DIRECT_CLAIM:
                label_sources[tail] = head
            if isinstance(subject, BlankNode) or isinstance(value, BlankNode):
                deferred_facts.append(fact)  # deferred: the blank node may turn out to be a reifier
            elif head in reifiers:
                nested_count += 1
            else:
                yield fact
        yield from (blank_node_facts := [fact for fact in deferred_facts if reifiers.isdisjoint(fact)])
        self._label_sources |= label_sources
        for relation, label_source in self._label_sources.items():
            labels.copy_label(label_source, relation)
        self.has_blank_nodes |= bool(blank_node_facts)
        if label_count:
            report.notes.append(f"Statements in {path} that were read as labels, and not as facts: {label_count:,}.")
        if nested_count := nested_count + len(deferred_facts) - len(blank_node_facts):
            report.notes.append(f"Statements about statements skipped in {path}: {nested_count:,}.")
        if ids.rebased_example:
            report.notes.append(
                f"Relative IRIs belong to their file, so those of {path} have ids such as {ids.rebased_example}."
            )


class _TermIds:
    """Assigns ids to the terms of one file, and adds their derived labels to `labels`."""

    def __init__(self, blank_numbers: Iterator[int], relative_path: str, labels: LabelSelector) -> None:
        self._blank_numbers, self._relative_path, self._labels = blank_numbers, relative_path, labels
        self._blank_ids: dict[str, str] = {}  # scoped to the file; the parser's names can be random
        self._term_ids: dict[NamedNode | Literal, str] = {}
        self.rebased_example = ""  # an id that `relative_path` changed

    def get_id(self, term: NamedNode | BlankNode | Literal) -> str:
        """Return the id of `term`, creating it on first use."""
        if isinstance(term, BlankNode):
            return self._blank_ids.get(term.value) or self._blank_ids.setdefault(
                term.value, f"_:b{next(self._blank_numbers)}"
            )
        return self._term_ids.get(term) or self._term_ids.setdefault(term, self._create_id(term))

    def _create_id(self, term: NamedNode | Literal) -> str:
        """Create the id of the IRI or literal `term`, and register its derived label."""
        if isinstance(term, Literal):
            id_ = str(term).replace("\xa0", r"\u00A0").replace("\ufeff", r"\uFEFF")
            if term.datatype.value.startswith(SCHEME):
                id_ = f"{id_[: id_.rindex('<')]}<{self.get_id(term.datatype)}>"
        else:
            id_ = rebase_iri(reference := to_relative_reference(term.value), self._relative_path)
            self.rebased_example = self.rebased_example or (id_ if id_ != reference else "")
        id_ = replace_line_breaks(id_).strip(" ") or "<>"
        self._labels.add_derived(
            id_, clean_name(term.value if isinstance(term, Literal) else _extract_last_segment(id_))
        )
        return id_


def _parse_statements(
    path: Path, options: ReadOptions, format_: str | None = None
) -> Iterator[tuple[Any, NamedNode, Any]]:
    """Yield the triples of `path`. Without an explicit `format_`, a syntax error suggests a format that parses."""
    is_first_attempt, format_ = not format_, format_ or options.detect_format(path)
    encoding = "utf-8-sig" if options.encoding == "utf-8" else options.encoding
    is_xml = format_ == "rdfxml"
    encoding = (is_xml and _validate_xml(path)) or encoding
    with open_input(path, encoding, newline=None if is_xml else "") as file:  # preserve line breaks in literals
        try:
            # The parser rejects XML that declares another encoding, even though it is already decoded.
            text = re.sub(r"^\W*<\?xml.*?\?>", "", file.read()) if is_xml and encoding != "utf-8-sig" else file
            # Lenient, because real dumps have IRIs with spaces, and handwritten files have relative IRIs.
            for quad in parse(text, FORMATS[format_], base_iri=BASE_IRI, lenient=True):
                yield quad.subject, quad.predicate, quad.object
        except SyntaxError as error:
            hint = _suggest_format(path, options, error) if is_first_attempt else ""
            raise UserError(_format_syntax_error(path, error, is_xml) + hint) from error


def _suggest_format(path: Path, options: ReadOptions, error: SyntaxError) -> str:
    """Return a hint that names another format in which `path` parses past `error`, or "" if there is none."""
    for format_ in ("turtle", "nquads", "trig") if error.lineno else ():
        with suppress(UserError):
            deque(islice(_parse_statements(path, options, format_), (error.lineno or 0) + _PROBE_STATEMENT_COUNT), 0)
            if format_ != options.detect_format(path):
                return f" It can be read with {format_option('format', format_)}."
    return ""


def _extract_last_segment(iri: str) -> str:
    """Return the last path segment or the fragment of `iri`, percent-decoded."""
    return unquote(re.split("[/#]", iri.rstrip("/#"))[-1])


def derive_label(id_: str) -> str | None:
    """Return the label that the term `id_` has without an rdfs:label, or None if `id_` is not an RDF term."""
    if id_.startswith("_:"):
        return id_
    try:
        [(_, _, term, _)] = parse(f"<a:s> <a:p> {id_ if is_literal(id_) else f'<{id_}>'} .", RdfFormat.N_TRIPLES)
    except (SyntaxError, ValueError):
        return None
    return clean_name(term.value if isinstance(term, Literal) else _extract_last_segment(id_)) or id_


def _validate_xml(path: Path) -> str | None:
    """Check that `path` is well-formed XML, and return its declared encoding unless that is UTF-8.

    The RDF parser would accept a truncated file, and would expand entities without limit.
    """
    parser, declared_encodings = expat.ParserCreate(), []
    parser.XmlDeclHandler = lambda _, encoding, __: declared_encodings.append(encoding or "utf-8")
    with open_input(path, None) as file:
        try:
            parser.ParseFile(file)
        except (expat.ExpatError, LookupError, ValueError) as error:
            raise UserError(f"{path} is not well-formed XML: {error}. {_format_owl_hint()}") from error
    return next((encoding for encoding in declared_encodings if encoding.lower() != "utf-8"), None)


def _format_owl_hint() -> str:
    """Return the hint for an OWL file that is not RDF/XML."""
    option = format_option("format", "turtle")
    return f"If it is Turtle, pass {option}. Save OWL/XML or OWL's other syntaxes as RDF/XML or Turtle."


def _format_syntax_error(path: Path, error: SyntaxError, is_xml: bool) -> str:
    """Return the message for the parser's `error` in `path`."""
    if "remote contexts" in error.msg:
        return f"{path} refers to a remote JSON-LD context, which is never fetched. Inline the context in the file."
    if error.lineno is None:
        return f"{path}: {error.msg}." + f" {_format_owl_hint()}" * is_xml
    return f"{path}, line {error.lineno}: {error.msg.partition(': ')[2] or error.msg}."
