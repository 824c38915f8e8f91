"""Timing and memory measurement."""

import ctypes
import re
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from stablefit._bench.cases import BENCHMARKS, make_data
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
) -> list[dict[str, Any]]:
    """One record for each contender and thread count.

    Contenders take turns, so a busy spell on the machine slows them all. A time is the best of all
    calls. A ratio is that time over ours with the same threads, so above 1 we are faster.
    """
    benchmark = BENCHMARKS[name]
    contenders = [
        c
        for c in benchmark.contenders
        if c.available and (slow or not c.slow) and (shape[1] >= shape[0] or not c.wide_only)
    ]
    for contender in contenders:
        __import__(contender.needs)  # so that its thread pool is found below
    X, w = make_data(*shape, dtype, order)
    pools = ThreadpoolController()
    calls, memory, seconds = {}, {}, {}
    for count in threads:
        with pools.limit(limits=count):
            results = []
            for contender in contenders:
                key = count, contender.name
                calls[key] = contender.prepare(X, w)
                results.append(calls[key]())
                memory[key], seconds[key] = _peak_memory(calls[key]), np.inf
                if benchmark.same_result:
                    _check_agreement(results[0], results[-1], contender.name)
    if benchmark.flops:
        calls |= {
            (count, limit): call for limit, (call, _) in _limits(dtype).items() for count in threads
        }
        seconds = dict.fromkeys(calls, np.inf)
    for _ in range(rounds):
        for key, call in calls.items():
            with pools.limit(limits=key[0]):
                seconds[key] = min(seconds[key], _best_time(call))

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


def _check_agreement(ours: Any, theirs: Any, name: str) -> None:
    for mine, other in zip(ours, theirs, strict=True):
        if not np.abs(mine - other).max() <= 1e-2 * np.abs(mine).max() + 1e-6:
            raise ValueError(f"{name} and stablefit disagree, so their times are not comparable.")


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
