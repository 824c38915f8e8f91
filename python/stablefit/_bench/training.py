"""Timed calls beyond the loss: Fourier features, StableNet's weigher and HRM. See `peers`."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

import stablefit as sf
from stablefit._bench.peers import Call
from stablefit._utils.types import Array

if TYPE_CHECKING:
    from torch import Tensor


def plain_rff(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    return 2**0.5 * phases.addcmul(x[:, :, None], frequencies).cos().flatten(1)


def rff_round_trip(X: Tensor, w: Tensor, *, ours: bool, k: int) -> Call:
    """Forward, and backward to all three arguments."""
    import torch

    rng, p = np.random.default_rng(0), X.shape[1]
    spectrum = rng.standard_normal((p, k)), rng.uniform(0, 2 * np.pi, (p, k))
    leaves = [torch.as_tensor(values).to(X).clone().requires_grad_() for values in (X, *spectrum)]
    upstream = torch.from_numpy(rng.standard_normal((len(X), p * k))).to(X)
    forward = sf.torch.rff if ours else plain_rff

    def call() -> list[Tensor]:
        features = forward(*leaves)
        return [features, *torch.autograd.grad(features, leaves, upstream)]

    return call


def _earlier_batch(X: Tensor, w: Tensor) -> Tensor:
    return X.flip(0) + w[:, None]


def weigher_step(X: Tensor, w: Tensor, *, k: int = 5, procedure: str = "projected") -> Call:
    weigher = sf.torch.StableNetWeigher(
        X.shape[1],
        procedure=procedure,
        n_frequencies=k,
        memory_size=len(X),
        random_state=0,
        device=X.device,
    )
    weigher(_earlier_batch(X, w))  # fills the memory
    return partial(weigher, X)


def decorrelator_fit(X: Tensor, w: Tensor, *, on_host: bool) -> Call:
    return partial(sf.Decorrelator(verbose=False).fit, X.numpy(force=True) if on_host else X)


def training_epoch(X: Tensor, w: Tensor, *, weighting: str) -> Call:
    import torch

    width, labels = X.shape[1], torch.arange(len(X)) % 7
    layers = torch.nn.Linear(width, width).to(X), torch.nn.Linear(width, 7).to(X)
    trainer = sf.torch.StableNetTrainer(*layers, weighting=weighting, epochs=1, verbose=False)
    return partial(trainer.fit, torch.utils.data.TensorDataset(X.cpu(), labels))


def weigher_objective(z: Tensor, share: Tensor, different_columns: Tensor) -> Tensor:
    """The squared weighted means of z, and products of features of different columns."""
    second = (((z * share[:, None]).T @ z) * different_columns).flatten()
    return second @ second + (share @ z).square().sum()


def autograd_steps(X: Tensor, w: Tensor, *, k: int) -> Call:
    """20 steps of Adam on the weigher's objective, with the features made once for all of them."""
    import torch

    x, p = torch.cat([X, _earlier_batch(X, w)]), X.shape[1]
    column = torch.arange(p).repeat_interleave(k)
    different_columns = (column != column[:, None]).to(x)
    memory = x.new_ones(len(X))

    def standardise(values: Tensor) -> Tensor:
        return (values - values.mean(dim=0)) / (values.std(dim=0) + 1e-6)

    def call() -> Tensor:
        spectrum = 0.5 * torch.randn(p, k).to(x), 2 * np.pi * torch.rand(p, k).to(x)
        z = standardise(plain_rff(standardise(x), *spectrum))
        logits = x.new_zeros(len(X), requires_grad=True)
        optimizer = torch.optim.Adam([logits], lr=0.1)
        for _ in range(20):
            share = torch.cat([len(X) * logits.softmax(dim=0), memory]) / len(x)
            optimizer.zero_grad()
            weigher_objective(z, share, different_columns).backward()
            optimizer.step()
        return len(X) * logits.detach().softmax(dim=0)

    return call


