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
        A convolutional network, or a transformer. For tokens, the statistics are over the tokens,
        padding included, and `layers` must be given.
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

    Examples
    --------
    >>> from torch import nn
    >>> cnn = nn.Sequential(nn.Conv2d(3, 8, 3, stride=2), nn.ReLU(), nn.Conv2d(8, 16, 3, stride=2))
    >>> sf.torch.style_statistics(cnn, torch.rand(5, 3, 32, 32)).shape
    torch.Size([5, 16])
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
    layout = _Layout()
    n_rows: list[int] = []
    named = {modules[name] for name in layers or ()}

    def record(module: nn.Module, _: object, output: object) -> None:
        layout.follow(module)
        if isinstance(output, tuple) and output:  # as attention and recurrent layers give
            output = output[0]
        if not isinstance(output, Tensor):
            return
        n_rows[:] = output.shape[:1]  # the backbone's own output is the last
        if module in named:
            found[module] = layout.channels_first(output).clone()  # the next may work in place
        elif not named and output.ndim >= 4 and layout.may_be_map(output):
            values = layout.channels_first(output)
            if max(values.shape[2:]) > 1:
                found[values.shape[2:]] = values

    maps: list[Tensor] = []
    with ExitStack() as hooks:
        for module in modules.values():
            hooks.enter_context(module.register_forward_hook(record))
        yield maps
    if len(found) > 1 and isinstance(inputs, Tensor):
        found.pop(inputs.shape[2:], None)
    if not found:
        raise ValueError(
            "The backbone has no feature maps. Name the layers that describe the context in "
            "the trainer's context_layers, or in layers."
        )
    for key, values in found.items():
        tokens_first = isinstance(key, nn.Module) and _has_tokens_first(key, values, n_rows[0])
        maps.append(values.transpose(0, 2) if tokens_first else values)


class _Layout:
    """Where the channels lie in an output, going by the latest layer that has a number of them.

    Convolutions put them after the batch, and the layers of a transformer put them last.
    """

    def __init__(self) -> None:
        self._count, self._last = 0, False

    def follow(self, module: nn.Module) -> None:
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            self._count, self._last = module.out_channels, False
        elif isinstance(module, nn.Linear):
            self._count, self._last = module.out_features, True
        elif isinstance(module, nn.Embedding):
            self._count, self._last = module.embedding_dim, True
        elif isinstance(module, nn.MultiheadAttention):
            self._count, self._last = module.embed_dim, True
        elif isinstance(module, nn.RNNBase):
            directions = 1 + module.bidirectional
            self._count, self._last = (module.proj_size or module.hidden_size) * directions, True
        elif isinstance(module, nn.LayerNorm | nn.RMSNorm) and len(module.normalized_shape) == 1:
            self._count, self._last = module.normalized_shape[0], True

    def may_be_map(self, output: Tensor) -> bool:
        """False for the likes of attention scores, which have tokens on two axes."""
        return not self._last or self._count in (output.shape[1], output.shape[-1])

    def channels_first(self, output: Tensor) -> Tensor:
        if output.ndim < 3:
            return output
        fits_first, fits_last = (output.shape[axis] == self._count for axis in (1, -1))
        if fits_first != fits_last:
            is_last = fits_last and (self._last or output.ndim == 3)
        else:
            is_last = self._last and (fits_last or output.ndim == 3)
        return output.movedim(-1, 1) if is_last else output


def _has_tokens_first(layer: nn.Module, values: Tensor, n_rows: int) -> bool:
    """Whether `values` are (tokens, channels, batch), as without ``batch_first``."""
    if values.ndim != 3 or values.shape[2] != n_rows:
        return False
    sequential = (m for m in layer.modules() if isinstance(m, nn.MultiheadAttention | nn.RNNBase))
    return len(values) != n_rows or any(not module.batch_first for module in sequential)


def _flatten_space(values: Tensor) -> Tensor:
    """To shape (batch, channels, positions)."""
    return values.float().reshape(*values.shape[:2], -1)
