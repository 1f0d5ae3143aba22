"""The generator's decoders as proposers of candidates. Torch is not imported until the first proposal."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from abduce.errors import UserError
from abduce.graphstore.engine.lazy import Lazy
from abduce.graphstore.language.programs import Program, to_program
from abduce.graphstore.store.directory import GraphStore
from abduce.model.generator.checkpoints import GeneratorCheckpoint, Stage, find_checkpoints
from abduce.model.generator.decoding_constraints import DecodingConstraints
from abduce.model.generator.guide import Guide
from abduce.model.query.search_context import SearchContext

if TYPE_CHECKING:
    from abduce.model.generator.network import GeneratorModel

WeightsChoice = Literal["best", "sft", "ppo", "untrained"]

GUIDED_SAMPLE_COUNT = 16
_GUIDED_SAMPLE_COUNT_WITH_SEARCH = 4


class GuidedProposer:
    """Proposes up to `sample_count` hypotheses by guided decoding, with the network that `load_network` returns."""

    name = "model"

    def __init__(self, load_network: Callable[[], "GeneratorModel"], sample_count: int = GUIDED_SAMPLE_COUNT) -> None:
        self._load_network, self._sample_count = load_network, sample_count

    def propose(self, context: SearchContext) -> list[Program]:
        """Sample candidates for the observation of `context`, under its constraints and with its seed."""
        from abduce.model.generator.decoding import sample_guided

        observation, rng = context.observation, np.random.default_rng(context.seed)
        constraints = DecodingConstraints(context) if context.constraints.is_active else None
        state = Guide(context.index).build_initial_state(observation, context.constraints.counterexamples, constraints)
        return list(map(to_program, sample_guided(self._load_network(), state, observation, rng, self._sample_count)))


class UnguidedProposer:
    """Proposes a single hypothesis without consulting the graph, with the network that `load_network` returns."""

    name = "model-raw"

    def __init__(self, load_network: Callable[[], "GeneratorModel"], *, greedy: bool = False) -> None:
        self._load_network, self._is_greedy = load_network, greedy

    def propose(self, context: SearchContext) -> list[Program]:
        """Sample a candidate for the observation of `context`. The result is empty if the sample is malformed."""
        import torch

        from abduce.model.generator.decoding import decode_hypotheses, sample_constrained, sample_unguided
        from abduce.model.generator.network import pad_observations

        network, rng = self._load_network(), torch.Generator().manual_seed(context.seed)
        if context.constraints.is_active:
            trees = [sample_constrained(network, context.observation, DecodingConstraints(context), rng)]
        else:
            observations = pad_observations([context.observation], network.tokenizer)
            sequences, lengths = sample_unguided(network, observations, rng, greedy=self._is_greedy)
            trees = decode_hypotheses(sequences, lengths, network.tokenizer)
        return [to_program(tree) for tree in trees if tree]


class GeneratorProposers(NamedTuple):
    """The proposers that a trained generator provides."""

    guided: GuidedProposer
    guided_with_search: GuidedProposer  # draws fewer samples, for a strategy that also runs the search
    unguided: UnguidedProposer
    greedy: UnguidedProposer


def open_generator(store: GraphStore, weights: WeightsChoice = "best") -> GeneratorProposers | None:
    """Return proposers for the generator of `store`, which load the checkpoint that `weights` selects on first use.

    With "best", each decoder gets the stage that suits it, and the result is None if there is no checkpoint.
    """
    checkpoints = find_checkpoints(store)
    if weights == "best" and not checkpoints:
        return None
    guided, unguided = _select_checkpoints(checkpoints, weights, store)
    loaders = {
        checkpoint.path: Lazy(partial(_build_network, checkpoint, load_weights=weights != "untrained"))
        for checkpoint in (guided, unguided)
    }
    load_guided, load_unguided = loaders[guided.path], loaders[unguided.path]
    return GeneratorProposers(
        GuidedProposer(load_guided),
        GuidedProposer(load_guided, _GUIDED_SAMPLE_COUNT_WITH_SEARCH),
        UnguidedProposer(load_unguided),
        UnguidedProposer(load_unguided, greedy=True),
    )


def _select_checkpoints(
    checkpoints: Mapping[Stage, GeneratorCheckpoint], weights: WeightsChoice, store: GraphStore
) -> tuple[GeneratorCheckpoint, GeneratorCheckpoint]:
    """Return the checkpoints for guided and for unguided decoding, among the `checkpoints` that `weights` allows."""
    eligible = [checkpoint for stage, checkpoint in checkpoints.items() if weights in (stage, "best", "untrained")]
    if not eligible:
        stage = "" if weights == "untrained" else f"{weights} "
        raise UserError(f"{store.directory} has no {stage}checkpoint. Run `abduce train` to create one.")
    # Guided decoding prefers SFT, which comes first: the guided head was trained with that network, and PPO improves
    # a single sample but makes several samples less diverse.
    return eligible[0], max(eligible, key=lambda checkpoint: checkpoint.metadata.validation.unguided_jaccard)


def _build_network(checkpoint: GeneratorCheckpoint, *, load_weights: bool) -> "GeneratorModel":
    """Build the network of `checkpoint`, with its weights if `load_weights`, and otherwise with seeded random ones."""
    import torch

    from abduce.model.generator.network import GeneratorModel

    if load_weights:
        return checkpoint.build_network()
    torch.manual_seed(0)
    return GeneratorModel(checkpoint.metadata.architecture, checkpoint.metadata.tokenizer)
