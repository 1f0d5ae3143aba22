"""What could have been on a list, and how far a hypothesis stands out against that."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from abduce.graphstore.engine.adjacency import Floats
from abduce.graphstore.engine.index import Index
from abduce.graphstore.engine.sets import Keys, intersect, sort_unique, subtract
from abduce.graphstore.language.programs import (
    AND,
    EVERYTHING,
    MINUS,
    OR,
    Program,
    to_padded_array,
    to_program,
    to_tree,
)
from abduce.graphstore.language.tree import And, Anything, Hypothesis, Project, join_branches
from abduce.graphstore.names.vocabulary import Vocabulary
from abduce.model.support.kinds import Kinds
from abduce.model.support.lengths import Code, Extras, among, codes_of, lengths_of
from abduce.model.support.likelihood import log_factorials, log_tail
from abduce.schema.limits import SIGNIFICANCE_LEVEL

_MOST_KINDS = 4
_COVERED = 0.75  # the share of a list that its population has to hold
_MOST_LISTED = 0.9  # a list that has more of a kind than this is no sample of it: the kind is a finding
_COVERAGE_WEIGHT, _SIZE_WEIGHT, _WHOLE_KIND_COST = 4, 0.1, 7  # beside the log of a kind's naturalness
_LEAST_P = 1e-300


class Support(NamedTuple):
    log_p: float  # above 0 where the bound says nothing, which still orders hypotheses
    lift: float
    members: int  # of the population, in the conclusion
    listed: int  # of those

    @property
    def p_value(self) -> float:
        return max(math.exp(min(self.log_p, 0)), _LEAST_P)


@dataclass(frozen=True)
class Stratum:
    """One kind's part of a population."""

    members: Keys
    listed: Keys
    sizes: NDArray[np.intp]  # by kind: how many of the members it has
    definition: Project | str | None = None  # of an inferred kind


@dataclass(frozen=True)
class Population:
    index: Index
    kinds: Kinds
    code: Code
    extras: Extras
    strata: list[Stratum]
    kind: tuple[Hypothesis, ...]  # true of every member, so a hypothesis makes the same test with them as without
    inferred: bool
    has_negatives: bool = False  # whether its other members were labelled as not belonging

    @cached_property
    def members(self) -> Keys:
        return _united([stratum.members for stratum in self.strata])

    @cached_property
    def listed(self) -> Keys:
        return _united([stratum.listed for stratum in self.strata])

    @cached_property
    def kind_program(self) -> Program:
        return to_program(self.kind[0]) if self.kind else ()

    @cached_property
    def whole_kind_program(self) -> Program:
        return to_program(join_branches(And, *self.kind)) if self.kind else ()

    def with_kind(self, program: Program) -> Hypothesis:
        branches = tree.of if isinstance(tree := to_tree(program), And) else (tree,)
        return join_branches(And, *dict.fromkeys([*branches, *self.kind]))

    @cached_property
    def _rivals(self) -> list[NDArray[np.intp]]:
        """By stratum: the narrower kinds that an inferred one's list could just as well be a random sample of."""
        if not self.inferred or self.kinds.are_tables:  # a table says for certain what its rows are
            return [np.zeros(0, np.intp)] * len(self.strata)
        counts = ((self.kinds.counts(one.listed), len(one.listed), one.sizes) for one in self.strata)
        return [np.flatnonzero((has == n) & (n > 0) & (n <= _MOST_LISTED * sizes)) for has, n, sizes in counts]

    def test(self, program: Program, conclusion: Keys) -> Support:
        """Fisher's exact test, with each hypothesis allowed e^−length of the error rate.

        Those shares sum to at most 1, so the p-value holds however many hypotheses were looked at. Random actors are
        no finding among people, so it is the highest p-value within any kind that holds the whole list.
        """
        table, tails, concluded, hits = log_factorials(self.index.entity_count), [], 0, 0
        for stratum, rivals in zip(self.strata, self._rivals, strict=True):
            within, found = intersect(conclusion, stratum.members), len(intersect(conclusion, stratum.listed))
            sizes = [(len(stratum.members), len(within))]
            if found and len(rivals):
                sizes += zip(stratum.sizes[rivals].tolist(), self.kinds.counts(within)[rivals].tolist(), strict=True)
            tails.append(max(log_tail(table, whole, len(stratum.listed), part, found) for whole, part in sizes))
            concluded, hits = concluded + len(within), hits + found
        lift = hits * len(self.members) / (concluded * len(self.listed)) if hits else 0.0
        return Support(min(tails) + math.log(len(tails)) + float(self.lengths([program])[0]), lift, concluded, hits)

    def lengths(self, programs: Sequence[Program]) -> Floats:
        return lengths_of(
            self.index.adjacency, self.code, self.extras, to_padded_array(list(map(self._less_kind, programs)))
        )

    def _less_kind(self, program: Program) -> Program:
        kind = self.kind_program
        if (
            not kind
            or kind[0] not in program
            or kind[-1] not in program
            or (kind[-2], kind[-1]) not in pairwise(program)
        ):
            return program
        if (
            program[-1] == MINUS
            and (*kind, *(rest := program[len(kind) : -1])) == program[:-1]
            and len(self.kind) == 1
            and {AND, OR, MINUS}.isdisjoint(rest)
        ):
            return (EVERYTHING, *rest, MINUS)  # the commonest case, without a tree
        if not isinstance(tree := to_tree(program), And):
            return program
        return to_program(
            join_branches(And, *[branch for branch in tree.of if branch not in self.kind] or [Anything()])
        )

    def redrawn(self, rng: np.random.Generator) -> "Population":
        """With a random list in place of this one, from the narrowest kind that holds it."""
        drawn = (
            rng.choice(pool, len(one.listed), replace=False) for one, pool in zip(self.strata, self._pools, strict=True)
        )
        return replace(self, strata=[replace(one, listed=np.sort(next(drawn))) for one in self.strata])

    @cached_property
    def _narrowest(self) -> list[int | None]:
        """By stratum: the smallest of its rivals."""
        pairs = zip(self.strata, self._rivals, strict=True)
        return [int(rivals[one.sizes[rivals].argmin()]) if len(rivals) else None for one, rivals in pairs]

    @cached_property
    def _pools(self) -> list[Keys]:
        return [
            one.members if kind is None else intersect(one.members, self.kinds.members(kind))
            for one, kind in zip(self.strata, self._narrowest, strict=True)
        ]

    def narrower_kind(self) -> tuple[int, Project | str] | None:
        """The size and definition of a kind that holds the whole list, if that is too rare for luck."""
        kind, sizes = self._narrowest[0], self.strata[0].sizes
        if len(self.strata) > 1 or kind is None:
            return None
        luck = np.count_nonzero(sizes) * (sizes[kind] / len(self.members)) ** len(self.listed)
        return (int(sizes[kind]), self.kinds.definition(kind)) if luck <= SIGNIFICANCE_LEVEL else None

    def without(self, conclusion: Keys) -> "Population":
        """What is left to explain."""
        strata = []
        for one in self.strata:
            sizes = one.sizes - self.kinds.counts(intersect(one.members, conclusion))
            strata.append(Stratum(subtract(one.members, conclusion), subtract(one.listed, conclusion), sizes))
        return replace(self, strata=strata)


