"""Ranking under the `fit` objective: pruning, ordering and deduplication of proposed programs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from abduce.graphstore.language.programs import Program, list_branch_removals, to_tree
from abduce.graphstore.language.tree import Hypothesis, Project, collect_anchors, collect_relations, walk_tree
from abduce.model.query.search_context import SearchContext
from abduce.model.ranking.scorers import Scorer


class Candidate(NamedTuple):
    """A hypothesis, and the name of the proposer that produced it."""

    tree: Hypothesis
    source: str


def rank_candidates(context: SearchContext, sources: Mapping[Program, str], scorer: Scorer) -> Iterator[Candidate]:
    """Yield the programs in `sources` by descending score under `scorer`, and the simplest first among ties.

    Programs with a removable branch are dropped, and so are near-duplicates of an earlier candidate.
    """
    sources, statistics = dict(sources), context.statistics
    ordered, shortlist_size = build_shortlist(context, sources, scorer), scorer.get_shortlist_size(context)
    shortlist, remainder = ordered[:shortlist_size], ordered[shortlist_size:]
    scores = dict(zip(shortlist, scorer.rescore_shortlist(context, shortlist) if shortlist else (), strict=True))
    shortlist.sort(key=lambda program: (-round(scores[program], 9), statistics[program].tie_break_cost))
    pruned_remainder = (program for program in remainder if not _find_simplifications(context, [program]))

    yielded_by_hash: defaultdict[int, list[Hypothesis]] = defaultdict(list)
    should_skip_redundant = False
    for program in chain(shortlist, pruned_remainder):
        program_statistics = statistics[program]
        if should_skip_redundant and program_statistics.redundant_branch_count:
            continue
        should_skip_redundant = not program_statistics.redundant_branch_count and not context.constraints.patterns
        tree, equivalent_trees = to_tree(program), yielded_by_hash[program_statistics.conclusion_hash]
        if not any(_is_near_duplicate(context, tree, earlier) for earlier in equivalent_trees):
            equivalent_trees.append(tree)
            yield Candidate(tree, sources[program])


def build_shortlist(context: SearchContext, sources: dict[Program, str], scorer: Scorer) -> list[Program]:
    """Return the valid programs in `sources` by estimated score, with no removable branch in the shortlist of `scorer`.

    A shortlisted program with a branch that does not improve its fit is replaced by the program without that branch,
    which is added to `sources`.
    """
    context.compute_statistics(sources)
    shortlist_size = scorer.get_shortlist_size(context)
    ordered, checked = _filter_and_sort(context, list(sources), scorer), set[Program]()
    while unchecked := [program for program in ordered[:shortlist_size] if program not in checked]:
        checked.update(unchecked)
        simplifications = _find_simplifications(context, unchecked)
        new_sources = {
            shorter: sources[program]
            for program, shorter_programs in simplifications.items()
            for shorter in shorter_programs
            if shorter not in sources
        }
        sources |= new_sources
        ordered = [program for program in ordered if program not in simplifications]
        if new_sources:
            ordered = _filter_and_sort(context, [*ordered, *new_sources], scorer)
    return ordered


def has_redundant_requirement(context: SearchContext, program: Program) -> bool:
    """Return whether `program` has a required entity or relation only in a branch that does not affect its result."""
    if not context.required_flags:
        return False
    context.compute_statistics(shorter_programs := list_branch_removals(program))
    full = context.statistics[program]
    return any(
        shorter.conclusion_hash == full.conclusion_hash and full.flags & ~shorter.flags & context.required_flags
        for shorter in map(context.statistics.__getitem__, shorter_programs)
    )


def _filter_and_sort(context: SearchContext, programs: list[Program], scorer: Scorer) -> list[Program]:
    """Return the `programs` that satisfy the constraints and have a true positive, by descending estimated score.

    Among programs with the same conclusion, only those with the minimum number of projections are kept.
    """
    statistics = context.statistics
    programs = [
        program for program in programs if statistics[program].true_positives and context.satisfies_constraints(program)
    ]
    programs = [program for program in programs if not has_redundant_requirement(context, program)]
    programs.sort(key=lambda program: statistics[program].tie_break_cost)  # which orders by projection count first
    min_projections_by_hash: dict[int, int] = {}
    shortest = []
    for program in programs:
        conclusion_hash, projection_count = statistics[program].conclusion_hash, statistics[program].projection_count
        if min_projections_by_hash.setdefault(conclusion_hash, projection_count) == projection_count:
            shortest.append(program)
    return sorted(shortest, key=lambda program: -round(scorer.estimate_score(context, program), 9))


def _find_simplifications(context: SearchContext, programs: list[Program]) -> dict[Program, list[Program]]:
    """Map each of `programs` to its branch removals that fit as well and satisfy the constraints, if it has any."""
    removals = {program: list_branch_removals(program) for program in programs}
    context.compute_statistics(chain.from_iterable(removals.values()))
    simplifications: dict[Program, list[Program]] = {}
    for program, shorter_programs in removals.items():
        for shorter in shorter_programs:
            fits_as_well = context.get_weighted_jaccard(shorter) >= context.get_weighted_jaccard(program)
            if fits_as_well and context.satisfies_constraints(shorter):
                simplifications.setdefault(program, []).append(shorter)
    return simplifications


def _is_near_duplicate(context: SearchContext, tree: Hypothesis, earlier: Hypothesis) -> bool:
    """Return whether `tree` adds nothing to `earlier`, which has the same conclusion.

    It adds nothing if it shares an anchor that is not required, has the same relations, or is less direct.
    """
    optional_anchors = collect_anchors(tree) - context.constraints.require_entities
    return (
        not optional_anchors.isdisjoint(collect_anchors(earlier))
        or collect_relations(tree) == collect_relations(earlier)
        or _count_singleton_projections(context, tree) > _count_singleton_projections(context, earlier)
    )


def _count_singleton_projections(context: SearchContext, tree: Hypothesis) -> int:
    """Count the projections in `tree` that conclude exactly one entity, and so only refer to that entity indirectly."""
    projections = [node for node in walk_tree(tree) if isinstance(node, Project)]
    return sum(len(conclusion) == 1 for conclusion in context.index.conclude_all(projections))
