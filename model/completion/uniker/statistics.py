"""A rule's support, confidence and agreement on a graph."""

from typing import NamedTuple

import numpy as np

from abduce.graphstore.edge_types import make_edge_type
from abduce.model.completion.uniker.matrices import FactCodes, FactMatrices, is_in_sorted
from abduce.model.completion.uniker.rules import Rule

_MAX_PAIR_COUNT = 5_000_000
_MIN_CHECKABLE_COUNT = 50  # with fewer checkable pairs, the graph is not used to downweight or reject a rule


class RuleStatistics(NamedTuple):
    """Counts of the entity pairs (x, y) that a rule's body connects."""

    support: int = 0  # those for which the graph states the rule's head
    pair_count: int = 0  # all of them
    checkable_count: int = 0  # those whose x has some fact of the head relation

    @property
    def confidence(self) -> float:
        """The fraction of the pairs for which the graph states the rule's head."""
        return self.support / self.pair_count if self.pair_count else 0.0

    def cap_weight(self, rule: Rule) -> Rule:
        """Return `rule` with its weight limited to the confidence, if there are enough checkable pairs."""
        has_enough_pairs = self.checkable_count >= _MIN_CHECKABLE_COUNT
        return rule._replace(weight=min(rule.weight, round(self.confidence, 4))) if has_enough_pairs else rule

    def is_agreement_below(self, min_agreement: float) -> bool:
        """Return whether there are enough checkable pairs, and the supported fraction of them is below `min_agreement`.

        This is PCA confidence: an entity with no fact of the head relation is no evidence against the rule.
        """
        return self.checkable_count >= _MIN_CHECKABLE_COUNT and self.support < min_agreement * self.checkable_count

    def accumulate(self, derived: FactCodes, head_relation: int, matrices: FactMatrices) -> "RuleStatistics":
        """Return these counts plus those of the `derived` facts of `head_relation`, checked against `matrices`."""
        has_relation = np.diff(matrices[make_edge_type(head_relation)].indptr) > 0
        head_entities = derived // matrices.entity_count % matrices.entity_count
        return RuleStatistics(
            self.support + int(is_in_sorted(derived, matrices.codes).sum()),
            self.pair_count + len(derived),
            self.checkable_count + int(has_relation[head_entities].sum()),
        )


def compute_rule_statistics(
    rule: Rule, matrices: FactMatrices, max_pair_count: float = _MAX_PAIR_COUNT
) -> RuleStatistics:
    """Count the pairs of `rule` in `matrices`. The counts are exact, but stop soon after `max_pair_count` pairs."""
    statistics = RuleStatistics()
    for codes in matrices.iter_derived_facts(rule.body, make_edge_type(rule.head)):
        if (statistics := statistics.accumulate(codes, rule.head, matrices)).pair_count > max_pair_count:
            break
    return statistics
