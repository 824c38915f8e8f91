"""Training on several ranks."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stablefit._data.comm import ALONE, Comm
from stablefit._data.torch_comm import comm_of

_T = TypeVar("_T")


def synced(sync: Any) -> Comm:
    """The ranks that a `sync` option means: False, True for all ranks, or a process group."""
    return ALONE if sync is False else comm_of(None if sync is True else sync)


def check_sync(sync: Any) -> None:
    if not isinstance(sync, bool | getattr(torch.distributed, "ProcessGroup", bool)):
        raise ValueError(f"sync must be True, False or a process group; got {sync!r}.")


def joined(comm: Comm, rows: Tensor) -> Tensor:
    """Every rank's rows, in the order of the ranks."""
    if comm.size == 1:
        return rows
    return torch.cat(comm.gather(rows.to("cpu", copy=True))).to(rows)


def in_step(comm: Comm, items: Iterable[_T]) -> Iterator[_T]:
    """The items, until any rank runs out of them."""
    for item in items:
        if not all(comm.gather(True)):
            return
        yield item
    comm.gather(False)


def unwrapped(module: nn.Module) -> nn.Module:
    return module.module if isinstance(module, DistributedDataParallel) else module


class _FeaturesAndScores(nn.Module):
    def __init__(self, model: nn.Sequential, stages: nn.Module) -> None:
        super().__init__()
        self.model, self.stages = model, stages

    def forward(self, inputs: Any) -> tuple[Tensor, Tensor]:
        features = self.stages(inputs)
        return features.detach(), self.model[1](features)


def for_training(model: nn.Sequential, stages: nn.Module, sync: Any) -> nn.Module:
    """Through the backbone's last `stages` to (features, scores), with the ranks' gradients."""
    both = _FeaturesAndScores(model, stages)
    if synced(sync).size == 1:
        return both
    group = None if sync is True else sync
    return DistributedDataParallel(both, process_group=group, find_unused_parameters=True)


def share_buffers(comm: Comm, model: nn.Module) -> None:
    """Give every rank the running statistics of rank 0, which are the ones in a checkpoint."""
    if comm.size > 1:
        buffers = list(model.buffers())
        for buffer, first in zip(buffers, comm.share([b.cpu() for b in buffers]), strict=True):
            buffer.copy_(first)
