"""Markdown tables of the medians over one or more runs of `stablefit bench --json`.

python benchmarks/summarise.py [--closest] run1.json run2.json run3.json
"""

import argparse
import json
from pathlib import Path

import pandas as pd


def show(title, rows):
    table = pd.DataFrame(rows).fillna("")
    print(f"{title}\n\n| {' | '.join(table)} |\n{'|---' * table.shape[1]}|")
    print("".join(f"| {' | '.join(cells)} |\n" for cells in table.to_numpy()))


def row(case, with_threads):
    first = case.iloc[0]
    cells = {"shape": first["shape"]} | ({"threads": str(first["threads"])} if with_threads else {})
    for name, runs in case.groupby("contender", sort=False):
        memory = f"{runs['peak_bytes'].median() / 1e6:.0f} MB"
        if name != "stablefit":
            cells[name] = f"{runs['ratio'].median():.1f}×, {memory}"
            continue
        cells[name] = f"{1e3 * runs['seconds'].median():,.1f} ms, {memory}"
        if runs.get("backend", pd.Series()).notna().any():
            cells["back end"] = runs["backend"].iloc[0]
        if runs["gflops"].notna().all():
            cells["GFLOP/s"] = f"{runs['gflops'].median():.0f}"
            for title, key in [("of GEMM", "gemm_share"), ("of RAM", "bandwidth_share")]:
                shares = runs[key].dropna()
                cells[title] = f"{shares.median():.0%}" if len(shares) else "noise"
    return cells


def closest(case):
    """For each precision and layout, the ratio to the fastest peer at each thread count."""
    peers = case[case["contender"] != "stablefit"]
    ratios = peers.groupby(["dtype", "order", "threads", "contender"])["ratio"].median()
    cells = {"shape": case.iloc[0]["shape"]}
    for key, part in ratios.groupby(["dtype", "order"]):
        cells[" ".join(key)] = " / ".join(f"{v:.2f}" for v in part.groupby("threads").min())
    return cells | {"closest peer": ratios.idxmin()[-1]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--closest", action="store_true", help="only the ratios to the best peer")
    options = parser.parse_args()
    records = pd.DataFrame([r for p in options.runs for r in json.loads(p.read_text())["results"]])
    records["shape"] = [f"{n:,} × {p:,}" for n, p in records[["rows", "columns"]].to_numpy()]
    keys = ["benchmark"] if options.closest else ["benchmark", "dtype", "order"]
    for key, table in records.groupby(keys, sort=False):
        if options.closest:
            rows = [closest(case) for _, case in table.groupby("shape", sort=False)]
        else:
            cases = table.groupby(["shape", "threads"], sort=False)
            rows = [row(case, table["threads"].nunique() > 1) for _, case in cases]
        show(" ".join(key), rows)
