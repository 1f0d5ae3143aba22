"""Hypotheses as English: "Anything that borders Russia, except anything whose currency is Euro"."""

import math
import re
from collections.abc import Sequence
from typing import assert_never

from abduce.graphstore.edge_types import get_relation, invert_edge_type, is_inverse
from abduce.graphstore.language.ranges import get_previous_float
from abduce.graphstore.language.tree import (
    Aggregate,
    And,
    Anything,
    Below,
    Entity,
    Hypothesis,
    Not,
    Or,
    Project,
    Range,
    canonicalize,
    count_projections,
)
from abduce.graphstore.names.inflection import add_article, pluralize, pluralize_verb
from abduce.graphstore.names.phrases import Clause, derive_row_noun
from abduce.graphstore.names.terms import ROW_OF, is_type_relation
from abduce.graphstore.names.vocabulary import Vocabulary
from abduce.graphstore.render.range_text import format_range

_OWNED = re.compile(r"(?:(that is .+) )?whose (.+) (is|include|has)")
_LEVELS = {"kind": re.compile(r"^is ?a$|sub ?class", re.I), "part": re.compile(r"part of|0000050", re.I)}
_MEASURES = {"sum": ("summed", ""), "min": ("lowest", "earliest"), "max": ("highest", "latest")}


def to_english(tree: Hypothesis, vocabulary: Vocabulary, head: str = "Anything") -> str:
    return _Writer(vocabulary).noun_phrase(canonicalize(tree), head)


def value_name(relation: int, vocabulary: Vocabulary) -> str:
    return _Writer(vocabulary).value_name(relation)


def measured(tree: Aggregate, vocabulary: Vocabulary) -> str:
    """What it works out, as in "the highest total across its invoices"."""
    writer = _Writer(vocabulary)
    return f"the number of {writer.items(tree)}" if tree.function == "count" else f"the {writer.measure(tree)}"


