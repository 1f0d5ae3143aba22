"""An open graph that has the client's methods, and reopens its directory after each update."""

import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, cast

from pydantic import BaseModel, ValidationError

from abduce.client.methods import BlockingMethods
from abduce.client.operations import Fields, Operation, Reply
from abduce.errors import GraphUnavailableError, ServiceError, UserError
from abduce.graphstore.store.directory import GraphStore
from abduce.graphstore.store.snapshot import Snapshot
from abduce.local import updates
from abduce.local.examples import read_examples
from abduce.local.memory import release_freed_memory
from abduce.local.problems import to_problem
from abduce.local.request_handler import RequestHandler
from abduce.model.reasoner import Reasoner
from abduce.model.support.population import Populations
from abduce.schema.replies import UpdateReply
from abduce.schema.requests import FactsRequest


class LocalGraph(BlockingMethods):
    """A graph directory that is open in this process. It is thread-safe, and sets no time limit."""

    def __init__(self, reasoner: Reasoner) -> None:
        self.directory = reasoner.store.directory
        self.notes: Sequence[str] = ()  # what `ingest` read, and what it skipped
        self.exit_stack = ExitStack()
        self.cached_handler = RequestHandler(reasoner, read_examples(self.directory))
        self._reopen_lock, self._is_closed = threading.Lock(), False
        self._absolute_directory = self.directory.absolute()

    def __repr__(self) -> str:
        return f"<abduce graph at {self.directory}: {self.cached_handler.reasoner.store.manifest}>"

    def close(self) -> None:
        """Close the database. A graph that `ingest` built without `out` is deleted."""
        self._is_closed = True
        self.cached_handler.reasoner.store.close()
        self.exit_stack.close()

    def get_current_handler(self) -> RequestHandler:
        """Return the handler for the latest version, and reopen the directory first if it has changed.

        A handler for an earlier version stays usable, and is freed with its last reference.
        """
        self._check_open()
        if self._is_stale():
            with self._reopen_lock:
                if self._is_stale():
                    try:
                        reasoner = self.cached_handler.reasoner.create_for_version(GraphStore(self._absolute_directory))
                    except (UserError, OSError) as error:
                        raise GraphUnavailableError(f"The graph has changed, and cannot be opened. {error}") from error
                    self.cached_handler = RequestHandler(reasoner, self.cached_handler.examples)
                    release_freed_memory()
        return self.cached_handler

    def disconnect(self) -> None:
        """Close the database before a fork, since a child process hangs on an inherited Kùzu database."""
        self.cached_handler.reasoner.store.close()

    def reconnect(self) -> None:
        """Open the database again after `disconnect`, at the latest version."""
        if (handler := self.cached_handler) is self.get_current_handler():
            handler.reasoner.store.connect()

    @property
    def reasoner(self) -> Reasoner:
        """The reasoner for the latest version."""
        return self.get_current_handler().reasoner

    def handle_request(self, request: BaseModel) -> BaseModel:
        """Return the reply to a validated, read-only `request`. Errors are not converted to `ServiceError`."""
        return self.get_current_handler().handle_request(request)

    def handle_update(self, request: FactsRequest, get_handler: Callable[[], RequestHandler]) -> UpdateReply:
        """Apply `request` to the version of `get_handler()`, which runs under the write lock and may raise."""
        return updates.apply_facts_request(
            self._absolute_directory, request, lambda: get_handler().reasoner.store, _warm_caches
        )

    def update(self, add: Any = None, remove: Any = None, **options: Any) -> UpdateReply:
        """Atomically add the facts of `add` and remove those of `remove`, and write the change to the directory.

        Each is rows of (head, relation, tail), or any other source that `ingest` takes. `options` are as for `ingest`.
        """
        try:
            return updates.update_graph(
                self._absolute_directory, add, remove, options, lambda: self.reasoner.store, _warm_caches
            )
        except (UserError, ValidationError) as error:
            raise ServiceError(to_problem(error)) from None

    def _execute(self, operation: Operation[..., Reply], fields: Fields) -> Reply:
        self._check_open()  # outside the `try`, since this is no fault of the request
        try:
            handler = self.get_current_handler()
            return cast(Reply, handler.handle_request(operation.request_type.model_validate(fields)))
        except (UserError, ValidationError) as error:
            raise ServiceError(to_problem(error)) from None

    def _check_open(self) -> None:
        """Raise if `close` has been called."""
        if self._is_closed:
            raise UserError(f"The graph at {self.directory} has been closed.")

    def _is_stale(self) -> bool:
        """Return whether the directory holds another version. A missing one, as during `ingest --force`, does not."""
        store = self.cached_handler.reasoner.store
        return store.read_file_identity() not in (store.file_identity, None)


def _warm_caches(snapshot: Snapshot) -> None:
    """Build the index and populations of `snapshot`, which the first default request would otherwise wait for."""
    Populations(snapshot.get_index("all"), snapshot.vocabulary)
