"""Inference with a trained link prediction network. Torch is not imported until the first prediction."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, TypeAlias, TypeVar

import numpy as np

from abduce.graphstore.engine.deadline import check_deadline
from abduce.graphstore.engine.lazy import Lazy
from abduce.graphstore.engine.sets import Keys
from abduce.model.completion.link_prediction.ranks import Scores

if TYPE_CHECKING:
    from torch import Tensor

    from abduce.model.completion.link_prediction.network import LinkNetwork

NetworkT = TypeVar("NetworkT", bound="LinkNetwork", covariant=True)

_MAX_LOGITS_PER_BATCH = 1 << 22


class LinkPredictor(Generic[NetworkT]):
    """Scores links given as NumPy arrays. `load()` calls `load_network` once, and returns it with its entity table."""

    def __init__(self, load_network: Callable[[], NetworkT]) -> None:
        def load_network_and_table() -> tuple[NetworkT, "Tensor"]:
            import torch

            with torch.random.fork_rng([]):  # random initialization must not advance the user's global generator
                network = load_network()
            return network, network.compute_entity_table().detach()

        self.load = Lazy(load_network_and_table)

    def iter_link_logits(self, sources: Keys, edge_types: Keys) -> Iterator[Scores]:
        """Yield the logits of the train graph's entities as targets, for each pair of `sources` and `edge_types`.

        The array is empty where the train graph lacks the source or the edge type.
        """
        import torch

        network, entity_table = self.load()
        is_known = (sources < len(entity_table)) & (edge_types < network.edge_type_count)
        batch_size = max(1, _MAX_LOGITS_PER_BATCH // max(len(entity_table), 1 << 14))
        for start in range(0, len(sources), batch_size):
            check_deadline()
            batch = slice(start, start + batch_size)
            batch_sources, batch_edge_types = (
                torch.from_numpy(keys[batch] * is_known[batch]).long().to(entity_table.device)
                for keys in (sources, edge_types)
            )
            with torch.no_grad():
                logits = network.compute_link_logits(batch_sources, batch_edge_types, entity_table).numpy(force=True)
            for row, is_row_known in zip(logits, is_known[batch], strict=True):
                yield row if is_row_known else np.empty(0, np.float32)


AnyLinkPredictor: TypeAlias = LinkPredictor["LinkNetwork"]
