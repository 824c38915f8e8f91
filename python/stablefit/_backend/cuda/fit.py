"""A fit's passes over rows on a GPU. Only p² numbers, or one for each row, return to the host."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from stablefit._backend.cuda.plain import BLOCK_VALUES, Source
from stablefit._backend.cuda.select import primitives
from stablefit._utils.types import Array

_LARGEST_ENTROPY_WEIGHT = 1e12  # as in the CPU kernels, so that its square is finite


class TensorMap(Protocol):
    """What these passes need of a feature map. The maps are in `_data/features`."""

    @property
    def count(self) -> int:
        """The number of features for each column."""

    def map_tensor(self, x: Tensor) -> Tensor:
        """The features of the rows x, on x's device and in its precision."""


def upload(X: Any, device: torch.device) -> Tensor:
    """Copy a float32 or float64 matrix to the device, by blocks. It may be lazy or packed."""
    with primitives(device):
        dtype = torch.float32 if X.dtype == np.float32 else torch.float64
        x = torch.empty(X.shape, dtype=dtype, device=device)
        step = max(1, BLOCK_VALUES // X.shape[1])
        for start in range(0, len(x), step):
            # torch takes neither negative strides nor read-only arrays.
            block = np.require(np.asarray(X[start : start + step]), requirements=["C", "W"])
            x[start : start + step] = torch.from_numpy(block.ravel().reshape(block.shape))
        return x


def moments(x: Tensor, weights: Array | None, features: TensorMap | None) -> Array:
    """As `_native.weighted_moments`."""
    with primitives(x.device) as ops:
        w = _weights(x, weights)
        sums = [ops.moments(source, w[rows]) for rows, source in _sources(x, features)]
        return torch.stack(sums).sum(dim=0).numpy(force=True)


def scores(x: Tensor, features: TensorMap | None, form: Array, in_float64: bool) -> Array:
    """As `_native.row_scores`."""
    with primitives(x.device) as ops:
        matrix = x.new_tensor(form, dtype=torch.float64 if in_float64 else None)
        blocks = [ops.scores(source, matrix) for _, source in _sources(x, features, matrix.dtype)]
        return torch.cat(blocks).numpy(force=True)


class DualPass:
    """As `_native.dual_pass`. The features are made once if the device has room for them."""

    def __init__(self, x: Tensor, weights: Array | None, features: TensorMap | None) -> None:
        self._x, self._features, self._kept = x, features, []
        count = _count(features)
        with primitives(x.device):
            self._weights = _weights(x, weights)
            if not x.is_cuda or 2 * count * x.nbytes < torch.cuda.mem_get_info(x.device)[0]:
                z = x.new_empty(len(x), count * x.shape[1])
                for rows, source in _sources(x, features):
                    z[rows] = source.x
                self._kept = [(slice(None), Source(z, source.shift))]

    def __call__(
        self, form: Array, low: float, high: float, entropy: bool
    ) -> tuple[Array, float, float]:
        x = self._x
        with primitives(x.device) as ops:
            matrix, high = x.new_tensor(form), min(high, float(torch.finfo(x.dtype).max))
            total = x.new_zeros(form.size + 2, dtype=torch.float64)
            for rows, source in self._kept or _sources(x, self._features):
                w, given = ops.scores(source, matrix), self._weights[rows]
                if entropy:
                    w = w.sub_(1).exp_().clamp_(low, min(high, _LARGEST_ENTROPY_WEIGHT))
                    total[-1] += (w.xlogy(w) - (w - 1)).mul_(given).sum(dtype=torch.float64)
                else:
                    w = w.clamp_(low, high)
                total[:-2] += ops.moments(source, given * w).flatten()
                total[-2] += w.sub_(1).square_().mul_(given).sum(dtype=torch.float64)
            sums = total.numpy(force=True)
        spread, divergence = sums[-2], sums[-1] if entropy else sums[-2] / 2
        return sums[:-2].reshape(form.shape), float(spread), float(divergence)


def _weights(x: Tensor, weights: Array | None) -> Tensor:
    return x.new_ones(len(x)) if weights is None else x.new_tensor(weights)


def _count(features: TensorMap | None) -> int:
    return 1 if features is None else features.count


def _sources(
    x: Tensor, features: TensorMap | None, dtype: torch.dtype | None = None
) -> Iterator[tuple[slice, Source]]:
    """Each block's place among the rows, and its features. None is the identity map."""
    no_shift = x.new_zeros(x.shape[1] * _count(features), dtype=dtype)
    for rows, block in Source(x, no_shift).blocks():
        values = block.x.to(no_shift)
        if features is not None:
            values = features.map_tensor(values)
        yield rows, Source(values.contiguous(), no_shift)


def interpolate(x: Tensor, knots: Tensor, values: Tensor) -> Tensor:
    """As `np.interp`, for each row of the three matrices."""
    x = x.clamp(knots[:, :1], knots[:, -1:]).contiguous()
    right = torch.searchsorted(knots.contiguous(), x, right=True).clamp(max=knots.shape[1] - 1)
    # Halved, so that the differences cannot overflow.
    low, high = (knots.gather(1, index) / 2 for index in (right - 1, right))
    share = torch.where(high > low, (x / 2 - low) / (high - low), 1)
    return values.gather(1, right - 1).lerp(values.gather(1, right), share)
