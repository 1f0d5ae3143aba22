"""Finding the branch that best separates the wanted members of a conclusion from the unwanted, on a sample of each."""

from typing import NamedTuple

import numpy as np

from abduce.graphstore.engine.adjacency import Adjacency, Floats, Masks, count_set_bits, create_bitset, find_atom
from abduce.graphstore.engine.interpreter import count_reusable_tokens, run_program
from abduce.graphstore.engine.jit import jit
from abduce.graphstore.engine.sets import UNLIMITED, Keys, has_key
from abduce.graphstore.language.programs import AND, MINUS
from abduce.model.query.candidate_statistics import COUNTEREXAMPLE, OBSERVED, REQUIRED, FlagArray
from abduce.model.search.context import MOST_PROBES, WANTED_PROBES, Context, Survey, best_rows

_COUNTER_WEIGHT = 4.0  # in extras


class Probes(NamedTuple):
    """By bit: a member of a conclusion, with what keeping it is worth."""

    entities: Keys  # -1 where there is none, or where the survey has its atoms already
    covers: Masks  # the observed entities that it accounts for
    costs: Floats  # the extras that it brings, weighted, as a share of the observation
    fatal: int  # the bits that bring a counter-example


class Masked(NamedTuple):
    atoms: Keys
    masks: Masks


@jit
def _probes(members: Keys, covers: Masks, extras: Floats, kinds: Keys, context: Context) -> Probes:
    """An even sample of each kind: 0 is wanted, 1 brings a counter-example, 2 is otherwise unwanted, 3 is left out."""
    probes, probe_covers = np.empty(MOST_PROBES, np.int32), np.zeros(MOST_PROBES, np.int64)
    costs = np.zeros(MOST_PROBES)
    probes[:] = -1
    counts, places, passed, taken = np.zeros((4, 4), np.int64)
    for kind in kinds:
        counts[kind] += 1
    places[0], places[1] = min(counts[0], WANTED_PROBES), min(counts[1], context.unwanted_probes - min(counts[2], 8))
    places[2] = min(counts[2], context.unwanted_probes - places[1])
    for row, kind in enumerate(kinds):
        if taken[kind] < places[kind] and passed[kind] * places[kind] >= taken[kind] * counts[kind]:
            bit = taken[kind] + (kind > 0) * WANTED_PROBES + (kind == 2) * places[1]
            probes[bit], probe_covers[bit] = members[row], covers[row]
            costs[bit] = extras[row] * counts[kind] / places[kind] * context.weight / context.observed
            taken[kind] += 1
        passed[kind] += 1
    return Probes(probes, probe_covers, costs, ((1 << places[1]) - 1) << WANTED_PROBES)


@jit
def root_probes(conclusion: Keys, context: Context) -> Probes:
    kinds, extras = np.empty(len(conclusion), np.int32), np.empty(len(conclusion))
    marks = context.marks
    for row, entity in enumerate(conclusion):
        kinds[row] = 3 if marks[entity] & OBSERVED else 1 if marks[entity] & COUNTEREXAMPLE else 2
        extras[row] = _COUNTER_WEIGHT if kinds[row] == 1 else 1.0
    probes = _probes(conclusion, np.zeros(len(conclusion), np.int64), extras, kinds, context)
    for bit, entity in enumerate(context.sample):
        probes.covers[bit] = has_key(conclusion, entity) << bit
    return probes


@jit
def middle_probes(graph: Adjacency, middles: Keys, step: int, found: Survey, context: Context) -> Probes:
    """A projection's operand, each member worth the observed entities and the extras that it leads to."""
    first_atom, first_edge, steps = graph.first_atom, graph.first_edge, graph.edge_type
    kinds, covers, extras = np.empty(len(middles), np.int32), np.zeros(len(middles), np.int64), np.zeros(len(middles))
    for place, middle in enumerate(middles):
        hop = find_atom(first_atom, steps, middle, step)
        row = found.row_of[hop] - 1 if hop >= 0 else -1
        if row < 0:
            kinds[place], extras[place] = (2, first_edge[hop + 1] - first_edge[hop]) if hop >= 0 else (3, 0)
            continue
        is_fatal = found.marks[row] & COUNTEREXAMPLE != 0
        kinds[place] = 1 if is_fatal else 0 if found.hits[row] >= context.weight * found.extras[row] else 2
        covers[place], extras[place] = found.masks[row], found.extras[row] + is_fatal * _COUNTER_WEIGHT
    return _probes(middles, covers, extras, kinds, context)


@jit
def mask_atoms(graph: Adjacency, probes: Probes, others: Keys, found: Survey, at_root: bool, scratch: Keys) -> Masked:
    """The atoms that conclude a probe, and the `others`. At the root, the survey supplies the wanted bits."""
    first_atom, first_edge, mirror = graph.first_atom, graph.first_edge, graph.reverse_atom
    most = len(others)
    for entity in probes.entities:
        most += first_edge[first_atom[entity + 1]] - first_edge[first_atom[entity]] if entity >= 0 else 0
    atoms, masks = np.empty(most, np.int32), np.empty(most, np.int64)
    count = 0
    for bit in range(MOST_PROBES + 1):
        entity = probes.entities[bit] if bit < MOST_PROBES else -1
        if entity < 0 and bit < MOST_PROBES:
            continue
        touched = mirror[first_edge[first_atom[entity]] : first_edge[first_atom[entity + 1]]] if entity >= 0 else others
        for atom in touched:
            if scratch[atom] == 0:
                atoms[count], masks[count] = atom, 0
                count += 1
                scratch[atom] = count
            masks[scratch[atom] - 1] |= (entity >= 0) << bit
    row_of, known = found.row_of, found.masks
    for row in range(count):
        scratch[atoms[row]] = 0
        if at_root and row_of[atoms[row]]:
            masks[row] |= known[row_of[atoms[row]] - 1]
    return Masked(atoms[:count], masks[:count])