class Populations:
    """One graph's."""

    def __init__(self, index: Index, vocabulary: Vocabulary) -> None:
        self._index, self._kinds = index, Kinds(index, vocabulary)
        self._code, self._extras = codes_of(index, self._kinds)

    def given(self, observation: Keys, others: Keys, *, are_negatives: bool) -> Population:
        members = sort_unique(np.append(observation, others))
        found = self._of([Stratum(members, observation, self._kinds.counts(members))], inferred=False)
        return replace(found, has_negatives=are_negatives)

    def inferred(self, observation: Keys) -> Population:
        """The most natural kind that holds most of the list; for a mixed list, several; failing that, everything."""
        kinds, strata = self._kinds, list[Stratum]()
        rest = known = intersect(observation, kinds.everything)
        while len(rest) > (1 - _COVERED) * len(known) and len(strata) < _MOST_KINDS:
            counts = kinds.counts(rest)
            broad, tables = np.flatnonzero(counts >= _COVERED * counts.max()), counts[kinds.first_table :]
            if tables.max(initial=0) < _COVERED * len(rest) <= tables.sum():  # whatever columns the tables share
                broad = np.array([kinds.first_table + tables.argmax()])
            merits = np.log(kinds.naturalness[broad]) + _COVERAGE_WEIGHT * np.log(counts[broad])
            merits -= _SIZE_WEIGHT * np.log(kinds.sizes[broad])
            merits -= _WHOLE_KIND_COST * (counts[broad] > _MOST_LISTED * kinds.sizes[broad])
            members = kinds.members(kind := kinds.widened(int(broad[merits.argmax()]), counts))
            for earlier in strata:
                members = subtract(members, earlier.members)
            sizes = kinds.counts(members) if strata else kinds.counts_within(kind)
            strata.append(Stratum(members, intersect(rest, members), sizes, kinds.definition(kind)))
            rest = subtract(rest, members)
        if not strata or len(rest) > (1 - _COVERED) * len(known):
            strata = [Stratum(kinds.everything, known, kinds.sizes)]
        return self._of(strata, inferred=True)

    def _of(self, strata: list[Stratum], *, inferred: bool) -> Population:
        sizes = np.sum([one.sizes for one in strata], axis=0)
        kind = self._kinds.holding(sizes, sum(len(one.members) for one in strata), loosely=not inferred)
        return Population(self._index, self._kinds, among(self._code, sizes), self._extras, strata, kind, inferred)


def _united(parts: list[Keys]) -> Keys:
    return parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
