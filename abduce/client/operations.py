"""The table of API operations, from which the HTTP routes and the methods of the clients and of `LocalGraph` are built.

Limits and defaults belong to the request models. A method's signature reads its defaults from there, except for `None`
and `()`, which stand for an omitted argument.
"""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    Literal,
    ParamSpec,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    overload,
)
from uuid import UUID

from pydantic import BaseModel

from abduce.schema import replies, requests
from abduce.schema.hypothesis import Node
from abduce.schema.json_conversion import to_json_value
from abduce.schema.requests import Controls, Graph, HypothesesRequest, OnUnknown, ScoreRequest, Strategy

P = ParamSpec("P")
Reply = TypeVar("Reply", bound=BaseModel)
_Request = TypeVar("_Request", bound=BaseModel)

Blocking: TypeAlias = Literal["blocking"]
Async: TypeAlias = Literal["async"]
_CallStyle = TypeVar("_CallStyle", Blocking, Async)

Fields: TypeAlias = dict[str, Any]
Tree: TypeAlias = Node | Mapping[str, Any] | str
Name: TypeAlias = str | SupportsIndex | UUID | Decimal | date | tuple[Any, ...] | replies.Named
Names: TypeAlias = Iterable[Name] | Mapping[str, Any] | requests.RowSelection
Facts: TypeAlias = Iterable[Iterable[str | float | replies.Named]]


@dataclass(frozen=True)
class Operation(Generic[P, Reply]):
    """One API operation: its route, its request and reply types, and its Python method."""

    http_method: str
    path: str
    operation_id: str  # in the OpenAPI document
    description: str  # in the OpenAPI document
    request_type: type[BaseModel]
    reply_type: type[Reply]
    declaration: Callable[Concatenate[Any, P], Fields]  # has the method's name, parameters and docstring

    def build_fields(self, /, *args: P.args, **kwargs: P.kwargs) -> Fields:
        """Convert the method's arguments to the request's JSON fields. Only the receiver validates them."""
        fields: Fields = to_json_value(self.declaration(None, *args, **kwargs))
        fields.pop("self", None)
        return fields

    if TYPE_CHECKING:  # the types of the methods that abduce.client.methods generates

        @overload
        def __get__(self, instance: "Operations[Blocking]", owner: Any) -> Callable[P, Reply]: ...
        @overload
        def __get__(self, instance: "Operations[Async]", owner: Any) -> Callable[P, Coroutine[Any, Any, Reply]]: ...
        @overload
        def __get__(
            self, instance: None, owner: "type[Operations[Blocking]]"
        ) -> Callable[Concatenate[Any, P], Reply]: ...
        @overload
        def __get__(
            self, instance: None, owner: "type[Operations[Async]]"
        ) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, Reply]]: ...
        def __get__(self, instance: Any, owner: Any) -> Any: ...


def _declare(
    route: str, operation_id: str, request_type: type[BaseModel], reply_type: type[Reply], description: str = ""
) -> Callable[[Callable[Concatenate[Any, P], Fields]], Operation[P, Reply]]:
    """Return a decorator that makes a method into an `Operation`. `description` defaults to the method's docstring."""
    http_method, path = route.split()
    return lambda method: Operation(
        http_method, path, operation_id, description or method.__doc__ or "", request_type, reply_type, method
    )


def _build_defaults(request_type: type[_Request]) -> _Request:
    """Return an instance of `request_type` that has only its optional fields, each at its default."""
    return request_type.model_construct()


_HYPOTHESES = _build_defaults(HypothesesRequest)
_SCORE = _build_defaults(ScoreRequest)
_CONCLUSIONS = _build_defaults(requests.ConclusionsRequest)
_ANSWERS = _build_defaults(requests.AnswersRequest)
_ENTITIES = _build_defaults(requests.EntitiesRequest)


