"""Describing an input's context by the spatial means of a network's early layers."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


def context_features(backbone: nn.Module, inputs: Any, layers: Sequence[str] | None) -> Tensor:
    """The named layers' outputs, averaged over space and joined.

    The default is one layer: the last at the first spatial size below the input's.
    Deeper layers describe the object, which must not be balanced away.
    """
    modules = dict(backbone.named_modules())
    if layers is not None and (isinstance(layers, str) or not layers or set(layers) - set(modules)):
        raise ValueError(
            f"context_layers must list names from backbone.named_modules(); got {layers!r}."
        )
    pooled: dict[Any, Tensor] = {}

    def record(module: nn.Module, _: Any, output: Any) -> None:
        if not isinstance(output, Tensor):
            return
        space = tuple(output.shape[2:])
        if layers is not None or (output.ndim >= 4 and max(space) > 1):
            means = output.float().reshape(*output.shape[:2], -1).mean(dim=2)
            pooled[space if layers is None else module] = means

    hooks = [modules[name].register_forward_hook(record) for name in layers or modules]
    try:
        backbone(inputs)
    finally:
        for hook in hooks:
            hook.remove()
    if layers is None and len(pooled) > 1 and isinstance(inputs, Tensor):
        pooled.pop(tuple(inputs.shape[2:]), None)
    if not pooled:
        raise ValueError(
            'weighting="context" found no feature maps in the backbone. Name the layers that '
            "describe the context in context_layers."
        )
    return torch.cat(list(pooled.values())[: None if layers else 1], dim=1)
