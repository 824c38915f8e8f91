"""Markdown tables of the medians over several runs of `stablefit bench --json`.

python benchmarks/summarise.py run1.json run2.json run3.json
"""

import json
import sys
from pathlib import Path

import pandas as pd


def spread(values):
    return f"{values.median():.2f} ({values.min():.2f}-{values.max():.2f})"


def row(case, with_threads):
    first = case.iloc[0]
    cells = {"shape": f"{first['rows']:,} × {first['columns']:,}"}
    if with_threads:
        cells["threads"] = str(first["threads"])
    for name, runs in case.groupby("contender", sort=False):
        memory = f"{runs['peak_bytes'].median() / 1e6:.0f} MB"
        if name != "stablefit":
            cells[name] = f"{runs['ratio'].median():.1f}×, {memory}"
            continue
        cells[name] = f"{1e3 * runs['seconds'].median():,.1f} ms, {memory}"
        if runs["gflops"].notna().all():
            cells["GFLOP/s"] = f"{runs['gflops'].median():.0f}"
        if with_threads:
            cells["gain from threads"] = spread(runs["gain"]) if first["threads"] > 1 else ""
    return cells


if __name__ == "__main__":
    records = pd.concat(
        pd.DataFrame(json.loads(Path(path).read_text())["results"]).assign(run=path)
        for path in sys.argv[1:]
    ).reset_index()
    same = ["run", "benchmark", "rows", "columns", "dtype", "order", "contender"]
    records["gain"] = records.groupby(same)["seconds"].transform("first") / records["seconds"]
    for key, table in records.groupby(["benchmark", "dtype", "order"], sort=False):
        cases = table.groupby(["rows", "columns", "threads"], sort=False)
        rows = [row(case, table["threads"].nunique() > 1) for _, case in cases]
        print(f"{' '.join(key)}\n\n| {' | '.join(rows[0])} |\n{'|---' * len(rows[0])}|")
        print("".join(f"| {' | '.join(cells.values())} |\n" for cells in rows))