class Operations(Generic[_CallStyle]):
    """The operations, in the OpenAPI document's order. Each body maps the method's arguments to request fields.

    Where `_declare` has no `description`, the method's docstring is part of the OpenAPI document.
    """

    @_declare("POST /v1/hypotheses", "explain", HypothesesRequest, replies.HypothesesReply)
    def hypotheses(
        self,
        /,
        observation: Names,
        *,
        top_k: int = _HYPOTHESES.top_k,
        objective: requests.Objective | None = None,
        population: Names | Tree | None = None,
        negatives: Names | None = None,
        strategy: Strategy = _HYPOTHESES.strategy,
        graph: Graph = _HYPOTHESES.graph,
        reference: Tree | None = None,
        on_unknown: OnUnknown = _HYPOTHESES.on_unknown,
        counterexamples: Names | None = None,
        controls: Controls | Mapping[str, Any] | None = None,
        evidence: bool = _HYPOTHESES.evidence,
        chance: bool = _HYPOTHESES.chance,
        chance_trials: int = _HYPOTHESES.chance_trials,
        include_inferred: bool = _HYPOTHESES.include_inferred,
    ) -> Fields:
        """The hypotheses that best explain a set of entities."""
        return locals()

    @_declare(
        "POST /v1/hypotheses/batch",
        "explain_batch",
        requests.HypothesesBatchRequest,
        replies.HypothesesBatchReply,
        "Explain many observations. A bad item gets an `error` of its own.",
    )
    def hypotheses_batch(self, /, items: Iterable[HypothesesRequest | Mapping[str, Any]]) -> Fields:
        """Explain up to 1,000 observations. The result of an item that fails is a `FailedItem`."""
        return locals()

    @_declare("POST /v1/score", "score", ScoreRequest, replies.ScoreReply)
    def score(
        self,
        /,
        hypothesis: Tree,
        observation: Names,
        *,
        population: Names | Tree | None = None,
        negatives: Names | None = None,
        graph: Graph = _SCORE.graph,
        reference: Tree | None = None,
        on_unknown: OnUnknown = _SCORE.on_unknown,
        counterexamples: Names | None = None,
        evidence: bool = _SCORE.evidence,
        distributions: bool = _SCORE.distributions,
        include_inferred: bool = _SCORE.include_inferred,
    ) -> Fields:
        """How well a hypothesis fits an observation, and how like a reference it is."""
        return locals()

    @_declare(
        "POST /v1/score/batch",
        "score_batch",
        requests.ScoreBatchRequest,
        replies.ScoreBatchReply,
        "Score many hypotheses. A bad item gets an `error` of its own.",
    )
    def score_batch(self, /, items: Iterable[ScoreRequest | Mapping[str, Any]]) -> Fields:
        """Score up to 1,000 hypotheses. The result of an item that fails is a `FailedItem`."""
        return locals()

    @_declare("POST /v1/conclusions", "conclude", requests.ConclusionsRequest, replies.Conclusion)
    def conclusions(
        self,
        /,
        hypothesis: Tree,
        *,
        graph: Graph = _CONCLUSIONS.graph,
        limit: int | None = _CONCLUSIONS.limit,
        offset: int = _CONCLUSIONS.offset,
        exclude: Names = (),
        include_inferred: bool = _CONCLUSIONS.include_inferred,
    ) -> Fields:
        """A page of the entities for which a hypothesis holds."""
        return locals()

    @_declare("POST /v1/answers", "answer", requests.AnswersRequest, replies.AnswersReply)
    def answers(
        self,
        /,
        hypothesis: Tree,
        *,
        graph: Graph = _ANSWERS.graph,
        limit: int = _ANSWERS.limit,
        predicted_only: bool = _ANSWERS.predicted_only,
    ) -> Fields:
        """The entities that a hypothesis most likely holds of, whether or not the graph says so."""
        return locals()

    @_declare(
        "POST /v1/entities",
        "resolve",
        requests.ResolveRequest,
        replies.ResolveReply,
        "The entity that each name of a list means.",
    )
    def resolve(self, /, names: Names, *, observation: Names | None = None) -> Fields:
        """Return the entity for each of `names`, or None for an unknown or ambiguous name."""
        return {"names": names} if observation is None else locals()

    @_declare(
        "POST /v1/facts",
        "update",
        requests.FactsRequest,
        replies.UpdateReply,
        "Add and remove facts, all or none. It is refused unless the server has `--writable`.",
    )
    def update(
        self,
        /,
        add: Facts = (),
        remove: Facts = (),
        *,
        labels: Mapping[Any, str] | None = None,
        relation_labels: Mapping[Any, str] | None = None,
    ) -> Fields:
        """Atomically add and remove facts, given as (head, relation, tail). The server needs `--writable`."""
        return {name: value for name, value in locals().items() if value is not None}

    @_declare(
        "GET /v1/graph",
        "describe_graph",
        requests.GraphRequest,
        replies.GraphReply,
        "The graph's version and size, and the strategies that it offers.",
    )
    def graph(self, /) -> Fields:
        """Return the graph's version, size and available strategies."""
        return {}

    @_declare("GET /v1/entities", "find_entities", requests.EntitiesRequest, replies.EntitiesReply)
    def entities(self, /, query: str, *, limit: int = _ENTITIES.limit) -> Fields:
        """Look entities up by name, allowing for typos."""
        return {"q": query, "limit": limit}

    @_declare("GET /v1/relations", "list_relations", requests.RelationsRequest, replies.RelationsReply)
    def relations(self, /) -> Fields:
        """Every relation that a hypothesis can use."""
        return {}

    @_declare(
        "GET /readyz",
        "check_readiness",
        requests.ReadinessRequest,
        replies.Status,
        "200 once requests are answered at full speed, and 503 until then.",
    )
    def ready(self, /) -> Fields:
        """Wait until warm-up has finished. A client raises an error if it uses up its retries first."""
        return {}


# By the name of the Python method.
OPERATIONS: Mapping[str, Operation[..., Any]] = {
    name: value for name, value in vars(Operations).items() if isinstance(value, Operation)
}
