"""The rule by which every trainer decides whether to start, restart or resume a run. Importing needs no torch."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from pathlib import Path
from typing import Generic

from abduce.graphstore.store.directory import GraphStore
from abduce.model.training.checkpoints import Arrays, CheckpointMetadata, MetadataT, is_outdated, read_checkpoint


@dataclass(frozen=True)
class RunFiles(Generic[MetadataT]):
    """Where a trainer keeps its resumable state and its served model. A path can be None or not exist."""

    command: str  # the subcommand that trains it, for messages
    state_path: Path | None
    state_class: type[MetadataT]
    model_path: Path | None = None
    model_class: type[CheckpointMetadata] = CheckpointMetadata


class ResumeAction(IntEnum):
    """What a trainer does about the files of an earlier run."""

    START = auto()  # there is no earlier run
    RESTART = auto()  # train from scratch; the earlier model must stay in service until the new one is finished
    RESUME = auto()  # continue from the saved state, as far as the budget allows
    KEEP_MODEL = auto()  # the model is current but has no state to continue from, so it must not be overwritten


@dataclass(frozen=True)
class ResumePlan(Generic[MetadataT]):
    """The action to take. `state` and `arrays` are the contents of the state file if the action is `RESUME`."""

    action: ResumeAction
    state: MetadataT | None = None
    arrays: Arrays = field(default_factory=dict)


def plan_resume(
    name: str,
    store: GraphStore,
    files: RunFiles[MetadataT],
    log: Callable[[str], None],
    *,
    restart: bool,
    find_input_change: Callable[[MetadataT, Arrays], str | None] = lambda _state, _arrays: None,
) -> ResumePlan[MetadataT]:
    """Decide how the trainer `name` treats `files`, and `log` the reason if it restarts unasked. No file is changed.

    The earlier run is represented by its state file or, without one, by its model. It is restarted if `restart` is
    set, if the facts of `store` have changed, or if `find_input_change` describes a change since the saved state.
    With `restart`, no file is read, so a corrupt or incompatible one can be replaced.
    """
    if restart:
        return ResumePlan(ResumeAction.RESTART)
    metadata: CheckpointMetadata
    if files.state_path and files.state_path.exists():
        state, arrays = read_checkpoint(files.state_path, files.state_class, store, files.command)
        metadata, plan = state, ResumePlan(ResumeAction.RESUME, state, arrays)
    elif files.model_path and files.model_path.exists():
        metadata, _ = read_checkpoint(files.model_path, files.model_class, store, files.command)
        plan = ResumePlan(ResumeAction.KEEP_MODEL)
    else:
        return ResumePlan(ResumeAction.START)
    if is_outdated(metadata, store):
        change: str | None = "The graph has been updated"
    else:
        change = find_input_change(plan.state, plan.arrays) if plan.state else None
    if change:
        log(f"{name}: {change} since the last run, so training starts from scratch.")
        return ResumePlan(ResumeAction.RESTART)
    return plan


def format_kept_model_message(name: str, command: str) -> str:
    """Return the message for `KEEP_MODEL`, for the trainer `name` that the subcommand `command` runs."""
    return f"{name}: already trained, with no state to resume from. `abduce {command} DIR --restart` trains it again."
