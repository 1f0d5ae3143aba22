"""The reply models, and the text that `print` shows for each. Lists of entities are sorted by id unless noted.

Class names, class docstrings and field descriptions are part of the OpenAPI document.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from abduce.schema.display import join_escaped_lines
from abduce.schema.hypothesis import Node, make_optional_field
from abduce.schema.limits import MAX_LISTED_ENTITIES, SIGNIFICANCE_LEVEL
from abduce.schema.requests import Controls, Objective
from abduce.schema.table_rows import TableRows
from abduce.schema.tabular import Tabular

_MAX_PRINTED_LABELS = 8


class Named(BaseModel):
    """An entity or a relation."""

    id: str = Field(examples=["Estonia"])
    label: str = Field(examples=["Estonia"])

    def _format_label(self) -> str:
        """Return the text for this entity in a printed list."""
        return self.label


def _format_labels(entities: Sequence[Named], total_count: int = 0) -> str:
    """Join the first labels of `entities`, and count the rest. `total_count` is the size of a list that was cut."""
    labels = [entity._format_label() for entity in entities[:_MAX_PRINTED_LABELS]]
    omitted_count = max(total_count, len(entities)) - len(labels)
    return ", ".join(labels) + (f"{' and ' * bool(labels)}{omitted_count:,} more" if omitted_count else "")


class Missing(Named):
    plausibility: float | None = make_optional_field(
        "From 0 to 1, where `abduce complete` or `abduce embed` has been run."
    )

    def __eq__(self, other: object) -> bool:
        """Compare by id and label only, so that the entity equals its `Named` in any other list."""
        return isinstance(other, Named) and (self.id, self.label) == (other.id, other.label)

    def _format_label(self) -> str:
        return self.label if self.plausibility is None else f"{self.label} (plausibility {self.plausibility:.2f})"


class RestingOnInferred(BaseModel):
    size: int = Field(description="How many entities are concluded only with the inferred facts.")
    entities: list[Named] = Field(description="Those of them that the conclusion lists.")
    excluded: list[Named] = Field(
        description=f"Concluded only without the inferred facts: the first {MAX_LISTED_ENTITIES}."
    )


class Conclusion(Tabular):
    _ROWS_FIELD = "entities"
    size: int = Field(description="How many entities the hypothesis concludes, listed or not.")
    entities: list[Named]
    inferred: RestingOnInferred | None = make_optional_field("With `include_inferred`.")
    rows: TableRows | None = make_optional_field("If `entities` has rows of a table.")

    def _format_caption(self) -> list[str]:
        return [f"Entities concluded: {self.size:,}; listed here: {len(self.entities):,}"]


class Inference(BaseModel):
    rule: str | None = Field(description="Null if the embedding added it.")
    score: float = Field(description="The rule's weight, or the share of its relation's facts that score lower.")


class Fact(BaseModel):
    head: Named
    relation: Named
    tail: Named
    text: str = Field(examples=["Estonia — borders → Russia"])
    inferred: Inference | None = make_optional_field("Why it was inferred, if it was. A stated fact has none.")
    plausibility: float | None = make_optional_field("Of a fact in `to_add`.")

    def _format_text(self) -> str:
        """Return `text`, with the plausibility and the provenance if there are any."""
        notes = [] if self.plausibility is None else [f"plausibility {self.plausibility:.2f}"]
        if self.inferred:
            notes.append(f"inferred by {self.inferred.rule or 'the embedding'}")
        return f"{self.text} ({'; '.join(notes)})" if notes else self.text


class Branch(BaseModel):
    """A part of a hypothesis that is false of an entity."""

    entity: Named = Field(description="The observed one, or one on the way from it to an entity of the tree.")
    hypothesis: Node
    syntax: str
    text: str = Field(examples=["Poland is not something whose currency is Euro"])
    instead: list[Fact] = Field(description="Up to three facts that the entity does have by the branch's relation.")


class Measurement(BaseModel):
    """What a count, a sum, a minimum or a maximum comes to."""

    entity: Named
    value: float | str | None = Field(description="A number or a date. Null if there are no values.")
    text: str = Field(examples=["Estonia: the number of things that it borders is 2"])


class Evidence(BaseModel):
    entity: Named
    holds: bool
    facts: list[Fact] = Field(description="Those that make the hypothesis true of it, or that rule it out.")
    absent: list[Branch] = Field(description="What a negation needs to be false, and is.")
    failed: list[Branch] = Field(description="Where the hypothesis fails. Empty if it holds.")
    to_add: list[Fact] = Field(description="The likeliest facts that would make it hold, where plausibility is known.")
    measurements: list[Measurement] = Field(default=[], exclude_if=lambda measurements: not measurements)

    def _iter_lines(self) -> Iterator[str]:
        """Yield a heading for the entity, and an indented line for each measurement, branch and fact."""
        yield f"{self.entity.label}: {'holds' if self.holds else 'fails'}"
        yield from (f"  {measurement.text}" for measurement in self.measurements)
        for branch in self.failed:
            yield f"  {branch.text}"
            yield from (f"  instead: {fact._format_text()}" for fact in branch.instead)
        yield from (f"  {fact._format_text()}" for fact in self.facts)
        yield from (f"  {branch.text}" for branch in self.absent)
        yield from (f"  would need: {fact._format_text()}" for fact in self.to_add)


class Chance(BaseModel):
    trials: int = Field(description="Random lists of the same size, from the same population.")
    as_good: int = Field(description="How many of them had a first hypothesis with as much support.")
    p_value: float = Field(description="(as_good + 1) / (trials + 1).")


class Population(BaseModel):
    """What could have been on the list."""

    size: int
    text: str = Field(examples=["among the 59 customers"])
    inferred: bool
    listed: int = Field(description="How many of its members are on the list.")
    outside: list[Named] = Field(description="Listed, but not of it: left out if it was inferred, and else added.")

    def _iter_outside_lines(self) -> Iterator[str]:
        """Yield a line that lists `outside`, unless that is empty."""
        if self.outside:
            consequence = "so left out of the test" if self.inferred else "so added to it"
            yield f"Outside the population, and {consequence}: {_format_labels(self.outside)}"


class InPopulation(BaseModel):
    size: int = Field(description="How many members of the population it concludes.")
    listed: int = Field(description="How many of those are on the list.")


class ScoredHypothesis(Tabular):
    hypothesis: Node
    anchors: list[Named] = Field(description="The entities that the tree names, with their labels.")
    pattern: str | None = Field(description="One of the 13 pattern names, if it has one.", examples=["2i"])
    text: str = Field(examples=["Anything that borders Russia and whose currency is Euro"])
    syntax: str = Field(description="Accepted wherever a tree is.", examples=["^borders(Russia) and ^currency(Euro)"])
    logic: str = Field(examples=["{x | borders(x, Russia) ∧ currency(x, Euro)}"])
    cypher: str = Field(description="Runs on the directory's `graph.kuzu`. The first column is the conclusion's ids.")
    sparql: str | None = Field(description="For a graph that was read from RDF. Otherwise null.")
    p_value: float = Field(description="Corrected for every hypothesis that could have been tried.", examples=[0.001])
    lift: float = Field(description="The listed share of its conclusion, over that of the population.", examples=[62.5])
    in_population: InPopulation
    jaccard: float = Field(examples=[0.75])
    precision: float = Field(examples=[0.75])
    recall: float = Field(examples=[1.0])
    smatch: float | None = Field(description="Against the request's `reference`; null without one.")
    conclusion: Conclusion = Field(description=f"Lists the first {MAX_LISTED_ENTITIES} entities.")
    missing: list[Missing] = Field(description="Observed, not concluded.")
    extra: list[Named] = Field(description=f"Concluded, not observed: the first {MAX_LISTED_ENTITIES}.")
    evidence: list[Evidence] | None = make_optional_field("On request: one for each observed entity.")

    def __str__(self) -> str:
        return join_escaped_lines([self.text, *self._iter_detail_lines(None)])

    def _iter_detail_lines(self, population: Population | None) -> Iterator[str]:
        """Yield the printed lines that follow `text`. With `population`, they include the counts within it."""
        size = self.conclusion.size
        true_positive_count = round(self.precision * size)
        significance = "Stands out" if self.p_value <= SIGNIFICANCE_LEVEL else "Could be chance"
        coverage = self._format_coverage(population) if population else ""
        yield f"{significance}: p = {self.p_value:.2g}, lift {self.lift:,.1f}{coverage}"
        yield from (self.syntax, self.logic)
        observed_count = true_positive_count + len(self.missing)
        metrics = [f"Jaccard {self.jaccard:.2f}", f"covers {true_positive_count} of {observed_count}"]
        metrics += [f"pattern {self.pattern}"] if self.pattern else []
        yield ", ".join(metrics + ([] if self.smatch is None else [f"Smatch {self.smatch:.2f}"]))
        if self.missing:
            yield f"Missing: {_format_labels(self.missing)}"
        if self.extra:
            yield f"Extra: {_format_labels(self.extra, size - true_positive_count)}"
        if isinstance(self, ScoreReply) and self.wrongly_included:
            yield f"Counter-examples that it includes: {_format_labels(self.wrongly_included)}"
        if (inferred := self.conclusion.inferred) and inferred.size:
            yield f"Resting on inferred facts: {_format_labels(inferred.entities, inferred.size)}"
        if self.sparql:
            yield self.sparql
        if isinstance(self, ProposedHypothesis) and (chance := self.chance):
            trials = f"{chance.as_good} of {chance.trials} random lists"
            yield f"Chance test: p = {chance.p_value:.3g}; {trials} had as much support"
        if isinstance(self, ScoreReply) and self.unknown:
            yield f"Dropped: {', '.join(self.unknown)}"
        for evidence in self.evidence or ():
            yield from evidence._iter_lines()

    def _format_coverage(self, population: Population) -> str:
        """Return a sentence that counts the listed and the unlisted members of `population` in the conclusion."""
        concluded = self.in_population
        return (
            f". True of {concluded.listed:,} of {population.listed:,} listed, "
            f"and {concluded.size - concluded.listed:,} of {population.size - population.listed:,} others"
        )


class ProposedHypothesis(ScoredHypothesis):
    source: str = Field(description="What proposed it.", examples=["search"])
    chance: Chance | None = make_optional_field("On request, of the first hypothesis.")


class Bin(BaseModel):
    start: float | str = Field(description="A number or a date. The first and the last bin also hold any outliers.")
    end: float | str
    listed: int
    others: int


class Bound(BaseModel):
    value: float | str
    position: float = Field(description="From 0 at the start of the first bin to 1 at the end of the last.")


class Distribution(BaseModel):
    """The values that one of a hypothesis's ranges is about, within the population."""

    text: str = Field(examples=["the number of things that it borders"])
    bins: list[Bin]
    bounds: list[Bound]


