"""Each loss, with its hand-written gradients, on any device.

A formula returns the loss and the gradients that its last flags ask for. Without the flags, and on
`Arithmetic`, torch can differentiate it.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from stablefit.torch._arguments import Labels
from stablefit.torch._arithmetic import Arithmetic, Shares, weigh_rows
from stablefit.torch._cross_product import cross_product, difference
from stablefit.torch._off_diagonal import off_diagonal

TwoGradients = tuple[Tensor, Tensor | None, Tensor | None]

_VICREG_EPSILON = 1e-4  # added to a variance under its square root, as in the paper


def shares_of(w: Tensor | None, n_rows: int) -> Shares:
    """w / Σw along the last axis. A negative weight makes them NaN."""
    if w is None:
        return 1 / n_rows
    scaled = w / w.detach().amax(dim=-1, keepdim=True)
    total = scaled.sum(dim=-1, keepdim=True)
    return scaled / torch.where(w.amin(dim=-1, keepdim=True) >= 0, total, torch.nan)


def _in_weights(forms: Tensor, value: Tensor, w: Tensor | None) -> Tensor:
    assert w is not None
    largest = w.max()
    return 2 * (forms - value) / (w / largest).sum() / largest


def _in_rows(pull: Callable[[float], Tensor], factor: float, shares: Shares) -> Tensor:
    """Each row's pull, times its share. One share for all goes into the product for nothing."""
    if isinstance(shares, Tensor):
        return weigh_rows(pull(factor), shares)
    return pull(factor * shares)


class Decorrelation:
    """Also says how much its value had subtracted from it."""

    def __init__(self, ops: Arithmetic, x: Tensor, w: Tensor | None, labels: Labels) -> None:
        self._w, self._shares = w, shares_of(w, len(x))
        self._squares = off_diagonal(ops, *ops.centre(x, self._shares), self._shares, labels)
        self.value, self.subtracted = self._squares.value, self._squares.subtracted

    def with_gradients(self, want_x: bool, want_w: bool) -> TwoGradients:
        in_x = _in_rows(self._squares.pull, 4.0, self._shares) if want_x else None
        in_w = _in_weights(self._squares.forms(), self.value, self._w) if want_w else None
        return self.value, in_x, in_w


def vicreg(
    ops: Arithmetic,
    a: Tensor,
    b: Tensor,
    invariance: float,
    variance: float,
    covariance: float,
    want_a: bool = False,
    want_b: bool = False,
) -> TwoGradients:
    n, p = a.shape
    to_sample = n / (n - 1)
    apart = a - b
    loss = invariance * ops.column_dots(apart, apart).sum() / (n * p)
    gradients: list[Tensor | None] = []
    for x, sign, wanted in [(a, 1, want_a), (b, -1, want_b)]:
        centred, variances = ops.centre(x, 1 / n)
        squares = off_diagonal(ops, centred, variances, 1 / n)
        deviations = (to_sample * variances + _VICREG_EPSILON).sqrt()
        loss = loss + variance / 2 * (1 - deviations).relu().mean()
        loss = loss + covariance * to_sample**2 / p * squares.value
        if not wanted:
            gradients.append(None)
            continue
        hinge = (deviations < 1) / deviations * (-variance / (2 * p * (n - 1)))
        gradient = squares.pull(4 * covariance * to_sample**2 / (n * p)).to(x.dtype)
        gradient.addcmul_(centred, hinge.to(x.dtype))
        gradients.append(gradient.add_(apart, alpha=2 * sign * invariance / (n * p)))
    return loss, gradients[0], gradients[1]


def coral(
    ops: Arithmetic, a: Tensor, b: Tensor, want_a: bool = False, want_b: bool = False
) -> TwoGradients:
    centred_a, centred_b = (ops.centre(x, 1 / len(x))[0] for x in (a, b))
    squares, factor = difference(ops, centred_a, centred_b), 1 / (4 * a.shape[1] ** 2)
    return (
        factor * squares.value,
        squares.gradient_a(factor) if want_a else None,
        squares.gradient_b(factor) if want_b else None,
    )


def squared_cross_covariance(
    ops: Arithmetic,
    x: Tensor,
    y: Tensor,
    w: Tensor | None,
    want_x: bool = False,
    want_y: bool = False,
    want_w: bool = False,
) -> tuple[Tensor, Tensor | None, Tensor | None, Tensor | None]:
    shares = shares_of(w, len(x))
    squares = cross_product(ops, ops.centre(x, shares)[0], ops.centre(y, shares)[0], shares)
    in_x = _in_rows(squares.pull_left, 2.0, shares) if want_x else None
    in_y = _in_rows(squares.pull_right, 2.0, shares) if want_y else None
    in_w = _in_weights(squares.forms(), squares.value, w) if want_w else None
    return squares.value, in_x, in_y, in_w
