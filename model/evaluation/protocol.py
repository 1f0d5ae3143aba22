"""The paper's protocol: explain held-out observations from the train graph, and score them on their split's graph."""

import copy
import math
import statistics
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from pydantic import BaseModel

from abduce.errors import UserError
from abduce.graphstore.engine.splits import Graph, get_smallest_graph
from abduce.graphstore.language.patterns import PATTERNS, find_pattern
from abduce.model.evaluation.published import MEAN_ROW, Benchmark, PublishedScores, find_benchmark_by_size
from abduce.model.query.constraints import Constraints
from abduce.model.ranking.strategy import Strategy
from abduce.model.reasoner import EvaluationRequest, Reasoner
from abduce.model.sampling.sampler import SampledPair, Sampler
from abduce.model.smatch import compute_ordered_smatch
from abduce.option_names import format_option

_BATCH_SIZE = 500  # pairs per evaluation in Kùzu


class PatternMetrics(BaseModel):
    """Mean scores, with standard errors (None for a single observation). The field names are public JSON keys."""

    observations: int
    jaccard: float
    jaccard_se: float | None
    smatch: float
    smatch_se: float | None
    ordered_smatch: float  # as the paper computes it
    paper_jaccard: float | None
    paper_smatch: float | None


class EvaluationReport(BaseModel):
    """The settings and results of an evaluation. The field names are public JSON keys."""

    strategy: str
    split: str
    seed: int
    given_pattern: bool  # whether each search was constrained to the pattern of the reference
    greedy: bool
    per_pattern: int
    paper: str | None  # the system and benchmark of the published scores
    paper_note: str | None  # why those are not directly comparable
    patterns: dict[str, PatternMetrics]
    emitted: dict[str, float]  # the fraction of first hypotheses with each pattern, `other` or `none`
    unavailable: list[str]  # the patterns that could not be sampled from the graph
    mean: PatternMetrics


class _PairScore(NamedTuple):
    """The scores and the pattern of the first hypothesis for one pair. The defaults mean that there was none."""

    jaccard: float = 0
    smatch: float = 0
    ordered_smatch: float = 0
    pattern: str = "none"


class _Estimate(NamedTuple):
    """A sample mean and its standard error."""

    mean: float
    standard_error: float | None


def evaluate_strategy(
    reasoner: Reasoner,
    strategy: str,
    pairs_per_pattern: int,
    split: Literal["valid", "test"] = "test",
    seed: int = 0,
    on_progress: Callable[[], None] = lambda: None,
    *,
    constrain_pattern: bool = False,
    greedy: bool = False,
) -> EvaluationReport:
    """Score the first hypothesis of `strategy` on `pairs_per_pattern` pairs of each pattern, sampled from `split`.

    `on_progress` is called after each pair. `constrain_pattern` passes the reference's pattern as a control, and
    `greedy` selects greedy decoding for `model-raw`.
    """
    reasoner.get_strategy(strategy)  # raises if it is unavailable
    if greedy:
        if strategy != "model-raw" or constrain_pattern or not (generator := reasoner.models.generator):
            conflict = "a pattern constraint" if constrain_pattern else format_option("strategy", strategy)
            raise UserError(
                f"{format_option('greedy', True)} cannot be combined with {conflict}. "
                f"It requires {format_option('strategy', 'model-raw')}, with no pattern given."
            )
        reasoner = copy.copy(reasoner)
        reasoner.strategies = {strategy: Strategy((generator.greedy,), None)}
    manifest = reasoner.store.manifest
    benchmark = find_benchmark_by_size(manifest.entity_count, manifest.relation_count)
    published = benchmark.get_baseline(strategy) if benchmark and not constrain_pattern else None
    sampler = Sampler.from_store(reasoner.store, split, seed)

    metrics_by_pattern: dict[str, PatternMetrics] = {}
    emitted_counts = Counter[str]()
    for pattern in PATTERNS:
        pairs = islice(sampler.iter_pairs(pattern), pairs_per_pattern)
        constraints = Constraints(patterns=frozenset([pattern])) if constrain_pattern else None
        scores: list[_PairScore] = []
        while batch := list(islice(pairs, _BATCH_SIZE)):
            scores += _score_pairs(reasoner, strategy, batch, get_smallest_graph(split), constraints, on_progress)
        if scores:
            jaccards, smatches, ordered_smatches, emitted_patterns = zip(*scores, strict=True)
            estimates = _estimate_mean(jaccards), _estimate_mean(smatches), statistics.fmean(ordered_smatches)
            metrics_by_pattern[pattern] = _build_metrics(len(scores), *estimates, published, pattern)
            emitted_counts.update(emitted_patterns)
    if not metrics_by_pattern:
        raise UserError(
            f"No pattern can be sampled from the {split} split, which has {manifest.fact_counts[split]:,} facts. "
            "Evaluation needs held-out facts that add to a conclusion of the train graph."
        )

    rows = list(metrics_by_pattern.values())
    return EvaluationReport(
        strategy=strategy,
        split=split,
        seed=seed,
        given_pattern=constrain_pattern,
        greedy=greedy,
        per_pattern=pairs_per_pattern,
        paper=f"{published.system} on {benchmark.name}" if benchmark and published else None,
        paper_note=_describe_caveats(benchmark, reasoner, strategy, split) if benchmark else None,
        patterns=metrics_by_pattern,
        emitted={name: count / emitted_counts.total() for name, count in emitted_counts.most_common()},
        unavailable=[pattern for pattern in PATTERNS if pattern not in metrics_by_pattern],
        mean=_build_metrics(
            sum(row.observations for row in rows),
            _compute_macro_average([_Estimate(row.jaccard, row.jaccard_se) for row in rows]),
            _compute_macro_average([_Estimate(row.smatch, row.smatch_se) for row in rows]),
            statistics.fmean(row.ordered_smatch for row in rows),
            published,
            MEAN_ROW,
        ),
    )


