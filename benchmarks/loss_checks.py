"""Two properties of the losses that `stablefit bench` does not show, on one thread.

python benchmarks/loss_checks.py

First, what awkward values cost at 32 × 8,192, over the cost of ordinary ones. Second, how far
`hsic_loss` lies from the exact statistic at 4,000 × 8, over 100 draws of its frequencies.
"""

import runpy
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

import stablefit as sf
from stablefit._bench.losses import exact_hsic

VALUES = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "awkward.py"))["VALUES"] | {
    "constant": np.ones_like,
    "subnormal": lambda X: X * 1e-41,
    "tiny": lambda X: X * 1e-15,
    "one-hot": lambda X: np.eye(*X.shape),
}


def round_trip(loss, X):
    a, b = (torch.from_numpy(rows.copy()).requires_grad_() for rows in (X, X[::-1]))
    return lambda: torch.autograd.grad(loss(a, b), a)


CALLS = {
    "in w, NumPy": lambda X: partial(sf.kernels.decorrelation_loss_and_grad, X),
    "decorrelation": partial(round_trip, lambda a, b: sf.torch.decorrelation_loss(a)),
    "vicreg": partial(round_trip, sf.torch.vicreg_loss),
    "barlow": partial(round_trip, sf.torch.barlow_twins_loss),
    "coral": partial(round_trip, sf.torch.coral_loss),
}


def cost_of_values():
    normal = np.random.default_rng(0).standard_normal((32, 8192))
    calls = {
        (kind, name): prepare(make(normal).astype(np.float32))
        for kind, make in VALUES.items()
        for name, prepare in CALLS.items()
    }
    best = dict.fromkeys(calls, np.inf)
    for _ in range(10):
        for key, call in calls.items():
            best[key] = min(best[key], *timeit.repeat(call, number=1, repeat=3))
    print(f"{'':24}" + "".join(f"{name:>15}" for name in CALLS))
    for kind in VALUES:
        ratios = [best[kind, name] / best["ordinary", name] for name in CALLS]
        print(f"{kind:24}" + "".join(f"{ratio:15.2f}" for ratio in ratios))


def hsic_errors():
    x, noise = torch.randn(2, 4000, 8, generator=torch.Generator().manual_seed(0))
    cases = {
        "y = x + noise": x + noise,
        "y = x² + noise": x.square() + noise,
        "one column shared": torch.cat([x[:, :1], noise[:, 1:]], dim=1),
        "independent": noise,
    }
    for name, y in cases.items():
        exact = exact_hsic(*(rows.double() / torch.pdist(rows).median() for rows in (x, y)), 1)
        generator = torch.Generator().manual_seed(1)
        draws = torch.stack([sf.torch.hsic_loss(x, y, generator=generator) for _ in range(100)])
        errors = (draws / exact - 1).abs()
        print(f"{name}: median error {errors.median():.0%}, largest {errors.max():.0%}")


if __name__ == "__main__":
    with threadpool_limits(1):
        cost_of_values()
        hsic_errors()
