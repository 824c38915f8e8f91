"""Time our CUDA kernels against cuBLAS, and print the dispatch table that suits this GPU.

    python scripts/dispatch_limits.py [--json FILE]

The kernels keep each width up to the first at which they lose. Paste the table into
`_backend/cuda/dispatch.py`. `--device cpu --values 4096` tries the script without a GPU.
"""

import argparse
import json
from functools import partial
from importlib import import_module
from pathlib import Path

import torch

from stablefit._backend import cuda
from stablefit._backend.cuda import dispatch, launch, plain
from stablefit._bench.clock import Clock

WIDTHS = [8, 16, 32, 48, 64, 96, 128, 192, 256]


def both_passes(ours, options, precision, path, width):
    """The best times of our kernels and of torch ops, and how far their results are apart."""
    n = options.values // width
    draw = partial(torch.randn, dtype=getattr(torch, precision), device=options.device)
    if path == "fourier":
        x, spectrum = draw(n, width // 4), (draw(width // 4, 4), draw(width // 4, 4))
    else:
        x, spectrum = draw(width, n).T if path == "checked" else draw(n, width), ()
    source, w, half = (
        plain.Source(x, draw(width), spectrum),
        draw(n).abs(),
        draw(width + 1, width + 1),
    )
    form = half + half.T
    calls = [
        lambda ops=ops: (ops.moments(source, w), ops.scores(source, form))
        for ops in (ours, plain.Plain())
    ]
    pairs = zip(*(call() for call in calls), strict=True)
    mismatch = max(float((own - other).abs().max() / other.abs().max()) for own, other in pairs)
    seconds, peer_seconds = (min(Clock(options.device).one_round(call)) for call in calls)
    return {"seconds": seconds, "peer_seconds": peer_seconds, "mismatch": mismatch}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--values", type=int, default=2**25, help="in each input")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    on_gpu, results = options.device != "cpu", {}
    ours = launch.Kernels(import_module(cuda.MODULE), dispatch.WIDEST) if on_gpu else plain.Plain()
    print("MOST_FEATURES: WidthLimits = {")
    for (precision, path), widest in dispatch.WIDEST.items():
        most = 0
        for width in (width for width in WIDTHS if width <= widest):
            found = both_passes(ours, options, precision, path, width)
            results[f"{precision}, {path}, {width}"] = found
            if options.json:
                options.json.write_text(json.dumps(results, indent=1))
            if not found["mismatch"] < 1e-3:
                raise SystemExit(f"{precision}, {path}, {width}: off by {found['mismatch']:.1e}")
            if found["seconds"] >= found["peer_seconds"]:
                break
            most = width
        print(f'    ("{precision}", "{path}"): {most},', flush=True)
    print("}")
