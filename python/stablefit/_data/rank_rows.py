"""Rows that are spread over the ranks of torch.distributed. Each rank holds one shard."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from stablefit._data.comm import Comm
from stablefit._data.disk import RowArray
from stablefit._data.rows import Rows
from stablefit._utils.types import Array, VectorLike
from stablefit._utils.validation import check_weights

_P = ParamSpec("_P")
_T = TypeVar("_T")
_Request = TypeVar("_Request")


class _Ended(NamedTuple):
    """The last message of `lead`: its result, or why it has none."""

    result: object = None
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class RankRows(Rows):
    """Every rank must make the same calls in the same order. An error on one is raised on all."""

    comm: Comm

    is_whole = False

    @property
    def is_first(self) -> bool:
        return self.comm.rank == 0

    def reduce(
        self, work: Callable[Concatenate[Rows, _P], Array], *args: _P.args, **kwargs: _P.kwargs
    ) -> Array:
        return self.comm.sum(work(self._shard, *args, **kwargs))

    def collect(
        self, work: Callable[Concatenate[Rows, _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> list[_T]:
        return self.comm.gather(self.map(work, *args, **kwargs))

    def map(
        self, work: Callable[Concatenate[Rows, _P], _T], *args: _P.args, **kwargs: _P.kwargs
    ) -> _T:
        with self.comm.together():
            return work(self._shard, *args, **kwargs)

    def agree_on(self, work: Callable[[], _T]) -> _T:
        with self.comm.together():
            own = work()
        return self.comm.share(own)

    def lead(
        self, search: Callable[[], _T], follow: Callable[[_Request], object] | None = None
    ) -> _T:
        if self.is_first:
            try:
                result = search()
            except (ValueError, OSError, MemoryError) as error:
                self.comm.share(_Ended(error=str(error) or type(error).__name__))
                raise
            self.comm.share(_Ended(result))
            return result
        while not isinstance(message := self.comm.share(), _Ended):
            assert follow is not None
            follow(message)
        if message.error is not None:
            raise ValueError(f"On rank 0: {message.error}")
        return message.result  # type: ignore[return-value]

    def announce(self, request: _Request) -> _Request:
        return self.comm.share(request)

    @property
    def _shard(self) -> Rows:
        return Rows(self.X, self.sample_weight, shard_number=self.comm.rank)


def rows_among(comm: Comm, X: RowArray, sample_weight: RowArray | None = None) -> Rows:
    """This process's rows, as one shard if there are other ranks."""
    return Rows(X, sample_weight) if comm.size == 1 else RankRows(X, sample_weight, comm=comm)


def relative_weights(comm: Comm, sample_weight: VectorLike, n_rows: int) -> Array | None:
    """`sample_weight` in float64, with a largest value of 1 over all ranks. None stays None."""
    given = comm.gather(sample_weight is not None if n_rows else None)
    if not any(given):
        return None
    if False in given:
        raise ValueError(f"Rank {given.index(False)} has no sample_weight, but others do.")
    weights, largest = np.empty(0), 0.0
    with comm.together():
        if n_rows:
            weights, largest = check_weights(sample_weight, n_rows, "sample_weight", comm.size > 1)
    largest = max(comm.gather(largest))
    if largest == 0:
        raise ValueError("sample_weight is zero in every row of every rank.")
    return np.divide(weights, largest, dtype=np.float64)
