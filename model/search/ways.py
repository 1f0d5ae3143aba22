"""A path out from a population, on which conditions are hung."""

from typing import NamedTuple

from abduce.graphstore.language.tree import And, Hypothesis, join_branches, make_path_projection
from abduce.model.search.reach import Reach


class Way(NamedTuple):
    steps: tuple[int, ...]  # outermost first
    reach: Reach
    length: float  # of its description so far
    share: float  # of the walk's effort
    condition: Hypothesis | None = None  # that holds of the same neighbour
    depth: int = 0  # of that neighbour
    pairs: float = 1.0  # of a member and an end, for each member
    work: float = 0.0  # the edges that one member's aggregate walks

    def around(self, inner: Hypothesis) -> Hypothesis:
        """The hypothesis that the way ends at something of which `inner` holds."""
        inner = make_path_projection(self.steps[self.depth :], inner)
        return make_path_projection(
            self.steps[: self.depth], join_branches(And, self.condition, inner) if self.condition else inner
        )

    @property
    def last(self) -> int:
        return self.steps[-1] if self.steps else -1
