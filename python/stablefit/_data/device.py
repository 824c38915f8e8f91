"""Rows that are on a GPU."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from stablefit._data.disk import Lazy, RowArray
from stablefit._utils.extras import is_tensor

if TYPE_CHECKING:
    from torch import Tensor


class OnDevice(Lazy):
    """A matrix that is held as a tensor on a GPU. Indexing it gives NumPy arrays.

    If the tensor was copied from `host`, those come from `host`, which saves a transfer.
    """

    def __init__(self, tensor: Tensor, host: RowArray | None = None) -> None:
        self.tensor = tensor
        super().__init__(to_host, tensor if host is None else host)

    @classmethod
    def of(cls, X: Tensor) -> OnDevice:
        """From a user's tensor. Floats of up to 32 bits become float32, and the rest float64."""
        if X.ndim != 2 or X.is_complex() or X.is_sparse:
            raise ValueError(f"X must be a dense, real matrix; got {X.dtype}, {tuple(X.shape)}.")
        narrow = X.is_floating_point() and X.itemsize <= 4
        return cls(X.detach().float() if narrow else X.detach().double())

    def is_finite(self) -> bool:
        return all(extreme.isfinite() for extreme in self.tensor.aminmax())


def to_host(values: object) -> Any:
    """A tensor as a NumPy array, and anything else as it is."""
    return values.numpy(force=True) if is_tensor(values) else values
