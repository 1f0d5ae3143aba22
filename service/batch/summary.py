"""Mean Jaccard and Smatch by pattern, over a whole output file."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from abduce.graphstore.language.patterns import PATTERNS
from abduce.service.batch.lines import InputLine


@dataclass
class _RunningMean:
    """The mean of the values added so far."""

    count: int = 0
    total: float = 0

    def add_value(self, value: float | None) -> None:
        """Include `value` in the mean, unless it is None."""
        if value is not None:
            self.count, self.total = self.count + 1, self.total + value

    def __str__(self) -> str:
        return f"{self.total / self.count:.3f}" if self.count else "-"


class BatchSummary:
    """Accumulates the errors and scores of a batch. `str` formats the scores as a table."""

    def __init__(self) -> None:
        self.error_count = 0
        self.first_error = ""
        self._jaccard_means: defaultdict[str, _RunningMean] = defaultdict(_RunningMean)
        self._smatch_means: defaultdict[str, _RunningMean] = defaultdict(_RunningMean)

    def add_outcome(self, line: InputLine, outcome: Mapping[str, Any]) -> None:
        """Record `outcome` under the `pattern` field of `line`, as `sample` writes it, or else its top hypothesis's."""
        if "error" in outcome:
            self.error_count += 1
            self.first_error = self.first_error or f"line {line.number}: {outcome['error']['detail']}"
            return
        result = outcome["result"]
        zero_scores = {"pattern": None, "jaccard": 0, "smatch": 0 if line.fields.get("reference") else None}
        scores = result if line.is_score_request else (result["hypotheses"] or [zero_scores])[0]
        pattern = line.fields.get("pattern")
        if not (isinstance(pattern, str) and pattern in PATTERNS):
            pattern = scores["pattern"] or "other"
        for row_name in (pattern, "all"):
            self._jaccard_means[row_name].add_value(scores["jaccard"])
            self._smatch_means[row_name].add_value(scores["smatch"])

    def __str__(self) -> str:
        rows = [("pattern", "lines", "Jaccard", "Smatch")]
        for name in (*PATTERNS, "other", "all"):
            if name in self._jaccard_means:
                jaccard_mean = self._jaccard_means[name]
                rows.append((name, f"{jaccard_mean.count:,}", str(jaccard_mean), str(self._smatch_means[name])))
        return "\n".join(f"{name:<8}{count:>9}   {jaccard:<10}{smatch}" for name, count, jaccard, smatch in rows)
