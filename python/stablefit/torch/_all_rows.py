"""Every rank's rows as one batch, for a loss under torch.distributed."""

from collections.abc import Mapping

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from stablefit._utils.messages import counted
from stablefit.torch._ranks import Sync, check_sync, synced

_DTYPES = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def is_shared(sync: Sync) -> bool:
    if sync is False:
        return False
    check_sync(sync)
    return synced(sync).size > 1


def all_rows(
    sync: Sync, tensors: Mapping[str, Tensor | None], same_rows: bool
) -> list[Tensor | None]:
    """Each floating-point tensor with the rows of all ranks, which may hold different numbers.

    Every rank then computes the whole loss. Its own rows get their gradient times the number of
    ranks, because DistributedDataParallel takes the ranks' mean. The backward pass sends nothing.
    """
    group = None if isinstance(sync, bool) else sync
    device = next(tensor.device for tensor in tensors.values() if tensor is not None)
    own = torch.tensor([_layout(tensor) for tensor in tensors.values()], device=device)
    layouts = torch.stack(_gather(own, group), dim=1).tolist()  # by tensor, and then by rank

    # Every rank makes the same checks on the same numbers, so none is left waiting for another.
    counts = {}
    for name, by_rank in zip(tensors, layouts, strict=True):
        if any(layout[1:] != by_rank[0][1:] for layout in by_rank):
            shown = "; ".join(f"{_describe(at)} on rank {rank}" for rank, at in enumerate(by_rank))
            raise ValueError(f"{name} may differ between ranks in its rows alone; got {shown}.")
        if tensors[name] is not None:
            counts[name] = [layout[0] for layout in by_rank]
    if same_rows and len(set(map(tuple, counts.values()))) > 1:
        raise ValueError(f"Each rank must give its arguments the same rows; by rank, got {counts}.")
    return [
        None if tensor is None else _joined(tensor, counts[name], group)
        for name, tensor in tensors.items()
    ]


def from_first_rank(sync: Sync, tensor: Tensor) -> Tensor:
    dist.broadcast(tensor, group=None if isinstance(sync, bool) else sync, group_src=0)
    return tensor


def _layout(tensor: Tensor | None) -> list[int]:
    """The rows, the values in each, the axes and the type."""
    if tensor is None:
        return [0, 0, -1, 0]
    rows = len(tensor) if tensor.ndim else 0
    return [rows, tensor.shape[1:].numel(), tensor.ndim, _DTYPES.index(tensor.dtype)]


def _describe(layout: list[int]) -> str:
    _, columns, axes, dtype = layout
    return (
        "None" if axes < 0 else f"{axes} axes and {counted(columns, 'column')} of {_DTYPES[dtype]}"
    )


def _gather(tensor: Tensor, group: "dist.ProcessGroup | None") -> list[Tensor]:
    gathered = [torch.empty_like(tensor) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, tensor, group=group)
    return gathered


def _joined(tensor: Tensor, counts: list[int], group: "dist.ProcessGroup | None") -> Tensor:
    if tensor.ndim == 0 or max(counts) == 0:
        return tensor  # the loss refuses it
    fixed = tensor.detach()
    padded = pad(fixed, (0, 0) * (tensor.ndim - 1) + (0, max(counts) - len(tensor))).contiguous()
    shards = [shard[:count] for shard, count in zip(_gather(padded, group), counts, strict=True)]
    shards[dist.get_rank(group)] = fixed + len(counts) * (tensor - fixed)
    return torch.cat(shards)
