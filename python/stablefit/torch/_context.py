"""Describing an input's context by what a network's early layers give, averaged over space."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from stablefit.torch._modes import evaluating

Layers = Sequence[str] | None


def style_statistics(backbone: nn.Module, inputs: object, *, layers: Layers = None) -> Tensor:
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
    with evaluating(backbone), torch.no_grad(), capturing_maps(backbone, inputs, layers) as maps:
        backbone(inputs)
    return channel_moments(maps, layers)


def channel_moments(maps: list[Tensor], layers: Layers) -> Tensor:
    """Each channel's mean and standard deviation over space.

    Unless the layers were named, the last of several maps is left out: it describes the object.
    """
    if not layers and len(maps) > 1:
        maps = maps[:-1]
    moments = []
    for values in map(_flatten_space, maps):
        means = values.mean(dim=2, keepdim=True)
        moments += [means[..., 0], (values - means).square().mean(dim=2).sqrt()]
    return torch.cat(moments, dim=1)


def channel_means(maps: list[Tensor], layers: Layers) -> Tensor:
    """Each channel's mean over space.

    Unless the layers were named, only the first map counts, because what is balanced against the
    target must not describe the object.
    """
    if not layers:
        maps = maps[:1]
    return torch.cat([_flatten_space(values).mean(dim=2) for values in maps], dim=1)


@contextmanager
def capturing_maps(backbone: nn.Module, inputs: object, layers: Layers) -> Iterator[list[Tensor]]:
    """Around a forward pass: yields a list, which is filled with feature maps when the block ends.

    They are the outputs of the named layers, or by default the last output at each spatial size.
    A map of the input's own size counts only if there is no other.
    """
    modules = dict(backbone.named_modules())
    if layers is not None and (isinstance(layers, str) or not layers or set(layers) - set(modules)):
        raise ValueError(
            "layers and context_layers must list names from backbone.named_modules(); "
            f"got {layers!r}."
        )
    found: dict[nn.Module | torch.Size, Tensor] = {}  # by named layer, or else by spatial size

    def record(module: nn.Module, _: object, output: object) -> None:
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


def _flatten_space(values: Tensor) -> Tensor:
    """To shape (batch, channels, positions)."""
    return values.float().reshape(*values.shape[:2], -1)