@jit
def worths(
    masks: Masks, marks: FlagArray, probes: Probes, negate: bool, keeps_redundant: bool
) -> tuple[Floats, FlagArray]:
    """What is left if each mask's probes are kept, or dropped: observed bits / (1 + cost), or 0 if that gains nothing.

    A branch whose marks have a required bit gains by that alone. Returns the marks too, with COUNTER where one is left.
    """
    covers, costs = probes.covers, probes.costs
    present = costly = covering = whole = 0
    total, is_plain = 0.0, True
    for bit in range(MOST_PROBES):
        present |= (covers[bit] != 0 or costs[bit] > 0) << bit
        costly, covering = costly | (costs[bit] > 0) << bit, covering | (covers[bit] != 0) << bit
        whole, total = whole | covers[bit], total + costs[bit]
        is_plain = is_plain and (covers[bit] == 0 or covers[bit] == 1 << bit)
    floor = count_set_bits(whole) / (1 + total) + 1e-4
    scores, left = np.zeros(len(masks)), marks.copy()
    for row, mask in enumerate(masks):
        kept = present & ~mask if negate else present & mask
        is_wanted = keeps_redundant or marks[row] & REQUIRED != 0
        if not kept & covering or not (is_wanted or costly & ~kept):
            continue
        covered, rest = (kept & covering, 0) if is_plain else (0, kept & covering)
        while rest:
            covered |= covers[count_set_bits(~rest & (rest - 1))]
            rest &= rest - 1
        is_wanted = is_wanted or (probes.fatal & ~kept != 0)
        if count_set_bits(covered) <= floor and not is_wanted:
            continue
        # Sum over whichever are fewer: those kept, or those dropped.
        few_kept = 2 * count_set_bits(kept & costly) < count_set_bits(costly)
        cost, rest = 0.0, costly & (kept if few_kept else ~kept)
        while rest:
            cost += costs[count_set_bits(~rest & (rest - 1))]
            rest &= rest - 1
        worth = count_set_bits(covered) / (1 + (cost if few_kept else total - cost))
        scores[row] = worth if is_wanted or worth > floor else 0.0
        left[row] |= COUNTEREXAMPLE if kept & probes.fatal else 0
    return scores, left


@jit
def best_atom_filters(
    graph: Adjacency,
    masked: Masked,
    probes: Probes,
    found: Survey,
    context: Context,
    heeded: int,
    negate: bool,
    most: int,
) -> Keys:
    """The atoms to intersect with, or to subtract. `heeded` has the marks that matter."""
    atoms, first_edge, anchor, step = masked.atoms, graph.first_edge, graph.anchor, graph.edge_type
    marks, row_of, hits = np.zeros(len(atoms), np.int16), found.row_of, found.hits
    if heeded:
        for row, atom in enumerate(atoms):
            marks[row] = (context.marks[anchor[atom]] | context.step_marks[step[atom]]) & heeded
    scores, marks = worths(masked.masks, marks, probes, negate, context.keeps_redundant)
    for row, atom in enumerate(atoms):
        if scores[row]:
            # Of equals the one that agrees most with the whole observation, and then the narrowest, but last of all
            # one that only names an entity by another name.
            size = first_edge[atom + 1] - first_edge[atom]
            share = hits[row_of[atom] - 1] / context.observed if row_of[atom] else 0.0
            scores[row] += 1e-5 * (-share if negate else share) + 1e-9 * (size > 1) / size
    rows = best_rows(scores, marks, most)
    for place, row in enumerate(rows):
        rows[place] = atoms[row]
    return rows


@jit
def narrow_all(
    graph: Adjacency,
    bases: Keys,
    aims: Keys,
    others: Keys,
    found: Survey,
    context: Context,
    kept: int,
    dropped: int,
) -> list[tuple[int, int, int, int]]:
    """For each base, up to `kept` atoms to intersect and `dropped` to subtract, as (base, anchor, step, operation).

    A row of `aims` has the step that follows the base, or -1; the marks to heed; and the observed bits that it has to
    cover to be worth the work.
    """
    values, lefts = [graph.target[:0] for _ in range(bases.shape[1])], np.empty(bases.shape[1], np.int32)
    bits, branches = create_bitset(graph), [(0, 0, 0, 0)][:0]
    for base in range(len(bases)):
        step, heeded, least = aims[base, 0] + 0, aims[base, 1] + 0, aims[base, 2]
        members = values[
            run_program(graph, bases[base], count_reusable_tokens(bases, base), values, lefts, bits, UNLIMITED)
        ]
        probes = root_probes(members, context) if step < 0 else middle_probes(graph, members, step, found, context)
        covered = 0
        for covers in probes.covers:
            covered |= covers
        can_gain = probes.entities[WANTED_PROBES] >= 0 or context.keeps_redundant or heeded & REQUIRED
        if not can_gain or count_set_bits(covered) < least:
            continue
        masked = mask_atoms(graph, probes, others, found, step < 0, context.scratch)
        for operation, most in ((AND, kept), (MINUS, dropped)):
            if most:
                for atom in best_atom_filters(graph, masked, probes, found, context, heeded, operation == MINUS, most):
                    branches.append((base, graph.anchor[atom] + 0, graph.edge_type[atom] + 0, operation))
    return branches
