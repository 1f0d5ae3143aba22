"""Abbreviations of IRIs: `Q42` and `wd:Q42` for `<http://www.wikidata.org/entity/Q42>`."""

import re
from urllib.parse import unquote

from abduce.graphstore.names.terms import OWL, RDF, RDFS, SKOS, XSD

_IRI = re.compile(r"<(.+)>|((?:[A-Za-z][\w+.-]*://|urn:|[\w./-]*#).*)")
_PREFIXED_NAME = re.compile(r"([A-Za-z][\w.-]*)?:([^/].*)")
_NAMESPACES = {
    **{"rdf": RDF, "rdfs": RDFS, "owl": OWL, "xsd": XSD, "skos": SKOS},
    **{"wd": "wikidata.org/entity/", "wdt": "wikidata.org/prop/direct/", "schema": "schema.org/", "foaf": "foaf/0.1/"},
    **{"dbr": "dbpedia.org/resource/", "dbo": "dbpedia.org/ontology/", "dbp": "dbpedia.org/property/"},
}


def extract_local_name(id_: str) -> str:
    """Return the last segment of `id_`, percent-decoded, or "" if `id_` is not an IRI."""
    if not (match := _IRI.fullmatch(id_)):
        return ""
    return unquote(re.split("[/#]" if "/" in id_ or "#" in id_ else ":", (match[1] or match[2]).rstrip("/#"))[-1])


def expand_prefixed_name(name: str) -> list[tuple[str, str]]:
    """Return the possible local names of the prefixed `name`, each with the suffix that its namespace must have.

    A graph stores no prefixes, so an unknown lower-case prefix matches any namespace. But GO:0008150 must not match
    HP:0008150.
    """
    if not (match := _PREFIXED_NAME.fullmatch(name)):
        return []
    prefix, local = match.groups("")
    if prefix in _NAMESPACES:
        return [(local, _NAMESPACES[prefix])]
    matches_any_namespace = prefix == prefix.lower() and not local.isdecimal()
    return [(f"{prefix}_{local}", ""), (local, "" if matches_any_namespace else f"{prefix.lower()}/")]