class ScoreReply(ScoredHypothesis):
    wrongly_included: list[Named] | None = make_optional_field("With `counterexamples`: those that it concludes.")
    distributions: list[Distribution] | None = make_optional_field("On request.")
    population: Population
    significant: bool = Field(description=f"Whether `p_value` is {SIGNIFICANCE_LEVEL} or less.")
    unknown: list[str] = Field(description="The names that `on_unknown: drop` left out.")

    def __str__(self) -> str:
        footer = [f"Tested {self.population.text}.", *self.population._iter_outside_lines()]
        return join_escaped_lines([self.text, *self._iter_detail_lines(self.population), *footer])


class HypothesesReply(Tabular):
    _ROWS_FIELD = "hypotheses"
    summary: str = Field(examples=["Nothing stands out among the 59 customers. The closest descriptions follow."])
    significant: bool = Field(
        description=f"Whether the first hypothesis has a `p_value` of {SIGNIFICANCE_LEVEL} or less."
    )
    objective: Objective
    population: Population
    observation: list[Named]
    unknown: list[str] = Field(description="The names that `on_unknown: drop` left out.")
    hypotheses: list[ProposedHypothesis] = Field(description="Best first. Empty if nothing explains any of it.")
    counterexamples: list[Named]
    reason: str | None = Field(description="Why `hypotheses` is empty, if it is.")
    cut_short: bool = Field(description="Whether the time limit stopped the search, so that these are its best so far.")

    def __str__(self) -> str:
        lines = self._format_caption()
        for rank, hypothesis in enumerate(self.hypotheses, 1):
            lines += ["", f"{rank}. {hypothesis.text}"]
            lines += (f"   {line}" for line in hypothesis._iter_detail_lines(self.population))
        return join_escaped_lines(lines)

    def _format_caption(self) -> list[str]:
        lines = [self.summary, "", f"Observed: {_format_labels(self.observation) or 'nothing'}"]
        if self.counterexamples:
            lines.append(f"But not:  {_format_labels(self.counterexamples)}")
        if self.unknown:
            lines.append(f"Dropped:  {', '.join(self.unknown)}")
        return [*lines, *self.population._iter_outside_lines()]


