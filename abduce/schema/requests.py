"""The request models. Public class names, docstrings and descriptions are part of the OpenAPI document."""

import math
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    SkipValidation,
    StrictBool,
    StrictInt,
    Tag,
    model_validator,
)

from abduce.schema import limits
from abduce.schema.hypothesis import Hypothesis, Name, make_optional_field
from abduce.schema.name_conversion import to_entity_list

Graph: TypeAlias = Literal["train", "valid", "all"]
Strategy: TypeAlias = Literal["auto", "search", "model", "model-raw", "one-hop"]
Objective: TypeAlias = Literal["support", "fit"]
OnUnknown: TypeAlias = Literal["error", "drop"]
Pattern: TypeAlias = Literal["1p", "2p", "2i", "3i", "ip", "pi", "2u", "up", "2in", "3in", "pni", "pin", "inp"]


_ControlNames: TypeAlias = Annotated[list[Name], Field(max_length=limits.MAX_CONTROL_NAMES, fail_fast=True)]
_UnlimitedNames: TypeAlias = Annotated[list[Name], Field(fail_fast=True)]  # limited only by the size of the body


class RowSelection(BaseModel):
    """Rows of a table, given as the values of a column, as the labels of a pandas index, or as a mask."""

    model_config = ConfigDict(extra="forbid")

    table: Name | None = make_optional_field("Needed only if the selection fits several tables.")
    values: _UnlimitedNames | None = make_optional_field("The values of `column`; without it, any names.")
    index: Annotated[list[Annotated[StrictInt, Field(ge=-(1 << 63), lt=1 << 63)]], Field(fail_fast=True)] | None = (
        make_optional_field("Labels of the table's integer index in pandas. With `values`, the label of each value.")
    )
    column: Name | None = make_optional_field("The column that `values` or `index` is from.")
    mask: Annotated[list[StrictBool], Field(fail_fast=True)] | None = make_optional_field(
        "Which items of `values` or `index` are selected; without those, which rows, in the order of the source."
    )
    mask_column: Name | None = make_optional_field("The column that `mask` was computed from. It helps find the table.")

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        """Require one way of identifying rows, and a `mask` that has an item for each."""
        items = self.index if self.values is None else self.values
        if items is None and self.mask is None:
            raise ValueError(
                "expected names, or an object with `values`, `index` or `mask`. In place of a DataFrame of several "
                "columns, pass its key column, its `.index` or a boolean mask"
            )
        if self.values is not None and self.index is not None and (self.mask or len(self.values) != len(self.index)):
            raise ValueError("with `values`, `index` must have a label for each value, and there can be no `mask`")
        if items is not None and self.mask is not None and len(items) != len(self.mask):
            raise ValueError(f"`mask` has {len(self.mask):,} items, but `values` or `index` has {len(items):,}")
        return self

    def __len__(self) -> int:
        """Return the number of distinct items that are selected."""
        return len(set(self.values or self.index or ())) if self.mask is None else sum(self.mask)


def count_distinct_items(entities: list[str] | RowSelection) -> int:
    """Return the number of distinct names or selected rows in `entities`."""
    return len(entities if isinstance(entities, RowSelection) else set(entities))


def _convert_array(value: object) -> object:
    """Convert `value` if it is a pandas, NumPy or Arrow object, which a Python caller can put in a request model."""
    return to_entity_list(value) if hasattr(value, "shape") else value


def _get_entities_tag(value: object) -> str:
    """Return which form of a list of entities `value` has."""
    return "rows" if isinstance(value, dict | RowSelection) else "names"


def _get_population_tag(value: object) -> str:
    """Return which form of a population `value` has."""
    if isinstance(value, dict):
        return "tree" if value and value.keys().isdisjoint(RowSelection.model_fields) else "rows"
    return "rows" if isinstance(value, RowSelection) else "tree" if isinstance(value, str | BaseModel) else "names"


def _limit_size(role: str, max_count: float = math.inf, *, can_be_empty: bool = False) -> AfterValidator:
    """Return a validator of the number of distinct items in a list of entities, which its messages call `role`."""

    def check_size(entities: Any) -> Any:
        if isinstance(entities, list | RowSelection):
            if (count := count_distinct_items(entities)) > max_count:
                raise ValueError(f"{role} has at most {max_count:,} different names, and this has {count:,}")
            if not count and not can_be_empty:
                raise ValueError(f"{role} has at least 1 item, and this selects no rows")
        return entities

    return AfterValidator(check_size)


