"""Training in several processes, as `torchrun` starts them."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from weakref import WeakKeyDictionary

import torch
import torch.distributed as dist
from torch import Tensor, nn

from rvs_fast.policy.trainable import TrainableModel

# Bounds the wait for rank 0's evaluation or callback. If that process dies, Gloo raises at once.
_CONTROL_TIMEOUT = timedelta(days=30)
_control_groups: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()


class DistributedContext:
    """Joins the launcher's process group if there is one. With one process, it is a no-op.

    With several processes, all of them must construct it together.

    Args:
        device: The device that this process's model is on.

    Raises:
        ValueError: If processes that communicate through NCCL cannot each get their own GPU.
    """

    def __init__(self, device: torch.device) -> None:
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
            dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
            atexit.register(_destroy_process_group)
        is_distributed = dist.is_available() and dist.is_initialized()
        self.rank, self.world_size = (
            (dist.get_rank(), dist.get_world_size()) if is_distributed else (0, 1)
        )
        self.device = device
        if self.world_size > 1 and device.type == "cuda":
            self.device = self._select_gpu(device)
            torch.cuda.set_device(self.device)

    def wrap(self, model: TrainableModel) -> nn.Module | None:
        """Move `model` to this process's device and wrap it in DDP. With one process, None."""
        if self.world_size == 1:
            return None
        if model.device != self.device:
            model.to(self.device)
        return nn.parallel.DistributedDataParallel(
            model, find_unused_parameters=model.trains_in_stages
        )

    def broadcast_buffers(self, model: nn.Module) -> None:
        """Copy rank 0's buffers to all ranks. DDP does so before a step, so not after the last."""
        for buffer in model.buffers() if self.world_size > 1 else ():
            dist.broadcast(buffer, 0)

    def compute_mean(self, value: Tensor) -> float:
        """Average a scalar over the ranks. `value` is overwritten with the sum."""
        if self.world_size > 1:
            dist.all_reduce(value)
        return value.item() / self.world_size

    def run_on_rank_zero[T](self, function: Callable[[], T]) -> T:
        """Run `function` on rank 0, and broadcast its result, `ValueError` or `OSError`."""
        if self.world_size == 1:
            return function()
        group = _get_control_group()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = function()
            except (ValueError, OSError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0, group=group)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def _select_gpu(self, device: torch.device) -> torch.device:
        """`device`, or `cuda:LOCAL_RANK` if processes share a GPU, as they do after `.cuda()`."""
        if not self._is_any_gpu_shared(device):
            return device
        local_rank = int(os.environ.get("LOCAL_RANK", -1))
        if 0 <= local_rank < torch.cuda.device_count():
            device = torch.device("cuda", local_rank)
        if self._is_any_gpu_shared(device) and "nccl" in dist.get_backend():
            raise ValueError(
                f"NCCL needs one GPU for each of the {self.world_size} processes, but some "
                f"share one. Rank {self.rank} is on {device}, with {torch.cuda.device_count()} "
                "GPUs visible. Lower --nproc-per-node, or move each process's model to its own GPU."
            )
        return device

    def _is_any_gpu_shared(self, device: torch.device) -> bool:
        # UUIDs, since an index depends on the host and on CUDA_VISIBLE_DEVICES.
        uuids: list[str | None] = [None] * self.world_size
        own_uuid = str(torch.cuda.get_device_properties(device).uuid)
        dist.all_gather_object(uuids, own_uuid, group=_get_control_group())
        return len(set(uuids)) < self.world_size


def _get_control_group() -> Any:
    """A Gloo group for Python objects, so that waiting for rank 0 cannot hit NCCL's timeout."""
    world = dist.group.WORLD
    if world not in _control_groups:
        _control_groups[world] = dist.new_group(backend="gloo", timeout=_CONTROL_TIMEOUT)
    return _control_groups[world]


def _destroy_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