class Answer(Named):
    score: float = Field(description="From 0 to 1. It orders the answers, and is not a calibrated probability.")
    stated: bool = Field(description="Whether the graph concludes it. If not, it is a prediction.")


class AnswersReply(Tabular):
    _ROWS_FIELD = "answers"
    answers: list[Answer] = Field(description="Best first.")
    rows: TableRows | None = make_optional_field("If `answers` has rows of a table.")


class Example(BaseModel):
    """A question that the page offers."""

    model_config = ConfigDict(extra="forbid")

    title: str
    observation: list[str]
    counterexamples: list[str] = []
    controls: Controls = Controls()


class FactCounts(BaseModel):
    train: int
    valid: int
    test: int


class _GraphState(BaseModel):
    """The version and size of a graph."""

    version: str = Field(default="", description="Equal for two graphs just when their facts and labels are.")
    entities: int
    relations: int
    facts: FactCounts = Field(description="Each fact is in one split. Inverses are not counted.")


class UpdateReply(_GraphState):
    """The graph just after the update."""

    added: int = Field(description="How many facts it did not have before.")
    removed: int
    notes: list[str] = Field(description="What was read, and what was skipped.")


class GraphReply(_GraphState):
    strategies: list[str] = Field(examples=[["auto", "search", "one-hop"]])
    has_inferred: bool = Field(description="Whether `abduce complete` has been run, as `include_inferred` needs.")
    has_embedding: bool = Field(description="Whether `abduce embed` has been run, as `/v1/answers` needs.")
    examples: list[Example]