def _score_pairs(
    reasoner: Reasoner,
    strategy: str,
    pairs: Sequence[SampledPair],
    scoring_graph: Graph,
    constraints: Constraints | None,
    on_progress: Callable[[], None],
) -> list[_PairScore]:
    """Score the first hypothesis for each of `pairs` on `scoring_graph`. Pairs without one score 0, and come last."""
    requests = []
    for pair in pairs:
        for candidate in reasoner.find_best_fits(pair.observation, "train", strategy, 1, constraints):
            requests.append(EvaluationRequest(candidate.tree, pair.observation, scoring_graph, pair.reference))
        on_progress()
    scores = []
    for result in reasoner.evaluate_hypotheses(requests):
        tree = result.request.tree
        ordered_smatch = compute_ordered_smatch(tree, result.request.reference or tree)
        pattern = find_pattern(tree) or "other"
        scores.append(_PairScore(result.confusion_counts.jaccard, result.smatch or 0, ordered_smatch, pattern))
    return scores + [_PairScore()] * (len(pairs) - len(scores))


def _estimate_mean(values: Sequence[float]) -> _Estimate:
    """Return the mean of `values`, with its standard error if there are at least two."""
    standard_error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
    return _Estimate(statistics.fmean(values), standard_error)


def _compute_macro_average(estimates: Sequence[_Estimate]) -> _Estimate:
    """Return the unweighted mean of `estimates`, which must be from independent samples."""
    errors = [estimate.standard_error for estimate in estimates if estimate.standard_error is not None]
    standard_error = math.hypot(*errors) / len(errors) if len(errors) == len(estimates) else None
    return _Estimate(statistics.fmean(estimate.mean for estimate in estimates), standard_error)


def _build_metrics(
    observation_count: int,
    jaccard: _Estimate,
    smatch: _Estimate,
    ordered_smatch: float,
    published: PublishedScores | None,
    row_name: str,
) -> PatternMetrics:
    """Combine the estimates with the `published` scores for `row_name`, which is a pattern or `MEAN_ROW`."""
    return PatternMetrics(
        observations=observation_count,
        jaccard=jaccard.mean,
        jaccard_se=jaccard.standard_error,
        smatch=smatch.mean,
        smatch_se=smatch.standard_error,
        ordered_smatch=ordered_smatch,
        paper_jaccard=published.jaccard[row_name] if published else None,
        paper_smatch=published.smatch[row_name] if published else None,
    )


def _describe_caveats(benchmark: Benchmark, reasoner: Reasoner, strategy: str, split: str) -> str | None:
    """Return how evaluating `strategy` on `split` differs from the paper's setup for `benchmark`, if it does."""
    manifest = reasoner.store.manifest
    caveats = []
    if strategy not in ("one-hop", "model-raw"):
        caveats.append(f"`{strategy}` consults the train graph while it answers; the paper's generator does not.")
    if (
        manifest.split_seed is None
        or manifest.revision
        or (manifest.entity_count, manifest.relation_count) != benchmark.sizes[0]
    ):
        caveats.append("The paper pools, filters and re-splits this graph: see `abduce ingest --known-only`.")
    if split != "test":
        caveats.append("The paper's figures are for the test split.")
    return " ".join(caveats) or None
