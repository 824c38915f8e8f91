"""Describing an input's context by what a network's early layers give, averaged over space."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from stablefit.torch._modes import evaluating

Layers = Sequence[str] | None


def style_statistics(backbone: nn.Module, inputs: Any, *, layers: Layers = None) -> Tensor:
    """Each input's style: the mean and standard deviation over space of early channels.

    The backbone is run once, in eval mode and without gradients, and is left as it was.

    Parameters
    ----------
    backbone : Module
        A convolutional network, whose feature maps have shape (batch, channels, height, width).
    inputs : Tensor
        A batch.
    layers : sequence of str, optional
        Names from ``backbone.named_modules()``. By default, the last module at each spatial size
        but the input's and the smallest. In a ResNet, those are the stem and stages 1 to 3.

    Returns
    -------
    Tensor of shape (batch, 2 × channels), for `ContextOffsets`.

    References
    ----------
    Huang and Belongie. Arbitrary Style Transfer in Real-time with Adaptive Instance Normalization.
    ICCV, 2017.
    """
    with evaluating(backbone), torch.no_grad(), watching(backbone, inputs, layers) as maps:
        backbone(inputs)
    return style(maps, layers)


def style(maps: list[Tensor], layers: Layers) -> Tensor:
    early = maps if layers else maps[:-1] or maps  # the last describes the object
    parts = []
    for values in map(_flat, early):
        means = values.mean(dim=2, keepdim=True)
        parts += [means[..., 0], (values - means).square().mean(dim=2).sqrt()]
    return torch.cat(parts, dim=1)


def first_means(maps: list[Tensor], layers: Layers) -> Tensor:
    """Only the first block by default, since what is balanced must not describe the object."""
    return torch.cat([_flat(values).mean(dim=2) for values in maps[: None if layers else 1]], dim=1)


@contextmanager
def watching(backbone: nn.Module, inputs: Any, layers: Layers) -> Iterator[list[Tensor]]:
    """A list that holds, on leaving, the named layers' outputs or the last at each smaller size."""
    modules = dict(backbone.named_modules())
    if layers is not None and (isinstance(layers, str) or not layers or set(layers) - set(modules)):
        raise ValueError(
            "layers and context_layers must list names from backbone.named_modules(); "
            f"got {layers!r}."
        )
    found: dict[Any, Tensor] = {}

    def record(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and layers:
            found[module] = output.clone()  # the next layer may work in place
        elif isinstance(output, Tensor) and output.ndim >= 4 and max(output.shape[2:]) > 1:
            found[output.shape[2:]] = output

    maps: list[Tensor] = []
    with ExitStack() as hooks:
        for name in layers or modules:
            hooks.enter_context(modules[name].register_forward_hook(record))
        yield maps
    if len(found) > 1 and isinstance(inputs, Tensor):
        found.pop(inputs.shape[2:], None)
    if not found:
        raise ValueError(
            "The backbone has no feature maps. Name the layers that describe the context in "
            "the trainer's context_layers, or in layers."
        )
    maps += found.values()


def _flat(values: Tensor) -> Tensor:
    return values.float().reshape(*values.shape[:2], -1)
