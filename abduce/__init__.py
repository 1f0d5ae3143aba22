"""The client for an abduce server, and the types of its requests and replies."""

from abduce.client import AsyncClient, Client
from abduce.errors import AbduceError, ServiceError, UnreachableError
from abduce.hypothesis import Hypothesis
from abduce.replies import (
    Conclusion,
    EntitiesReply,
    FailedItem,
    GraphReply,
    HypothesesBatchReply,
    HypothesesReply,
    Named,
    Problem,
    ProposedHypothesis,
    RelationsReply,
    ScoreBatchReply,
    ScoredHypothesis,
    ScoreReply,
)
from abduce.requests import ConclusionsRequest, HypothesesRequest, ScoreRequest

__all__ = [
    "AbduceError",
    "AsyncClient",
    "Client",
    "Conclusion",
    "ConclusionsRequest",
    "EntitiesReply",
    "FailedItem",
    "GraphReply",
    "HypothesesBatchReply",
    "HypothesesReply",
    "HypothesesRequest",
    "Hypothesis",
    "Named",
    "Problem",
    "ProposedHypothesis",
    "RelationsReply",
    "ScoreBatchReply",
    "ScoreReply",
    "ScoreRequest",
    "ScoredHypothesis",
    "ServiceError",
    "UnreachableError",
]
