"""The primitives in torch ops: the reference, the fallback, and the way to cuBLAS.

With z a row's features, u = (1, z). Forms and moments are symmetric matrices of u's size.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from stablefit._backend import _native

_BLOCK_VALUES = 1 << 24


@dataclass(frozen=True)
class Source:
    """Rows and their feature map, on one device and in one precision. Stages apply in order."""

    x: Tensor
    affine: Tensor | None = None  # (p, 3): shift, scale, offset
    knots: Tensor | None = None  # (p, 2, KNOTS): positions, values
    waves: Tensor | None = None  # (p, k, 4): frequency, phase, amplitude, offset

    @classmethod
    def of(cls, x: Tensor, features: Any) -> "Source":
        """From one of the maps in `_features`."""
        inner, stages = getattr(features, "inner", features), {}
        if hasattr(features, "waves"):
            stages["waves"] = features.waves
        if hasattr(inner, "knots"):
            stages["knots"] = np.stack([inner.knots, inner.values], axis=1)
        else:
            stages["affine"] = np.stack([inner.shift, inner.scale, inner.offset], axis=1)
        return cls(x, **{name: x.new_tensor(array).contiguous() for name, array in stages.items()})

    @property
    def count(self) -> int:
        return 1 if self.waves is None else self.waves.shape[1]

    @property
    def size(self) -> int:
        return 1 + self.x.shape[1] * self.count

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """u, for few enough rows at a time that the temporaries stay small."""
        step = max(1, _BLOCK_VALUES // self.size)
        for start in range(0, len(self.x), step):
            z = self.x[start : start + step]
            if self.affine is not None:
                z = torch.addcmul(self.affine[:, 2], z - self.affine[:, 0], self.affine[:, 1])
            if self.knots is not None:
                z = _interpolate(z.T, *self.knots.unbind(1)).T
            if self.waves is not None:
                frequency, phase, amplitude, offset = self.waves.unbind(2)
                z = ((z[:, :, None] * frequency + phase).cos() * amplitude + offset).flatten(1)
            yield slice(start, start + step), torch.nn.functional.pad(z, (1, 0), value=1.0)


def _interpolate(x: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    x = x.clamp(positions[:, :1], positions[:, -1:]).contiguous()
    right = torch.searchsorted(positions.contiguous(), x, right=True).clamp(max=_native.KNOTS - 1)
    low, high = (positions.gather(1, index) / 2 for index in (right - 1, right))
    share = torch.where(high > low, (x / 2 - low) / (high - low), 1)
    return values.gather(1, right - 1).lerp(values.gather(1, right), share)


class Plain:
    def moments(self, source: Source, weights: Tensor) -> Tensor:
        """Σ w uuᵀ, in float64."""
        total = source.x.new_zeros(source.size, source.size, dtype=torch.float64)
        for rows, u in source.blocks():
            total += (u * weights[rows, None]).T @ u
        return total

    def dual_pass(
        self, source: Source, sample_weight: Tensor, form: Tensor, low: float, high: float
    ) -> tuple[Tensor, Tensor]:
        """With w = clip(uᵀ form u): Σ sample_weight w uuᵀ, and w."""
        weights = self.scores(source, form).clamp(low, high)
        return self.moments(source, sample_weight * weights), weights

    def scores(self, source: Source, form: Tensor) -> Tensor:
        """uᵀ form u."""
        return torch.cat([((u @ form) * u).sum(dim=1) for _, u in source.blocks()])

    def products(self, source: Source, weights: Tensor, matrix: Tensor) -> Tensor:
        """w · matrix u."""
        return torch.cat([(u @ matrix.T) * weights[rows, None] for rows, u in source.blocks()])

    def rff(self, x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
        angles = torch.addcmul(phases, x[:, :, None], frequencies)
        return (math.sqrt(2) * angles.cos()).flatten(1).contiguous()

    def rff_grad(
        self, x: Tensor, frequencies: Tensor, phases: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        angles = torch.addcmul(phases, x[:, :, None], frequencies)
        slope = -math.sqrt(2) * angles.sin() * upstream.reshape(angles.shape)
        in_x, in_frequencies = (slope * frequencies).sum(dim=2), (slope * x[:, :, None]).sum(dim=0)
        return in_x.contiguous(), in_frequencies.contiguous(), slope.sum(dim=0).contiguous()

    def descend(self, q: Tensor, limits: tuple[float, float, float], max_iter: int) -> Tensor:
        """The weights that minimise (w, 1)ᵀ q (w, 1), then that value at uniform weights and at w.

        The matrix is small and the steps are many, so without a kernel the CPU is faster.
        """
        weights, *values = _native.descend(q.numpy(force=True), *limits, max_iter)
        return torch.from_numpy(np.append(weights, values)).to(q.device)
