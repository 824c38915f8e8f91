"""One case's timings as text."""

from collections.abc import Callable

from stablefit._bench.records import Timing
from stablefit._utils.display import aligned, printable

LEGEND = """\
ms: the best call. median, spread: of all calls, and their interquartile range
ratio: a contender's best time over stablefit's; above 1, stablefit is faster
of GEMM, of RAM: the share of this machine's matrix product rate, and of its bandwidth"""


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1e3 * seconds:.3f}"


def _share(share: float | None, is_noise: bool) -> str:
    return "noise" if is_noise else "-" if share is None else f"{share:.0%}"


_COLUMNS: dict[str, Callable[[Timing], str]] = {
    "threads": lambda t: str(t["threads"]),
    "ms": lambda t: _milliseconds(t["seconds"]),
    "median": lambda t: _milliseconds(t["median"]),
    "spread": lambda t: f"{t['spread']:.0%}",
    "forward": lambda t: _milliseconds(t["forward"]),
    "backward": lambda t: _milliseconds(t["backward"]),
    "GFLOP/s": lambda t: "-" if t["gflops"] is None else f"{t['gflops']:.1f}",
    "of GEMM": lambda t: _share(t["gemm_share"], "gemm_share" in t["noisy_shares"]),
    "of RAM": lambda t: _share(t["bandwidth_share"], "bandwidth_share" in t["noisy_shares"]),
    "extra MB": lambda t: "-" if t["peak_bytes"] is None else f"{t['peak_bytes'] / 1e6:.1f}",
    "ratio": lambda t: f"{t['ratio']:.2f}",
}


def table(timings: list[Timing]) -> str:
    """Without the columns that no contender has a figure for."""
    title = "{rows:,} x {columns:,} {dtype} {order}".format(**timings[0])
    columns = [[title.ljust(26), *(printable(timing["contender"]) for timing in timings)]]
    for name, cell in _COLUMNS.items():
        if set(cells := [cell(timing) for timing in timings]) != {"-"}:
            columns.append([name, *cells])
    text = aligned(list(zip(*columns, strict=True)))
    return f"{text}\nback end: {backend}" if (backend := timings[0]["backend"]) else text
