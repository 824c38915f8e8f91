"""Timed calls of the torch losses and of the projection, and their peers. See `peers`.

The plain peers are what a careful user would write in torch: each takes the cheaper of its n × n
and p × p forms, and detaches a mean that the loss is flat in.
"""

from __future__ import annotations

import runpy
from collections.abc import Callable
from functools import partial
from importlib.metadata import distribution
from typing import TYPE_CHECKING

import numpy as np

import stablefit as sf
from stablefit._bench.peers import Call
from stablefit._utils.types import Array

if TYPE_CHECKING:
    from torch import Tensor

    Loss = Callable[..., Tensor]

HSIC_BANDWIDTH = 4.0


def round_trip(X: Array | Tensor, w: Array, *, loss: Loss, views: int = 2) -> Call:
    """Forward, and backward to each view. The second view is the first with noise."""
    import torch

    a = torch.as_tensor(X)
    noise = torch.randn(a.shape, generator=torch.Generator().manual_seed(0)).to(a.dtype)
    leaves = [view.clone().requires_grad_() for view in (a, 0.8 * a + noise)[:views]]

    def call() -> list[Tensor]:
        value = loss(*leaves)
        return [value, *torch.autograd.grad(value, leaves)]

    return call


def ours(name: str, *views: Tensor) -> Tensor:
    if name == "decorrelation_loss":  # strict, its default, would turn bfloat16 into float32
        return sf.torch.decorrelation_loss(*views, strict=views[0].itemsize > 2)
    if name == "hsic_loss":
        return sf.torch.hsic_loss(*views, bandwidth=HSIC_BANDWIDTH)
    two_views: dict[str, Loss] = {
        "vicreg_loss": sf.torch.vicreg_loss,
        "barlow_twins_loss": sf.torch.barlow_twins_loss,
        "coral_loss": sf.torch.coral_loss,
    }
    return two_views[name](*views)


def of_lightly(X: Array | Tensor, w: Array, *, file: str, name: str) -> Call:
    """Only the loss's own file is run, because the rest of `lightly.loss` needs torchvision."""
    path = distribution("lightly").locate_file(f"lightly/loss/{file}")
    return round_trip(X, w, loss=runpy.run_path(str(path))[name]())


def _centred(x: Tensor) -> Tensor:
    return x - x.detach().mean(dim=0)


def _squares(x: Tensor) -> Tensor:
    import torch

    return x.square().sum(dtype=torch.promote_types(x.dtype, torch.float32))


def plain_decov(x: Tensor) -> Tensor:
    (n, p), centred = x.shape, _centred(x)
    if n < p:
        return (_squares(centred @ centred.T) - _squares(centred.square().sum(dim=0))) / n**2
    product = centred.T @ centred
    return (_squares(product) - _squares(product.diagonal())) / n**2


def plain_vicreg(a: Tensor, b: Tensor) -> Tensor:
    n, p = a.shape
    hinges = sum((1 - (x.var(dim=0) + 1e-4).sqrt()).relu().mean() for x in (a, b))
    covariances = (plain_decov(a) + plain_decov(b)) * (n / (n - 1)) ** 2 / p
    return 25 * _squares(a - b) / (n * p) + 12.5 * hinges + covariances


def plain_barlow_twins(a: Tensor, b: Tensor) -> Tensor:
    from torch.nn.functional import batch_norm

    n, p = a.shape
    a, b = (batch_norm(x, None, None, training=True) for x in (a, b))
    if n < p:
        whole, diagonal = ((a @ a.T) * (b @ b.T)).sum() / n**2, (a * b).mean(dim=0)
    else:
        product = a.T @ b
        whole, diagonal = _squares(product) / n**2, product.diagonal() / n
    return _squares(1 - diagonal) + 0.005 * (whole - _squares(diagonal))


def plain_coral(a: Tensor, b: Tensor) -> Tensor:
    (n, p), a, b = a.shape, _centred(a), _centred(b)
    if 3 * n < 2 * p:  # three products of n²p against two of np²
        whole = _squares(a @ a.T) + _squares(b @ b.T) - 2 * _squares(a @ b.T)
    else:
        whole = _squares(a.T @ a - b.T @ b)
    return whole / (4 * p**2 * (n - 1) ** 2)


def exact_hsic(x: Tensor, y: Tensor, bandwidth: float = HSIC_BANDWIDTH) -> Tensor:
    """tr(KHLH) / n², from sums of the two kernel matrices, so that neither is centred."""

    def kernel(rows: Tensor) -> Tensor:
        rows = rows / bandwidth
        halves = rows.square().sum(dim=1) / 2
        return (-halves[:, None] - halves).addmm_(rows, rows.T).exp_()

    left, right = kernel(x), kernel(y)
    left_means, right_means = left.mean(dim=0), right.mean(dim=0)
    return (
        (left * right).mean()
        - 2 * (left_means * right_means).mean()
        + left_means.mean() * right_means.mean()
    )


def projection(X: Array, w: Array, *, is_ours: bool) -> Call:
    from sklearn.kernel_approximation import RBFSampler

    width = 256 if X.shape[1] < 128 else 1024
    sampler = RBFSampler(gamma="scale", n_components=width, random_state=0).fit(X)
    spectrum = sampler.random_weights_, sampler.random_offset_
    if is_ours:
        return lambda: [sf.kernels.rff_projection(X, *spectrum)]
    return lambda: [sampler.transform(X)]


def batch_cov(X: Array, w: Array, *, is_ours: bool, rows: int = 256) -> Call:
    """A covariance for each run of `rows` rows."""
    rows = min(rows, len(X))
    batch = np.ascontiguousarray(X[: len(X) // rows * rows]).reshape(-1, rows, X.shape[1])

    def in_numpy() -> list[Array]:
        centred = batch - np.full((1, rows), 1 / rows, X.dtype) @ batch
        return [centred.mT @ centred / rows]

    return (lambda: [sf.kernels.weighted_cov(batch, dtype=X.dtype)]) if is_ours else in_numpy


def of_ours(name: str, views: int = 2) -> Callable[[Array, Array], Call]:
    return partial(round_trip, loss=partial(ours, name), views=views)
