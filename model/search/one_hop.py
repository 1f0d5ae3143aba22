"""The baseline of Bai et al. (2024), Algorithm 4: the single projection with the best Jaccard."""

from abduce.graphstore.language.programs import Program
from abduce.model.query.search_context import SearchContext
from abduce.model.search.beam import QUICK
from abduce.model.search.moves import Moves

_MOST_CANDIDATES = 200


class OneHop:
    name = "one-hop"

    def propose(self, question: SearchContext) -> list[Program]:
        return Moves(question, QUICK).atoms(1.0, _MOST_CANDIDATES)
