"""The CUDA back end. This module is light; the others import torch, and are loaded on first use.

`plain` has the primitives in torch ops, `launch` the same on our kernels, `select` chooses between
them after `check`, and `table` by shape. `compose` builds the loss out of either, and `fit` the
passes of a fit.
"""

from importlib.util import find_spec
from typing import Any

from stablefit._utils.extras import require

MODULE = "stablefit._backend.cuda._kernels"

# For each device that has been used: "kernels", or "torch" and the reason.
in_use: dict[str, str] = {}


def info() -> dict[str, Any]:
    return {"built": find_spec(MODULE) is not None, "devices": dict(in_use)}


def holds(values: Any) -> bool:
    return getattr(values, "is_cuda", False) is True


def resolve(device: Any) -> Any:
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
        raise ValueError(f"device={name!r} is not available: PyTorch sees {count} GPU(s){build}.")
    return torch.device("cuda", int(index) if index else torch.cuda.current_device())
