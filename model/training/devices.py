"""Device selection, and the group of processes that train together. Without `torchrun`, the group has one process."""

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import torch
from llvmlite.binding import get_host_cpu_features
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from abduce.errors import UserError

_MAX_DEFAULT_WORKERS = 16

TensorsT = TypeVar("TensorsT")


def move_to_device(value: TensorsT, device: torch.device) -> TensorsT:
    """Return `value`, a tensor or nested lists and named tuples of tensors, on `device`.

    Copies to a GPU go through pinned memory, so they do not block the host.
    """
    if isinstance(value, torch.Tensor):
        source = value.pin_memory() if device.type == "cuda" and value.is_cpu else value
        return cast(TensorsT, source.to(device, non_blocking=device.type != "cpu"))
    if not isinstance(value, list | tuple):
        return value
    items = [move_to_device(item, device) for item in value]
    return cast(TensorsT, items if isinstance(value, list) else type(value)(*items))


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device and execution options, and collective operations over all `size` processes."""

    device: torch.device
    rank: int = 0
    size: int = 1
    use_bf16: bool = False
    worker_count: int = 0  # sampling and reward processes, for each process of the group
    use_compile: bool = False

    def __str__(self) -> str:
        return f"{self.size} × {self.device.type}".removeprefix("1 × ")

    @property
    def is_main_process(self) -> bool:
        """Whether this is the process that validates, logs and writes all files."""
        return self.rank == 0

    def get_local_batch_size(self, global_batch_size: int) -> int:
        """Return this process's part of `global_batch_size`, which is at least 1."""
        return max(1, global_batch_size // self.size)

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context that computes in bfloat16 if `use_bf16` is set."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_bf16)

    def wrap_data_parallel(self, module: nn.Module) -> nn.Module:
        """Wrap `module` so that its gradients are averaged over the group."""
        return DistributedDataParallel(module) if self.size > 1 else module

    def all_reduce_mean(self, values: Sequence[float]) -> list[float]:
        """Return the mean of each of `values` over the group."""
        return [total / self.size for total in self._all_reduce(values, distributed.ReduceOp.SUM)]

    def all_reduce_mean_tensor(self, tensor: torch.Tensor) -> torch.Tensor:
        """Return the mean of `tensor` over the group, without copying it to the host."""
        if self.size > 1:
            distributed.all_reduce(tensor := tensor.detach().clone())
        return tensor / self.size

    def all_reduce_max(self, values: Sequence[float]) -> list[float]:
        """Return the maximum of each of `values` over the group."""
        return self._all_reduce(values, distributed.ReduceOp.MAX)

    def is_equal_across_processes(self, values: Sequence[float]) -> bool:
        """Return whether every process passed the same `values`."""
        return self.all_reduce_max(values) == self._all_reduce(values, distributed.ReduceOp.MIN)

    def wait_at_barrier(self) -> None:
        """Block until every process has called this method."""
        self.all_reduce_max([0])

    def _all_reduce(self, values: Sequence[float], operation: distributed.ReduceOp.RedOpType) -> list[float]:
        """Reduce each of `values` over the group by `operation`."""
        if self.size == 1:
            return list(values)
        tensor = torch.tensor(values, dtype=torch.float64)  # on the host, to avoid synchronizing with the device
        distributed.all_reduce(tensor, operation)
        return tensor.tolist()


def select_device(requested_device: str, local_rank: int = 0, local_size: int = 1) -> torch.device:
    """Return the device of process `local_rank` of this machine's `local_size`, and make a GPU the current one.

    `requested_device` is "cpu", "cuda" or "auto".
    """
    if requested_device == "cpu" or (requested_device == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if local_size > torch.cuda.device_count():
        raise UserError(
            f"With device={requested_device}, each process needs a GPU: the process count on this machine is "
            f"{local_size}, and torch's GPU count is {torch.cuda.device_count()}. The device `cpu` needs no GPU."
        )
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def _has_native_bf16(device: torch.device) -> bool:
    """Return whether `device` supports bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return bool(get_host_cpu_features().get("avx512bf16"))


def set_up_local_group(device: torch.device, use_bf16: bool | None) -> ProcessGroup:
    """Configure floating point for training, and return a single-process group on `device`.

    If `use_bf16` is None, bfloat16 is used where the hardware supports it.
    """
    torch.set_flush_denormal(True)  # a softmax produces many denormals, which are about 100 times slower
    return ProcessGroup(device, use_bf16=_has_native_bf16(device) if use_bf16 is None else use_bf16)


@contextmanager
def open_process_group(
    requested_device: str, use_bf16: bool | None, worker_count: int | None, use_compile: bool | None
) -> Iterator[ProcessGroup]:
    """Join the group that `torchrun`'s environment variables describe. An option that is None depends on the device."""
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    local_rank, local_size = int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    local_group = set_up_local_group(select_device(requested_device, local_rank, local_size), use_bf16)
    is_gpu = local_group.device.type == "cuda"
    if worker_count is None:
        worker_count = max(1, min(_MAX_DEFAULT_WORKERS, (os.cpu_count() or 1) // local_size - 2)) if is_gpu else 0
    if use_compile is None:
        use_compile = is_gpu
    if size > 1:
        distributed.init_process_group("cpu:gloo,cuda:nccl" if is_gpu else "gloo")
    try:
        yield replace(local_group, rank=rank, size=size, worker_count=worker_count, use_compile=use_compile)
    finally:
        if size > 1:
            distributed.destroy_process_group()
