"""The exceptions that abduce raises for expected failures. Each message is one paragraph, written for the user."""

from abduce.schema.replies import Problem, UnresolvedName

_MAX_NAMES_IN_MESSAGE = 10


class AbduceError(Exception):
    """The base class of all of abduce's exceptions."""


class UnreachableError(AbduceError):
    """The server sent no response, even after the retries."""


class ServiceError(AbduceError):
    """A server or an in-process graph rejected a request. `problem` has the details."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem.status} {self.problem.title}: {self.problem.detail}"


class UserError(AbduceError):
    """A failure that the user can act on. It is raised directly for invalid input; other causes have subclasses."""


class TimeLimitError(UserError):
    """The work exceeded its time limit, or cannot finish within it.

    `deadline` is the `time.monotonic()` value that has passed, if any. It identifies which of nested limits expired.
    """

    def __init__(self, message: str, deadline: float | None = None) -> None:
        super().__init__(message)
        self.deadline = deadline


class RequestCancelledError(UserError):
    """The caller disconnected or cancelled the request, so its work was stopped."""


class WorkerDiedError(UserError):
    """A worker process exited unexpectedly, for example because it ran out of memory."""


class TrainingDivergedError(UserError):
    """A loss, gradient or weight became NaN or infinite."""


class CorruptFileError(UserError):
    """A stored or downloaded file is missing data, fails its checksum, or cannot be parsed."""


class IncompatibleFileError(UserError):
    """A stored file is intact, but belongs to a later format version, another graph or other settings."""


class OutputExistsError(UserError):
    """The output path already exists, and was not overwritten."""


class LockedError(UserError):
    """Another process holds the write lock on the output."""


class GraphChangedError(UserError):
    """The graph was updated, replaced or deleted during an operation that needs a single version of it."""


class StorageError(UserError):
    """An update could not be written, for example because the disk is full. The graph is unchanged."""


class GraphUnavailableError(UserError):
    """The directory of an open graph has changed, and its new contents cannot be opened."""


class UnresolvedNamesError(UserError):
    """Each of `names` matches no entity or relation, or more than one."""

    def __init__(self, names: list[UnresolvedName]) -> None:
        message = " ".join(map(str, names[:_MAX_NAMES_IN_MESSAGE]))
        omitted_count = len(names) - _MAX_NAMES_IN_MESSAGE
        super().__init__(f"{message} And {omitted_count} more." if omitted_count > 0 else message)
        self.names = names
