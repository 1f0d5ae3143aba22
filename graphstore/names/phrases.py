"""English clauses that describe the heads and the tails of a relation, derived from its name."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from abduce.graphstore.names import inflection
from abduce.graphstore.names.terms import ROW_OF

_FREEBASE_PATH = re.compile(r"(/\w+){3,}(\.(/\w+){3,})?")
_NAMESPACE = re.compile(r"^\w+://\S*[/#](?=[^/#\s]+$)|^[A-Za-z]+:(?=\w+$)|^([a-z_]+\.){2,}(?=\w+$)")
_WORD_BOUNDARY = re.compile(r"_|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CAMEL_CASE_BOUNDARY = re.compile(r"(?<=[a-z])[A-Z](?=[a-z])")


@dataclass(frozen=True)
class Clause:
    """A relative clause as the text before and after the entity at a fact's other end, with its type if known."""

    prefix: str
    suffix: str = ""
    entity_type: str = ""
    noun: str = ""  # like `entity_type`, but omitted before an entity's label


@dataclass(frozen=True)
class Phrase:
    """A relation's display name, and the clauses that describe its heads and its tails."""

    name: str
    head_clause: Clause
    tail_clause: Clause
    head_type: str = ""  # the entity type of the heads, if the relation's name includes it
    row_nouns: tuple[str, str] = ("", "")  # the nouns for a head and a tail, if they are table rows


def build_phrases(
    ids: Sequence[str], labels: Sequence[str], train_relation_count: int, tables: Sequence[tuple[str, str]] = ()
) -> list[Phrase]:
    """Return a phrase with a unique name for each relation. `tables` has the tables of each one's heads and tails.

    The first `train_relation_count` relations are disambiguated among themselves, so held-out facts never change their
    wording.
    """
    candidate_lists = [
        _list_table_candidates(id_, label, *table_pair)
        if table_pair and table_pair[0]
        else _list_candidates(id_, label)
        for id_, label, table_pair in zip_longest(ids, labels, tables)
    ]
    return (
        _select_unique_phrases(candidate_lists[:train_relation_count])
        + _select_unique_phrases(candidate_lists)[train_relation_count:]
    )


def _select_unique_phrases(candidate_lists: Sequence[list[Phrase]]) -> list[Phrase]:
    """Select from each of `candidate_lists` the first phrase whose name is in no other list, or else the last."""
    name_counts = Counter(name for phrases in candidate_lists for name in {phrase.name for phrase in phrases})
    return [
        next((phrase for phrase in phrases if name_counts[phrase.name] == 1), phrases[-1])
        for phrases in candidate_lists
    ]


def _list_candidates(id_: str, label: str) -> list[Phrase]:
    """Return candidate phrases for a relation, shortest first. The last includes `id_`, and so is unique."""
    if _FREEBASE_PATH.fullmatch(label):
        candidates = _list_freebase_candidates(label)
    else:
        candidates = [_build_phrase(_separate_words(_NAMESPACE.sub("", label)) or label)]
    return [*candidates, _add_qualifier(candidates[0], id_)]


def split_identifier(name: str) -> str:
    """Split `name` into lower-case words: `InvoiceLine` gives "invoice line". Acronyms keep their capitals."""
    words = _WORD_BOUNDARY.sub(" ", name.lower() if name.isupper() and len(name) > 4 else name).split()
    return " ".join(word if word.isupper() and len(word) > 1 else word.lower() for word in words) or name


def derive_row_noun(table: str) -> str:
    """Return the singular noun for a row of `table`: `order_items` gives "order item"."""
    return inflection.singularize(split_identifier(table))


def _list_table_candidates(id_: str, label: str, head_table: str, tail_table: str) -> list[Phrase]:
    """Return candidate phrases for a relation from a table. Only their names differ: a sentence names the table."""
    name, head, tail = (
        _separate_words(label) or label,
        derive_row_noun(head_table),
        tail_table and derive_row_noun(tail_table),
    )
    is_column, words = id_.startswith(f"{head_table}."), name.lower().split()
    if id_ == ROW_OF:
        return [Phrase(name, Clause("that is a row of"), Clause("that is the table of"))]
    if words[0].endswith("s") and words[-1] in inflection.PREPOSITIONS:
        head_clause, tail_clause = Clause(f"that {name}", noun=tail), Clause("that", name, noun=head)
    elif name == tail:
        head_clause = Clause(f"whose {name} is", noun="one") if is_column else Clause("that has", entity_type=tail)
        tail_clause = Clause("that has" if is_column else "that belongs to", entity_type=head)
    elif (base_phrase := _build_phrase(name)).head_clause.prefix.startswith("that") and (tail or not is_column):
        head_clause, tail_clause = (
            replace(base_phrase.head_clause, noun=tail),
            replace(base_phrase.tail_clause, noun=head),
        )
    elif is_column or not tail:
        head_clause, tail_clause = Clause(f"whose {name} is", noun=tail), Clause(f"that is the {name} of", noun=head)
    else:
        prefix = f"that has {inflection.add_article(inflection.singularize(name))}"
        head_clause, tail_clause = Clause(f"{prefix} with", noun=tail), Clause(f"{prefix} from", noun=head)
    return [
        Phrase(phrase_name, head_clause, tail_clause, row_nouns=(head, tail))
        for phrase_name in (name, f"{head} {name}", f"{name} ({id_})")
    ]


