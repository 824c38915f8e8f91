"""StableNet's weights by the procedure of its authors' released code, at their defaults.

The memory starts as rows of zeros. Its `weights` hold logits here, which start at 1.
"""

import numpy as np
import torch
from torch import Tensor

from stablefit._backend import _native
from stablefit._backend.cuda.step import Memory, Status

_STEPS = 20
_PLAIN_MEAN_BATCHES = 10  # the memory is the mean of the first batches, and then a moving average


def solve(batch: Tensor, memory: Memory, generator: np.random.Generator) -> tuple[Tensor, Status]:
    """The batch's logits, on the CPU."""
    rows = torch.cat([batch, memory.features.to(batch)]).contiguous().numpy(force=True)
    frequencies = generator.standard_normal(_STEPS)
    phases = generator.uniform(0, 2 * np.pi, (_STEPS, rows.shape[1]))
    past = memory.weights.double().numpy(force=True)
    found, before, after = _native.authors_batch(rows, past, frequencies, phases)
    logits, n_pairs = torch.from_numpy(found), max(rows.shape[1] * (rows.shape[1] - 1), 1)
    ess = 1 / float(weights_of(logits).square().mean())
    return logits, Status(ess, before / n_pairs, after / n_pairs)


def weights_of(logits: Tensor) -> Tensor:
    return len(logits) * logits.softmax(dim=0)


def remember(memory: Memory, batch: Tensor, logits: Tensor) -> None:
    steps, count = int(memory.steps), min(len(batch), len(memory.weights))
    share = 1 / (steps + 1) if steps < _PLAIN_MEAN_BATCHES else 1 - memory.momentum
    memory.features[:count].lerp_(batch[:count].to(memory.features), share)
    memory.weights[:count].lerp_(logits[:count].to(memory.weights), share)
    memory.steps.add_(1)
