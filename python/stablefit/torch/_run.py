"""One call of the trainer's `fit`: its steps, and the state that carries over between epochs."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass, field
from inspect import signature
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from stablefit.torch._checkpoint import Record, RunState
from stablefit.torch._data import Batch, Batches
from stablefit.torch._modes import autocast, seeded, start_training
from stablefit.torch._ranks import Ranks
from stablefit.torch._row_losses import RowLoss

if TYPE_CHECKING:
    from stablefit.torch._weightings import Weighting

# Stands in for an epoch's number, to seed the work that comes before the first epoch.
BEFORE_TRAINING = 2**31


def needs_closure(optimizer: torch.optim.Optimizer) -> bool:
    """Whether its step cannot do without a function that evaluates the loss, as with LBFGS."""
    closure = signature(type(optimizer).step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty


class FeaturesAndScores(nn.Module):
    """The model from the layers that each step runs: gives detached features, and the scores."""

    def __init__(self, model: nn.Sequential, uncached_layers: nn.Module) -> None:
        super().__init__()
        # It holds the whole model, so that the ranks also agree on the cached layers' parameters.
        self.model, self.uncached_layers = model, uncached_layers

    def forward(self, inputs: object) -> tuple[Tensor, Tensor]:
        features = self.uncached_layers(inputs)
        return features.detach(), self.model[1](features)


@dataclass(kw_only=True)
class Run:
    model: nn.Sequential  # the backbone and the head
    cached_layers: nn.Module | None  # with `cache_features`, the frozen start of the backbone
    uncached_layers: nn.Module  # the rest of the backbone
    network: nn.Module  # a FeaturesAndScores, whose gradients are averaged over the ranks
    loss: RowLoss
    batches: Batches
    sample_weight: Tensor | None  # for the rows of this rank's data set
    ranks: Ranks
    device: torch.device
    precision: torch.dtype | None
    seed: int
    history: list[Record] = field(default_factory=list)
    best_model_state: dict[str, Tensor] | None = None
    steps: int = 0

    def __post_init__(self) -> None:
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.precision is torch.half)

    def autocast(self) -> torch.autocast:
        return autocast(self.device, self.precision)

    def seeded(self, epoch: int) -> AbstractContextManager[None]:
        """Randomness that depends only on the seed, the epoch and the rank, so a run can resume."""
        return seeded(self.device, self.seed, epoch, self.ranks.rank)

    def train_epoch(
        self,
        epoch: int,
        optimizer: torch.optim.Optimizer,
        weighting: "Weighting",
        after_step: Callable[[Record], None] = lambda _: None,
    ) -> Record:
        """Returns the weighted loss and the ESS, each as a mean over the batches of all ranks."""
        batches = self.batches.epoch(epoch, self.seed)
        start_training(self.model)
        figures, reevaluates = [], needs_closure(optimizer)
        if reevaluates and self.scaler.is_enabled():
            raise ValueError(
                f"{type(optimizer).__name__} cannot work with the scaled loss of float16. "
                "Use autocast=torch.bfloat16, or none."
            )
        for batch in batches:
            loss, ess = self._step(batch, optimizer, weighting, reevaluates)
            figures.append((loss, ess))
            after_step({"loss": loss})
        if not figures:
            raise ValueError("data gave no batch to train on.")
        self.ranks.share_buffers(self.model)
        mean_loss, mean_ess = self.ranks.average(np.mean(figures, axis=0)).tolist()
        return {"loss": mean_loss, "ess": mean_ess}

    @property
    def best_epoch(self) -> int | None:
        """The epoch with the lowest validation error, or None without validation."""
        errors = [record.get("validation", np.inf) for record in self.history]
        return int(np.argmin(errors)) if min(errors, default=np.inf) < np.inf else None

    def record_epoch(self, record: Record) -> None:
        """Add to the history, and keep a copy of the model if it is the best so far."""
        self.history.append(record)
        if self.best_epoch == len(self.history) - 1:
            self.best_model_state = {
                name: value.to("cpu", copy=True) if isinstance(value, Tensor) else deepcopy(value)
                for name, value in self.model.state_dict().items()  # with any extra state
            }

    def state(self) -> RunState:
        own_generators = [generator.get_state() for generator in self.batches.generators]
        return {
            "model": self.model.state_dict(),
            "scaler": self.scaler.state_dict(),
            "generators": [
                state for rank in self.ranks.from_each(own_generators) for state in rank
            ],
            "seed": self.seed,
            "history": self.history,
            "best": self.best_model_state,
            "steps": self.steps,
        }

    def restore(self, saved: RunState) -> None:
        self.model.load_state_dict(saved["model"])
        if saved["scaler"]:
            self.scaler.load_state_dict(saved["scaler"])
        generators = self.batches.generators
        own_states = saved["generators"][self.ranks.rank * len(generators) :]
        for generator, state in zip(generators, own_states, strict=False):
            generator.set_state(state)
        self.history, self.steps = saved["history"], saved["steps"]
        self.best_model_state = saved["best"]

    def _step(
        self,
        batch: Batch,
        optimizer: torch.optim.Optimizer,
        weighting: "Weighting",
        reevaluates: bool,
    ) -> tuple[float, float]:
        """Returns the batch's weighted loss, and its ESS as a fraction."""
        features, losses = self._forward(batch, weighting)
        with autocast(self.device, None):
            weights = weighting.weigh_batch(batch, features, losses)
            if self.sample_weight is not None:
                weights = weights * self.sample_weight[batch.rows].to(weights)
            loss = (weights * losses).mean()
            optimizer.zero_grad()
            self.scaler.scale(loss).backward()
            if reevaluates:
                optimizer.step(self._closure(batch, optimizer, weighting, weights, loss))
            else:
                self.scaler.step(optimizer)
                self.scaler.update()
        ess = weights.mean().square() / weights.square().mean()
        return loss.item(), ess.nan_to_num(0).item()

    def _forward(self, batch: Batch, weighting: "Weighting") -> tuple[Tensor, Tensor]:
        """The features, and each row's loss."""
        targets = batch.targets  # fails before the network gets a batch that it cannot read
        with self.autocast():
            features, scores = self.network(batch.inputs)
            with self.ranks.failing_together():
                if self.precision:
                    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))
                losses = self.loss(weighting.adjust_scores(scores, batch), targets)
                self._check_losses(losses, batch, len(features))
        return features, losses

    def _closure(
        self,
        batch: Batch,
        optimizer: torch.optim.Optimizer,
        weighting: "Weighting",
        weights: Tensor,
        first_loss: Tensor,
    ) -> Callable[[], float]:
        """For an optimizer that evaluates a batch many times. The weights stay as they are."""
        known = [first_loss]  # whose gradients are in place

        def closure() -> float:
            if not known:
                optimizer.zero_grad()
                known.append((weights * self._forward(batch, weighting)[1]).mean())
                known[0].backward()
            # All ranks must see one loss, or their line searches would take different paths.
            return float(self.ranks.average(np.array(known.pop().item())))

        return closure

    def _check_losses(self, losses: Tensor, batch: Batch, n_rows: int) -> None:
        if losses.shape != (n_rows,):
            raise ValueError('loss must return one value for each row: use reduction="none".')
        if not losses.isfinite().all():
            first_bad = int(losses.isfinite().int().argmin())
            row = (
                "" if batch.rows is None else f", on a batch with row {int(batch.rows[first_bad])}"
            )
            raise ValueError(
                f"The loss is not finite in epoch {len(self.history) + 1}{row}. "
                "Look for NaN in the data, or lower the learning rate."
            )
