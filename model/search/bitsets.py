"""Conclusions as rows of bits over a population, so that every pair of them can be scored at once.

The words of a row are in three runs: the listed members, the other members, and the counter-examples.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, count_set_bits, create_bitset
from abduce.graphstore.engine.interpreter import count_reusable_tokens, run_program
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import UNLIMITED, Keys, subsample_evenly
from abduce.graphstore.language.programs import AND, OR
from abduce.model.support.likelihood import log_likelihood, log_mislabelled

_COUNTEREXAMPLE_COST = 4.0  # of concluding any: a later branch may still remove them
_UNSEEN = 0.3  # extras, in bits, that are imputed to a sample with none


class Layout(NamedTuple):
    entities: Keys  # by bit, or -1
    bits: Keys  # by entity, or -1
    ends: Masks  # of the three runs, in words, after a 0
    listed: int
    population: int
    has_negatives: bool = False
    per_hit: float = 1.0  # how many members a bit stands for, in a sample
    per_extra: float = 1.0

    @classmethod
    def of(cls, listed: Keys, others: Keys, counterexamples: Keys, entities: int) -> "Layout":
        runs = [np.append(keys, np.full(-len(keys) % 64, -1, np.int32)) for keys in (listed, others, counterexamples)]
        by_bit, bits = np.concatenate(runs), np.full(entities + 1, -1, np.int32)
        bits[by_bit], bits[-1] = np.arange(len(by_bit)), -1
        return cls(by_bit, bits, np.cumsum([0, *map(len, runs)]) // 64, len(listed), len(listed) + len(others))

    def sample(self, most: int) -> "Layout":
        """An even one of about that many members, or itself."""
        if len(self.entities) <= most + 128:
            return self
        runs = [self.entities[64 * start : 64 * end] for start, end in pairwise(self.ends)]
        listed, others, counters = (keys[keys >= 0] for keys in runs)
        few = subsample_evenly(listed, max(most * 3 // 8, most - len(others)))
        rest = subsample_evenly(others, (most - len(few)) // 64 * 64 or len(others))
        found = Layout.of(few, rest, subsample_evenly(counters, 64), len(self.bits) - 1)
        per_extra = len(others) / len(rest) if len(rest) else 1.0
        return Layout(*found[:3], *self[3:6], len(listed) / len(few), per_extra)

    def within(self, row: Masks, wider: "Layout") -> Masks:
        """A row of the layout that it is a sample of."""
        if wider is self:
            return row
        flags = np.append(np.unpackbits(row.view(np.uint8), bitorder="little"), np.uint8(0))
        return np.packbits(flags[wider.bits[self.entities]], bitorder="little").view(np.int64)

    def everyone(self) -> Masks:
        """A row with every bit but the padding."""
        return np.packbits(self.entities >= 0, bitorder="little").view(np.int64)

    def members(self, row: Masks) -> Keys:
        """The listed ones first."""
        flags = np.unpackbits(row.view(np.uint8), bitorder="little").view(np.bool_)
        return self.entities[flags]


@jit
def as_bits(graph: Adjacency, programs: Keys, layout: Layout) -> Masks:
    values, lefts = [graph.target[:0] for _ in range(programs.shape[1])], np.empty(programs.shape[1], np.int32)
    rows, scratch, bits = np.zeros((len(programs), layout.ends[3]), np.int64), create_bitset(graph), layout.bits
    for row in range(len(programs)):
        for entity in values[
            run_program(graph, programs[row], count_reusable_tokens(programs, row), values, lefts, scratch, UNLIMITED)
        ]:
            if bits[entity] >= 0:
                rows[row, bits[entity] >> 6] |= 1 << (bits[entity] & 63)
    return rows


@jit
def _shared(a: Masks, b: Masks, low: int, high: int) -> int:
    total = 0
    for word in range(low, high):
        total += count_set_bits(a[word] & b[word])
    return total


@jit
def counts_of(a: Masks, b: Masks, ends: Masks) -> tuple[int, int, int]:
    return _shared(a, b, ends[0], ends[1]), _shared(a, b, ends[1], ends[2]), _shared(a, b, ends[2], ends[3])


@jit
def fit_of(table: Floats, layout: Layout, hits: int, extras: int, counters: int) -> float:
    cost = _COUNTEREXAMPLE_COST * (counters > 0)
    hits = int(hits * layout.per_hit + 0.5)
    extras = int(extras * layout.per_extra + (0.5 if extras else _UNSEEN * (layout.per_extra - 1)))
    cost -= log_mislabelled(table, layout.listed - hits, extras) if layout.has_negatives else 0
    return log_likelihood(table, layout.population, layout.listed, hits + extras, hits) - cost


@jit
def fits_of(rows: Masks, layout: Layout, table: Floats) -> Floats:
    return np.array([fit_of(table, layout, *counts_of(row, row, layout.ends)) for row in rows])


@jit
def fits_within(rows: Masks, fixed: Masks, open_: Masks, layout: Layout, table: Floats, hope: int) -> Floats:
    """Of `fixed` together with the open members that each row concludes; and, in a second row, that it does not.

    `hope` is END, or how the row is to be joined to another: by OR to one as good, or by AND to one that narrows it.
    """
    fits, ends = np.full((2, len(rows)), -np.inf), layout.ends
    (own, own_extras, own_counters), (hits, extras, counters) = (
        counts_of(fixed, fixed, ends),
        counts_of(open_, open_, ends),
    )
    for row in range(len(rows)):
        k, e, c = counts_of(rows[row], open_, ends)
        if 0 < k + e + c < hits + extras + counters + (hope == AND):
            hoped_hits, hoped_extras = min(hits, 2 * k) if hope == OR else k, e // 10 if hope == AND else e
            fits[0, row] = fit_of(table, layout, own + hoped_hits, own_extras + hoped_extras, own_counters + c)
            fits[1, row] = fit_of(table, layout, own + hits - k, own_extras + extras - e, own_counters + counters - c)
    return fits


@jit
def joint_fits(bases: Masks, columns: Masks, layout: Layout, table: Floats) -> Floats:
    """By base, column and operation (and, or, except): the log likelihood, where it beats that of each part."""
    fits = np.full((len(bases), len(columns), 3), -np.inf)
    counts = [counts_of(column, column, layout.ends) for column in columns]
    for row, base in enumerate(bases):
        hits, extras, counters = counts_of(base, base, layout.ends)
        own = fit_of(table, layout, hits, extras, counters)
        for column, (more_hits, more_extras, more_counters) in enumerate(counts):
            k, e, c = counts_of(base, columns[column], layout.ends)
            floor = max(own, fit_of(table, layout, more_hits, more_extras, more_counters))
            both = fit_of(table, layout, k, e, c)
            either = fit_of(table, layout, hits + more_hits - k, extras + more_extras - e, counters + more_counters - c)
            only = fit_of(table, layout, hits - k, extras - e, counters - c)
            for operation, fit in enumerate((both, either, only)):
                if fit > (own if operation == 2 else floor):
                    fits[row, column, operation] = fit
    return fits