def authors_autograd(X: Tensor, w: Tensor) -> Call:
    """The authors' 20 steps of descent, each with new features, as whole-tensor torch ops."""
    import torch

    x = torch.cat([X, _earlier_batch(X, w)])

    def call() -> Tensor:
        logits = x.new_ones(len(X), requires_grad=True)
        optimizer = torch.optim.SGD([logits], lr=1, momentum=0.9)
        for step in range(20):
            optimizer.param_groups[0]["lr"] = 1 if step < 10 else 0.1
            angles = torch.randn(()) * x + 2 * np.pi * torch.rand_like(x[0])
            angles -= angles.amin(dim=1, keepdim=True)
            angles *= np.pi / 2 / angles.amax(dim=1, keepdim=True)
            z = 2**0.5 * (angles.cos() + angles.sin())
            share = torch.cat([logits, x.new_ones(len(X))]).softmax(dim=0)
            mean = share @ z
            cov = (z * share[:, None]).T @ z - torch.outer(mean, mean)
            dependence = cov.square().sum() - cov.diagonal().square().sum()
            optimizer.zero_grad()
            (dependence / 70 + logits.softmax(dim=0).square().sum()).backward()
            optimizer.step()
        return len(X) * logits.detach().softmax(dim=0)

    return call


def numpy_expectation(X: Array, form: Array) -> tuple[Array, float]:
    """The E step for two components and no weights, on whole column-major arrays."""
    columns = X.T
    odds = np.einsum("ji,ji->i", form[1:, 1:] @ columns + 2 * form[1:, :1], columns) + form[0, 0]
    lesser = np.exp(np.maximum(-np.abs(odds), -300))  # subnormal numbers would be slow
    total = np.maximum(odds, 0).sum() + np.log(1 + lesser).sum()
    share = np.where(odds > 0, 1, lesser) / (1 + lesser)
    moments = np.empty_like(form)
    moments[0, 0] = share.sum()
    moments[0, 1:] = moments[1:, 0] = columns @ share
    moments[1:, 1:] = (columns * share) @ X
    return moments / len(X), float(total) / len(X)


def numpy_maximisation(parts: Array, lead: int) -> Array:
    """The M step: each component's log-density, from its share times its moments."""
    shares = np.maximum(parts[:, :1, :1], 1e-12)
    residuals = np.tile(np.eye(parts.shape[1])[:, lead:], (len(parts), 1, 1))
    gram = parts[:, :lead, :lead] + 1e-9 * shares * np.eye(lead)
    residuals[:, :lead] = -np.linalg.solve(gram, parts[:, :lead, lead:])
    variances = np.abs((residuals * (parts @ residuals)).sum(1, keepdims=True) / shares) + 1e-3
    forms = (residuals / (-2 * variances)) @ residuals.transpose(0, 2, 1)
    forms[:, :1, :1] += np.log(shares) - np.log(variances).sum(2, keepdims=True) / 2
    return forms


def numpy_fit_mixture(
    X: Array,
    w: Array | None,
    total: float,
    whole: Array,
    lead: int,
    start: Array,
    max_steps: int,
    least_gain: float,
) -> tuple[Array, float]:
    """`_native.fit_mixture` for two components and no weights."""
    first = 0.9 * numpy_expectation(X, start[0])[0] + 0.05 * whole
    likelihood = -np.inf
    for _ in range(max_steps):
        forms = numpy_maximisation(np.array([first, whole - first]), lead)
        odds, previous = forms[0] - forms[1], likelihood
        first, likelihood = numpy_expectation(X, odds)
        likelihood += float(np.vdot(forms[1], whole))
        if likelihood - previous < least_gain:
            break
    return odds[None], likelihood


def hrm_fit(X: Array, w: Array, *, ours: bool) -> Call:
    """A default fit on the anti-causal simulation at X's shape. Only EM differs."""
    causes, target, _ = sf.datasets.make_anticausal(
        len(X), X.shape[1] - 1, n_test=1, random_state=1
    )[0]
    rows, model = np.empty_like(X), sf.HRMRegressor()
    rows[:] = causes
    if not ours:
        model._fit_mixture = numpy_fit_mixture  # noqa: SLF001 (the peer is our search on its EM)
    return lambda: [model.fit(rows, target).coef_]
