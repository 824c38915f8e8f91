"""The time and the memory that one call takes, on the CPU or on a device."""

import ctypes
import platform
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np

from stablefit._bench.losses import RoundTrip
from stablefit._bench.peers import Call

_ROUND_SECONDS = 0.15
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # options of glibc's mallopt


def keep_freed_memory() -> None:
    """Have glibc reuse blocks of up to 32 MB, the most that it ever does by itself.

    Left alone, it does so in some runs and returns them to the system in others. A contender with
    temporary arrays is then several times slower in one run than in the next.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@dataclass(frozen=True)
class Clock:
    device: str

    def wait(self) -> None:
        """Until the device has done the work that was queued."""
        if self.device != "cpu":
            import torch

            torch.get_device_module(torch.device(self.device)).synchronize(self.device)

    def one_round(self, call: Call) -> list[float]:
        """Repeat for long enough that the last contender's idle threads have stopped spinning."""
        times: list[float] = []
        self.wait()
        deadline = time.perf_counter() + _ROUND_SECONDS
        while (start := time.perf_counter()) < deadline or not times:
            call()
            self.wait()
            times.append(time.perf_counter() - start)
        return times

    def each_pass(self, trip: RoundTrip) -> tuple[float, float]:
        """The times of the forward pass and of the backward pass."""
        start = time.perf_counter()
        value = trip.forward()
        self.wait()
        middle = time.perf_counter()
        trip.backward(value)
        self.wait()
        return middle - start, time.perf_counter() - middle

    def peak_memory(self, call: Call) -> int | None:
        """How many bytes one call adds, or None where that cannot be measured."""
        if self.device == "cpu":
            return _peak_resident_memory(call)
        if not self.device.startswith("cuda"):
            return None
        import torch

        torch.cuda.reset_peak_memory_stats(self.device)
        before = torch.cuda.memory_allocated(self.device)
        call()
        return torch.cuda.max_memory_allocated(self.device) - before


@cache
def limits(dtype: str, device: str) -> dict[str, tuple[Call, float]]:
    """Calls that reach the machine's peak flop rate and bandwidth, with their flops or bytes."""
    side, shape = (1536, (1 << 14, 1 << 12)) if device == "cpu" else (8192, (1 << 16, 1 << 12))
    product: Callable[..., object] = np.matmul
    arrays = [*(np.ones((side, side), dtype) for _ in range(3)), np.ones(shape, np.float32)]
    left, right, out, rows = arrays
    if device != "cpu":
        import torch

        product = torch.matmul
        left, right, out, rows = (torch.from_numpy(array).to(device) for array in arrays)  # type: ignore[assignment]
    return {
        "gemm_share": (partial(product, left, right, out=out), 2 * side**3),
        "bandwidth_share": (partial(product, rows, rows[0]), rows.nbytes),
    }


def _peak_resident_memory(call: Call) -> int | None:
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
