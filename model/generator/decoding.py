"""Sampling hypotheses from the generator: unguided, as in Bai et al. (2024), or guided by the graph.

Shapes: B observations, O entities in each.
"""

import numpy as np
import torch
from torch import Tensor

from abduce.graphstore.engine.sets import Keys
from abduce.graphstore.language.tree import Hypothesis, canonicalize
from abduce.model.generator.collation import Int64Array
from abduce.model.generator.decoding_constraints import DISALLOWED, DecodingConstraints
from abduce.model.generator.guide import DecodingState
from abduce.model.generator.guided_head import OptionBatch
from abduce.model.generator.network import GeneratorModel, pad_observations
from abduce.model.generator.tokens import MAX_ACTIONS, START, Action, ActionType, Tokenizer, from_actions, is_admissible
from abduce.model.training.devices import move_to_device

# Guided decoding applies it among the edge types and among the entities. Action types are sampled at temperature 1.
_GUIDED_TEMPERATURE = 0.35
_PREFERRED_ACTION_BONUS = 10.0  # added to the log probability of an action that leads to a required entity or relation


def get_sampling_batch_size(device: torch.device) -> int:
    """Return the batch size for unguided sampling on `device`, which bounds the memory of the softmax over entities."""
    return 512 if device.type == "cpu" else 4096


@torch.no_grad()
def sample_unguided(
    network: GeneratorModel, observations: Tensor, rng: torch.Generator | None = None, *, greedy: bool = False
) -> tuple[Tensor, Tensor]:
    """Sample a token sequence for each of `observations` (B, O), at temperature 1 unless `greedy`.

    Return the sequences (B, MAX_ACTIONS), padded with START, and their lengths (B). A sequence ends when its tree is
    complete, at a START token, or at MAX_ACTIONS. Random numbers are drawn on the host, so `rng` gives the same ones
    on every device.
    """
    uniforms = move_to_device(torch.rand(MAX_ACTIONS, len(observations), 2, generator=rng), network.device)
    cache = network.encode(observations := move_to_device(observations, network.device))
    sequences = observations.new_full((len(observations), MAX_ACTIONS), START)
    rows, tokens = torch.arange(len(sequences), device=network.device), sequences[:, 0].clone()
    lengths, open_counts = torch.zeros_like(rows), torch.ones_like(rows)  # the subtrees that each row still needs
    for position in range(MAX_ACTIONS):
        states, cache = network.decode_step(cache, tokens)
        tokens = network.sample_tokens(states, None if greedy else uniforms[position, rows]) * (open_counts > 0)
        sequences[:, position].index_copy_(0, rows, tokens)
        lengths.index_add_(0, rows, (open_counts > 0).long())
        is_binary = (tokens == ActionType.AND) | (tokens == ActionType.OR)
        is_entity = tokens >= network.tokenizer.symbol_count
        open_counts = (open_counts + is_binary.long() - is_entity.long()) * (tokens != START)
        # Finished rows are dropped only on a CPU: on a GPU, `nonzero` would synchronize with the host.
        if network.device.type == "cpu" and len(active := open_counts.nonzero()[:, 0]) < len(rows):
            if not len(active):
                break
            cache = cache.select_rows(active)
            rows, tokens, open_counts = rows[active], tokens[active], open_counts[active]
    return sequences, lengths


@torch.no_grad()
def sample_constrained(
    network: GeneratorModel, observation: Keys, constraints: DecodingConstraints, rng: torch.Generator
) -> Hypothesis | None:
    """Sample a hypothesis for `observation` at temperature 1, with the tokens that `constraints` disallow masked out.

    Return None if no token is allowed at some position.
    """
    tokenizer = network.tokenizer
    cache = network.encode(pad_observations([observation], tokenizer))
    key_counts = {ActionType.PROJECT: tokenizer.edge_type_count, ActionType.ENTITY: tokenizer.entity_count}
    action_types = np.concatenate([np.full(key_counts.get(action_type, 1), action_type) for action_type in ActionType])
    keys = np.concatenate([np.arange(key_counts.get(action_type, 1)) for action_type in ActionType])
    tokens = torch.from_numpy(tokenizer.encode(action_types, keys))
    actions: list[Action] = []
    previous_token = torch.tensor([START])
    while not (tree := from_actions(actions)):
        priorities = [
            constraints.classify_actions(actions, action_type, keys[action_types == action_type])
            for action_type in ActionType
        ]
        is_allowed = np.concatenate(priorities) != DISALLOWED
        if not is_allowed.any():
            return None
        [state], cache = network.decode_step(cache, previous_token)
        symbol_logprobs = (network.symbol_embeddings @ state).log_softmax(0)
        anchor_logprobs = (network.anchor_embeddings @ state).log_softmax(0)
        logprobs = torch.cat([symbol_logprobs, symbol_logprobs[ActionType.ENTITY] + anchor_logprobs])[tokens]
        probabilities = logprobs.masked_fill(~torch.from_numpy(is_allowed), -torch.inf).softmax(0)
        previous_token = tokens[[index := int(torch.multinomial(probabilities, 1, generator=rng))]]
        actions.append(Action(ActionType(action_types[index]), int(keys[index])))
    return canonicalize(tree)


