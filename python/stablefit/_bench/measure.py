"""Timing and memory measurement."""

import ctypes
import re
import time
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

import numpy as np
from threadpoolctl import ThreadpoolController

from stablefit._bench.cases import BENCHMARKS, Contender, make_data
from stablefit._bench.contender import check_agreement
from stablefit._bench.peers import Call
from stablefit._bench.records import Timing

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
) -> list[Timing]:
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
    X, w = make_data(*shape, "float32" if dtype == "bfloat16" else dtype, order)
    if dtype == "bfloat16":  # which NumPy lacks
        X = __import__("torch").from_numpy(X).bfloat16()
    pools = ThreadpoolController()
    calls, memory = {}, {}
    for count in threads:
        with pools.limit(limits=count):
            for contender in contenders:
                key = count, contender.name
                calls[key] = contender.prepare(X, w)
                first = calls[key]()
                if contender is contenders[0]:
                    expected = first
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

    flops = benchmark.flops(*shape) if benchmark.flops else None
    bytes_read = benchmark.passes * X.nbytes if benchmark.flops else None

    def share_of(limit: str, work: float | None, count: int, best: float) -> float | None:
        """The time that `work` would take at the machine's limit, over the time taken."""
        if work is None:
            return None
        return work / _limits(dtype)[limit][1] * seconds[count, limit] / best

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
            "gflops": None if flops is None else flops / best / 1e9,
            "gemm_share": share_of("gemm_share", flops, count, best),
            "bandwidth_share": share_of("bandwidth_share", bytes_read, count, best),
            "peak_bytes": memory[count, contender],
            "ratio": best / seconds[count, contenders[0].name],
        }
        for (count, contender), best in seconds.items()
        if (count, contender) in memory
    ]


@cache
def _limits(dtype: str) -> dict[str, tuple[Call, float]]:
    """Calls that reach the machine's peak flop rate and bandwidth, with their flops or bytes."""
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
