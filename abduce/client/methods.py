"""Base classes that have one blocking or asynchronous method for each operation."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from abduce.client.operations import OPERATIONS, Async, Blocking, Fields, Operation, Operations, Reply


class BlockingMethods(Operations[Blocking], ABC):
    """The interface of `Client` and `LocalGraph`."""

    @abstractmethod
    def _execute(self, operation: Operation[..., Reply], fields: Fields) -> Reply:
        """Run `operation` with the request `fields` and return its reply."""

    @abstractmethod
    def close(self) -> None:
        """Release the connections and files."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncMethods(Operations[Async], ABC):
    """The interface of `AsyncClient`."""

    @abstractmethod
    async def _execute(self, operation: Operation[..., Reply], fields: Fields) -> Reply:
        """Run `operation` with the request `fields` and return its reply."""

    @abstractmethod
    async def aclose(self) -> None:
        """Release the connections."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def _add_methods(name: str, operation: Operation[..., Any]) -> None:
    """Define `operation` as the method `name` of both classes: a plain function, which `help` and mocks can inspect."""

    def call(self: BlockingMethods, /, *args: Any, **kwargs: Any) -> Any:
        return self._execute(operation, operation.build_fields(*args, **kwargs))

    async def call_async(self: AsyncMethods, /, *args: Any, **kwargs: Any) -> Any:
        return await self._execute(operation, operation.build_fields(*args, **kwargs))

    signature = inspect.signature(operation.declaration).replace(return_annotation=operation.reply_type)
    methods: dict[type, Callable[..., Any]] = {BlockingMethods: call, AsyncMethods: call_async}
    for owner, method in methods.items():
        functools.update_wrapper(method, operation.declaration)
        method.__dict__["__signature__"] = signature
        setattr(owner, name, method)


for _name, _operation in OPERATIONS.items():
    _add_methods(_name, _operation)
