"""Two matrices that the kernels read as one, so that a column can be added with no copy."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from stablefit._backend.packed import Packed, stack_columns
from stablefit._utils.types import Array

_FEW_ROWS = 1 << 15  # these may as well be copied, and are then a plain array


@dataclass(frozen=True)
class SideBySide:
    """Stands for ``np.hstack([left, right])``. Both have the same type of float."""

    left: Array
    right: Array

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.right), self.left.shape[1] + self.right.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return self.right.dtype

    def __len__(self) -> int:
        return len(self.right)

    def __getitem__(self, rows: slice | Array) -> Any:
        return beside(self.left[rows], self.right[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: object = None) -> Array:
        return np.hstack([self.left, self.right], dtype=dtype)

    def astype(self, dtype: DTypeLike, copy: bool = False) -> SideBySide:
        return SideBySide(self.left.astype(dtype, copy=copy), self.right.astype(dtype, copy=copy))


def beside(left: Array, right: Array | Packed) -> Any:
    """As `np.hstack`, in whichever form the kernels read fastest."""
    if isinstance(right, Packed) or len(right) <= _FEW_ROWS:
        return stack_columns(left, right)
    return SideBySide(left, right).astype(np.result_type(left, right))
