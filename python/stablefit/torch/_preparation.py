"""Passes over the rows before the first epoch: to cache frozen layers, and to describe contexts."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from stablefit.torch._context import Layers, capturing_maps
from stablefit.torch._modes import evaluating
from stablefit.torch._run import Run

Describe = Callable[[list[Tensor], Layers], Tensor]  # from a batch's feature maps to a row each


def fill_cache(run: Run) -> None:
    """With `cache_features`, run the frozen layers on every row and serve their output instead."""
    if run.cached_layers is None:
        return
    outputs, targets = [], []
    with _without_training(run):
        for batch in run.batches.in_order():
            targets.append(batch.targets.cpu())
            outputs.append(_copy_for_cache(run.cached_layers(batch.inputs)))
    run.batches.cache(torch.cat(outputs), torch.cat(targets))


def describe_contexts(
    run: Run, describe: Describe, layers: Layers, *, also_fill_cache: bool
) -> tuple[Tensor, Tensor]:
    """The contexts and the targets of this rank's own rows.

    The pass reads the data set itself, because the layers that it describes may be cached ones.
    With `also_fill_cache` it does the work of `fill_cache` too, which saves a second pass.
    """
    backbone = run.model[0]
    cached_layers = run.cached_layers if also_fill_cache else None
    contexts, outputs, targets = [], [], []
    with _without_training(run):
        for batch in run.batches.uncached().in_order():
            targets.append(batch.targets.cpu())
            with capturing_maps(backbone, batch.inputs, layers) as maps:
                if cached_layers is None:
                    backbone(batch.inputs)
                else:
                    output = cached_layers(batch.inputs)
                    outputs.append(_copy_for_cache(output))
                    run.uncached_layers(output)
            contexts.append(describe(maps, layers).cpu())
    y = torch.cat(targets)
    if outputs:
        run.batches.cache(torch.cat(outputs), y)
    return torch.cat(contexts), y.reshape(len(y), -1).squeeze(1).clone()


@contextmanager
def _without_training(run: Run) -> Iterator[None]:
    with evaluating(run.model), torch.no_grad(), run.autocast(), run.ranks.failing_together():
        yield


def _copy_for_cache(output: object) -> Tensor:
    """A copy, because the next layer may work in place."""
    if not isinstance(output, Tensor):
        raise ValueError(f"cache_features keeps tensors, and got a {type(output).__name__}.")
    return output.to("cpu", copy=True)
