"""The ranks of torch.distributed."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from stablefit._data.comm import ALONE, Comm
from stablefit._utils.types import Array

_T = TypeVar("_T")


def comm_of(group: "dist.ProcessGroup | None" = None) -> Comm:
    """The ranks of a process group, by default of all. ALONE if there are no others."""
    if not (dist.is_available() and dist.is_initialized()):
        return ALONE
    if dist.get_rank(group) < 0:
        raise ValueError("This process is not a member of the process group.")
    return _TorchComm(group) if dist.get_world_size(group) > 1 else ALONE


class _TorchComm(Comm):
    def __init__(self, group: "dist.ProcessGroup | None") -> None:
        self._group = group
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self._device = "cpu" if "cpu:" in dist.get_backend_config(group) else "cuda"

    def sum(self, values: Array) -> Array:
        tensor = torch.tensor(values, dtype=torch.float64, device=self._device)
        self._call(dist.all_reduce, tensor)
        return tensor.numpy(force=True)

    def gather(self, value: _T) -> list[_T]:
        values = [value] * self.size
        self._call(dist.all_gather_object, values, value)
        return values

    def share(self, value: Any = None) -> Any:
        box = [value]
        self._call(dist.broadcast_object_list, box, group_src=0)
        return box[0]

    def funnel(self, items: Iterable[_T]) -> Iterator[_T]:
        if self.rank > 0:
            for item in items:
                self._call(dist.send_object_list, [item], group_dst=0)
            self._call(dist.send_object_list, [None], group_dst=0)
            return
        yield from items
        for rank in range(1, self.size):
            while (item := self._receive(rank)) is not None:
                yield item

    def _receive(self, rank: int) -> Any:
        box = [None]
        self._call(dist.recv_object_list, box, group_src=rank)
        return box[0]

    def _call(self, function: Callable[..., object], *arguments: object, **options: int) -> None:
        try:
            function(*arguments, group=self._group, **options)
        except RuntimeError as error:
            raise ConnectionError(
                f"Rank {self.rank} lost contact with another rank, which has died or timed out: "
                f"{str(error).splitlines()[0]}"
            ) from error
