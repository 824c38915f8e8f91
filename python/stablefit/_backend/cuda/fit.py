"""A fit's passes over rows that are on a card. Only p² numbers, or one for each row, leave it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stablefit._backend import _native
from stablefit._backend.cuda.plain import BLOCK_VALUES, Source
from stablefit._backend.cuda.select import primitives
from stablefit._utils.types import Array


def upload(X: Any, device: torch.device) -> Tensor:
    """From anything whose slices are blocks of rows."""
    with primitives(device):
        x = torch.empty(X.shape, dtype=getattr(torch, X.dtype.name), device=device)
        step = max(1, BLOCK_VALUES // X.shape[1])
        for start in range(0, len(x), step):
            # torch takes neither negative strides nor read-only arrays.
            block = np.require(np.asarray(X[start : start + step]), requirements=["C", "W"])
            x[start : start + step] = torch.from_numpy(block.ravel().reshape(block.shape))
        return x


def moments(x: Tensor, weights: Array | None, features: Any) -> Array:
    """As `_native.weighted_moments`."""
    with primitives(x.device) as ops:
        w = _weights(x, weights)
        parts = [ops.moments(source, w[rows]) for rows, source in _sources(x, features)]
        return torch.stack(parts).sum(dim=0).numpy(force=True)


def scores(x: Tensor, features: Any, form: Array, in_float64: bool) -> Array:
    """As `_native.row_scores`."""
    with primitives(x.device) as ops:
        matrix = x.new_tensor(form, dtype=torch.float64 if in_float64 else None)
        parts = [ops.scores(source, matrix) for _, source in _sources(x, features, matrix.dtype)]
        return torch.cat(parts).numpy(force=True)


class DualPass:
    """As `_native.dual_pass`. The features are made once if the card has room for them."""

    def __init__(self, x: Tensor, weights: Array | None, features: Any) -> None:
        self._x, self._features, self._kept = x, features, []
        count = getattr(features, "count", 1)
        with primitives(x.device):
            self._weights = _weights(x, weights)
            if not x.is_cuda or 2 * count * x.nbytes < torch.cuda.mem_get_info(x.device)[0]:
                z = x.new_empty(len(x), count * x.shape[1])
                for rows, source in _sources(x, features):
                    z[rows] = source.x
                self._kept = [(slice(None), Source(z, source.shift))]

    def __call__(self, form: Array, low: float, high: float) -> tuple[Array, float]:
        x = self._x
        with primitives(x.device) as ops:
            matrix, high = x.new_tensor(form), min(high, float(torch.finfo(x.dtype).max))
            total = x.new_zeros(form.size + 1, dtype=torch.float64)
            for rows, source in self._kept or _sources(x, self._features):
                w, given = ops.scores(source, matrix).clamp_(low, high), self._weights[rows]
                total[:-1] += ops.moments(source, given * w).flatten()
                total[-1] += w.sub_(1).square_().mul_(given).sum(dtype=torch.float64)
            sums = total.numpy(force=True)
            return sums[:-1].reshape(form.shape), float(sums[-1])


def _weights(x: Tensor, weights: Array | None) -> Tensor:
    return x.new_ones(len(x)) if weights is None else x.new_tensor(weights)


def _sources(x: Tensor, features: Any, dtype: Any = None) -> Iterator[tuple[slice, Source]]:
    width = x.shape[1] * getattr(features, "count", 1)
    for rows, part in Source(x, x.new_zeros(width, dtype=dtype)).parts():
        yield rows, Source(_mapped(part.x.to(part.shift), features).contiguous(), part.shift)


def _mapped(x: Tensor, features: Any) -> Tensor:
    """By one of the maps in `_data/features`."""
    if features is None:
        return x
    if hasattr(features, "squares_of"):
        return _mapped(x, features.squares_of).square().clamp(max=1e8)
    if hasattr(features, "waves"):
        frequency, phase, amplitude, offset = x.new_tensor(features.waves).unbind(2)
        angles = torch.addcmul(phase, _mapped(x, features.inner)[:, :, None], frequency)
        return torch.addcmul(offset, angles.cos(), amplitude).flatten(1)
    if hasattr(features, "knots"):
        return _interpolate(x.T, x.new_tensor(features.knots), x.new_tensor(features.values)).T
    shift, scale, offset = x.new_tensor(np.stack([features.shift, features.scale, features.offset]))
    return torch.addcmul(offset, x - shift, scale)


def _interpolate(x: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    x = x.clamp(positions[:, :1], positions[:, -1:]).contiguous()
    right = torch.searchsorted(positions.contiguous(), x, right=True).clamp(max=_native.KNOTS - 1)
    low, high = (positions.gather(1, index) / 2 for index in (right - 1, right))
    share = torch.where(high > low, (x / 2 - low) / (high - low), 1)
    return values.gather(1, right - 1).lerp(values.gather(1, right), share)