_Rows: TypeAlias = Annotated[RowSelection, Tag("rows")]
_NonEmptyNames: TypeAlias = Annotated[list[Name], Field(min_length=1, fail_fast=True), Tag("names")]
Entities: TypeAlias = Annotated[
    Annotated[_UnlimitedNames, Tag("names")] | _Rows, Discriminator(_get_entities_tag), BeforeValidator(_convert_array)
]
Observation: TypeAlias = Annotated[
    _NonEmptyNames | _Rows,
    Discriminator(_get_entities_tag),
    BeforeValidator(_convert_array),
    Field(
        description=(
            f"Up to {limits.MAX_OBSERVATION_SIZE:,} entities, by id or label. Order and repetition do not matter."
        )
    ),
    _limit_size("an observation", limits.MAX_OBSERVATION_SIZE),
]
_Counterexamples: TypeAlias = Annotated[
    Annotated[_ControlNames, Tag("names")] | _Rows,
    Discriminator(_get_entities_tag),
    BeforeValidator(_convert_array),
    _limit_size("a list of counter-examples", limits.MAX_CONTROL_NAMES, can_be_empty=True),
]
_Population: TypeAlias = Annotated[
    _NonEmptyNames | _Rows | Annotated[Hypothesis, Tag("tree")],
    Discriminator(_get_population_tag),
    BeforeValidator(_convert_array),
    _limit_size("a population"),
]

_EXAMPLE_OBSERVATION: Any = {"observation": ["Estonia", "Latvia", "Lithuania"]}
_EXAMPLE_HYPOTHESIS: Any = {
    "op": "and",
    "of": [
        {"op": "project", "relation": "borders", "of": {"op": "entity", "id": "Russia"}},
        {"op": "project", "relation": "currency", "inverse": True, "of": {"op": "entity", "id": "Euro"}},
    ],
}


def _build_config(example: dict[str, Any]) -> ConfigDict:
    """Return a model configuration that rejects unknown fields, and shows `example` in the OpenAPI document."""
    return ConfigDict(extra="forbid", json_schema_extra={"examples": [example]})


class _SplitRequest(BaseModel):
    """A request that selects the splits whose facts count."""

    graph: Graph = Field(default="all", description="Which facts count: `train`, `valid` (train + valid) or `all`.")


class _InferenceRequest(_SplitRequest):
    """A request that can also count inferred facts."""

    include_inferred: StrictBool = Field(default=False, description="Also count the facts of `abduce complete`.")


class _ObservationRequest(_InferenceRequest):
    """The fields that explaining and scoring an observation have in common."""

    observation: Observation
    reference: Hypothesis | None = Field(default=None, description="Used for `smatch`, and for nothing else.")
    on_unknown: OnUnknown = Field(
        default="error",
        description="`drop` leaves unknown and ambiguous names out of every list of entities but the controls.",
    )
    population: _Population | None = Field(
        default=None, description="What could have been on the list: names, or a hypothesis. Inferred without it."
    )
    negatives: Entities | None = Field(
        default=None, description="Entities that were left off the list. With it, they are the population."
    )
    evidence: StrictBool = Field(default=False, description="Say why it holds or fails for each observed entity.")

    @model_validator(mode="after")
    def _check_population(self) -> Self:
        """Reject a request that has both `population` and `negatives`."""
        if self.negatives and self.population:
            raise ValueError("send `population` or `negatives`, since each says what could have been on the list")
        return self


class Controls(BaseModel):
    """What every hypothesis has to be like. Entities and relations count where the tree names them."""

    model_config = ConfigDict(extra="forbid")

    patterns: list[Pattern] = Field(
        default=[], fail_fast=True, description="It has one of these. None means any shape."
    )
    require_entities: _ControlNames = Field(default=[], description="It names all of these.")
    require_relations: _ControlNames = []
    forbid_entities: _ControlNames = Field(default=[], description="It names none of these.")
    forbid_relations: _ControlNames = []
    max_projections: Annotated[StrictInt, Field(ge=1, le=limits.MAX_PROJECTIONS)] | None = make_optional_field(
        "Without it, 12 for support and 3 for fit."
    )