def _list_freebase_candidates(path: str) -> list[Phrase]:
    """Return candidate phrases for the Freebase property `path`, shortest first.

    A path is /domain/type/property, or two of those joined by a record such as a marriage or a nomination.
    """
    hops = [[_separate_words(re.sub(r"_s$", "s", part)) or part for part in hop.split("/")] for hop in path.split(".")]
    (domain, head_type, record), (last_domain, record_type, name) = hops[0][-3:], hops[-1][-3:]
    is_direct = len(hops) == 1 or _is_record_redundant(record, name)
    base_phrase = _build_phrase(name) if is_direct else _build_record_phrase(record, name)
    typed_phrases = [
        _add_head_type(base_phrase, entity_type)
        for entity_type in (head_type, " ".join(dict.fromkeys(f"{domain} {head_type}".split())))
    ]
    candidates = [
        base_phrase,
        *typed_phrases,
        _add_qualifier(typed_phrases[0], last_domain),
        _add_qualifier(typed_phrases[1], record_type),
    ]
    return [replace(candidate, head_type=head_type) for candidate in candidates]


def _build_record_phrase(record: str, name: str) -> Phrase:
    """Build the phrase for the property `name` of an intermediate Freebase `record`."""
    is_plural = inflection.is_plural(record.split())
    if name.split()[-1] in inflection.PREPOSITIONS:
        verb = f"{'are' if is_plural else 'is'} {name}"
        return Phrase(f"{record} {name}", Clause(f"whose {record} {verb}"), Clause(f"that the {record} of", verb))
    entity_type = inflection.singularize(name)
    return Phrase(
        f"{record} {entity_type}",
        Clause(f"whose {record} {'include' if is_plural else 'has'}", entity_type=entity_type),
        Clause(f"that is {inflection.add_article(entity_type)} in the {record} of"),
    )


def _add_head_type(phrase: Phrase, head_type: str) -> Phrase:
    """Add `head_type` to `phrase`: "that is an actor whose film is", "that is a film of the actor"."""
    head = replace(
        phrase.head_clause, prefix=f"that is {inflection.add_article(head_type)} {phrase.head_clause.prefix}"
    )
    return Phrase(f"{head_type} {phrase.name}", head, replace(phrase.tail_clause, entity_type=head_type))


def _add_qualifier(phrase: Phrase, qualifier: str) -> Phrase:
    """Append `qualifier`, in parentheses, to the name and both clauses of `phrase`."""
    head, tail = (
        replace(clause, suffix=f"{clause.suffix} ({qualifier})".lstrip())
        for clause in (phrase.head_clause, phrase.tail_clause)
    )
    return Phrase(f"{phrase.name} ({qualifier})", head, tail)


def _separate_words(name: str) -> str:
    """Replace the underscores and camel-case boundaries in `name` with spaces."""
    if name.isupper() and len(name) > 4:  # ACTED_IN is upper snake case; ISBN is an acronym
        name = name.lower()
    return " ".join(_CAMEL_CASE_BOUNDARY.sub(lambda match: " " + match[0].lower(), name).replace("_", " ").split())


def _is_record_redundant(record: str, name: str) -> bool:
    """Return whether `name` implies `record`, as "spouse" does "spouses" and "nominated for" "award nominations"."""
    words = name.split()
    if words[-1] in inflection.PREPOSITIONS:
        return words[0].removesuffix("ed") in record
    return {word.removesuffix("s") for word in record.split()} <= {word.removesuffix("s") for word in words}


def _build_phrase(name: str) -> Phrase:
    """Build the phrase for `name` from its likely part of speech. An unrecognized name is treated as a noun."""
    words = name.lower().split()
    first, last = words[0], words[-1]

    def build_verb_phrase(text: str) -> Phrase:
        return Phrase(name, Clause(f"that {text}"), Clause("that", text))

    if words in (["isa"], ["is", "a"]):
        return build_verb_phrase("is a kind of")
    if (
        first == "has"
        and len(words) > 1
        and last not in inflection.PREPOSITIONS
        and not inflection.is_participle(words[1])
    ):
        return _build_noun_phrase(name, name.partition(" ")[2])
    if len(words) == 1 and (participle := inflection.find_participle(first)):
        tense = "was" if inflection.is_past(first) else "is"
        return Phrase(name, Clause(f"that {first}"), Clause(f"that {tense} {participle} by"))
    if last == "by" and len(words) == 2 and first.endswith("ed"):
        return replace(
            build_verb_phrase(f"{'was' if first in inflection.PAST_EVENTS else 'is'} {name}"),
            tail_clause=Clause(f"that {first}"),
        )
    if words[:2] == ["member", "of"] and len(words) > 2:
        entity_type = name.split(maxsplit=2)[2]
        return Phrase(
            name,
            Clause("that is a member of", entity_type=entity_type),
            Clause(f"that is {inflection.add_article(entity_type)} of"),
        )
    if first in inflection.AUXILIARIES or inflection.is_active(words):
        return build_verb_phrase(name)
    if last not in inflection.PREPOSITIONS or inflection.is_plural(words):
        return _build_noun_phrase(name, name)
    if any(map(inflection.is_participle, words)) or first in inflection.ADJECTIVES or len(words) == 1:
        return build_verb_phrase(f"{'was' if first in inflection.PAST_EVENTS else 'is'} {name}")
    if last == "of":
        return Phrase(name, Clause(f"that is {inflection.add_article(name)}"), Clause(f"whose {name[:-3]} is"))
    return build_verb_phrase(f"has {name}" if last == "by" else f"is {inflection.add_article(name)}")


def _build_noun_phrase(name: str, noun: str) -> Phrase:
    """Build the phrase for a relation `name` whose tails are described by `noun`, singular or plural."""
    if inflection.is_plural(noun.lower().split()):
        return Phrase(name, Clause(f"whose {noun} include"), Clause(f"that is among the {noun} of"))
    return Phrase(name, Clause(f"whose {noun} is"), Clause(f"that is {inflection.add_article(noun)} of"))
