"""The decorrelation loss, of columns or of their Fourier features.

Narrow rows go to one fused call of our kernels. The rest is made here, out of the primitives.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from stablefit._backend.cuda.launch import Kernels
from stablefit._backend.cuda.plain import Plain, Source
from stablefit._backend.cuda.select import primitives

_SHIFT_ROWS = 32
_FURTHEST = 16  # the largest squared distance from the shift to the mean, in variances

Results = tuple[Tensor, Tensor, Tensor]  # the loss, and its gradients in x and in w


def decorrelation(
    x: Tensor,
    w: Tensor | None,
    groups: Tensor | None,
    spectrum: tuple[Tensor, ...],
    want_x: bool,
    want_w: bool,
) -> Results | None:
    """The loss, and its gradients in x and w, which are empty unless wanted. None if a weight is
    negative or a result is not finite.

    The moments are taken in one pass, around the median of a few rows. If that turns out to be far
    from the weighted mean, they are taken again around the mean. Otherwise the host waits once.
    """
    with primitives(x.device) as ops:
        if isinstance(ops, Kernels) and ops.takes_loss(x, spectrum, want_x):
            return ops.loss(x, w, groups, spectrum, (want_x, want_w), checked=True)
        w = x.new_ones(len(x)) if w is None else w
        least, largest = w.aminmax()
        few = Source(x[:: math.ceil(len(x) / _SHIFT_ROWS)], x, spectrum)
        source = Source(x, ops.features(few).sort(dim=0).values[(len(few.x) - 1) // 2], spectrum)
        for _ in range(3):
            results, mean, cov = _around(ops, source, w / largest, largest, groups, want_x, want_w)
            loss, in_x, in_w = results
            sound = (least >= 0) & (loss + in_x.sum() + in_w.sum()).isfinite()
            moved = (source.shift + mean).to(x)
            far = (mean**2 > _FURTHEST * cov.diagonal()) & (moved != source.shift)
            is_sound, is_far = torch.stack([sound, far.any()]).tolist()
            if not is_far:
                return results if is_sound else None
            source = replace(source, shift=moved)
    return None


def without_waiting(
    x: Tensor,
    w: Tensor | None,
    groups: Tensor | None,
    spectrum: tuple[Tensor, ...],
    want_x: bool,
    want_w: bool,
) -> Results:
    """The same with no check, so bad input gives NaN. Unless the call is fused, the moments are
    taken twice: once to find the weighted mean, and once around it."""
    with primitives(x.device) as ops:
        if isinstance(ops, Kernels) and ops.takes_loss(x, spectrum, want_x):
            results = ops.loss(x, w, groups, spectrum, (want_x, want_w), checked=False)
            assert results is not None
            return results
        w = x.new_ones(len(x)) if w is None else w
        least, largest = w.aminmax()
        largest = torch.where(least >= 0, largest, torch.nan)
        source = Source(x, ops.features(Source(x[:1], x, spectrum))[0], spectrum)
        moments = ops.moments(source, w / largest)
        source = replace(source, shift=(source.shift + moments[0, 1:] / moments[0, 0]).to(x))
        return _around(ops, source, w / largest, largest, groups, want_x, want_w)[0]


def _around(
    ops: Plain,
    source: Source,
    weights: Tensor,
    largest: Tensor,
    groups: Tensor | None,
    want_x: bool,
    want_w: bool,
) -> tuple[Results, Tensor, Tensor]:
    """The results from moments around `source.shift`, and the shifted mean and the covariance.

    `weights` have been divided by `largest`.
    """
    x, moments = source.x, ops.moments(source, weights)
    total, mean = moments[0, 0], moments[0, 1:] / moments[0, 0]
    cov = moments[1:, 1:] / total - torch.outer(mean, mean)
    g = cov.clone().fill_diagonal_(0) if groups is None else cov * (groups != groups[:, None])
    loss = (g * cov).sum()
    matrix = torch.cat([-(g @ mean)[:, None], g], dim=1)  # takes u to G (z − mean)
    in_x, in_w = x.new_empty(0), x.new_empty(0)
    if want_x:
        in_x = _in_x(ops, source, weights, (4 / total * matrix).to(x))
    if want_w:
        form = torch.cat([-(mean @ matrix)[None], matrix])
        form[0, 0] -= loss
        in_w = ops.scores(source, (2 / total / largest * form).to(x))
    return (loss.to(x), in_x, in_w), mean, cov


def _in_x(ops: Plain, source: Source, weights: Tensor, matrix: Tensor) -> Tensor:
    if not source.spectrum:
        return ops.products(source, weights, matrix)
    frequencies, phases = source.spectrum
    out = source.x.new_empty(source.x.shape)
    for rows, block in source.blocks():
        in_features = ops.products(block, weights[rows], matrix)
        out[rows] = ops.rff_grad(block.x, frequencies, phases, in_features)[0]
    return out