def decode_hypotheses(
    sequences: Tensor | Int64Array, lengths: Tensor | Int64Array, tokenizer: Tokenizer
) -> list[Hypothesis | None]:
    """Convert padded token `sequences` with `lengths` to canonical trees, or None where malformed or inadmissible."""
    trees = (tokenizer.decode(row[:length]) for row, length in zip(sequences.tolist(), lengths.tolist(), strict=True))
    return [canonicalize(tree) if tree and is_admissible(tree) else None for tree in trees]


@torch.inference_mode()
def sample_guided(
    network: GeneratorModel,
    initial_state: DecodingState,
    observation: Keys,
    rng: np.random.Generator,
    sample_count: int,
) -> list[Hypothesis]:
    """Sample up to `sample_count` sequences for `observation` without replacement, among the guide's options.

    This is stochastic beam search (Kool, van Hoof and Welling, 2019): a prefix's score is its log probability perturbed
    by Gumbel noise, no child's score exceeds its parent's, and the highest-scoring prefixes stay in the beam.
    """
    if initial_state.options is None:
        return []
    beam = [initial_state]
    cache = network.encode(pad_observations([observation], network.tokenizer).to(network.device))
    previous_tokens = torch.tensor([START], device=network.device)
    beam_logprobs, beam_scores = np.zeros(1), np.zeros(1)
    finished: list[tuple[float, Hypothesis]] = []
    while beam:
        beam_options = [options for state in beam if (options := state.options)]
        option_batch = move_to_device(OptionBatch.from_options(beam_options, network.tokenizer), network.device)
        hidden_states, cache = network.decode_step(cache, previous_tokens)
        option_logprobs = network.compute_guided_logprobs(hidden_states, option_batch).cpu().numpy()
        parents, columns = np.nonzero(np.isfinite(option_logprobs))
        action_types = np.concatenate([options.action_types for options in beam_options])
        groups = parents * len(ActionType) + action_types - 1
        child_logprobs = beam_logprobs[parents] + _apply_temperature(option_logprobs[parents, columns], groups)
        child_logprobs += _PREFERRED_ACTION_BONUS * np.concatenate([options.is_preferred for options in beam_options])
        child_scores = _sample_conditional_gumbels(beam_scores, child_logprobs, parents, rng)

        # Finished sequences compete with the children for the `sample_count` slots.
        scores, child_count = np.concatenate([child_scores, [score for score, _ in finished]]), len(child_scores)
        order = np.argsort(-scores, kind="stable")[:sample_count]
        finished = [finished[index - child_count] for index in order[order >= child_count]]
        next_beam: dict[int, DecodingState] = {}
        for child in order[order < child_count].tolist():
            key = int(beam_options[parents[child]].keys[columns[child]])
            state = beam[parents[child]].apply_action(Action(ActionType(action_types[child]), key))
            if state.tree:
                finished.append((child_scores[child], state.tree))
            elif state.options:
                next_beam[child] = state
        children, beam = list(next_beam), list(next_beam.values())
        cache = cache.select_rows(torch.from_numpy(parents[children]))
        previous_tokens = option_batch.tokens[parents[children], columns[children]]
        beam_logprobs, beam_scores = child_logprobs[children], child_scores[children]
    return [canonicalize(tree) for _, tree in finished]


def _apply_temperature(logprobs: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Apply the guided temperature to `logprobs` within each of `groups`, keeping each group's total probability."""
    original_totals, tempered_totals = np.full((2, groups.max() + 1), -np.inf)
    np.logaddexp.at(original_totals, groups, logprobs)
    np.logaddexp.at(tempered_totals, groups, logprobs / _GUIDED_TEMPERATURE)
    result: np.ndarray = logprobs / _GUIDED_TEMPERATURE - tempered_totals[groups] + original_totals[groups]
    return result


def _sample_conditional_gumbels(
    parent_scores: np.ndarray, logprobs: np.ndarray, parents: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Perturb each child's `logprobs` with Gumbel noise, conditioned on each parent's maximum being its own score.

    `parents` has each child's index in `parent_scores`.
    """
    unconditional = rng.gumbel(logprobs)
    maxima = np.full(len(parent_scores), -np.inf)
    np.maximum.at(maxima, parents, unconditional)
    with np.errstate(divide="ignore"):  # the maximal child takes log(0)
        log_gaps = np.log(-np.expm1(unconditional - maxima[parents])) - unconditional
    result: np.ndarray = -np.logaddexp(-parent_scores[parents], log_gaps)
    return result
