"""The CUDA back end. This module is light; the others import torch, and are loaded on first use.

- `plain`: the primitives (moments, scores, products, Fourier features) in torch ops.
- `launch`: the same primitives on our kernels.
- `check`: the self-check that the kernels must pass on each device.
- `select`: which of the two implementations a device gets.
- `dispatch`: the widths up to which the kernels are used.
- `compose`: the decorrelation loss, built from the primitives.
- `fit`: the passes of a fit, built from the primitives.
- `step`: one step of StableNet's weigher.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING

from stablefit._utils.extras import require
from stablefit._utils.messages import counted

if TYPE_CHECKING:
    import torch

MODULE = "stablefit._backend.cuda._kernels"

# For each device that has been used: "kernels", or "torch" and the reason.
in_use: dict[str, str] = {}


def info() -> dict[str, object]:
    return {"built": find_spec(MODULE) is not None, "devices": dict(in_use)}


def holds(values: object) -> bool:
    """Whether `values` is a tensor on a CUDA device."""
    return getattr(values, "is_cuda", False) is True


def resolve(device: object) -> "torch.device | None":
    """None for the CPU, or else a CUDA `torch.device` that exists."""
    name = str(device)
    if name == "cpu":
        return None
    kind, colon, index = name.partition(":")
    if kind != "cuda" or (colon and not index.isdecimal()):
        raise ValueError(f'device must be "cpu", "cuda" or "cuda:N"; got {device!r}.')
    require("torch", "torch", f"device={name!r}")
    import torch

    count = torch.cuda.device_count()
    if int(index or 0) >= count:
        build = "" if torch.version.cuda else ", and was built without CUDA"
        raise ValueError(
            f"device={name!r} is not available: PyTorch sees {counted(count, 'GPU')}{build}."
        )
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
