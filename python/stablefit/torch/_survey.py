"""What the trainer learns about each row once, before the first epoch."""

import warnings
from collections.abc import Callable
from copy import deepcopy
from typing import Any

import torch
from sklearn.base import clone
from torch import Tensor, nn

from stablefit._weighers.balancer import ConfounderBalancer
from stablefit._weighers.offsets import ContextOffsets
from stablefit.torch._context import Layers, first_means, style, watching
from stablefit.torch._data import Batches
from stablefit.torch._modes import evaluating, split_frozen
from stablefit.torch._ranks import joined
from stablefit.torch._run import Run


def survey(
    run: Run,
    frozen: nn.Module | None,
    describe: Callable[[list[Tensor], Layers], Tensor] | None = None,
    layers: Layers = None,
    batches: Batches | None = None,
) -> tuple[Tensor, Tensor]:
    """The contexts and targets of this rank's own rows. The pass caches what `frozen` gives."""
    backbone, contexts, targets, kept = run.model[0], [], [], []
    rest = backbone if frozen is None else split_frozen(backbone)[1]

    def start(inputs: Any) -> Any:
        if frozen is None:
            return inputs
        output = frozen(inputs)
        if not isinstance(output, Tensor):
            raise ValueError(f"cache_features keeps tensors, and got a {type(output).__name__}.")
        kept.append(output.to("cpu", copy=True))
        return output

    with evaluating(run.model), torch.no_grad(), run.autocast(), run.comm.together():
        for batch in (batches or run.batches).in_order():
            targets.append(batch.targets.cpu())
            if describe is None:
                start(batch.inputs)
                continue
            with watching(backbone, batch.inputs, layers) as maps:
                rest(start(batch.inputs))
            contexts.append(describe(maps, layers).cpu())
    y = torch.cat(targets)
    if kept:
        run.batches.cache(torch.cat(kept), y)
    return torch.cat(contexts or [torch.empty(0)]), y.reshape(len(y), -1).squeeze(1)


def balance(
    run: Run, balancer: Any, layers: Layers, frozen: Any, task: str, optimizer: Any, seed: int
) -> ConfounderBalancer:
    """Train for one epoch, balance the early layers against the target, and undo the epoch."""
    if frozen is not None:
        survey(run, frozen)
    initial = deepcopy(run.model.state_dict())
    try:
        run.train(run.batches.epoch(0, seed), optimizer)
        contexts, y = survey(run, None, first_means, layers, run.batches.uncached())
    finally:
        run.model.load_state_dict(initial)
    kind = "classes" if task == "classification" else "continuous"
    default = ConfounderBalancer(treatment=kind, min_ess=0.1, min_weight=0.03, tol=1e-3)
    balancer = default if balancer is None else clone(balancer)
    fixed = None if run.sample_weight is None else run.sample_weight[run.batches.own]
    with warnings.catch_warnings():  # channels are never fully balanced, and need not be
        warnings.filterwarnings("ignore", "The weights leave|Overlap is poor")
        balancer._fit(contexts.numpy(), y.numpy(), fixed, run.comm)
    run.weights = joined(run.comm, torch.from_numpy(balancer.weights_).float())
    return balancer


def offset(run: Run, offsets: Any, layers: Layers, frozen: Any) -> ContextOffsets:
    """Offsets from the style that the backbone sees as it is now."""
    styles, y = survey(run, frozen, style, layers)
    weights = run.batches.draws()
    if run.sample_weight is not None:
        weights *= run.sample_weight[run.batches.own]
    rows = [joined(run.comm, part).numpy() for part in (styles, y, weights)]
    offsets = ContextOffsets() if offsets is None else clone(offsets)
    with run.comm.together():
        if run.comm.rank == 0 and offsets.fit(*rows).classes_[0] < 0:
            raise ValueError(f"Each target must be a class from 0 up; got {offsets.classes_[0]}.")
    offsets = run.comm.share(offsets)
    classes = torch.from_numpy(offsets.classes_).long()
    run.offsets = torch.zeros(len(offsets.offsets_), int(classes[-1]) + 1)
    run.offsets[:, classes] = torch.from_numpy(offsets.offsets_).float()
    return offsets
