"""The squared cross-product ‖C‖² with C = Σ πᵢ aᵢbᵢᵀ, which every loss is made of.

For n centred rows it can be taken by columns, from the (p, q) matrix C, or by rows, from the (n, n)
matrices AAᵀ and BBᵀ, because ‖AᵀB‖² = Σ (AAᵀ) ∘ (BBᵀ). Each function here takes the cheaper form.

Torch can differentiate a `value`. The custom ops use the hand-written gradients in its place, which
all follow from the *pull* on each row, Cbᵢ, and its *form*, aᵢᵀCbᵢ:

    ∂‖C‖²/∂aᵢ = 2 πᵢ Cbᵢ        ∂‖C‖²/∂wᵢ = 2 (aᵢᵀCbᵢ − ‖C‖²) / Σw

Centring adds nothing to the first, because C is flat in the mean.
"""

from typing import Protocol

import torch
from torch import Tensor

from stablefit.torch._arguments import full_dtype
from stablefit.torch._arithmetic import (
    Arithmetic,
    CpuKernels,
    Shares,
    Terms,
    weigh_rows,
    weighted_sum,
)

_LEAST_SHARE = 1e-3  # of a sum, that a difference in float32 must keep to have four digits


def prefers_rows(n: int, p: int, q: int) -> bool:
    """With both gradients, the form by rows takes 1.5 n²(p + q) multiplications, and not 3npq."""
    return n * (p + q) < 2 * p * q


def cross_product(
    ops: Arithmetic, left: Tensor, right: Tensor, shares: Shares
) -> "ByRows | ByColumns":
    by_rows = prefers_rows(len(left), left.shape[1], right.shape[1])
    return (ByRows if by_rows else ByColumns)(ops, left, right, shares)


class ByColumns:
    def __init__(self, ops: Arithmetic, left: Tensor, right: Tensor, shares: Shares) -> None:
        self._ops, self._left, self._right = ops, left, right
        self._cov = ops.multiply(left.T, right, shares).to(full_dtype(left))
        self.value = ops.column_dots(self._cov, self._cov).sum()

    def pull_left(self, factor: float) -> Tensor:
        return self._ops.multiply(self._right, self._cov.T, factor)

    def pull_right(self, factor: float) -> Tensor:
        return self._ops.multiply(self._left, self._cov, factor)

    def forms(self) -> Tensor:
        return (self.pull_left(1.0) * self._left).sum(dim=1, dtype=self.value.dtype)


class ByRows:
    def __init__(self, ops: Arithmetic, left: Tensor, right: Tensor, shares: Shares) -> None:
        self._ops, self._left, self._right, self._shares = ops, left, right, shares
        self._left_gram, self._right_gram = ops.gram(left), ops.gram(right)
        self._forms = ops.column_dots(weigh_rows(self._left_gram, shares), self._right_gram)
        self.value = weighted_sum(self._forms, shares)

    def pull_left(self, factor: float, plus: Terms = (), columns: Tensor | None = None) -> Tensor:
        inner = factor * self._shares
        return self._ops.multiply(self._right_gram, self._left, inner, plus, columns)

    def pull_right(self, factor: float, plus: Terms = (), columns: Tensor | None = None) -> Tensor:
        inner = factor * self._shares
        return self._ops.multiply(self._left_gram, self._right, inner, plus, columns)

    def forms(self) -> Tensor:
        return self._forms


class Difference(Protocol):
    """‖C_a − C_b‖² for the sample covariances of two centred matrices."""

    value: Tensor

    def gradient_a(self, factor: float) -> Tensor: ...

    def gradient_b(self, factor: float) -> Tensor: ...


def difference(ops: Arithmetic, a: Tensor, b: Tensor) -> Difference:
    by_rows = a.shape[0] + b.shape[0] < a.shape[1]
    return (_DifferenceByRows if by_rows else _DifferenceByColumns)(ops, a, b)


class _DifferenceByColumns:
    def __init__(self, ops: Arithmetic, a: Tensor, b: Tensor) -> None:
        self._ops, self._a, self._b = ops, a, b
        cov_a, cov_b = (ops.gram(x.T, 1 / (len(x) - 1)) for x in (a, b))
        self._difference = cov_a - cov_b
        self.value = ops.column_dots(self._difference, self._difference).sum()

    def gradient_a(self, factor: float) -> Tensor:
        return self._ops.multiply(self._a, self._difference, 4 * factor / (len(self._a) - 1))

    def gradient_b(self, factor: float) -> Tensor:
        return self._ops.multiply(self._b, self._difference, -4 * factor / (len(self._b) - 1))


class _DifferenceByRows:
    """With Z for the rows of both, C_a − C_b = ZᵀSZ, where b's shares in S are negative."""

    def __init__(self, ops: Arithmetic, a: Tensor, b: Tensor) -> None:
        self._ops, self._rows, self._split = ops, ops.stack(a, b), len(a)
        self._share_a, self._share_b = 1 / (len(a) - 1), -1 / (len(b) - 1)
        self._gram = ops.gram(self._rows)
        own, self.value = self._own_and_whole(self._gram)
        # The value cancels as b nears a, far sooner than the gradients do. Only the CPU can look.
        is_checked = isinstance(ops, CpuKernels) and a.dtype == torch.float32
        if is_checked and self.value < _LEAST_SHARE * own:
            self.value = self._own_and_whole(ops.gram(self._rows.double()))[1].float()

    def gradient_a(self, factor: float) -> Tensor:
        return self._gradient(self._gram[: self._split], 4 * factor * self._share_a)

    def gradient_b(self, factor: float) -> Tensor:
        return self._gradient(self._gram[self._split :], 4 * factor * self._share_b)

    def _gradient(self, gram_rows: Tensor, factor: float) -> Tensor:
        inner = gram_rows.new_full([len(self._rows)], factor * self._share_b)
        inner[: self._split] = factor * self._share_a
        return self._ops.multiply(gram_rows, self._rows, inner)

    def _own_and_whole(self, gram: Tensor) -> tuple[Tensor, Tensor]:
        """‖C_a‖² + ‖C_b‖², and that less 2⟨C_a, C_b⟩."""
        a, b = slice(0, self._split), slice(self._split, None)
        aa, bb, ab = (
            self._ops.column_dots(block, block).sum()
            for block in (gram[a, a], gram[b, b], gram[b, a])
        )
        own = self._share_a**2 * aa + self._share_b**2 * bb
        return own, (own + 2 * self._share_a * self._share_b * ab).clamp(min=0)
