"""Temporary changes to modules and to global random state."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import nn


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Eval mode, after which each submodule gets its own mode back."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def autocast(device: torch.device, precision: torch.dtype | None) -> torch.autocast:
    """Mixed precision, or none if `precision` is None, without torch's cache of cast weights.

    Inside a caller's autocast that cache outlives the optimizer's step, and would be stale.
    """
    torch.clear_autocast_cache()
    return torch.autocast(device.type, precision, precision is not None, cache_enabled=False)


def is_frozen(module: nn.Module) -> bool:
    return not any(parameter.requires_grad for parameter in module.parameters())


def start_training(model: nn.Module) -> None:
    """Training mode, but a submodule whose parameters are all frozen keeps its mode."""
    frozen = [block for block in model.modules() if list(block.parameters()) and is_frozen(block)]
    modes = [(module, module.training) for block in frozen for module in block.modules()]
    model.train()
    for module, training in modes:
        module.training = training


def split_frozen(backbone: nn.Module) -> tuple[nn.Module, nn.Module]:
    """The start of a backbone that needs no gradients, and the rest."""
    if is_frozen(backbone):
        return backbone, nn.Identity()
    layers = [backbone]
    # A subclass with a forward of its own may not run its layers in order.
    if type(backbone).forward is nn.Sequential.forward:
        layers = list(backbone)  # type: ignore[call-overload]
    count = [is_frozen(layer) for layer in layers].index(False)
    if count == 0:
        raise ValueError(
            "cache_features needs a frozen backbone, or an nn.Sequential that starts with frozen "
            "layers. Freeze them with requires_grad_(False)."
        )
    return nn.Sequential(*layers[:count]), nn.Sequential(*layers[count:])


@contextmanager
def seeded(device: torch.device, *key: int) -> Iterator[None]:
    """Seed every global generator that a model or a data set may use, and restore them after."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    accelerator = device.type != "cpu"
    devices = range(torch.get_device_module(device).device_count()) if accelerator else []
    with torch.random.fork_rng(devices, device_type=device.type if accelerator else "cuda"):
        (torch.manual_seed if accelerator else torch.default_generator.manual_seed)(seed)
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002
