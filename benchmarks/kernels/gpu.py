"""The CUDA path beside PyTorch, with its share of the GPU's roofline, and the dispatch limits.

The roofline is measured: a large float32 matrix product, and a large copy. Each result is printed,
and added to --json, as it comes. `--device cpu --shrink 100` tries the script without a GPU.
"""

import argparse
import json
import statistics
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

import stablefit as sf
from stablefit._backend import cuda
from stablefit._backend.cuda import dispatch, launch, plain
from stablefit._bench import peers, training
from stablefit._bench.cases import make_data

SHAPES = [(10_000_000, 16), (1_000_000, 64), (200_000, 256), (100_000, 1024)]
WIDTHS = [8, 16, 32, 48, 64, 96, 128, 192, 256]


def plain_rff_loss(x, w, frequencies, phases):
    features, share = training.plain_rff(x, frequencies, phases), w / w.sum()
    centred = features - (share @ features).detach()
    column = torch.arange(phases.numel(), device=x.device) // phases.shape[1]
    return (((centred * share[:, None]).T @ centred) * (column != column[:, None])).square().sum()


class Bench:
    def __init__(self, device, shrink, path):
        self.device, self.shrink, self.path = device, shrink, path
        square, long = self.normal(*[8192 // shrink] * 2), self.normal(2**28 // shrink)
        self.results = {
            "card": torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU",
            "torch": torch.__version__,
            "flops": 2 * len(square) ** 3 / self.seconds(lambda: square @ square),
            "bytes": 8 * len(long) / self.seconds(long.clone),
        }
        print("{card}: {flops:.3g} flop/s in float32, {bytes:.3g} B/s".format(**self.results))

    def normal(self, *shape, dtype=None):
        return torch.randn(shape, device=self.device, dtype=dtype)

    def seconds(self, call, repeats=9):
        times = []
        for _ in range(1 + repeats):  # the first call compiles and warms up
            start = time.perf_counter()
            call()
            torch.get_device_module(self.device).synchronize()
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:])

    def note(self, name, value):
        self.results[name] = value
        if self.path:
            self.path.write_text(json.dumps(self.results, indent=1))

    def compare(self, name, ours, peer, flops=0, moved=0, repeats=9):
        own, other = self.seconds(ours, repeats), self.seconds(peer, repeats)
        share = max(flops / self.results["flops"], moved / self.results["bytes"]) / own
        self.note(name, {"seconds": own, "peer_seconds": other, "roofline": share or None})
        roofline = f"{share:.0%}" if share else ""
        print(f"| {name} | {1e3 * own:.3f} | {other / own:.1f}× | {roofline} |", flush=True)


def with_gradients(function, inputs, leaves):
    def call():
        result = function(*inputs)
        return torch.autograd.grad(result, leaves, result.detach())

    return call


