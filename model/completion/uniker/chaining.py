"""Exact forward chaining of Horn rules, by sparse matrix products."""

from collections.abc import Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from abduce.graphstore.edge_types import get_relation, make_edge_type
from abduce.graphstore.engine.sets import Keys
from abduce.model.completion.uniker.matrices import FactCodes, FactMatrices, is_in_sorted
from abduce.model.completion.uniker.rules import Rule
from abduce.model.completion.uniker.statistics import RuleStatistics

_MIN_INFERRED_LIMIT = 10_000


class ChainingResult(NamedTuple):
    """The facts that forward chaining derived."""

    codes: FactCodes  # sorted
    rule_indices: Keys  # by fact: the index of the rule that first derived it
    is_capped: bool  # whether chaining stopped at the limit on the number of facts


def compute_max_inferred_count(stated_count: int, growth_factor: float) -> int:
    """Return the limit on inferred facts: `growth_factor` times `stated_count`, with a minimum for small graphs."""
    return max(_MIN_INFERRED_LIMIT, int(growth_factor * stated_count))


def run_forward_chaining(
    facts: FactCodes,
    entity_count: int,
    rules: Sequence[Rule],
    max_inferred_count: int,
    *,
    max_rounds: int | None = None,
    excluded_facts: FactCodes | None = None,
    allowed_facts: FactCodes | None = None,
    min_agreement: float = 0,
) -> ChainingResult:
    """Derive new facts from `facts` with `rules`, until the fixpoint, `max_rounds` or `max_inferred_count` is reached.

    No fact in `excluded_facts` is derived, nor any outside `allowed_facts` if that is set. All three must be sorted.

    Within a round, rules are applied in descending order of weight, so the limit truncates the lowest-weighted ones.
    Imperfect rules can amplify each other's errors, so a rule is deactivated once the agreement between its
    conclusions and the initial `facts` is below `min_agreement`.
    """
    active_rules = sorted(range(len(rules)), key=lambda rule_index: -rules[rule_index].weight)
    initial_matrices, empty = FactMatrices(facts, entity_count), facts[:0]
    excluded_facts = empty if excluded_facts is None else excluded_facts
    chunks, chunk_rules = [empty], [-1]  # a placeholder, so that there is always something to concatenate
    remaining_count = max_inferred_count
    changed_relations = {get_relation(edge_type) for rule in rules for edge_type in rule.body}
    for _ in islice(count(), max_rounds):
        matrices, new_by_relation = FactMatrices(facts, entity_count), dict[int, FactCodes]()
        for rule_index in active_rules.copy():
            head, body, _weight = rules[rule_index]
            if changed_relations.isdisjoint(map(get_relation, body)):
                continue
            round_facts, new_facts, statistics = new_by_relation.get(head, empty), empty, RuleStatistics()
            for codes in matrices.iter_derived_facts(body, make_edge_type(head)):
                statistics = statistics.accumulate(codes, head, initial_matrices)
                codes = codes if allowed_facts is None else codes[is_in_sorted(codes, allowed_facts)]
                is_known = is_in_sorted(codes, facts) | is_in_sorted(codes, round_facts)
                new_facts = np.append(new_facts, codes[~(is_known | is_in_sorted(codes, excluded_facts))])
                if len(new_facts) > remaining_count:
                    break
            if statistics.is_agreement_below(min_agreement):
                active_rules.remove(rule_index)
            elif len(new_facts):
                chunks.append(new_facts[:remaining_count])
                chunk_rules.append(rule_index)
                if (remaining_count := remaining_count - len(new_facts)) < 0:
                    return _merge_chunks(chunks, chunk_rules, is_capped=True)
                new_by_relation[head] = np.sort(np.append(round_facts, new_facts))
        if not new_by_relation:
            break
        facts, changed_relations = np.sort(np.concatenate([facts, *new_by_relation.values()])), set(new_by_relation)
    return _merge_chunks(chunks, chunk_rules, is_capped=False)


def _merge_chunks(chunks: Sequence[FactCodes], chunk_rules: Sequence[int], *, is_capped: bool) -> ChainingResult:
    """Merge `chunks` of facts into a sorted result. `chunk_rules` has the index of the rule that derived each chunk."""
    codes = np.concatenate(chunks)
    rule_indices = np.repeat(chunk_rules, [len(chunk) for chunk in chunks]).astype(np.int32)
    order = np.argsort(codes)
    return ChainingResult(codes[order], rule_indices[order], is_capped)
