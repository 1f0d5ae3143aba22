"""The base class of every `nn.Module` whose attribute names differ from its tensors' names in a checkpoint."""

from collections.abc import Mapping
from typing import Any, ClassVar

from torch import nn


class StoredModule(nn.Module):
    """A module whose `state_dict` keys are independent of its attribute names.

    `stored_names` maps the attribute name of a parameter, buffer or submodule to its name in checkpoints; an attribute
    that is not listed is stored under its own name. `state_dict` writes the stored names and `load_state_dict` reads
    them, also when this module is nested in another.
    """

    stored_names: ClassVar[dict[str, str]] = {}

    def __init__(self) -> None:
        super().__init__()
        self.register_state_dict_post_hook(_apply_stored_names)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_apply_attribute_names)  # type: ignore[no-untyped-call]


def _apply_stored_names(module: StoredModule, state_dict: dict[str, Any], prefix: str, *_: object) -> None:
    """Replace the attribute names of `module` with its stored names in the keys of `state_dict`."""
    _rename_keys(state_dict, prefix, module.stored_names)


def _apply_attribute_names(module: StoredModule, state_dict: dict[str, Any], prefix: str, *_: object) -> None:
    """Replace the stored names of `module` with its attribute names in the keys of `state_dict`."""
    _rename_keys(state_dict, prefix, {stored: attribute for attribute, stored in module.stored_names.items()})


def _rename_keys(state_dict: dict[str, Any], prefix: str, new_names: Mapping[str, str]) -> None:
    """Rename the component after `prefix` in each key by `new_names`, in place and keeping those keys in order."""
    entries = {key: state_dict.pop(key) for key in list(state_dict) if key.startswith(prefix)}
    for key, value in entries.items():
        name, separator, suffix = key.removeprefix(prefix).partition(".")
        state_dict[prefix + new_names.get(name, name) + separator + suffix] = value
