"""The loss, the batch solve and the solver's pass, out of primitives and small torch ops."""

import math
from typing import Any

import torch
from torch import Tensor

from stablefit._backend.cuda.plain import Source
from stablefit._backend.cuda.select import primitives
from stablefit._utils.types import Array

MAX_BATCH = 1024  # one block solves a batch, and each step reads a (batch, batch) matrix


def decorrelation(
    x: Tensor, w: Tensor, groups: Tensor | None, want_x: bool, want_w: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss, and its gradients in x and w, which are empty unless wanted.

    Products are taken of z = x − shift. The shift is the mean as far as x's precision gives it,
    and the moments correct for the rest.
    """
    with primitives(x.device) as ops:
        largest = w.max()
        weights = w / largest
        shift = (weights / weights.sum()) @ x
        source = Source(x, torch.stack([shift, torch.ones_like(shift), torch.zeros_like(shift)], 1))
        moments = ops.moments(source, weights)
        total, mean = moments[0, 0], moments[0, 1:] / moments[0, 0]
        cov = moments[1:, 1:] / total - torch.outer(mean, mean)
        labels = torch.arange(len(cov), device=x.device) if groups is None else groups
        g = cov * (labels != labels[:, None])
        loss = (g * cov).sum()
        matrix = torch.cat([-(g @ mean)[:, None], g], dim=1)  # takes u to G (z − mean)
        in_x, in_w = x.new_empty(0), x.new_empty(0)
        if want_x:
            in_x = ops.products(source, weights, (4 / total * matrix).to(x))
        if want_w:
            form = torch.cat([-(mean @ matrix)[None], matrix])
            form[0, 0] -= loss
            in_w = ops.scores(source, (2 / total / largest * form).to(x))
        return loss.to(x), in_x, in_w


def weigh_batch(
    x: Tensor,
    memory_weights: Tensor,
    frequencies: Tensor,
    phases: Tensor,
    limits: tuple[float, float, float],
    max_iter: int,
) -> tuple[Tensor, Tensor]:
    """As `_native.weigh_batch`: the weights, and the objective before and after. No step waits for
    the host."""
    (n, p), k, batch = x.shape, phases.shape[1], len(x) - len(memory_weights)
    if p == 1:
        return x.new_ones(batch), x.new_zeros(2)
    with primitives(x.device) as ops:
        z = _standardise(ops.rff(_standardise(x, 0), frequencies, phases), 1e-4)

        def fold(rows: Tensor) -> Tensor:
            """The memory's weights are fixed, so its rows add up to one."""
            return torch.cat([rows[:batch], (memory_weights.to(rows) @ rows[batch:])[None]])

        gram = (z @ z.T).double()
        q = fold(fold(gram * (1 + gram)).T)
        by_column = z.reshape(n, p, k)
        for part in by_column.split(max(1, (1 << 24) // (n * k * k)), dim=1):
            own = fold((part[:, :, :, None] * part[:, :, None]).flatten(1))
            q -= own @ own.T
        solved = ops.descend(q, limits, max_iter)
        terms = (batch + memory_weights.sum()) ** 2 * (p * k * (p * k - k + 1))
        return solved[:-2], solved[-2:].clamp(min=0) / terms


def _standardise(values: Tensor, noise: float) -> Tensor:
    shifted = values.double() - values[0]
    deviation, mean = torch.std_mean(shifted, dim=0, correction=0)
    return ((shifted - mean) / deviation.where(deviation > noise, math.inf)).to(values)


class DevicePass:
    """The solver's pass on a device. The rows go there once; a pass moves only p² numbers."""

    def __init__(
        self, device: torch.device, X: Array, sample_weight: Array | None, features: Any
    ) -> None:
        with primitives(device):
            # torch takes neither negative strides nor read-only arrays.
            usable = X.flags.writeable and (X.flags.c_contiguous or X.flags.f_contiguous)
            x = torch.from_numpy(X if usable and min(X.strides) >= 0 else X.copy()).to(device)
            self._source = Source.of(x, features)
            self._sample_weight = (
                x.new_ones(len(x)) if sample_weight is None else x.new_tensor(sample_weight)
            )

    def __call__(self, form: Array, low: float, high: float) -> tuple[Array, float]:
        x = self._source.x
        with primitives(x.device) as ops:
            high = min(high, float(torch.finfo(x.dtype).max))
            moments, weights = ops.dual_pass(
                self._source, self._sample_weight, x.new_tensor(form), low, high
            )
            spread = (self._sample_weight * (weights - 1).square()).sum(dtype=torch.float64)
            return moments.numpy(force=True), float(spread)
