"""The roofline and the ratios of one run."""

import math
from itertools import groupby
from pathlib import Path

from matplotlib import pyplot
from matplotlib.ticker import LogLocator, NullFormatter

from stablefit._bench.cases import OURS
from stablefit._bench.records import Timing
from stablefit._utils.display import printable


def check_format(path: Path) -> None:
    known = pyplot.Figure().canvas.get_supported_filetypes()
    if path.suffix[1:].lower() not in known:
        raise ValueError(f"--plot needs a name that ends in .png, .svg or .pdf; got {path}.")
    if not path.parent.is_dir():
        raise ValueError(f"--plot: there is no folder {path.parent}.")


def _case(record: Timing) -> str:
    text = "{benchmark} {rows:,} × {columns:,} {dtype} {order}".format(**record)
    return text + (f", {record['threads']} threads" if record["threads"] > 1 else "")


def _roofline_point(record: Timing) -> tuple[float, float] | None:
    """Arithmetic intensity and speed, both relative to the machine. None without a flop count."""
    speed, bandwidth = record["gemm_share"], record["bandwidth_share"]
    return (speed / bandwidth, speed) if speed and bandwidth else None


def draw(records: list[Timing], processor: str, path: Path) -> None:
    """Both axes of the roofline are relative to the machine, so one roof serves every case."""
    cases = {case: row for row, (case, _) in enumerate(groupby(records, _case))}
    size = 11, max(4, 1.2 + 0.25 * len(cases))
    figure, (roof, ratios) = pyplot.subplots(1, 2, figsize=size, layout="constrained")
    for number, name in enumerate(dict.fromkeys(record["contender"] for record in records)):
        own = [record for record in records if record["contender"] == name]
        style = {"color": f"C{number}", "marker": "D" if name == OURS else "o", "ls": ""}
        label = printable(name).replace("$", r"\$").lstrip("_")
        ratios.plot([r["ratio"] for r in own], [cases[_case(r)] for r in own], label=label, **style)
        placed = [(record, point) for record in own if (point := _roofline_point(record))]
        roof.plot([x for _, (x, _) in placed], [y for _, (_, y) in placed], **style)
        if name == OURS:
            shapes = {"{rows:,} × {columns:,}".format(**record): xy for record, xy in placed}
            for shape, xy in shapes.items():
                roof.annotate(shape, xy, xytext=(5, -9), textcoords="offset points", fontsize=7)
    roof.set(xscale="log", yscale="log", title=processor, ylabel="share of the GEMM rate")
    low, high = min(roof.get_xlim()[0], 0.2), max(3 * roof.get_xlim()[1], 5)
    roof.plot([low, 1, high], [low, 1, 1], color="black", linewidth=1)
    roof.set(xlabel="flops for each byte read, over the machine's balance")
    ratios.set(xscale="log", xlabel="time over stablefit's", title="Ratios")
    for axis in (roof.xaxis, roof.yaxis, ratios.xaxis):
        decades = math.log10(axis.get_view_interval()[1] / axis.get_view_interval()[0])
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if decades < 3 else (1,)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    ratios.set_yticks(list(cases.values()), list(cases), fontsize=8)
    ratios.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=7, frameon=False, fontsize=8)
    figure.savefig(path, dpi=90)
    pyplot.close(figure)
