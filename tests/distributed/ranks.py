"""What each rank does in test_ranks. It saves its results, and the tests compare them."""

import os
import pickle
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import stablefit as sf
from documented_weigher import AnchorDecorrelator
from support import correlated, uneven_weights

TIGHT = {"tol": 1e-9, "min_ess": 0.7}
CUTS = {2: [0, 100, None], 3: [0, 0, 170, None]}  # of three ranks, the first has no rows


def fits():
    """For each case, a weigher and the arguments of its fit."""
    X, base = correlated(100_000, 4), uneven_weights(100_000)
    frame = pd.DataFrame(X[:, :2], columns=["a", "b"]).assign(site=np.where(X[:, 2] > 0, "p", "q"))
    frame.loc[50_000:60_000, "site"] = "late"
    coded = frame[:40_000].assign(site=pd.Categorical((X[:40_000, 2].clip(-2, 2) * 20).round()))
    arms = np.digitize(X[:, 0] + 3 * np.sin(np.arange(len(X))), [-1, 1])
    rff = sf.Decorrelator(features="rff", n_frequencies=2, random_state=0, **TIGHT)
    return {
        "rank": (sf.Decorrelator(**TIGHT), X, None, None),
        "linear, weighted": (sf.Decorrelator(features="linear", **TIGHT), X, None, base),
        "rff": (rff, X[:40_000], None, None),
        "frame": (sf.Decorrelator(**TIGHT), frame, None, base),
        "wide": (sf.Decorrelator(**TIGHT), correlated(200, 40), None, None),
        "new weigher": (AnchorDecorrelator(anchor="x1", **TIGHT), X, None, base),
        "halves": (sf.GlobalBalancer(**TIGHT), X, None, base),
        "codes": (sf.Decorrelator(**TIGHT), coded, None, base[:40_000]),
        "rare": (sf.Decorrelator(**TIGHT), np.hstack([X[:9000, :1], X[:9000] > 3.3]), None, None),
        "entropy": (sf.ConfounderBalancer(objective="entropy", tol=1e-9), X, arms, base),
        "att": (sf.ConfounderBalancer(estimand="att", tol=1e-9), X, arms > 1, base),
        "srdo": (sf.SRDO(), X[:3000], None, None),
        "balancer": (sf.ConfounderBalancer(**TIGHT), X, arms, None),
    }


def batches():
    return torch.from_numpy(correlated(600, 6)).split(200)


def images():
    arrays = sf.datasets.make_context_digits("train", random_state=0)
    return TensorDataset(*(torch.from_numpy(array[:240]) for array in arrays))


def trainer(weighting, seed=0, norm=True, **options):
    torch.manual_seed(seed)
    block = [nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4) if norm else nn.Identity(), nn.Tanh()]
    backbone = nn.Sequential(*block, nn.Flatten(), nn.Linear(64, 6))
    options = {"epochs": 2, "batch_size": 40, "random_state": 0} | options
    return sf.torch.StableNetTrainer(backbone, nn.Linear(6, 10), weighting=weighting, **options)


def whole_batch_trainer(weighting, seed=0):
    sgd = lambda parameters: torch.optim.SGD(parameters, 0.1)  # noqa: E731
    return trainer(weighting, seed, norm=False, optimizer=sgd, batch_size=240)


def flat(trained):
    return torch.cat([value.flatten() for value in trained.model.state_dict().values()]).numpy()


def error_of(function):
    try:
        function()
    except (ValueError, ConnectionError) as error:
        return f"{type(error).__name__}: {error}"


def train(rank, folder):
    data, results = images(), {}
    half = TensorDataset(*data[120 * rank : 120 * (rank + 1)])
    for weighting in ("batch", "global", "context", "offsets"):
        results[f"own {weighting}"] = flat(
            whole_batch_trainer(weighting, seed=rank).fit(DataLoader(half, 120))
        )
        unbroken = trainer(weighting, seed=rank).fit(data)
        calls, path = [], folder / f"{weighting}.pt"

        def loss(scores, targets, calls=calls, last=5 + 3 * (weighting == "context")):
            calls.append(None)
            value = nn.functional.cross_entropy(scores, targets, reduction="none")
            return value * (np.nan if rank == 1 and len(calls) == last else 1)

        broken = trainer(weighting, checkpoint=path, loss=loss)
        error = error_of(lambda broken=broken: broken.fit(data))
        resumed = trainer(weighting, seed=5, checkpoint=path, loss=loss).fit(data, resume=True)
        results[weighting] = flat(unbroken), flat(resumed), error, unbroken.weights_
    for cache in (False, True):
        fitted = trainer("offsets", rank, cache_features=cache, epochs=4, callback=lambda _: rank)
        fitted.model[0][:3].eval().requires_grad_(False)
        results["cached", cache] = flat(fitted.fit(data, validation=half)), fitted.history_
    results["uneven"] = error_of(lambda: trainer("none").fit(DataLoader(half, 30 * (rank + 1))))
    return results


def main(folder):
    dist.init_process_group("gloo", timeout=timedelta(seconds=120))
    rank, size, results = dist.get_rank(), dist.get_world_size(), {}
    own = slice(*CUTS[size][rank : rank + 2])
    for name, (weigher, *data) in fits().items():
        sf.distributed.fit(weigher, *(None if part is None else part[own] for part in data))
        results[name] = weigher.weights_, weigher.report().correlation_after
    sample = correlated(300, 3)
    results["target"] = sf.distributed.fit(
        sf.TargetBalancer(), sample[own], target=sample[:40]
    ).weights_
    results["files"] = sf.distributed.fit(sf.Decorrelator(**TIGHT), folder / "in.parquet").weights_
    X = correlated(50, 3)
    bad = np.where(rank == 1, np.nan, X)
    results["nan"] = error_of(lambda: sf.distributed.fit(sf.Decorrelator(), bad))
    results["columns"] = error_of(lambda: sf.distributed.fit(sf.Decorrelator(), X[:, rank:]))
    results["paths"] = error_of(lambda: sf.distributed.fit(sf.Decorrelator(), f"{rank}.csv"))
    results["options"] = error_of(lambda: sf.distributed.fit(sf.Decorrelator(tol=rank), X))
    weigher = sf.torch.StableNetWeigher(6, random_state=rank)
    parts = [batch.tensor_split([20, 90][: size - 1])[rank] for batch in batches()]
    results["stablenet"] = [weigher(part).numpy() for part in parts]
    if size == 2:
        results |= train(rank, folder)
        if rank == 0:
            results["dead"] = error_of(lambda: sf.distributed.fit(sf.Decorrelator(), X))
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(results))
    if size == 3:
        dist.barrier()
    os._exit(0)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
