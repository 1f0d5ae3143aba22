"""The report that readers fill in while they read sources."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from abduce.graphstore.files.labels import LabelSelector


class HeaderCandidate(NamedTuple):
    """A first row that was read as a fact, but may be a header with unrecognized column names."""

    location: str
    cells: Sequence[str]


@dataclass
class IngestReport:
    """What the readers accumulate besides facts: messages for the user, labels, and input to the sanity checks."""

    source_summaries: list[str] = field(default_factory=list)  # one line per source
    notes: list[str] = field(default_factory=list)  # what was skipped or changed, and why
    header_candidates: list[HeaderCandidate] = field(default_factory=list)
    headerless_sources: list[str] = field(default_factory=list)  # sources whose columns were assigned by position
    verbatim_sources: set[str] = field(default_factory=set)  # exported by abduce, so names are not cleaned
    aliases: dict[str, str] = field(default_factory=dict)  # from an alternative id to the id that replaces it
    labels: LabelSelector = field(default_factory=LabelSelector)  # labels that were stated among the facts
    prefers_decimal_comma: bool = False  # whether a file of facts is delimited by semicolons
