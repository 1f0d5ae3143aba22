"""Base classes for trainers' settings, and functions that override, merge and list them by their `--set` names."""

import json
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from abduce.errors import IncompatibleFileError, UserError
from abduce.model.training.stored_model import StoredModel


class SettingsSection(StoredModel):
    """A group of settings. A field's alias, or else its name, is both its `--set` name and its stored key."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class RunSettings(SettingsSection):
    """The top-level settings that every trainer has."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    device: Literal["auto", "cpu", "cuda"] = Field(default="auto", description="`auto` selects CUDA if available.")

    @abstractmethod
    def get_fixed_settings(self) -> dict[str, Any]:
        """Return the settings that cannot change when a run is resumed, by `--set` name."""


class CannotResumeError(IncompatibleFileError):
    """The saved run cannot be continued as requested, for example because a fixed setting differs."""


SectionT = TypeVar("SectionT", bound=SettingsSection)
RunSettingsT = TypeVar("RunSettingsT", bound=RunSettings)


def merge_with_saved_settings(
    saved: RunSettingsT | None,
    preset: RunSettingsT,
    assignments: Iterable[str],
    directory: Path,
    *,
    is_preset_explicit: bool = False,
) -> RunSettingsT:
    """Apply `assignments` to the `saved` settings, or to `preset` if there are none or `is_preset_explicit` is set.

    Raises `CannotResumeError` if the result changes a fixed setting of the run that is saved in `directory`.
    """
    settings = apply_overrides(preset if is_preset_explicit or not saved else saved, assignments)
    requested_values = settings.get_fixed_settings()
    for name, saved_value in saved.get_fixed_settings().items() if saved else ():
        if requested_values[name] != saved_value:
            raise CannotResumeError(
                f"The run in {directory} has {_format_assignment(name, saved_value)}, and cannot resume with "
                f"{_format_assignment(name, requested_values[name])}. Keep the saved value, or pass --restart to train "
                "from scratch."
            )
    return settings


def apply_overrides(settings: SectionT, assignments: Iterable[str]) -> SectionT:
    """Return a validated copy of `settings` with `assignments`, such as `ppo.clip=0.1`, applied in order."""
    fields = settings.model_dump()
    for assignment in assignments:
        name, _, value = assignment.partition("=")
        *section_names, key = name.strip().split(".")
        section = fields.get(section_names[0]) if len(section_names) == 1 else None if section_names else fields
        if not isinstance(section, dict) or isinstance(section.get(key, {}), dict):
            raise UserError(f"There is no setting {name!r}. --show-settings lists them.")
        section[key] = None if value.strip() == "null" else value.strip()
    try:
        return settings.model_validate(fields, by_name=False)
    except ValidationError as error:
        problems = []
        for detail in error.errors():
            name, rejected = ".".join(map(str, detail["loc"])), detail["input"]
            subject = name if isinstance(rejected, dict) else _format_assignment(name, rejected)  # a dict is a section
            problems.append(f"{subject}: {detail['msg']}")
        raise UserError(f"Invalid setting. {'; '.join(problems)}.") from error


def format_settings(section: BaseModel, prefix: str = "") -> list[str]:
    """Return one line for each setting in `section`: `prefix`, its `--set` name, its value and its description."""
    lines = []
    for attribute, field in type(section).model_fields.items():
        name, value = field.alias or attribute, getattr(section, attribute)
        if isinstance(value, BaseModel):
            lines += format_settings(value, f"{name}.")
        else:
            lines.append(f"{_format_assignment(prefix + name, value):<36}{field.description or ''}".rstrip())
    return lines


def _format_assignment(name: str, value: object) -> str:
    """Format `name` and `value` as `--set` accepts them."""
    return f"{name}={value if isinstance(value, str) else json.dumps(value)}"
