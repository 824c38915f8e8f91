"""The README's picture of the speed, from runs of `stablefit bench --json`.

python benchmarks/speed_figure.py losses.json tall.json --plot docs/results/speed.png
"""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt

CASES = {  # the benchmark, its rows and columns: its title
    ("vicreg", 256, 8192): "VICReg, wide",
    ("vicreg", 4096, 512): "VICReg, tall",
    ("barlow", 256, 8192): "Barlow Twins, wide",
    ("barlow", 4096, 512): "Barlow Twins, tall",
    ("loss", 2_000_000, 16): "Decorrelation loss",
    ("loss", 50_000, 256): "Decorrelation loss",
}
USUAL = {"lightly", "torch autograd"}


def ratios(timings, case):
    """Over the usual code, and over the fastest peer, on one thread."""
    peers = {
        timing["contender"]: timing["ratio"]
        for timing in timings
        if (timing["benchmark"], timing["rows"], timing["columns"]) == case
        and timing["threads"] == 1
        and timing["contender"] != "stablefit"
    }
    return next(peers[name] for name in peers.keys() & USUAL), min(peers.values())


def draw(timings):
    figure, axes = plt.subplots(figsize=(7.5, 3.3), layout="constrained")
    usual, fastest = zip(*(ratios(timings, case) for case in CASES), strict=True)
    for values, shift, colour, label in [
        (usual, -0.2, "#0b6bb5", "than lightly or torch autograd"),
        (fastest, 0.2, "#999999", "than the fastest peer that we could write"),
    ]:
        places, lengths = [row + shift for row in range(len(CASES))], [v - 1 for v in values]
        bars = axes.barh(places, lengths, 0.38, left=1, color=colour, label=label)
        texts = [f"{value:.{0 if value >= 10 else 1}f}×" for value in values]
        axes.bar_label(bars, texts, padding=3, fontsize=8)
    titles = [f"{title}, {n:,} × {p:,}" for (_, n, p), title in CASES.items()]
    axes.set_yticks(range(len(CASES)), titles, fontsize=9)
    axes.set(xscale="log", xlim=(0.55, 1.8 * max(usual)))
    axes.set_xlabel("times as fast, with gradients, on one CPU thread in float32")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.axvline(1, color="black", linewidth=0.6)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=2, frameon=False, fontsize=9)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--plot", type=Path, required=True)
    options = parser.parse_args()
    timings = [t for run in options.runs for t in json.loads(run.read_bytes())["results"]]
    draw(timings).savefig(options.plot, dpi=110)
