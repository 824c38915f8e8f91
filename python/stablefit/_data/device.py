"""Rows that are on a GPU."""

from typing import Any

from stablefit._data.disk import Lazy


class OnDevice(Lazy):
    """A matrix on a card. Slices of it are on the host: from `host`, if it came from there."""

    def __init__(self, tensor: Any, host: Any = None) -> None:
        self.tensor = tensor
        super().__init__(to_host, tensor if host is None else host)

    @classmethod
    def of(cls, X: Any) -> "OnDevice":
        if X.ndim != 2 or X.is_complex() or X.is_sparse:
            raise ValueError(f"X must be a dense, real matrix; got {X.dtype}, {tuple(X.shape)}.")
        narrow = X.is_floating_point() and X.itemsize <= 4
        return cls(X.detach().float() if narrow else X.detach().double())

    def is_finite(self) -> bool:
        return all(end.isfinite() for end in self.tensor.aminmax())


def to_host(values: Any) -> Any:
    return values.numpy(force=True) if hasattr(values, "is_cuda") else values
