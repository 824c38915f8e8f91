"""Timed calls beyond the loss: Fourier features, StableNet's weigher and HRM. See `peers`."""

from functools import partial
from typing import Any

import numpy as np

import stablefit as sf
from stablefit._bench.peers import Call
from stablefit._utils.types import Array


def plain_rff(x: Any, frequencies: Any, phases: Any) -> Any:
    return 2**0.5 * phases.addcmul(x[:, :, None], frequencies).cos().flatten(1)


def rff_round_trip(X: Array, w: Array, *, ours: bool, k: int) -> Call:
    """Forward, and backward to all three arguments."""
    import torch

    rng, p = np.random.default_rng(0), X.shape[1]
    arrays = X, rng.standard_normal((p, k)), rng.uniform(0, 2 * np.pi, (p, k))
    leaves = [torch.from_numpy(a.astype(X.dtype, copy=False)).requires_grad_() for a in arrays]
    upstream = torch.from_numpy(rng.standard_normal((len(X), p * k)).astype(X.dtype))
    forward = sf.torch.rff if ours else plain_rff

    def call() -> list[Array]:
        features = forward(*leaves)
        gradients = torch.autograd.grad(features, leaves, upstream)
        return [tensor.detach().numpy() for tensor in (features, *gradients)]

    return call


def weigher_step(X: Array, w: Array, *, k: int, device: Any = "cpu") -> Call:
    import torch

    from stablefit.torch import StableNetWeigher

    weigher = StableNetWeigher(
        X.shape[1], n_frequencies=k, memory_size=len(X), random_state=0, device=device
    )
    weigher(torch.from_numpy(X[::-1] + w[:, None]).to(device))  # fills the memory
    return partial(weigher, torch.from_numpy(X).to(device))


def weigher_objective(z: Any, share: Any, apart: Any) -> Any:
    second = (((z * share[:, None]).T @ z) * apart).flatten()
    return second @ second + (share @ z).square().sum()


def autograd_steps(
    X: Array, w: Array, *, k: int, device: Any = "cpu", objective: Any = weigher_objective
) -> Call:
    """20 steps of Adam on the weigher's objective, with the features made once for all of them."""
    import torch

    x, p = torch.from_numpy(np.vstack([X, X[::-1] + w[:, None]])).to(device), X.shape[1]
    column = torch.arange(p).repeat_interleave(k)
    apart, memory = (column != column[:, None]).to(x), x.new_ones(len(X))

    def standardise(values: Any) -> Any:
        return (values - values.mean(dim=0)) / (values.std(dim=0) + 1e-6)

    def call() -> Any:
        spectrum = 0.5 * torch.randn(p, k).to(x), 2 * np.pi * torch.rand(p, k).to(x)
        z = standardise(plain_rff(standardise(x), *spectrum))
        logits = x.new_zeros(len(X), requires_grad=True)
        optimizer = torch.optim.Adam([logits], lr=0.1)
        for _ in range(20):
            share = torch.cat([len(X) * logits.softmax(dim=0), memory]) / len(x)
            optimizer.zero_grad()
            objective(z, share, apart).backward()
            optimizer.step()
        return len(X) * logits.detach().softmax(dim=0)

    return call


def numpy_mixture_pass(X: Array, w: Array | None, forms: Array) -> tuple[Array, float]:
    """`_native.mixture_pass` for two components and no weights, on whole column-major arrays."""
    (form,), columns = forms, X.T
    odds = np.einsum("ji,ji->i", form[1:, 1:] @ columns + 2 * form[1:, :1], columns) + form[0, 0]
    lesser = np.exp(np.maximum(-np.abs(odds), -300))  # subnormal numbers would be slow
    total = np.maximum(odds, 0).sum() + np.log(1 + lesser).sum()
    share = np.where(odds > 0, 1, lesser) / (1 + lesser)
    moments = np.empty_like(form)
    moments[0, 0] = share.sum()
    moments[0, 1:] = moments[1:, 0] = columns @ share
    moments[1:, 1:] = (columns * share) @ X
    return moments[None], float(total)


def hrm_fit(X: Array, w: Array, *, ours: bool) -> Call:
    """A default fit on the anti-causal simulation at X's shape. Only the EM pass differs."""
    causes, target, _ = sf.datasets.make_anticausal(
        len(X), X.shape[1] - 1, n_test=1, random_state=1
    )[0]
    rows, model = np.empty_like(X), sf.HRMRegressor()
    rows[:] = causes
    if not ours:
        model._run_pass = numpy_mixture_pass  # noqa: SLF001 (the peer is our search on its pass)
    return lambda: [model.fit(rows, target).coef_]
