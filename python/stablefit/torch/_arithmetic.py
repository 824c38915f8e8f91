"""The steps that touch a whole matrix, in torch ops for any device, and on the CPU's kernels."""

import math
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from stablefit._backend import _native, cuda
from stablefit._backend.cuda.plain import product
from stablefit._utils.types import Array
from stablefit._utils.validation import check_shorter_side
from stablefit.torch._arguments import as_array, full_dtype

# π: each row's share of the weight, or the one share of all rows.
Shares = Tensor | float

# Matrices to add to a product, each with a factor for every column.
Terms = Sequence[tuple[Tensor, Tensor]]

_LEAST_SPLIT = 256  # rows of a symmetric product that are worth taking in two halves


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def weigh_rows(x: Tensor, shares: Shares) -> Tensor:
    return x * (shares[..., None].to(x.dtype) if isinstance(shares, Tensor) else shares)


def weighted_sum(x: Tensor, shares: Shares) -> Tensor:
    """Over the first axis, in float32 at least."""
    if not isinstance(shares, Tensor):
        return x.sum(dim=0, dtype=full_dtype(x)) * shares
    if x.ndim == 1:
        return (shares * x).sum()
    return product(shares, x.to(shares.dtype))


class Arithmetic:
    """In torch ops. Every method can be differentiated.

    Products are taken in `dtype`. If `exact`, they also ignore torch's TF32 setting.
    """

    def __init__(self, dtype: torch.dtype, exact: bool) -> None:
        self._dtype, self._exact = dtype, exact

    def centre(self, x: Tensor, shares: Shares) -> tuple[Tensor, Tensor]:
        """The centred columns, and their variances."""
        centred = x - weighted_sum(x, shares).to(x.dtype)
        if x.dtype != torch.bfloat16:  # a second time keeps a column such as 1e6 ± 1 exact
            centred = centred - weighted_sum(centred, shares)
        return centred, weighted_sum(centred.square(), shares)

    def scale_columns(self, x: Tensor, factors: Tensor) -> Tensor:
        """`x` may be overwritten."""
        return x * factors.to(x.dtype)

    def column_dots(self, left: Tensor, right: Tensor) -> Tensor:
        return weighted_sum(left * right, 1.0)

    def stack(self, top: Tensor, bottom: Tensor) -> Tensor:
        return torch.cat([top, bottom])

    def multiply(
        self,
        left: Tensor,
        right: Tensor,
        inner: Shares = 1.0,
        plus: Terms = (),
        columns: Tensor | None = None,
    ) -> Tensor:
        """left · diag(inner) · right, plus the terms, with its columns then scaled by `columns`."""
        is_deep = left.shape[-1] > max(left.shape[-2], right.shape[-1])
        if not isinstance(inner, Tensor) and (inner == 1 or is_deep):
            result = self._product(left, right)
            result = result if inner == 1 else result.to(full_dtype(result)) * inner
        elif left.numel() <= right.numel():
            result = self._product(left * inner, right)
        else:
            result = self._product(left, weigh_rows(right, inner))
        for values, factors in plus:
            result = torch.addcmul(result, values, factors.to(values.dtype))
        return result if columns is None else result * columns.to(result.dtype)

    def gram(self, x: Tensor, inner: Shares = 1.0) -> Tensor:
        """x · diag(inner) · xᵀ, in float32 at least."""
        if isinstance(inner, Tensor):
            return self.multiply(x, x.mT, inner).to(full_dtype(x))
        result = self._symmetric_product(x).to(full_dtype(x))
        return result if inner == 1 else result * inner

    def _product(self, left: Tensor, right: Tensor) -> Tensor:
        if self._dtype == torch.float16:
            (left, left_unit), (right, right_unit) = (
                _within_float16(factor, left.shape[-1]) for factor in (left, right)
            )
            return (left @ right).float() * (left_unit * right_unit)
        if self._exact:
            return product(left, right)
        return left.to(self._dtype) @ right.to(self._dtype)

    def _symmetric_product(self, x: Tensor) -> Tensor:
        """Torch has no symmetric product. Halving saves up to half the arithmetic, which is what
        a CPU's time goes to."""
        if not x.is_cpu or x.shape[-2] < _LEAST_SPLIT:
            return self._product(x, x.mT)
        top, bottom = x.chunk(2, dim=-2)
        corner = self._product(bottom, top.mT)
        upper = torch.cat([self._symmetric_product(top), corner.mT], dim=-1)
        lower = torch.cat([corner, self._symmetric_product(bottom)], dim=-1)
        return torch.cat([upper, lower], dim=-2)


def _within_float16(x: Tensor, terms: int) -> tuple[Tensor, Tensor]:
    """x in a unit that keeps a sum of so many products under 2¹⁵, and that unit."""
    largest = x.detach().abs().amax().float().clamp(min=1e-18)
    unit = largest * math.sqrt(terms / 2**15)
    return (x / unit).half(), unit


class CpuKernels(Arithmetic):
    """The same on the compiled kernels, for float32 and float64. It cannot be differentiated."""

    def centre(self, x: Tensor, shares: Shares) -> tuple[Tensor, Tensor]:
        centred, variances = _native.centre(as_array(x), _vector(shares, x, axis=0))
        return torch.from_numpy(centred), torch.from_numpy(variances)

    def scale_columns(self, x: Tensor, factors: Tensor) -> Tensor:
        return x.mul_(factors)

    def column_dots(self, left: Tensor, right: Tensor) -> Tensor:
        return torch.from_numpy(_native.column_dots(_row_major(left), _row_major(right)))

    def stack(self, top: Tensor, bottom: Tensor) -> Tensor:
        # NumPy asks for huge pages, which are far quicker to fill.
        return torch.from_numpy(np.concatenate([as_array(top), as_array(bottom)]))

    def multiply(
        self,
        left: Tensor,
        right: Tensor,
        inner: Shares = 1.0,
        plus: Terms = (),
        columns: Tensor | None = None,
    ) -> Tensor:
        terms = [(_row_major(values), as_array(factors)) for values, factors in plus]
        scales = None if columns is None else as_array(columns)
        factors = as_array(left), as_array(right), _vector(inner, left, axis=1)
        return torch.from_numpy(_native.multiply(*factors, terms, scales))

    def gram(self, x: Tensor, inner: Shares = 1.0) -> Tensor:
        return torch.from_numpy(_native.gram(as_array(x), _vector(inner, x, axis=1)))


def _vector(shares: Shares, x: Tensor, axis: int) -> Array:
    return as_array(shares if isinstance(shares, Tensor) else x.new_full([x.shape[axis]], shares))


def _row_major(x: Tensor) -> Array:
    return as_array(x if x.stride(1) == 1 else x.contiguous())


def runs_on_cpu_kernels(x: Tensor, dtype: torch.dtype) -> bool:
    return x.is_cpu and not cuda.holds(x) and x.dtype == dtype == full_dtype(x)


def differentiable(dtype: torch.dtype, exact: bool) -> Arithmetic:
    """For autograd and torch.func, whose own gradients of a float16 product would underflow."""
    return Arithmetic(torch.float32 if dtype == torch.float16 else dtype, exact)


def fastest(x: Tensor, dtype: torch.dtype, exact: bool) -> Arithmetic:
    """For use inside a custom op, where nothing needs to be differentiated."""
    if x.is_cpu:
        check_shorter_side(x.shape[0], x.shape[1], "The batch")
    return (CpuKernels if runs_on_cpu_kernels(x, dtype) else Arithmetic)(dtype, exact)
