"""A step of StableNet's weigher: its memory, its solve on the CPU, and news from the card."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from stablefit._backend import _native
from stablefit._utils.types import Array

Limits = tuple[float, float, float]


class Status(NamedTuple):
    ess: float
    before: float
    after: float
    bad_row: float = -1
    bad_column: float = 0
    bad_value: float = 0


@dataclass(frozen=True)
class Memory:
    features: Tensor
    weights: Tensor
    variance: Tensor  # the share of one row's variance that a slot has kept. 0 while it is empty
    steps: Tensor
    is_queue: bool
    momentum: float

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.features, self.weights, self.variance, self.steps

    @property
    def largest(self) -> float:
        return min(torch.finfo(self.features.dtype).max, 1e30)

    def like(self, batch: Tensor) -> "Memory":
        """On the batch's device and in its precision. Tensors that are so already are shared."""
        features, weights, variance = (part.to(batch).contiguous() for part in self.tensors[:3])
        steps = self.steps.to(batch.device)
        return replace(self, features=features, weights=weights, variance=variance, steps=steps)

    def recall(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The filled slots, spread out again to the variance that averaging took from them."""
        count = int(self.variance.count_nonzero())
        rows, weights, variance = (part[:count].to(batch) for part in self.tensors[:3])
        if count and not self.is_queue:
            mean = rows.mean(dim=0)
            rows = mean + (rows - mean) / variance[:, None].sqrt()
            # An average never quite forgets a feature that has gone constant, and standardising
            # would blow up what is left of it.
            rows = torch.where((batch == batch[0]).all(dim=0), batch[0], rows)
        return rows, weights

    def remember(self, batch: Tensor, weights: Tensor) -> None:
        count = min(len(batch), len(self.weights))
        if self.is_queue:
            for part in self.tensors[:3]:
                part.copy_(part.roll(count, dims=0))
        stored, stored_weights, variance = (part[:count] for part in self.tensors[:3])
        new = torch.ones_like(variance)
        if not self.is_queue:
            new.masked_fill_(variance > 0, 1 - self.momentum)
        stored.lerp_(batch[:count].to(stored), new[:, None])
        stored_weights.lerp_(weights[:count].to(stored_weights), new)
        variance.copy_((1 - new) ** 2 * variance + new**2)
        self.steps.add_(1)


def on_cpu(
    batch: Tensor, memory: Memory, waves: Array, limits: Limits, max_iter: int
) -> tuple[Tensor, Status]:
    """The weights, in float64. `waves` are the frequencies above the phases."""
    past, past_weights = memory.recall(batch)
    arrays = torch.cat([batch, past]).numpy(force=True), past_weights.numpy(force=True)
    weights, before, after = _native.weigh_batch(*arrays, waves[0], waves[1], *limits, max_iter)
    return torch.from_numpy(weights), Status(1 / float((weights**2).mean()), before, after)


class Later:
    """A status on its way from the card."""

    def __init__(self, status: Tensor) -> None:
        self._status, self._event = status.to("cpu", non_blocking=True), None
        if status.is_cuda:
            self._event = torch.cuda.current_stream(status.device).record_event()

    def has_arrived(self) -> bool:
        return self._event is None or self._event.query()

    def wait(self) -> Status:
        if self._event is not None:
            self._event.synchronize()
        return Status(*self._status.tolist())
