"""Scores from Bai et al., "Advancing Abductive Reasoning in Knowledge Graphs through Complex Logical
Hypothesis Generation" (ACL 2024), for comparison in evaluation reports."""

from dataclasses import dataclass

from abduce.graphstore.language.patterns import PATTERNS

MEAN_ROW = "mean"


@dataclass(frozen=True)
class PublishedScores:
    """The published scores of one system on one benchmark."""

    system: str
    jaccard: dict[str, float]  # by pattern, and MEAN_ROW
    smatch: dict[str, float]


@dataclass(frozen=True)
class Benchmark:
    """One of the paper's graphs, with the scores of its two systems."""

    name: str
    sizes: tuple[tuple[int, int], ...]  # (entity count, relation count): with the paper's filter, then without
    one_hop: PublishedScores  # Tables 4, 7 and 8
    generator: PublishedScores  # Tables 2 and 6: the encoder-decoder after RLF-KG with the Jaccard reward

    def get_baseline(self, strategy: str) -> PublishedScores:
        """Return the scores of the paper's system that `strategy` is compared with."""
        return self.one_hop if strategy == "one-hop" else self.generator


def _parse_scores(system: str, jaccard: str, smatch: str) -> PublishedScores:
    """Parse the table rows `jaccard` and `smatch`, which list a score for each of `PATTERNS` and then the mean."""
    rows = (dict(zip([*PATTERNS, MEAN_ROW], map(float, row.split()), strict=True)) for row in (jaccard, smatch))
    return PublishedScores(system, *rows)


BENCHMARKS = {
    "fb15k-237": Benchmark(
        "FB15k-237",
        ((14_505, 237), (14_541, 237)),
        _parse_scores(
            "one-hop",
            ".980 .563 .639 .563 .732 .633 .744 .585 .659 .479 .607 .464 .603 .635",
            ".945 .340 .365 .218 .184 .267 .419 .185 .301 .182 .245 .155 .157 .305",
        ),
        _parse_scores(
            "RLF-KG",
            ".855 .711 .661 .595 .715 .608 .776 .698 .670 .530 .617 .590 .637 .666",
            ".721 .643 .562 .480 .364 .475 .769 .431 .543 .499 .513 .518 .370 .530",
        ),
    ),
    "wn18rr": Benchmark(
        "WN18RR",
        ((40_559, 11), (40_943, 11)),
        _parse_scores(
            "one-hop",
            ".997 .622 .784 .776 .955 .666 .753 .605 .783 .757 .762 .540 .630 .742",
            ".957 .336 .420 .274 .182 .275 .427 .183 .323 .224 .270 .155 .156 .322",
        ),
        _parse_scores(
            "RLF-KG",
            ".850 .778 .765 .763 .854 .685 .767 .719 .743 .732 .738 .682 .710 .753",
            ".455 .468 .563 .562 .361 .530 .810 .646 .560 .530 .536 .539 .465 .540",
        ),
    ),
    "dbpedia50": Benchmark(
        "DBpedia50",
        ((24_624, 351), (30_449, 365)),
        _parse_scores(
            "one-hop",
            ".997 .705 .517 .517 .982 .461 .783 .754 .722 .658 .782 .544 .700 .702",
            ".991 .336 .399 .259 .182 .245 .441 .183 .332 .226 .290 .154 .155 .322",
        ),
        _parse_scores(
            "RLF-KG",
            ".842 .768 .636 .639 .860 .667 .714 .758 .699 .661 .775 .716 .769 .731",
            ".461 .424 .634 .584 .361 .575 .809 .579 .584 .497 .544 .533 .454 .541",
        ),
    ),
}


def find_benchmark_by_size(entity_count: int, relation_count: int) -> Benchmark | None:
    """Return the benchmark with this `entity_count` and `relation_count`. It only selects scores for comparison."""
    return next(
        (benchmark for benchmark in BENCHMARKS.values() if (entity_count, relation_count) in benchmark.sizes), None
    )
