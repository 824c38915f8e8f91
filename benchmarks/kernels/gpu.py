"""The CUDA path beside eager and compiled PyTorch, with its share of the card's roofline.

The roofline is measured: a large float32 matrix product, and a large copy. `--device cpu --shrink
100` tries the script itself without a GPU.
"""

import argparse
import time
from functools import partial

import torch

import stablefit as sf
from stablefit._bench import peers, training
from stablefit._bench.cases import make_data
from stablefit.torch import _plain


def seconds(call, device):
    times = []
    for _ in range(8):  # the first calls compile and warm up
        start = time.perf_counter()
        call()
        torch.get_device_module(device).synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


def with_gradients(function, inputs, leaves):
    def call():
        result = function(*inputs)
        return torch.autograd.grad(result, leaves, result.detach())

    return call


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--shrink", type=int, default=1, help="divide the sizes by this")
    parser.add_argument("--no-compile", action="store_true")
    options = parser.parse_args()
    device, shrink = options.device, options.shrink
    timed = partial(seconds, device=device)
    compiled = (lambda f: None) if options.no_compile else partial(torch.compile, dynamic=False)

    square, long = (
        torch.rand([8192 // shrink] * 2, device=device),
        torch.rand(2**28 // shrink, device=device),
    )
    flop_rate = 2 * len(square) ** 3 / timed(lambda: square @ square)
    byte_rate = 8 * len(long) / timed(long.clone)
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU"
    print(f"{card}: {flop_rate / 1e12:.1f} TFLOP/s in float32, {byte_rate / 1e9:.0f} GB/s\n")
    print("| case | ms | eager | compiled | roofline |\n|---|---|---|---|---|")

    def report(name, calls, flops=0, moved=0):
        ours, *others = (call and timed(call) for call in calls)
        cells = [
            f"{1e3 * ours:.3f}",
            *(f"{other / ours:.1f}×" if other else "" for other in others),
        ]
        least = max(flops / flop_rate, moved / byte_rate)
        print(
            f"| {name} | {' | '.join(cells)} | {f'{least / ours:.0%}' if least else ''} |",
            flush=True,
        )

    for rows, p in [(10_000_000, 16), (2_000_000, 64), (500_000, 255), (100_000, 1024)]:
        n = rows // shrink
        x, w = torch.randn(n, p, device=device), torch.rand(n, device=device, requires_grad=True)
        functions = sf.torch.decorrelation_loss, peers.torch_loss, compiled(peers.torch_loss)
        calls = [f and with_gradients(f, (x, w), [w]) for f in functions]
        report(f"loss and gradient, {n:,} × {p}", calls, 2 * n * p * p, 8 * n * (p + 1))

    n, p = 4096 // shrink, 512
    leaves = [
        torch.randn(shape, device=device, requires_grad=True) for shape in [(n, p), (p, 5), (p, 5)]
    ]
    calls = [
        f and with_gradients(f, leaves, leaves)
        for f in (sf.torch.rff, _plain.rff, compiled(_plain.rff))
    ]
    report(f"RFF forward and backward, {n:,} × {p} × 5", calls, moved=4 * n * p * 13)

    data, where = make_data(128, max(512 // shrink, 2), "float32", "C"), {"k": 5, "device": device}
    objective = compiled(training.weigher_objective)
    calls = [training.weigher_step(*data, **where), training.autograd_steps(*data, **where)]
    calls.append(objective and training.autograd_steps(*data, **where, objective=objective))
    report(f"weigher step, 128 × {data[0].shape[1]} × 5", calls)
    print(f"\n{sf.build_info()['cuda']}")


if __name__ == "__main__":
    main()
