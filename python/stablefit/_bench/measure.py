"""Timing and memory measurement."""

import ctypes
import re
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from stablefit._bench.cases import BENCHMARKS, Contender, make_data
from stablefit._bench.contender import check_agreement
from stablefit._bench.peers import Call

_ROUND_SECONDS = 0.15
_GEMM_SIDE = 1536


def measure(
    name: str,
    shape: tuple[int, int],
    dtype: str,
    order: str,
    threads: list[int],
    rounds: int,
    slow: bool = False,
    guests: Sequence[Contender] = (),
) -> list[dict[str, Any]]:
    """One record for each contender and thread count.

    Contenders take turns, so a busy spell on the machine slows them all. A time is the best of all
    calls. A ratio is that time over ours with the same threads, so above 1 we are faster. The
    noise is how far the median round's time lies above the best.
    """
    benchmark = BENCHMARKS[name]
    contenders = [
        c
        for c in [*benchmark.contenders, *guests]
        if c.available and (slow or not c.slow) and (shape[1] >= shape[0] or not c.wide_only)
    ]
    for contender in contenders:
        __import__(contender.needs)  # so that its thread pool is found below
    X, w = make_data(*shape, dtype, order)
    pools = ThreadpoolController()
    calls, memory = {}, {}
    for count in threads:
        with pools.limit(limits=count):
            expected = None
            for contender in contenders:
                key = count, contender.name
                calls[key] = contender.prepare(X, w)
                first = calls[key]()
                expected = first if expected is None else expected
                memory[key] = _peak_memory(calls[key])
                if benchmark.same_result:
                    check_agreement(expected, first, contender.name, dtype)
                if contender in guests:
                    again = f"{contender.name}, on a later call (does it change its arguments?),"
                    check_agreement(expected, calls[key](), again, dtype)
    if benchmark.flops:
        calls |= {
            (count, limit): call for limit, (call, _) in _limits(dtype).items() for count in threads
        }
    times: dict[tuple[int, str], list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            with pools.limit(limits=key[0]):
                times[key].append(_best_time(call))
    seconds = {key: min(own) for key, own in times.items()}

    def shares(count: int, best: float) -> dict[str, float | None]:
        """The time that the machine's limit allows, over the time taken."""
        if not benchmark.flops:
            return dict.fromkeys(["gemm_share", "bandwidth_share"])
        work = {
            "gemm_share": benchmark.flops(*shape),
            "bandwidth_share": benchmark.passes * X.nbytes,
        }
        return {
            limit: work[limit] / amount * seconds[count, limit] / best
            for limit, (_, amount) in _limits(dtype).items()
        }

    return [
        {
            "benchmark": name,
            "rows": shape[0],
            "columns": shape[1],
            "dtype": dtype,
            "order": order,
            "threads": count,
            "contender": contender,
            "seconds": best,
            "noise": float(np.median(times[count, contender]) / best - 1) if rounds > 1 else None,
            "gflops": benchmark.flops(*shape) / best / 1e9 if benchmark.flops else None,
            **shares(count, best),
            "peak_bytes": memory[count, contender],
            "ratio": best / seconds[count, contenders[0].name],
        }
        for (count, contender), best in seconds.items()
        if (count, contender) in memory
    ]


@cache
def _limits(dtype: str) -> dict[str, tuple[Call, float]]:
    """Calls that reach the machine's limits, with their flops or bytes. They take turns too."""
    square, rows = np.ones((_GEMM_SIDE, _GEMM_SIDE), dtype), np.ones((1 << 14, 1 << 12), np.float32)
    return {
        "gemm_share": (
            partial(np.matmul, square, square.copy(), out=square.copy()),
            2 * _GEMM_SIDE**3,
        ),
        "bandwidth_share": (partial(np.matmul, rows, rows[0]), rows.nbytes),
    }


def _best_time(call: Call) -> float:
    """Repeat for long enough that the previous contender's idle threads have stopped spinning."""
    best, deadline = np.inf, time.perf_counter() + _ROUND_SECONDS
    while (start := time.perf_counter()) < deadline or best == np.inf:
        call()
        best = min(best, time.perf_counter() - start)
    return best


def _peak_memory(call: Call) -> int | None:
    """How far one call raises the resident set, in bytes. None without Linux and glibc."""

    def read(field: str) -> int:
        status = Path("/proc/self/status").read_text()
        return 1024 * int(re.findall(rf"{field}:\s*(\d+)", status)[0])

    try:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = read("VmRSS")
    except (AttributeError, OSError):
        return None
    result = call()
    peak = max(read("VmHWM"), read("VmRSS"))
    del result
    return max(peak - before, 0)
