"""The calls that are timed. Peers are written as a careful user of their library would write them.

Each function takes rows and weights, does its one-off preparation and returns the call.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stablefit._utils.types import Array

if TYPE_CHECKING:
    from torch import Tensor

Call = Callable[[], Any]
# NumPy arrays, or for a benchmark that is `in_torch`, tensors on the chosen device.
Rows = Any


def torch_loss(x: Tensor, w: Tensor) -> Tensor:
    share = w / w.sum()
    # The loss is flat in the mean, so detaching it saves the backward pass one product.
    centred = x - (share @ x).detach()
    cov = (centred * share[:, None]).T @ centred
    return (cov - cov.diag().diag()).square().sum()


def autograd(X: Array, w: Array, *, compiled: bool = False) -> Call:
    import torch

    if compiled:
        torch.compiler.reset()  # or after a few shapes it would silently stop compiling
    function = torch.compile(torch_loss, dynamic=False) if compiled else torch_loss
    x, weights = torch.from_numpy(X), torch.from_numpy(w).requires_grad_()

    def call() -> tuple[float, Array]:
        loss = function(x, weights)
        return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    return call


def plain_numpy(X: Array, w: Array) -> Call:
    def call() -> tuple[float, Array]:
        total = w.sum()
        centred = X - (w @ X) / total
        scaled = centred * np.sqrt(w / total)[:, None]
        cov = scaled.T @ scaled  # NumPy sees the transpose, and calls syrk
        np.fill_diagonal(cov, 0)
        loss = np.square(cov).sum()
        return loss, 2 * (np.einsum("ij,ij->i", centred @ cov, centred) - loss) / total

    return call


def wide_numpy(X: Array, w: Array) -> Call:
    """The rows × rows form, minus the diagonal's contribution."""

    def call() -> tuple[float, Array]:
        total = w.sum()
        share = w / total
        centred = X - share @ X
        gram = np.square(centred @ centred.T)
        squares = np.square(centred, out=centred)
        forms = gram @ share - squares @ (share @ squares)
        loss = share @ forms
        return loss, 2 * (forms - loss) / total

    return call


def numpy_cov(X: Array, w: Array) -> Call:
    def call() -> list[Array]:
        share = w / w.sum()
        scaled = X - share @ X
        scaled *= np.sqrt(share)[:, None]
        return [scaled.T @ scaled]

    return call


def torch_cov(X: Array, w: Array) -> Call:
    import torch

    x, weights = torch.from_numpy(X), torch.from_numpy(w)

    def call() -> list[Array]:
        share = weights / weights.sum()
        centred = x - share @ x
        return [((centred * share[:, None]).T @ centred).numpy()]

    return call


def tabmat_cov(X: Array, w: Array) -> Call:
    """It does not centre the rows, which saves it work and costs it accuracy."""
    import tabmat

    matrix = tabmat.DenseMatrix(X)

    def call() -> list[Array]:
        share = w / w.sum()
        mean = share @ X
        return [matrix.sandwich(share) - np.outer(mean, mean)]

    return call


def blocked_blas(X: Array, w: Array, *, cov_only: bool = False) -> Call:
    """syrk and trmm on blocks that stay in cache, at the fastest of several block sizes."""
    from scipy.linalg import get_blas_funcs

    def seconds(call: Call) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    blas = get_blas_funcs(("syrk", "trmm", "gemv"), (X,))
    calls = [partial(_blocked, blas, X, w, block, cov_only) for block in (256, 1024, 4096, 16384)]
    return min(calls, key=lambda call: min(seconds(call), seconds(call)))


def _blocked(
    blas: Sequence[Callable[..., Array]], X: Array, w: Array, step: int, cov_only: bool
) -> Sequence[float | Array]:
    syrk, trmm, gemv = blas
    by_rows = not X.flags.f_contiguous  # BLAS is column-major: it gets such blocks transposed
    total, blocks = w.sum(), [slice(i, i + step) for i in range(0, len(X), step)]
    mean = gemv(1 / total, X.T if by_rows else X, w, trans=not by_rows)
    root, cov = np.sqrt(w / total), np.zeros((X.shape[1],) * 2, X.dtype, order="F")
    for rows in blocks:
        d = X[rows] - mean
        d *= root[rows, None]
        cov = syrk(1, d.T if by_rows else d, beta=1, c=cov, trans=not by_rows, overwrite_c=True)
    if cov_only:
        return [cov + np.triu(cov, 1).T]
    np.fill_diagonal(cov, 0)
    loss, forms = 2 * np.square(cov).sum(), np.empty_like(w)
    for rows in blocks:
        d = X[rows] - mean
        product = trmm(2, cov, d.T).T if by_rows else trmm(2, cov, d, side=1)
        np.einsum("ij,ij->i", product, d, out=forms[rows])
    return loss, 2 * (forms - loss) / total
