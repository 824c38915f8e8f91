"""What training needs from the ranks of torch.distributed. One process is a group of one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from stablefit._data.comm import ALONE
from stablefit._data.torch_comm import comm_of
from stablefit._io.inputs import training_data
from stablefit._utils.types import Array

if TYPE_CHECKING:
    from stablefit._weighers.base import Weigher

Sync: TypeAlias = "bool | dist.ProcessGroup"

_T = TypeVar("_T")


class Ranks:
    """The processes that train one model. All must make the same calls, in the same order."""

    def __init__(self, sync: Sync) -> None:
        self.sync = sync
        self._group = None if isinstance(sync, bool) else sync
        self._comm = ALONE if sync is False else comm_of(self._group)
        self.rank, self.size = self._comm.rank, self._comm.size

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def failing_together(self) -> AbstractContextManager[None]:
        """Raise one rank's error on all, so that none is left waiting for it.

        The block must make no other call to this object.
        """
        return self._comm.together()

    def run_on_first(self, work: Callable[[], _T]) -> _T:
        """Call `work` on rank 0 only. Every rank gets its result, or its error."""
        with self.failing_together():
            result = work() if self.is_first else None
        return self.from_first(result)

    def from_first(self, value: _T | None) -> _T:
        """Rank 0's value. What the others pass is ignored."""
        return self._comm.share(value)

    def from_each(self, value: _T) -> list[_T]:
        """Every rank's value, in the order of the ranks."""
        return self._comm.gather(value)

    def any(self, condition: bool) -> bool:
        """Whether the condition holds on at least one rank."""
        return any(self.from_each(condition))

    def average(self, values: Array) -> Array:
        """The elementwise mean of the ranks' arrays."""
        return np.mean(self.from_each(values), axis=0)

    def join_rows(self, rows: Tensor) -> Tensor:
        """Every rank's rows, in the order of the ranks."""
        if self.size == 1:
            return rows
        return torch.cat(self.from_each(rows.to("cpu", copy=True))).to(rows)

    def place_of(self, n_rows: int) -> slice:
        """Where `join_rows` puts this rank's rows."""
        start = sum(self.from_each(n_rows)[: self.rank])
        return slice(start, start + n_rows)

    def in_step(self, items: Iterable[_T]) -> Iterator[_T]:
        """The items, until any rank runs out of them."""
        for item in items:
            if self.any(False):  # another rank has run out
                return
            yield item
        self.any(True)

    def averaging_gradients(self, network: nn.Module) -> nn.Module:
        """The network, with rank 0's parameters and with gradients averaged over the ranks."""
        if self.size == 1:
            return network
        return DistributedDataParallel(
            network, process_group=self._group, find_unused_parameters=True
        )

    def share_buffers(self, model: nn.Module) -> None:
        """Give every rank the running statistics of rank 0, which are the ones in a checkpoint."""
        if self.size > 1:
            buffers = list(model.buffers())
            shared = self.from_first([buffer.cpu() for buffer in buffers])
            for buffer, values in zip(buffers, shared, strict=True):
                buffer.copy_(values)

    def fit_weigher(
        self, weigher: "Weigher", X: Array, y: Array, sample_weight: Tensor | None
    ) -> None:
        """One fit to all ranks' rows, as in `distributed.fit`. Each gets its own rows' weights."""
        weigher._fit(training_data(X, y, sample_weight, self._comm))


def synced(sync: Sync) -> Ranks:
    """The ranks that a `sync` option means: this one for False, all for True, or a group's."""
    return Ranks(sync)


ONE_PROCESS = synced(False)


def check_sync(sync: object) -> None:
    is_group = dist.is_available() and isinstance(sync, dist.ProcessGroup)
    if not (isinstance(sync, bool) or is_group):
        raise ValueError(f"sync must be True, False or a process group; got {sync!r}.")


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside a DistributedDataParallel, or the module itself."""
    return module.module if isinstance(module, DistributedDataParallel) else module
