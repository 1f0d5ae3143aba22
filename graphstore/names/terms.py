"""Well-known ids, which have the same meaning in every graph."""

import re

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
RDFS = "http://www.w3.org/2000/01/rdf-schema#"
OWL = "http://www.w3.org/2002/07/owl#"
XSD = "http://www.w3.org/2001/XMLSchema#"
SKOS = "http://www.w3.org/2004/02/skos/core#"
ONTOLOGY_PREFIXES = (RDF, RDFS, OWL, XSD, "rdf:", "rdfs:", "owl:")
ROW_OF = "row_of"  # the relation from each row to its table

NUMBER_TYPES = (
    *("integer", "decimal", "double", "float", "long", "int", "short", "byte", "unsignedLong", "unsignedInt"),
    *(
        "unsignedShort",
        "unsignedByte",
        "nonNegativeInteger",
        "positiveInteger",
        "nonPositiveInteger",
        "negativeInteger",
    ),
)
DATE_TYPES = ("date", "dateTime", "dateTimeStamp", "gYear", "gYearMonth")

_TYPE_RELATION = re.compile(r"(.*rdf-syntax-ns#|rdf:|.*wikidata.*/|wdt:)?(type|a|instance[ _]?of|P31)", re.IGNORECASE)
_HIERARCHY_RELATION = re.compile(
    r"(.*/rdf-schema#|rdfs:)subClassOf|(.*/skos/core#|skos:)broader(Transitive)?|(.*wikidata.*/|wdt:)P279"
    r"|is_a|(.*/obo/BFO_|BFO:)0000050"
)
_NAME_RELATION = re.compile(
    r"<?\w+:(.*[/#])?((pref|alt|hidden)?label|(alternate)?name|title|hasExactSynonym)>?", re.IGNORECASE
)
_DATA_RELATION = re.compile(r".*[#:](type|subClassOf|value|member|_\d+)")


def is_type_relation(id_: str, label: str) -> bool:
    """Return whether the relation with `id_` and `label` leads from an instance to its class."""
    return bool(_TYPE_RELATION.fullmatch(id_)) or label.lower() == "instance of"


def is_name_relation(id_: str) -> bool:
    """Return whether the relation `id_` leads from an entity to a literal that is one of its names."""
    return bool(_NAME_RELATION.fullmatch(id_))


def is_hierarchy(id_: str) -> bool:
    """Return whether `id_` is a well-known child-to-parent relation, such as rdfs:subClassOf."""
    return bool(_HIERARCHY_RELATION.fullmatch(id_))


def is_hidden_relation(id_: str) -> bool:
    """Return whether `id_` is an RDF, RDFS or OWL relation that describes the schema rather than the data."""
    return id_.startswith(ONTOLOGY_PREFIXES) and not _DATA_RELATION.fullmatch(id_)


def is_literal(id_: str) -> bool:
    """Return whether `id_` is a literal. Values from RDF and from tables have their N-Triples form as their id."""
    return id_.startswith('"')
