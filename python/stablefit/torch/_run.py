"""One call of the trainer's `fit`: what moves from step to step, and what a checkpoint holds."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stablefit._data.comm import Comm
from stablefit.torch import _ranks
from stablefit.torch._data import Batch, Batches
from stablefit.torch._losses import with_offsets
from stablefit.torch._modes import autocast, start_training
from stablefit.torch._schedule import Schedule

Record = dict[str, float]


@dataclass
class Run:
    model: nn.Sequential
    network: nn.Module  # from a batch's inputs to (features, scores)
    loss: Callable[[Tensor, Tensor], Tensor]
    batches: Batches
    comm: Comm
    device: torch.device
    precision: torch.dtype | None
    sample_weight: Tensor | None  # for the rows of this rank's data set
    weights: Tensor | None = None  # for all ranks' rows, as are the offsets
    offsets: Tensor | None = None
    history: list[Record] = field(default_factory=list)
    best: dict[str, Tensor] | None = None
    steps: int = 0

    def __post_init__(self) -> None:
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision is torch.half)

    def autocast(self) -> AbstractContextManager[Any]:
        return autocast(self.device, self.precision)

    def train(
        self,
        batches: Iterable[Batch],
        optimizer: torch.optim.Optimizer,
        weigh: Callable[[Tensor], Tensor] | None = None,
        after_step: Callable[[Record], None] = lambda _: None,
    ) -> Record:
        """One epoch. Returns its mean loss and ESS."""
        start_training(self.model)
        records = []
        for batch in batches:
            targets = batch.targets  # fails before the network gets a batch that it cannot read
            with self.autocast():
                features, scores = self.network(batch.inputs)
                with self.comm.together():
                    losses = self._losses(scores, targets, batch.rows, len(features))
            with autocast(self.device, None):
                weights = weigh(features) if weigh else torch.ones_like(losses)
                for fixed, start in [(self.sample_weight, 0), (self.weights, self.batches.offset)]:
                    if fixed is not None:
                        weights = weights * fixed[start:][batch.rows].to(weights)
                loss = (weights * losses).mean()
                optimizer.zero_grad()
                self.scaler.scale(loss).backward()
                self.scaler.step(optimizer)
                self.scaler.update()
            ess = weights.mean().square() / weights.square().mean()
            records.append((loss.item(), ess.nan_to_num(0).item()))
            after_step({"loss": records[-1][0]})
        if not records:
            raise ValueError("data gave no batch to train on.")
        _ranks.share_buffers(self.comm, self.model)
        means = np.mean(self.comm.gather(np.mean(records, axis=0)), axis=0)
        return dict(zip(("loss", "ess"), means.tolist(), strict=True))

    @property
    def best_epoch(self) -> int | None:
        errors = [record.get("validation", np.inf) for record in self.history]
        return int(np.argmin(errors)) if min(errors, default=np.inf) < np.inf else None

    def note(self, record: Record) -> None:
        self.history.append(record)
        if self.best_epoch == len(self.history) - 1:
            state = self.model.state_dict()
            self.best = {name: value.to("cpu", copy=True) for name, value in state.items()}

    def state(self, schedule: Schedule) -> dict[str, Any]:
        states = self.comm.gather([generator.get_state() for generator in self.batches.generators])
        return {
            "model": self.model.state_dict(),
            "optimizer": schedule.optimizer.state_dict(),
            "scheduler": schedule.scheduler.state_dict(),
            "scaler": self.scaler.state_dict(),
            "generators": [state for rank in states for state in rank],
            **{name: getattr(self, name) for name in _KEPT},
        }

    def restore(self, saved: dict[str, Any], schedule: Schedule, same_length: bool) -> None:
        self.model.load_state_dict(saved["model"])
        schedule.restore(saved, same_length)
        if saved["scaler"]:
            self.scaler.load_state_dict(saved["scaler"])
        generators = self.batches.generators
        states = saved["generators"][self.comm.rank * len(generators) :]
        for generator, state in zip(generators, states, strict=False):
            generator.set_state(state)
        vars(self).update({name: saved[name] for name in _KEPT})

    def _losses(self, scores: Tensor, targets: Tensor, rows: Tensor | None, count: int) -> Tensor:
        if self.precision:
            scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
        if self.offsets is not None:
            scores = with_offsets(scores, self.offsets[self.batches.offset :][rows])
        losses = self.loss(scores, targets)
        if losses.shape != (count,):
            raise ValueError('loss must return one value for each row: use reduction="none".')
        if not losses.isfinite().all():
            bad = int(losses.isfinite().int().argmin())
            row = "" if rows is None else f", on a batch with row {int(rows[bad])}"
            raise ValueError(
                f"The loss is not finite in epoch {len(self.history) + 1}{row}. "
                "Look for NaN in the data, or lower the learning rate."
            )
        return losses


_KEPT = ["history", "weights", "offsets", "best", "steps"]