def against_torch(bench, prepare):
    """`prepare` makes the peer from a function in torch ops."""
    print("| case | ms | ahead by | roofline |\n|---|---|---|---|")

    def compare(name, ours, peer, inputs, leaves, **work):
        calls = (with_gradients(f, inputs, leaves) for f in (ours, prepare(peer)))
        bench.compare(name, *calls, **work)

    for rows, p in SHAPES:
        n = rows // bench.shrink
        x, w = bench.normal(n, p), bench.normal(n).exp().requires_grad_()
        work = {"flops": 2 * n * p * p, "moved": 8 * n * (p + 1)}
        loss = sf.torch.decorrelation_loss
        compare(f"loss and gradient, {n:,} × {p}", loss, peers.torch_loss, (x, w), [w], **work)

    data = make_data(128, max(512 // bench.shrink, 2), "float32", "C")
    where, objective = {"k": 5, "device": bench.device}, prepare(training.weigher_objective)
    bench.compare(
        f"weigher step, 128 × {data[0].shape[1]} × 5",
        training.weigher_step(*data, **where),
        training.autograd_steps(*data, **where, objective=objective),
    )

    n = 2_000_000 // bench.shrink
    w = bench.normal(n).exp().requires_grad_()
    inputs = bench.normal(n, 16), w, bench.normal(16, 5), bench.normal(16, 5)
    name = f"RFF loss and gradient, {n:,} × 16 × 5"
    compare(name, sf.torch.rff_loss, plain_rff_loss, inputs, [w], flops=2 * n * 80**2)

    n, p = 4096 // bench.shrink, 512
    leaves = [bench.normal(*shape).requires_grad_() for shape in [(n, p), (p, 5), (p, 5)]]
    name = f"RFF forward and backward, {n:,} × {p} × 5"
    compare(name, sf.torch.rff, training.plain_rff, leaves, leaves, moved=4 * n * p * 13)


def whole_jobs(bench):
    print("| case | ms | ahead by | |\n|---|---|---|---|")
    n = 10_000_000 // bench.shrink
    x, fit = bench.normal(n, 16) + bench.normal(n, 1), sf.Decorrelator(verbose=False).fit
    calls = (partial(fit, rows) for rows in (x, x.numpy(force=True)))
    bench.compare(f"a fit of {n:,} × 16, against the CPU", *calls, repeats=1)

    width = max(512 // bench.shrink, 2)
    data = torch.utils.data.TensorDataset(torch.randn(2560, width), torch.arange(2560) % 7)

    def epoch(weighting):
        layers = torch.nn.Linear(width, width), torch.nn.Linear(width, 7)
        options = {"weighting": weighting, "epochs": 1, "device": bench.device, "verbose": False}
        return partial(sf.torch.StableNetTrainer(*layers, **options).fit, data)

    bench.compare("20 training steps, against no weights", epoch("batch"), epoch("none"), repeats=3)


def dispatch_limits(bench):
    """Our kernels keep each width up to the first at which they lose to cuBLAS on blocks."""
    on_gpu = bench.device.type == "cuda"
    ours = launch.Kernels(import_module(cuda.MODULE), dispatch.WIDEST) if on_gpu else plain.Plain()

    def wins(precision, path, width):
        n = 2**25 // bench.shrink // width
        draw = partial(bench.normal, dtype=getattr(torch, precision))
        if path == "fourier":
            x, spectrum = draw(n, width // 4), (draw(width // 4, 4), draw(width // 4, 4))
        else:
            x, spectrum = draw(width, n).T if path == "checked" else draw(n, width), ()
        source = plain.Source(x, draw(width), spectrum)
        w, form = draw(n), draw(width + 1, width + 1)
        times = [
            bench.seconds(lambda ops=ops: (ops.moments(source, w), ops.scores(source, form)), 5)
            for ops in (ours, plain.Plain())
        ]
        bench.note(f"{precision}, {path}, {width}", {"seconds": times[0], "peer_seconds": times[1]})
        return times[0] < times[1]

    print("MOST_FEATURES: WidthLimits = {")
    for (precision, path), widest in dispatch.WIDEST.items():
        won = [wins(precision, path, width) for width in WIDTHS if width <= widest]
        most = [0, *WIDTHS][[*won, False].index(False)]
        print(f'    ("{precision}", "{path}"): {most},', flush=True)
    print("}")


SECTIONS = {
    "eager": partial(against_torch, prepare=lambda function: function),
    "dispatch": dispatch_limits,
    "jobs": whole_jobs,
    "compiled": partial(against_torch, prepare=partial(torch.compile, dynamic=False)),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--only", choices=SECTIONS)
    parser.add_argument("--no-compile", action="store_true")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    bench = Bench(options.device, options.shrink, options.json)
    for section in [options.only] if options.only else list(SECTIONS)[: 4 - options.no_compile]:
        print(f"\n{section}\n")
        SECTIONS[section](bench)
    print(f"\n{sf.build_info()['cuda']}")
