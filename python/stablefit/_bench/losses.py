"""Timed calls of the torch losses and of the projection, and their peers. See `peers`.

The plain peers are what a careful user would write in torch: each takes the cheaper of its n × n
and p × p forms, and detaches a mean that the loss is flat in.
"""

from __future__ import annotations

import runpy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib.metadata import distribution
from typing import TYPE_CHECKING

import numpy as np

import stablefit as sf
from stablefit._bench.peers import Call
from stablefit._bench.training import plain_rff
from stablefit._utils.types import Array

if TYPE_CHECKING:
    from torch import Tensor

    Loss = Callable[..., Tensor]

HSIC_BANDWIDTH = 4.0


@dataclass(frozen=True)
class RoundTrip:
    """A loss, and its gradients in those of its inputs that need one."""

    loss: Loss
    inputs: Sequence[Tensor]

    def forward(self) -> Tensor:
        return self.loss(*self.inputs)

    def backward(self, value: Tensor) -> Sequence[Tensor]:
        import torch

        if not (torch.is_tensor(value) and value.ndim == 0 and value.requires_grad):
            raise TypeError("the loss must be a tensor of shape () that has gradients")
        return torch.autograd.grad(value, [x for x in self.inputs if x.requires_grad])

    def __call__(self) -> list[Tensor]:
        value = self.forward()
        return [value, *self.backward(value)]


def in_views(loss: Loss, X: Tensor, w: Tensor, *, views: int = 2) -> Call:
    """With the gradient in each view. The second view is the first with noise."""
    import torch

    noise = torch.randn(X.shape, generator=torch.Generator().manual_seed(0)).to(X)
    return RoundTrip(loss, [view.clone().requires_grad_() for view in (X, 0.8 * X + noise)[:views]])


def in_weights(loss: Loss, X: Tensor, w: Tensor) -> Call:
    return RoundTrip(loss, [X.clone(), w.clone().requires_grad_()])


def in_weights_with_spectrum(loss: Loss, X: Tensor, w: Tensor) -> Call:
    import torch

    spectrum = torch.randn(2, X.shape[1], 5, generator=torch.Generator().manual_seed(0)).to(X)
    return RoundTrip(loss, [X.clone(), w.clone().requires_grad_(), *spectrum])


def compiled(loss: Loss) -> Loss:
    import torch

    torch.compiler.reset()  # or after a few shapes it would silently stop compiling
    return torch.compile(loss, dynamic=False)


def in_tf32(call: Call) -> Call:
    """The call, with a GPU's float32 products rounded to TF32."""
    import torch

    def rounded() -> object:
        before = torch.get_float32_matmul_precision()
        torch.set_float32_matmul_precision("high")
        try:
            return call()
        finally:
            torch.set_float32_matmul_precision(before)

    return rounded


def ours(name: str, *views: Tensor) -> Tensor:
    if name == "decorrelation_loss":  # strict, its default, would turn bfloat16 into float32
        return sf.torch.decorrelation_loss(*views, strict=views[0].itemsize > 2)
    if name == "hsic_loss":
        return sf.torch.hsic_loss(*views, bandwidth=HSIC_BANDWIDTH)
    others: dict[str, Loss] = {
        "rff_loss": sf.torch.rff_loss,
        "rff_projection": sf.torch.rff_projection,
        "vicreg_loss": sf.torch.vicreg_loss,
        "barlow_twins_loss": sf.torch.barlow_twins_loss,
        "coral_loss": sf.torch.coral_loss,
    }
    return others[name](*views)


def of_lightly(X: Tensor, w: Tensor, *, file: str, name: str) -> Call:
    """Only the loss's own file is run, because the rest of `lightly.loss` needs torchvision."""
    path = distribution("lightly").locate_file(f"lightly/loss/{file}")
    return in_views(runpy.run_path(str(path))[name](), X, w)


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


def plain_rff_loss(x: Tensor, w: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    import torch

    features, share = plain_rff(x, frequencies, phases), w / w.sum()
    centred = features - (share @ features).detach()
    column = torch.arange(phases.numel(), device=x.device) // phases.shape[1]
    return _squares(((centred * share[:, None]).T @ centred) * (column != column[:, None]))


def _spectrum(X: Tensor) -> list[Tensor]:
    """Frequencies for a Gaussian kernel at the scale of the rows, and phases."""
    import torch

    width, generator = 256 if X.shape[1] < 128 else 1024, torch.Generator().manual_seed(0)
    scale = (2 / (X.shape[1] * float(X.float().var(correction=0)) or 1)) ** 0.5
    frequencies = scale * torch.randn(X.shape[1], width, generator=generator)
    return [frequencies.to(X), (2 * np.pi * torch.rand(width, generator=generator)).to(X)]


def projecting(function: Loss, X: Tensor, w: Tensor) -> Call:
    arguments = X.clone(), *_spectrum(X)
    return lambda: [function(*arguments)]


def plain_projection(x: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    return phases.addmm(x, frequencies).cos_().mul_((2 / len(phases)) ** 0.5)


def rbf_sampler(X: Tensor, w: Tensor) -> Call:
    from sklearn.kernel_approximation import RBFSampler

    rows, (frequencies, phases) = X.numpy(), _spectrum(X)
    sampler = RBFSampler(n_components=len(phases)).fit(rows)
    sampler.random_weights_, sampler.random_offset_ = frequencies.numpy(), phases.numpy()
    return lambda: [sampler.transform(rows)]


def batch_cov(X: Array, w: Array, *, is_ours: bool, rows: int = 256) -> Call:
    """A covariance for each run of `rows` rows."""
    rows = min(rows, len(X))
    batch = np.ascontiguousarray(X[: len(X) // rows * rows]).reshape(-1, rows, X.shape[1])

    def in_numpy() -> list[Array]:
        centred = batch - np.full((1, rows), 1 / rows, X.dtype) @ batch
        return [centred.mT @ centred / rows]

    return (lambda: [sf.kernels.weighted_cov(batch, dtype=X.dtype)]) if is_ours else in_numpy
