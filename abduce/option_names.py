"""Option names for messages, spelled as the caller passes them: as keyword arguments or as command-line flags."""

import shlex
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Literal, TypeAlias

OptionStyle: TypeAlias = Literal["python", "cli"]
OptionValue: TypeAlias = bool | int | str | Sequence[int | str] | Mapping[str, str]

_STYLE: ContextVar[OptionStyle] = ContextVar("option_style", default="python")

# Flags that are not derived from their keyword: repeatable flags are singular, and some booleans have a named opposite.
_REPEATABLE_FLAGS = {"types": "--type", "keys": "--key", "links": "--link", "names": "--name"}
_FALSE_FLAGS = {"header": "--no-header", "table": "--triples", "day_first": "--month-first"}


def set_option_style(style: OptionStyle) -> None:
    """Make `format_option` use `style` in the current context.

    A new thread starts with the default, "python". Give a thread pool this function as its `initializer`.
    """
    _STYLE.set(style)


def get_option_style() -> OptionStyle:
    """Return the option style of the current context."""
    return _STYLE.get()


def format_option(keyword: str, value: OptionValue | None = None) -> str:
    """Format the option `keyword`, with `value` if there is one, so that the caller can paste it into their call.

    `keyword` and `value` are as `abduce.ingest` takes them: `("skip_lines", 3)` gives `skip_lines=3` or
    `--skip-lines 3`. Call this when the message is built, never at import time, since the style can differ by context.
    """
    if get_option_style() == "python":
        return f"`{keyword}`" if value is None else f"{keyword}={value!r}"
    flag = _REPEATABLE_FLAGS.get(keyword, "--" + keyword.replace("_", "-"))
    if value is None or value is True:
        return flag
    if value is False:
        return _FALSE_FLAGS[keyword]
    if isinstance(value, Mapping):
        arguments = [f"{name}={item}" for name, item in value.items()]
    else:
        arguments = [str(value) if isinstance(value, int | str) else ",".join(map(str, value))]
    return " ".join(f"{flag} {shlex.quote(argument)}" for argument in arguments)
