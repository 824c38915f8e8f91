"""A step of StableNet's weigher: its memory, its solve on the CPU, and its status from the GPU."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from stablefit._backend import _native
from stablefit._utils.types import Array

Limits = tuple[float, float, float]  # min_ess, min_weight and max_weight


class Status(NamedTuple):
    """A step's ESS, the dependence before and after it, and the batch's first invalid value."""

    ess: float
    before: float
    after: float
    bad_row: float = -1  # −1 if every value is valid
    bad_column: float = 0
    bad_value: float = 0


@dataclass(frozen=True)
class Memory:
    """Rows of earlier batches and their weights, as a queue or as moving averages."""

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
        """The largest magnitude that a batch may hold."""
        return min(torch.finfo(self.features.dtype).max, 1e30)

    def like(self, batch: Tensor) -> "Memory":
        """On the batch's device and in its precision. Tensors that are so already are shared."""
        features, weights, variance = (tensor.to(batch).contiguous() for tensor in self.tensors[:3])
        steps = self.steps.to(batch.device)
        return replace(self, features=features, weights=weights, variance=variance, steps=steps)

    def recall(self, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The filled slots, spread out again to the variance that averaging took from them."""
        count = int(self.variance.count_nonzero())
        rows, weights, variance = (tensor[:count].to(batch) for tensor in self.tensors[:3])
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
            for tensor in self.tensors[:3]:
                tensor.copy_(tensor.roll(count, dims=0))
        stored, stored_weights, variance = (tensor[:count] for tensor in self.tensors[:3])
        new = torch.ones_like(variance)
        if not self.is_queue:
            new.masked_fill_(variance > 0, 1 - self.momentum)
        stored.lerp_(batch[:count].to(stored), new[:, None])
        stored_weights.lerp_(weights[:count].to(stored_weights), new)
        variance.copy_((1 - new) ** 2 * variance + new**2)
        self.steps.add_(1)


def on_cpu(
    batch: Tensor, memory: Memory, spectrum: Array, limits: Limits, max_iter: int
) -> tuple[Tensor, Status]:
    """The weights, in float64. `spectrum[0]` are the frequencies, and `spectrum[1]` the phases."""
    past, past_weights = memory.recall(batch)
    arrays = torch.cat([batch, past]).numpy(force=True), past_weights.numpy(force=True)
    frequencies, phases = spectrum
    weights, before, after = _native.weigh_batch(*arrays, frequencies, phases, *limits, max_iter)
    return torch.from_numpy(weights), Status(1 / float((weights**2).mean()), before, after)


class Later:
    """A `Status` that is being copied from the device, without blocking the host."""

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
