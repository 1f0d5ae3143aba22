"""Loading and querying a graph directory's FuzzQE checkpoint. Torch is not imported until the first query."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from abduce.errors import UserError
from abduce.graphstore.language.tree import Hypothesis
from abduce.graphstore.store.directory import GraphStore
from abduce.model.completion.fuzzqe.settings import FuzzQESettings, get_embedding_path
from abduce.model.completion.link_prediction.predictor import LinkPredictor
from abduce.model.completion.link_prediction.ranks import Scores
from abduce.model.training.checkpoints import CheckpointMetadata, read_checkpoint, translate_checkpoint_errors

if TYPE_CHECKING:
    from abduce.model.completion.fuzzqe.network import FuzzQE


class FuzzQEMetadata(CheckpointMetadata):
    """The metadata of a FuzzQE checkpoint."""

    settings: FuzzQESettings
    step: int


class QueryPredictor(LinkPredictor["FuzzQE"]):
    """A trained FuzzQE model, which scores the answers to whole queries as well as single links."""

    def compute_answer_logits(self, trees: Sequence[Hypothesis]) -> Scores:
        """Return each train entity's logit as an answer to each of `trees`: (trees, entities).

        `trees` must all have the same structure. Within a row, the logits are monotonic in fuzzy membership.
        """
        import torch

        network, entity_table = self.load()
        with torch.no_grad():
            return (network.scale_queries(network.embed_queries(trees)) @ entity_table.T).numpy(force=True)


def find_embedding(store: GraphStore) -> QueryPredictor | None:
    """Read the FuzzQE checkpoint of `store`, or return None if it has none."""
    if not (path := get_embedding_path(store.directory)).exists():
        return None
    metadata, arrays = read_checkpoint(path, FuzzQEMetadata, store, "embed")

    def load_network() -> "FuzzQE":
        from abduce.model.completion.fuzzqe.network import FuzzQE

        with translate_checkpoint_errors(path, "embed"):
            return FuzzQE.from_arrays(metadata.settings, arrays)

    return QueryPredictor(load_network)


def require_embedding(embedding: QueryPredictor | None) -> QueryPredictor:
    """Return `embedding`, or raise a UserError that explains how to train one if it is None."""
    if embedding is None:
        raise UserError("This graph has no embedding to rank answers with. Run `abduce embed DIR` to train one.")
    return embedding
