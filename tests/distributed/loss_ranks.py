"""What each rank does in test_losses_on_ranks: a step of DistributedDataParallel for each loss."""

import pickle
import sys
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import stablefit as sf
from support import correlated, uneven_weights

CUTS = [0, 0, 1, 12]  # of three ranks, the first has no rows and the second has one
LOSSES = {
    "vicreg": lambda a, b, w, **sync: sf.torch.vicreg_loss(a, b, **sync),
    "barlow": lambda a, b, w, **sync: sf.torch.barlow_twins_loss(a, b, strict=True, **sync),
    "coral": lambda a, b, w, **sync: sf.torch.coral_loss(a, b[w > 0.5], **sync),
    "hsic": lambda a, b, w, **sync: sf.torch.hsic_loss(a, b, w, n_features=16, **sync),
}


def step(name, rows=slice(None), seed=0, **sync):
    """The loss, and the gradient of the model's weights."""
    torch.manual_seed(0)
    model = torch.nn.Linear(5, 70, dtype=torch.float64)
    wrapped = DistributedDataParallel(model) if sync else model
    views = torch.from_numpy(correlated(24, 5)).view(2, 12, 5)[:, rows]
    torch.manual_seed(seed)
    w = torch.from_numpy(uneven_weights(12))[rows]
    loss = LOSSES[name](*wrapped(views).tanh(), w, **sync)
    loss.backward()
    return loss.detach(), model.weight.grad


def error_of(a, b):
    try:
        sf.torch.vicreg_loss(a, b, sync=True)
    except ValueError as error:
        return str(error)


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    rank, pair = dist.get_rank(), dist.new_group([1, 2])
    own = slice(CUTS[rank], CUTS[rank + 1])
    results = {name: step(name, own, seed=rank, sync=True) for name in LOSSES}
    results["columns"] = error_of(*torch.ones(2, 4, 3 + rank))
    results["rows"] = error_of(torch.ones(2 + rank, 3), torch.ones(4 - rank, 3))
    rows = torch.from_numpy(correlated(12, 5))
    results["alone"] = sf.torch.coral_loss(rows[rank:], rows.cos())
    if rank > 0:
        results["group"] = sf.torch.coral_loss(rows[own], rows[own].cos(), sync=pair)
    (Path(sys.argv[1]) / f"{rank}.pickle").write_bytes(pickle.dumps(results))
    dist.barrier()
    dist.destroy_process_group()
