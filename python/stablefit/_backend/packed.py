"""Rows in which most columns are mostly 0, as the kernels take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stablefit._utils.types import Array
from stablefit._utils.validation import as_floats

DENSE_SHARE = 1 / 8  # a column with more values than this is faster on the tile kernels


def is_sparse(X: object) -> bool:
    """Whether X is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(X, "tocsr") and len(getattr(X, "shape", ())) == 2


@dataclass(frozen=True)
class Packed:
    """Some columns as an array, and the others as a SciPy CSR array of the whole width."""

    dense: Array
    positions: Array  # of the dense columns, where `rest` is empty
    rest: Any

    @classmethod
    def of(cls, matrix: Any) -> "Packed":
        """From any SciPy sparse matrix, which is left as it is."""
        from scipy.sparse import csr_array

        rest = csr_array(matrix, copy=True)
        rest.check_format()
        rest.data = as_floats(rest.data, "X")
        rest.sum_duplicates()
        full = np.bincount(rest.indices, minlength=rest.shape[1]) > DENSE_SHARE * rest.shape[0]
        dense = rest[:, full].toarray()
        rest.data[full[rest.indices]] = 0
        rest.eliminate_zeros()
        return cls(dense, np.flatnonzero(full), rest)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rest.shape

    @property
    def dtype(self) -> Any:
        return self.dense.dtype

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: Any) -> "Packed":
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return Packed(self.dense[rows], self.positions, self.rest[rows])

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        out = self.rest.toarray(order="F")
        out[:, self.positions] = self.dense
        return out.astype(dtype or out.dtype, copy=False)

    def __matmul__(self, other: Array) -> Array:
        return self.dense @ other[self.positions] + self.rest @ other

    def astype(self, dtype: Any, copy: bool = False) -> "Packed":
        dense, rest = (part.astype(dtype, copy=copy) for part in (self.dense, self.rest))
        return Packed(dense, self.positions, rest)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.dense).all() and np.isfinite(self.rest.data).all())

    def tocsr(self) -> Any:
        own = type(self.rest)(self.dense)
        spread = own.data, self.positions[own.indices], own.indptr
        return self.rest + type(own)(spread, shape=self.shape)


def one_above_another(parts: Sequence[Any]) -> Any:
    if not any(isinstance(part, Packed) for part in parts):
        return np.concatenate(parts)
    from scipy.sparse import csr_array, vstack

    return Packed.of(vstack([p.tocsr() if isinstance(p, Packed) else csr_array(p) for p in parts]))


def side_by_side(left: Any, right: Any) -> Any:
    """The columns of both, of which one at most is packed."""
    if not isinstance(left, Packed) and not isinstance(right, Packed):
        return np.hstack([left, right])
    from scipy.sparse import csr_array, hstack

    a, b = (
        part
        if isinstance(part, Packed)
        else Packed(part, np.arange(part.shape[1]), csr_array(part.shape, dtype=part.dtype))
        for part in (left, right)
    )
    dense, positions = np.hstack([a.dense, b.dense]), np.r_[a.positions, a.shape[1] + b.positions]
    return Packed(dense, positions, hstack([a.rest, b.rest], "csr", dense.dtype))