class _Writer:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._labels, self._relations = vocabulary.entities.labels, vocabulary.relations
        self._phrases = vocabulary.phrases

    def noun_phrase(self, tree: Hypothesis, head: str, *, nested: bool = False) -> str:
        """`head` and the clauses on it. Nested, several clauses get brackets to show whose they are."""
        if head in ("Anything", "anything", "something") and (noun := self._row_noun(tree)):
            head = add_article(noun) if head == "something" else f"{head[:3]} {noun}"
            if self._is_table(tree):
                return head
            if isinstance(tree, And):
                return self._headed(head, And(tuple(one for one in tree.of if not self._is_table(one))), nested)
        match tree:
            case Entity(key):
                return self._labels[key]
            case Anything():
                return head
            case Range():
                return f"a value that is {format_range(tree)}"
            case Below():
                text = self._under(tree)
                return text[0].upper() + text[1:] if head == "Anything" and text.startswith("any ") else text
            case Or(branches) if all(isinstance(branch, Entity) for branch in branches):
                return _listed([self.noun_phrase(branch, head) for branch in branches], "or")
            case Not(of):
                lack = self._lack(of)
                return (
                    f"{head} {lack}" if lack else f"{head} other than {self.noun_phrase(of, 'anything', nested=True)}"
                )
            case Project() | Aggregate():
                return f"{head} {self._clause(tree, last=True)}"
            case And() | Or():
                return self._headed(head, tree, nested)
        assert_never(tree)

    def _headed(self, head: str, tree: And | Or, nested: bool) -> str:
        return f"{head} ({self._clauses(tree)})" if nested and len(tree.of) > 1 else f"{head} {self._clauses(tree)}"

    def _row_noun(self, tree: Hypothesis) -> str:
        """What to call the entities that it concludes, if they are all rows of one table."""
        if isinstance(tree, Project) and isinstance(tree.of, Entity) and self._is_table(tree):
            return derive_row_noun(self._labels[tree.of.key])
        if isinstance(tree, Project | Aggregate):
            edge_type = tree.edge_type if isinstance(tree, Project) else tree.edge_types[0]
            return self._phrases[get_relation(edge_type)].row_nouns[0 if is_inverse(edge_type) else 1]
        nouns = {self._row_noun(branch) for branch in tree.of} if isinstance(tree, And | Or) else set()
        nouns -= {""} if isinstance(tree, And) else set()
        return nouns.pop() if len(nouns) == 1 else ""

    def _is_table(self, tree: Hypothesis) -> bool:
        is_anchored = isinstance(tree, Project) and tree.inverse and isinstance(tree.of, Entity)
        return is_anchored and isinstance(tree, Project) and self._relations.ids[tree.relation] == ROW_OF

    def _clauses(self, tree: And | Or) -> str:
        conjunction = "and" if isinstance(tree, And) else "or"
        excluded = [branch.of for branch in tree.of if isinstance(branch, Not) and not self._lack(branch.of)]
        branches = [branch for branch in tree.of if not (isinstance(branch, Not) and branch.of in excluded)]
        if isinstance(tree, Or) or not branches:
            excluded, branches = [], list(tree.of)

        # Branches that differ only in their entity share a clause: "that borders both France and Italy".
        anchors: dict[Clause, list[str]] = {}
        kinds, others = [], []
        for branch in dict.fromkeys(branches):
            if isinstance(branch, Project) and isinstance(branch.of, Anything) and conjunction == "and":
                kinds.append(_with_some(self._template(branch.edge_type)))
            elif isinstance(branch, Project) and isinstance(branch.of, Entity):
                anchors.setdefault(self._template(branch.edge_type), []).append(self._labels[branch.of.key])
            else:
                others.append(branch)
        clauses = kinds + [_about(template, labels, conjunction) for template, labels in anchors.items()]
        # The longest branch goes last, where no later clause can seem to be a part of it.
        others.sort(key=count_projections)
        clauses += [self._clause(branch, last=place == len(others)) for place, branch in enumerate(others, 1)]

        text = _listed(clauses, conjunction)
        exceptions = [self.noun_phrase(branch, "anything", nested=True) for branch in excluded]
        return f"{text}, except {', and except '.join(exceptions)}" if exceptions else text

    def _clause(self, tree: Hypothesis, *, last: bool) -> str:
        match tree:
            case Entity() | Range() | Below():
                return f"that is {self.noun_phrase(tree, '')}"
            case Anything():
                return "that is anything"
            case Not(of):
                return self._lack(of) or self._filled(Clause("that is not"), of, last=last)
            case Project(relation, _, Range() as bounds):
                return f"whose {(name := self.value_name(relation))} is {format_range(bounds, name=name)}"
            case Project(relation, True, Below() as classes) if self._is_typing(relation):
                return f"that is {self._under(classes)}"
            case Project(of=of):
                return self._filled(self._template(tree.edge_type), of, last=last)
            case Aggregate("count"):
                return self._counted(tree, format_range(tree.range, is_count=True))
            case Aggregate():
                return f"whose {(name := self.measure(tree))} is {format_range(tree.range, name=name)}"
            case And() | Or():
                return f"({self._clauses(tree)})"
        assert_never(tree)

    def _lack(self, tree: Hypothesis) -> str:
        """The clause for its negation, where there is a plain one: "that has no album"."""
        if isinstance(tree, Aggregate) and tree.function == "count" and math.isinf(tree.range.high):
            return self._counted(
                tree, format_range(Range(-math.inf, get_previous_float(tree.range.low)), is_count=True)
            )
        if isinstance(tree, Project) and isinstance(tree.of, Anything):
            text, changes = re.subn(r"^that has an? ", "that has no ", _with_some(self._template(tree.edge_type)))
            return text if changes else ""
        return ""

    def _filled(self, template: Clause, operand: Hypothesis, *, last: bool) -> str:
        if isinstance(operand, Entity):
            return _about(template, [self._labels[operand.key]], "")
        if isinstance(operand, Anything):
            return _with_some(template)
        last = last and not template.suffix
        text = self.noun_phrase(operand, _some(template), nested=last)
        is_closed = last or (isinstance(operand, Below) and isinstance(operand.of, Entity))
        return _spaced(template.prefix, text if is_closed else f"({text})", template.suffix)

    def _under(self, tree: Below) -> str:
        names = [self._phrases[relation].name for relation in tree.relations]
        levels = [next((word for word, pattern in _LEVELS.items() if pattern.search(name)), "") for name in names]
        top = self.noun_phrase(tree.of, "something", nested=True)
        if all(levels):
            return f"any {' or '.join(sorted(set(levels)))} of {top}"
        return f"{top} or anything under that (by {_listed(names, 'or')})"

    def _counted(self, tree: Aggregate, amount: str) -> str:
        template = self._template(tree.edge_types[-1])
        if len(tree.edge_types) == 1 and (noun := _noun(template, or_else="thing")):
            things = f"{amount} {noun if amount.endswith(' 1') else pluralize(noun)}{self._narrowed(tree.of)}"
            if not _OWNED.fullmatch(template.prefix):
                return _spaced(template.prefix, things, template.suffix)
            return _spaced("that has", things, template.suffix)
        return f"for which there are {amount} {self.items(tree)}"

    def items(self, tree: Aggregate) -> str:
        """Such as "invoice lines of its invoices"."""
        text = "it"
        for edge_type in tree.path:
            owner = text if text == "it" or text.startswith("its ") else f"the {text}"
            if noun := _noun(self._template(edge_type)):
                text = f"its {pluralize(noun)}" if owner == "it" else f"{pluralize(noun)} of {owner}"
            else:
                back = self._template(invert_edge_type(edge_type))
                text = _spaced("things", in_plural(back.prefix), owner, back.suffix)
        return text + self._narrowed(tree.of, is_apart=not text.startswith("its "))

    def measure(self, tree: Aggregate) -> str:
        relation = get_relation(tree.edge_types[-1])
        name = f"{_MEASURES[tree.function][tree.range.is_date]} {self.value_name(relation)}"
        if not tree.path:
            return name + self._narrowed(tree.of, is_apart=True)
        return f"{name} across {items if (items := self.items(tree)).startswith('its ') else f'the {items}'}"

    def _narrowed(self, condition: Hypothesis, *, is_apart: bool = False) -> str:
        if isinstance(condition, Anything):
            return ""
        if isinstance(condition, Project) and count_projections(condition) == 1 and not is_apart:
            return f" {in_plural(self._clause(condition, last=False))}"
        return f" (counting only {self.noun_phrase(condition, 'something')})"

    def value_name(self, relation: int) -> str:
        phrase = self._phrases[relation]
        owned = _OWNED.fullmatch(phrase.head_clause.prefix)
        return _spaced(owned[2], phrase.head_clause.suffix) if owned else f"“{phrase.name}”"

    def _is_typing(self, relation: int) -> bool:
        return is_type_relation(self._relations.ids[relation], self._relations.labels[relation])

    def _template(self, edge_type: int) -> Clause:
        phrase = self._phrases[get_relation(edge_type)]
        return phrase.head_clause if is_inverse(edge_type) else phrase.tail_clause


