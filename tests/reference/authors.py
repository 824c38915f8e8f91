"""The procedure of StableNet's released code, from its formulas, with torch's autograd."""

import numpy as np
import torch


def features(x, frequency, phases):
    angles = frequency * x + phases
    angles = angles - angles.amin(dim=1, keepdim=True)
    angles = angles / angles.amax(dim=1, keepdim=True) * np.pi / 2
    return 2**0.5 * (angles.cos() + angles.sin())


def dependence(z, shares):
    mean = shares @ z
    cov = (z * shares[:, None]).T @ z - torch.outer(mean, mean)
    return cov.square().sum() - cov.diagonal().square().sum()


def logits(x, memory_logits, frequencies, phases):
    """Of the rows of x that come before the memory's."""
    own = torch.ones(len(x) - len(memory_logits), dtype=x.dtype, requires_grad=True)
    optimizer = torch.optim.SGD([own], lr=1, momentum=0.9)
    for step, draws in enumerate(zip(frequencies, phases, strict=True)):
        optimizer.param_groups[0]["lr"] = 1 if step < len(frequencies) / 2 else 0.1
        optimizer.zero_grad()
        shares = torch.cat([own, memory_logits]).softmax(dim=0)
        loss = dependence(features(x, *draws), shares) / 70 + own.softmax(dim=0).square().sum()
        loss.backward()
        optimizer.step()
    return own.detach()


def weights(batches, memory_size, seed):
    """For each of a run of float64 batches, with the draws that the weigher makes."""
    memory = torch.zeros(memory_size, batches[0].shape[1], dtype=torch.float64)
    memory_logits = torch.ones(memory_size, dtype=torch.float64)
    for number, batch in enumerate(batches):
        rng = np.random.default_rng((seed, number))
        draws = rng.standard_normal(20), rng.uniform(0, 2 * np.pi, (20, batch.shape[1]))
        own = logits(torch.cat([batch, memory]), memory_logits, *map(torch.from_numpy, draws))
        kept, count = number / (number + 1) if number < 10 else 0.9, min(len(batch), memory_size)
        memory[:count] = kept * memory[:count] + (1 - kept) * batch[:count]
        memory_logits[:count] = kept * memory_logits[:count] + (1 - kept) * own[:count]
        yield len(batch) * own.softmax(dim=0)