class HypothesesRequest(_ObservationRequest):
    model_config = _build_config(_EXAMPLE_OBSERVATION)

    top_k: StrictInt = Field(default=5, ge=1, le=limits.MAX_TOP_K, description="The most hypotheses to return.")
    objective: Objective | None = Field(default=None, description="Without one, `support` on `all`, or else `fit`.")
    strategy: Strategy = Field(default="auto", description="`GET /v1/graph` lists those that this graph has.")
    counterexamples: _Counterexamples | None = Field(
        default=None, description="Entities that no hypothesis may conclude."
    )
    controls: Controls | None = None
    chance: StrictBool = Field(default=False, description="Test the first hypothesis against random lists.")
    chance_trials: StrictInt = Field(
        default=99, ge=19, le=limits.MAX_CHANCE_TRIALS, description="How many random sets."
    )

    @model_validator(mode="after")
    def _check_evidence_size(self) -> Self:
        """Reject a request whose reply could hold more than `MAX_EVIDENCE_ITEMS` items of evidence."""
        if self.evidence and self.top_k * count_distinct_items(self.observation) > limits.MAX_EVIDENCE_ITEMS:
            raise ValueError(
                f"with evidence, top_k times the number of observed names is at most {limits.MAX_EVIDENCE_ITEMS:,}"
            )
        return self


class ScoreRequest(_ObservationRequest):
    model_config = _build_config({"hypothesis": _EXAMPLE_HYPOTHESIS, **_EXAMPLE_OBSERVATION})

    hypothesis: Hypothesis
    counterexamples: _Counterexamples | None = Field(
        default=None, description="The reply lists those that it concludes."
    )
    distributions: StrictBool = Field(default=False, description="For each range, the values of the list and the rest.")


class ConclusionsRequest(_InferenceRequest):
    model_config = _build_config({"hypothesis": _EXAMPLE_HYPOTHESIS})

    hypothesis: Hypothesis
    limit: Annotated[StrictInt, Field(ge=0, le=limits.MAX_PAGE_SIZE)] | None = Field(
        default=1_000, description="Null: all."
    )
    exclude: Entities = Field(default=[], description="Entities to leave out, such as those already listed.")
    offset: StrictInt = Field(default=0, ge=0)


class AnswersRequest(_SplitRequest):
    model_config = _build_config({"hypothesis": _EXAMPLE_HYPOTHESIS})

    hypothesis: Hypothesis
    limit: StrictInt = Field(default=20, ge=0, le=limits.MAX_PAGE_SIZE)
    predicted_only: StrictBool = Field(default=False, description="Leave out the answers that the graph states.")


_Facts: TypeAlias = Annotated[list[tuple[Name, Name, Name]], Field(fail_fast=True)]
_Labels: TypeAlias = Annotated[dict[Name, Name], Field(fail_fast=True)]


class FactsRequest(BaseModel):
    model_config = _build_config(
        {"add": [["Atlantis", "borders", "Spain"]], "remove": [["Spain", "borders", "Morocco"]]}
    )

    add: _Facts = Field(
        default=[], description="Each is a head, a relation and a tail. A name that is not known is new."
    )
    remove: _Facts = Field(default=[], description="A fact that is also added stays.")
    labels: _Labels = Field(default={}, description="By the id of an entity, old or new.")
    relation_labels: _Labels = {}


class ResolveRequest(BaseModel):
    model_config = _build_config({"names": ["sao paulo", "Lima", "Atlantis"]})

    names: Entities = Field(description="They are read together, as an observation is.")
    observation: Entities | None = make_optional_field("With it, `names` are read as its negatives would be.")


def _omit_min_length(schema: dict[str, Any]) -> None:
    """Remove from `schema` the `minLength` of 0 that `Name` has only to validate Unicode."""
    del schema["minLength"]


class EntitiesRequest(BaseModel):
    """The query parameters of an entity search."""

    q: Name = Field(
        default="",
        description="An id, or any part of a label.",
        examples=["eston"],
        json_schema_extra=_omit_min_length,
    )
    limit: int = Field(default=10, ge=1, le=100)


class GraphRequest(BaseModel):
    """A request for the graph's version and size."""


class RelationsRequest(BaseModel):
    """A request for the list of relations."""


class ReadinessRequest(BaseModel):
    """A request that succeeds once the graph has warmed up."""


# The request handler validates each item separately, so that an invalid item does not fail the batch.
class HypothesesBatchRequest(BaseModel):
    model_config = _build_config({"items": [_EXAMPLE_OBSERVATION, {"observation": ["Spain", "France"], "top_k": 1}]})

    items: list[SkipValidation[HypothesesRequest]] = Field(max_length=limits.MAX_BATCH_ITEMS)


class ScoreBatchRequest(BaseModel):
    model_config = _build_config({"items": [{"hypothesis": _EXAMPLE_HYPOTHESIS, **_EXAMPLE_OBSERVATION}]})

    items: list[SkipValidation[ScoreRequest]] = Field(max_length=limits.MAX_BATCH_ITEMS)