def in_plural(clause: str) -> str:
    return re.sub(r"(?<=^that )\S+", lambda verb: pluralize_verb(verb[0]), clause)


def _noun(template: Clause, or_else: str = "") -> str:
    """What is at the other end."""
    owned = _OWNED.fullmatch(template.prefix)
    return template.entity_type or (owned[2] if owned else template.noun or or_else)


def _some(template: Clause) -> str:
    noun = template.entity_type or template.noun
    return "one" if noun == "one" else add_article(noun) if noun else "something"


def _about(template: Clause, labels: Sequence[str], conjunction: str) -> str:
    lead = "" if len(labels) == 1 else "either" if conjunction == "or" else "both" if len(labels) == 2 else "each of"
    names = [f"the {template.entity_type} {label}" if template.entity_type else label for label in labels]
    return _spaced(template.prefix, lead, _listed(names, conjunction), template.suffix)


def _with_some(template: Clause) -> str:
    """A clause such as "whose currency is" becomes "that has a currency", and "that borders" gets "something"."""
    if owned := _OWNED.fullmatch(template.prefix):
        noun = owned[2] if owned[3] == "include" else add_article(owned[2])
        return _spaced(f"{owned[1]} with" if owned[1] else "that has", noun, template.suffix)
    return _spaced(template.prefix, _some(template), template.suffix)


def _spaced(*parts: str) -> str:
    return " ".join(part for part in parts if part)


def _listed(parts: Sequence[str], conjunction: str) -> str:
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}"