class EntitiesReply(Tabular):
    _ROWS_FIELD = "entities"
    entities: list[Named] = Field(description="Best matches first.")


class ResolveReply(BaseModel):
    entities: list[Named | None] = Field(
        description="For each name, in order: null if it means nothing, or several things."
    )


class Relation(Named):
    text: str = Field(description="What `text` and `logic` call it.")
    type: Literal["number", "date", "hierarchy"] | None = make_optional_field(
        "Of one that has values, or leads to parents."
    )


class RelationsReply(Tabular):
    _ROWS_FIELD = "relations"
    relations: list[Relation]


class Status(BaseModel):
    status: Literal["ok"] = "ok"


class FieldError(BaseModel):
    field: str = Field(examples=["top_k"])
    message: str
    position: int | None = make_optional_field("Of a mistake in the text syntax: how many characters come before it.")


class Suggestion(Named):
    description: str = Field(description="Of an ambiguous name, what sets this meaning apart. Otherwise empty.")


class UnresolvedName(BaseModel):
    name: str = Field(examples=["Estonai"])
    kind: Literal["entity", "relation"]
    reason: Literal["unknown", "ambiguous"]
    suggestions: list[Suggestion]
    hint: str | None = make_optional_field("The likely cause, if one is known. Only the first such name has it.")

    def __str__(self) -> str:
        return " ".join(filter(None, [self._format_problem(), self.hint]))

    def _format_problem(self) -> str:
        """Return a sentence that has the name, the reason and the suggestions."""
        name = self.name if len(self.name) <= 100 else self.name[:100] + "…"
        problem = f"{self.reason.capitalize()} {self.kind} {name!r}"
        if self.reason == "ambiguous":
            options = (f"{match.id!r} for {match.description}".removesuffix(" for ") for match in self.suggestions)
            return f"{problem}: use the id {'; or '.join(options)}."
        labels = dict.fromkeys(repr(match.label) for match in self.suggestions)
        return f"{problem}: try {', '.join(labels)}." if labels else f"{problem}."


class Problem(BaseModel):
    """An RFC 9457 problem document."""

    type: str = "about:blank"
    title: str = Field(examples=["Unprocessable Content"])
    status: int = Field(examples=[422])
    detail: str = Field(examples=["Unknown entity 'Estonai': try 'Estonia'."])
    errors: list[FieldError] = Field(default=[], description="The fields that are invalid.")
    unknown: list[UnresolvedName] = Field(default=[], description="The names that mean nothing, or several things.")


class FailedItem(BaseModel):
    error: Problem


class HypothesesBatchReply(BaseModel):
    results: list[HypothesesReply | FailedItem] = Field(description="One for each item, in order.")


class ScoreBatchReply(BaseModel):
    results: list[ScoreReply | FailedItem] = Field(description="One for each item, in order.")
