"""Options and helpers that several commands use.

Typer derives an option's name from its parameter's unless the declaration has one. Declare it before renaming.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from abduce.errors import UserError
from abduce.schema.requests import Strategy

if TYPE_CHECKING:
    from abduce.graphstore.store.directory import GraphStore

_MAX_TIMEOUT_SECONDS = 86_400

Directory = Annotated[Path, typer.Argument(metavar="DIR", help="A graph directory created by `ingest`.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the output of an earlier run of this command.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int, typer.Option("--seed", min=0, max=2**32 - 1, help="Random seed.")]
PerPattern = Annotated[
    int, typer.Option("--per-pattern", min=1, help="Number of observations for each of the 13 patterns.")
]
StrategyOption = Annotated[Strategy, typer.Option("--strategy", help="How candidate hypotheses are proposed.")]
TrainingSeed = Annotated[int | None, typer.Option("--seed", help="Random seed for initialization and sampling.")]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Override a setting. Can be repeated.")
]
ShowSettings = Annotated[bool, typer.Option("--show-settings", help="Print the settings and exit.")]
Restart = Annotated[bool, typer.Option("--restart", help="Train from scratch instead of resuming an earlier run.")]


def create_repeatable_option(*flags: str, metavar: str, description: str) -> Any:
    """Declare an option that can be passed several times, under any of `flags`."""
    return typer.Option(*flags, metavar=metavar, help=f"{description} Can be repeated.")


def check_timeout(flag: str, seconds: float) -> None:
    """Raise `UserError` unless `seconds`, the value of the option `flag`, is positive and at most one day."""
    if not 0 < seconds <= _MAX_TIMEOUT_SECONDS:
        raise UserError(f"{flag} is {seconds:g}, but must be above 0 and at most {_MAX_TIMEOUT_SECONDS:,} seconds.")


def open_store(directory: Path) -> "GraphStore":
    """Open the graph in `directory`. Kùzu is not imported until this is called."""
    from abduce.graphstore.store.directory import GraphStore

    return GraphStore(directory)


def limit_openmp_threads(*, override: bool = False) -> None:
    """Set OMP_NUM_THREADS to 1 if it is unset, or with `override`, since requests already run in parallel.

    Torch reads the variable when it is first imported.
    """
    if override or "OMP_NUM_THREADS" not in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"


def drop_none_values(**options: Any) -> dict[str, Any]:
    """Return the `options` whose value is not None."""
    return {name: value for name, value in options.items() if value is not None}


def merge_assignments(assignments: list[str] | None, **shorthands: object) -> list[str]:
    """Return `shorthands` that are set, as NAME=VALUE strings, followed by the `assignments` of `--set`."""
    return [f"{name}={value}" for name, value in drop_none_values(**shorthands).items()] + (assignments or [])
