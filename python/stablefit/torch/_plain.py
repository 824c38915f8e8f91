"""The ops' maths in plain torch, for other devices, second derivatives and torch.func."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from stablefit._backend.cuda.plain import fourier as rff
from stablefit._backend.cuda.plain import product


def _full_precision(device: torch.device) -> AbstractContextManager[Any]:
    if device.type == "meta":
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


def decorrelation_loss(x: Tensor, w: Tensor, groups: Tensor | None) -> Tensor:
    labels = torch.arange(x.shape[1], device=x.device) if groups is None else groups
    with _full_precision(x.device):
        share = w / w.sum()
        shifted = (
            x - product(share, x).detach()
        )  # centring twice keeps a column such as 1e6 ± 1 exact
        centred = shifted - product(share, shifted)
        cov = product((centred * share[:, None]).T, centred)
        return (cov * (labels != labels[:, None])).square().sum()


def blocks(frequencies: Tensor) -> Tensor:
    """The column that each Fourier feature comes from."""
    return torch.arange(frequencies.numel(), device=frequencies.device) // frequencies.shape[1]


def rff_loss(x: Tensor, w: Tensor, frequencies: Tensor, phases: Tensor) -> Tensor:
    return decorrelation_loss(rff(x, frequencies, phases), w, blocks(frequencies))
