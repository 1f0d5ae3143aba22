"""Format evaluation and training reports as plain-text tables."""

from typing import TYPE_CHECKING

from abduce.graphstore.language.patterns import PATTERNS
from abduce.model.completion.fuzzqe.evaluation import AnswerEvaluation
from abduce.model.evaluation.protocol import EvaluationReport, PatternMetrics
from abduce.schema.display import join_escaped_lines

if TYPE_CHECKING:
    from abduce.model.completion.uniker.trainer import CompletionReport
    from abduce.model.device_check import DeviceReport

_MAX_DISPLAYED_RULES = 10


def format_evaluation(evaluation: EvaluationReport) -> str:
    """Format `evaluation` with a row per pattern, next to the paper's results if it has any."""
    paper_heading = "paper" if evaluation.paper else ""
    lines = [
        f"Strategy {evaluation.strategy}{', given the pattern' * evaluation.given_pattern}"
        f"{', greedy' * evaluation.greedy}, "
        f"{evaluation.split} split, seed {evaluation.seed}; ± is one standard error.",
        "",
        _format_row("pattern", "n", "Jaccard", paper_heading, "Smatch", paper_heading and "ordered", paper_heading),
        *(
            _format_metrics_row(name, evaluation.patterns[name])
            if name in evaluation.patterns
            else _format_row(name, "0", "-")
            for name in PATTERNS
        ),
        _format_metrics_row("mean", evaluation.mean),
    ]
    pattern_fractions = (
        f"{name} {fraction:.0%}" for name, fraction in evaluation.emitted.items() if round(fraction, 2)
    )
    notes = [f"The hypotheses' own patterns: {', '.join(pattern_fractions)}."]
    if evaluation.unavailable:
        notes.append(f"The graph cannot yield {', '.join(evaluation.unavailable)}; the mean is over the others.")
    if evaluation.paper:
        notes.append(f"paper: Bai et al. (2024), {evaluation.paper}. {evaluation.paper_note or ''}".rstrip())
        notes.append("ordered: Smatch as the paper computes it, where the order of three branches counts.")
    return "\n".join([*lines, "", *notes]).rstrip()


def _format_metrics_row(name: str, result: PatternMetrics) -> str:
    """Format the metrics in `result` as the row `name` of the evaluation table."""
    return _format_row(
        name,
        f"{result.observations:,}",
        _format_estimate(result.jaccard, result.jaccard_se),
        _format_estimate(result.paper_jaccard),
        _format_estimate(result.smatch, result.smatch_se),
        _format_estimate(None if result.paper_smatch is None else result.ordered_smatch),
        _format_estimate(result.paper_smatch),
    )


def _format_row(name: str, count: str, *cells: str) -> str:
    """Align `name`, `count` and `cells` in the columns of the evaluation table."""
    return f"{name:<8}{count:>7}   {''.join(map(str.ljust, cells, (15, 8, 15, 9, 0)))}".rstrip()


def _format_estimate(value: float | None, standard_error: float | None = None) -> str:
    """Format `value` ± `standard_error`, omitting either if it is None."""
    return " ± ".join(f"{number:.3f}" for number in (value, standard_error) if number is not None)


def format_completion_report(report: "CompletionReport") -> str:
    """Format the applied rules with the highest support, the inferred fact counts and the metrics of `report`."""
    applied = sorted((rule for rule in report.rules if rule.applied), key=lambda rule: -rule.support)
    source = f", mined into {report.mined_rules_file}" if report.mined_rules_file else ""
    lines = [f"Rules: {len(report.rules):,}{source}; applied: {len(applied):,}"]
    if applied:
        lines += ["", f"{'support':>9}{'confidence':>12}"]
        lines += [f"{rule.support:>9,}{rule.confidence:>12.2f}  {rule.rule}" for rule in applied[:_MAX_DISPLAYED_RULES]]
        if (omitted_count := len(applied) - _MAX_DISPLAYED_RULES) > 0:
            lines.append(f"{'':23}and {omitted_count:,} more, which --json lists")
    counts = ", ".join(f"{count:,} for {graph}" for graph, count in report.inferred.items())
    lines += ["", f"Inferred facts: {counts}"]
    if report.capped:
        lines.append("Chaining reached its cap. The setting `growth` raises it.")
    if report.set_aside:
        lines.append(f"Stated facts that the loop took for noise, and that stay in the graph: {report.set_aside:,}")
    for split, result in (("valid", report.valid), ("test", report.test)):
        if result:
            lines += ["", f"{split}: {result}; inferred {result.inferred_found:,} of its {result.facts:,} facts"]
            lines.append(f"  {report.model} alone, with no bonus for inferred facts: {result.embedding_alone}")
    return join_escaped_lines(lines)


def format_answer_evaluation(result: AnswerEvaluation) -> str:
    """Format the MRR and hit rates in `result` as percentages, with a row per query type."""
    if not result.types:
        return f"No query gains an answer from the {result.split} split, so nothing was measured."
    lines = [f"Filtered ranks of hard answers, {result.split} split, in per cent.", ""]
    lines.append(f"{'type':<10}{'n':>7}{'MRR':>8}{'Hits@1':>8}{'Hits@10':>9}")
    lines += [
        f"{name:<10}{row.queries:>7,}{100 * row.mrr:>8.1f}{100 * row.hits_at_1:>8.1f}{100 * row.hits_at_10:>9.1f}"
        for name, row in result.types.items()
    ]
    means = (("positive", result.positive_mrr), ("negation", result.negation_mrr))
    lines += [f"{name:<17}{100 * mean:>8.1f}" for name, mean in means if mean is not None]
    return join_escaped_lines(lines)


def format_device_report(report: "DeviceReport") -> str:
    """Format the loss differences, throughput and status in `report`, with a row per trainer."""
    lines = [f"{report.device}. Differences are in the loss.", ""]
    lines.append(f"{'trainer':<10}{'from the CPU':>14}{'after resuming':>16}{'examples a second':>19}")
    for row in report.trainers:
        columns = ((row.from_cpu, ".1e", 14), (row.after_resuming, ".1e", 16), (row.examples_a_second, ",.0f", 19))
        cells = (("-" if value is None else format(value, spec)).rjust(width) for value, spec, width in columns)
        lines.append(f"{row.trainer:<10}{''.join(cells)}   {row.problem or 'ok'}")
    return join_escaped_lines(lines)
