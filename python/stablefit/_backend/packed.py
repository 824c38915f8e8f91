"""Sparse matrices in the form that the kernels take: the fuller columns dense, the rest as CSR."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from stablefit._utils.types import Array
from stablefit._utils.validation import as_floats, declared_shape

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix

DENSE_SHARE = 1 / 8  # a column with a larger share of non-zeros is faster as a dense one


def is_sparse(X: object) -> bool:
    """Whether X is a SciPy sparse matrix or `Packed`, without importing SciPy."""
    return hasattr(X, "tocsr") and len(declared_shape(X)) == 2


@dataclass(frozen=True)
class Packed:
    """Some columns as an array, and the others as a SciPy CSR array of the whole width."""

    dense: Array
    positions: Array  # of the dense columns, where `rest` is empty
    rest: csr_array

    @classmethod
    def of(cls, matrix: sparray | spmatrix) -> Packed:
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
    def dtype(self) -> np.dtype:
        return self.dense.dtype

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, rows: slice | Array) -> Packed:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        return Packed(self.dense[rows], self.positions, self.rest[rows])

    def __array__(self, dtype: DTypeLike | None = None, copy: object = None) -> Array:
        out = self.rest.toarray(order="F")
        out[:, self.positions] = self.dense
        return out.astype(dtype or out.dtype, copy=False)

    def __matmul__(self, other: Array) -> Array:
        return self.dense @ other[self.positions] + self.rest @ other

    def astype(self, dtype: DTypeLike, copy: bool = False) -> Packed:
        dense, rest = self.dense.astype(dtype, copy=copy), self.rest.astype(dtype, copy=copy)
        return Packed(dense, self.positions, rest)

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.dense).all() and np.isfinite(self.rest.data).all())

    def tocsr(self) -> csr_array:
        from scipy.sparse import csr_array

        dense = csr_array(self.dense)
        at_their_positions = dense.data, self.positions[dense.indices], dense.indptr
        return self.rest + csr_array(at_their_positions, shape=self.shape)


def stack_rows(blocks: Sequence[Array | Packed]) -> Any:
    """As `np.vstack`. The result is `Packed` if any block is, and otherwise an array."""
    if not any(isinstance(block, Packed) for block in blocks):
        return np.concatenate(blocks)
    from scipy.sparse import csr_array, vstack

    sparse = [block.tocsr() if isinstance(block, Packed) else csr_array(block) for block in blocks]
    return Packed.of(vstack(sparse))


def stack_columns(left: Array | Packed, right: Array | Packed) -> Any:
    """As `np.hstack`. The result is `Packed` if either side is, and otherwise an array."""
    if not isinstance(left, Packed) and not isinstance(right, Packed):
        return np.hstack([left, right])
    from scipy.sparse import hstack

    left, right = _as_packed(left), _as_packed(right)
    dense = np.hstack([left.dense, right.dense])
    positions = np.r_[left.positions, left.shape[1] + right.positions]
    return Packed(dense, positions, hstack([left.rest, right.rest], "csr", dense.dtype))


def _as_packed(matrix: Array | Packed) -> Packed:
    """An array becomes a packed matrix whose columns are all dense."""
    from scipy.sparse import csr_array

    if isinstance(matrix, Packed):
        return matrix
    return Packed(matrix, np.arange(matrix.shape[1]), csr_array(matrix.shape, dtype=matrix.dtype))
