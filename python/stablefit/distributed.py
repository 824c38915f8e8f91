"""Fits over rows that are spread among the ranks of torch.distributed."""

from dataclasses import replace as _replace
from typing import TypeVar

from stablefit._utils.extras import require as _require

_require("torch", "torch", "stablefit.distributed")

import torch.distributed as _dist

from stablefit._data.comm import Comm as _Comm
from stablefit._data.torch_comm import comm_of as _comm_of
from stablefit._io.inputs import training_data as _training_data
from stablefit._io.stream import Stream as _Stream
from stablefit._utils.types import TableLike as _TableLike
from stablefit._utils.types import VectorLike as _VectorLike
from stablefit._weighers.base import Weigher as _Weigher

__all__ = ["fit", "share"]

_W = TypeVar("_W", bound=_Weigher)


def fit(
    weigher: _W,
    X: _TableLike,
    y: _VectorLike = None,
    sample_weight: _VectorLike = None,
    *,
    group: "_dist.ProcessGroup | None" = None,
    target: _TableLike = None,
    target_weight: _VectorLike = None,
) -> _W:
    """Fit a weigher to all ranks' rows. Every rank calls this, with the same options.

    The result is that of one fit on the shards joined in the order of the ranks. Bad input on one
    rank raises a ValueError on all. If a rank dies, the others raise a ConnectionError.

    Parameters
    ----------
    weigher : weigher
    X : array, data frame, Stream or paths
        This rank's rows, which may be none. Paths are the whole data set, and are shared out among
        the ranks, unless they contain ``{rank}``.
    y, sample_weight
        As for the weigher's ``fit``, for this rank's rows.
    group : ProcessGroup, optional
        By default, all ranks.
    target, target_weight
        For a `TargetBalancer`: the whole target, on every rank.

    Returns
    -------
    weigher
        Its ``weights_`` are those of this rank's rows. All else is the same on every rank.

    Examples
    --------
    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> shard, _ = sf.datasets.make_selection_bias(random_state=dist.get_rank())
    >>> sf.distributed.fit(sf.Decorrelator(), shard).weights_.shape
    (2000,)
    >>> dist.destroy_process_group()
    """
    if not isinstance(weigher, _Weigher):
        raise ValueError(f"weigher must be a stablefit weigher; got {type(weigher).__name__}.")
    if (target is not None or target_weight is not None) and not weigher._takes_target:
        raise ValueError(f"A {type(weigher).__name__} takes no target.")
    return weigher._fit(_training_data(X, y, sample_weight, _ranks(group)), target, target_weight)


def share(stream: _Stream, *, group: "_dist.ProcessGroup | None" = None) -> _Stream:
    """A Stream that the ranks read together, each its own share of the rows.

    Every rank then makes the same calls: a weigher's ``fit`` or ``weigh`` with it, and its
    ``writing``. Rank 0 writes all rows in order, or with ``{rank}`` in the path each its own.

    Examples
    --------
    >>> import torch.distributed as dist
    >>> dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    >>> np.save("rows.npy", sf.datasets.make_selection_bias(random_state=0)[0])
    >>> stream = sf.distributed.share(sf.Stream("rows.npy"))
    >>> with stream.writing("weights-{rank}.npy") as write:
    ...     summary = write(sf.Decorrelator().fit(stream).weights_)
    >>> np.load("weights-0.npy").shape
    (2000,)
    >>> dist.destroy_process_group()
    """
    if not isinstance(stream, _Stream):
        raise ValueError(f"stream must be a Stream; got {type(stream).__name__}.")
    shared = _replace(stream)
    shared._comm = _ranks(group)
    return shared


def _ranks(group: "_dist.ProcessGroup | None") -> _Comm:
    if not _dist.is_initialized():
        raise ValueError("Call torch.distributed.init_process_group first, as under torchrun.")
    return _comm_of(group)
