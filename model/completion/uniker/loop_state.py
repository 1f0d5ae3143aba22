"""The state of UniKER's loop, and its arrays in a resume file."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from abduce.model.completion.uniker.matrices import FactCodes
from abduce.model.training.checkpoints import Arrays
from abduce.model.training.weights import add_prefix, select_by_prefix

# Stored keys.
_NOISY_KEY, _DROPPED_KEY, _ADDED_KEY, _ADDED_SCORES_KEY = "set_aside", "dropped", "added", "added_scores"
_ROUND_COUNT_KEY, _MRR_KEY = "rounds", "mrr"
_RULES_KEY, _ITERATION_KEY, _HAS_REVERTED_KEY, _SNAPSHOT_PREFIX = "rules", "under_way", "undone", "earlier."

_NO_FACTS: FactCodes = np.zeros(0, np.int64)


class FactRevision(NamedTuple):
    """The loop's changes to the train facts so far, as sorted codes over the train graph's entities."""

    noisy_facts: FactCodes = _NO_FACTS  # stated, but excluded from training and chaining
    dropped_facts: FactCodes = _NO_FACTS  # inferred or added, and then rejected
    added_facts: FactCodes = _NO_FACTS  # proposed by the embedding
    added_scores: NDArray[np.float32] = np.zeros(0, np.float32)  # the percentile of each added fact
    round_count: int = 0  # of forward chaining

    def to_arrays(self) -> Arrays:
        """Return the fields by their stored keys."""
        return {
            _NOISY_KEY: self.noisy_facts,
            _DROPPED_KEY: self.dropped_facts,
            _ADDED_KEY: self.added_facts,
            _ADDED_SCORES_KEY: self.added_scores,
            _ROUND_COUNT_KEY: np.array(self.round_count),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read the `arrays` that `to_arrays` wrote, and ignore any others."""
        return cls(
            arrays[_NOISY_KEY],
            arrays[_DROPPED_KEY],
            arrays[_ADDED_KEY],
            arrays[_ADDED_SCORES_KEY],
            int(arrays[_ROUND_COUNT_KEY]),
        )


class Snapshot(NamedTuple):
    """The state before an iteration, which is restored if the iteration does not improve on `valid_mrr`."""

    weights: Arrays
    revision: FactRevision
    valid_mrr: float

    def to_arrays(self) -> Arrays:
        """Return the weights and the other fields by their stored keys."""
        return self.weights | self.revision.to_arrays() | {_MRR_KEY: np.array(self.valid_mrr)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read the `arrays` that `to_arrays` wrote."""
        revision = FactRevision.from_arrays(arrays)
        other_keys = {*revision.to_arrays(), _MRR_KEY}
        weights = {name: array for name, array in arrays.items() if name not in other_keys}
        return cls(weights, revision, arrays[_MRR_KEY].item())


@dataclass
class LoopState:
    """Everything but the weights and the optimizers' state that the loop needs in order to resume."""

    rules_text: bytes  # the run's rules, as a rule file, to detect a change
    revision: FactRevision = field(default_factory=FactRevision)
    active_iteration: int = 0  # from 1; 0 outside an iteration
    has_reverted: bool = False  # whether any iteration has been reverted
    snapshot: Snapshot | None = None  # only during an iteration that will be validated

    def to_arrays(self) -> Arrays:
        """Return the fields by their stored keys."""
        return {
            _RULES_KEY: np.frombuffer(self.rules_text, dtype=np.uint8),
            _ITERATION_KEY: np.array(self.active_iteration),
            _HAS_REVERTED_KEY: np.array(int(self.has_reverted)),
            **self.revision.to_arrays(),
            **add_prefix(_SNAPSHOT_PREFIX, self.snapshot.to_arrays() if self.snapshot else {}),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Read the `arrays` that `to_arrays` wrote. A key that an earlier release did not write gets its default."""
        arrays = cls(b"").to_arrays() | arrays
        snapshot_arrays = select_by_prefix(_SNAPSHOT_PREFIX, arrays)
        return cls(
            arrays[_RULES_KEY].tobytes(),
            FactRevision.from_arrays(arrays),
            int(arrays[_ITERATION_KEY]),
            bool(arrays[_HAS_REVERTED_KEY]),
            Snapshot.from_arrays(snapshot_arrays) if snapshot_arrays else None,
        )
