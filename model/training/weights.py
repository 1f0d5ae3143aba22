"""Conversion between the state of modules and optimizers and the named arrays of a checkpoint."""

import torch

from abduce.model.training.checkpoints import Arrays


def export_module_state(module: torch.nn.Module, prefix: str = "") -> Arrays:
    """Return the `state_dict` of `module` as arrays whose names start with `prefix`. CPU tensors are not copied."""
    return {prefix + name: tensor.numpy(force=True) for name, tensor in module.state_dict().items()}


def load_module_state(module: torch.nn.Module, arrays: Arrays, prefix: str = "") -> None:
    """Copy the `arrays` that `export_module_state` wrote with `prefix` into `module`, and ignore any others."""
    module.load_state_dict({name: torch.from_numpy(arrays[prefix + name]) for name in module.state_dict()})


def export_optimizer_state(optimizer: torch.optim.Optimizer, prefix: str) -> Arrays:
    """Return the state of `optimizer` as arrays that are named by `prefix`, parameter index and state key.

    The last character of `prefix` also separates the index from the key.
    """
    return {
        f"{prefix}{parameter_index}{prefix[-1]}{key}": torch.as_tensor(value).numpy(force=True)
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items()
        for key, value in parameter_state.items()
    }


def load_optimizer_state(optimizer: torch.optim.Optimizer, arrays: Arrays, prefix: str) -> None:
    """Load the `arrays` that `export_optimizer_state` wrote with `prefix` into `optimizer`."""
    state_dict = optimizer.state_dict()
    for name, array in select_by_prefix(prefix, arrays).items():
        parameter_index, key = name.split(prefix[-1])
        is_integer = array.dtype.kind == "i"  # SparseAdam's step is a Python int, not a tensor
        value = array.item() if is_integer else torch.from_numpy(array)
        state_dict["state"].setdefault(int(parameter_index), {})[key] = value
    optimizer.load_state_dict(state_dict)


def select_by_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return the `arrays` whose names start with `prefix`, with that prefix removed."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


def add_prefix(prefix: str, arrays: Arrays) -> Arrays:
    """Return `arrays` with `prefix` prepended to each name."""
    return {prefix + name: array for name, array in arrays.items()}
