"""One case of a benchmark: check its contenders' results, and time them in turns."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController

import stablefit as sf
from stablefit._bench import clock
from stablefit._bench.cases import BENCHMARKS, OURS, Contender, make_data
from stablefit._bench.contender import DisagreementError, check_agreement
from stablefit._bench.losses import RoundTrip
from stablefit._bench.peers import Call, Rows
from stablefit._bench.records import Case, Failure, Timing
from stablefit._utils.types import Array

_MOST_REPEATS = 2  # of a limit's measurement, if a contender seems to exceed it


@dataclass(frozen=True)
class Job:
    benchmark: str
    shape: tuple[int, int]
    dtype: str
    order: str
    threads: int
    device: str = "cpu"
    data: Array | None = None  # the user's rows

    def inputs(self) -> tuple[Rows, Rows]:
        """The rows and their weights."""
        dtype = "float32" if self.dtype == "bfloat16" else self.dtype  # which NumPy lacks
        if self.data is None:
            X, w = make_data(*self.shape, dtype, self.order)
        else:
            X = np.array(self.data, dtype, order="F" if self.order == "F" else "C")
            w = make_data(len(X), 1, dtype, "C")[1]
        if not BENCHMARKS[self.benchmark].in_torch:
            return X, w
        import torch

        x = torch.from_numpy(X).to(self.device, getattr(torch, self.dtype))
        return x, torch.from_numpy(w).to(x)

    def suits(self, contender: Contender) -> bool:
        on_device = contender.only_on in (None, self.device.partition(":")[0])
        in_shape = self.shape[1] >= self.shape[0] or not contender.wide_only
        return contender.available and on_device and in_shape and self.dtype in contender.dtypes

    @cached_property
    def _checksum(self) -> str | None:
        return None if self.data is None else f"{zlib.crc32(self.data.tobytes()):08x}"

    def case(self, contender: str) -> Case:
        return {
            "benchmark": self.benchmark,
            "rows": self.shape[0],
            "columns": self.shape[1],
            "dtype": self.dtype,
            "order": self.order,
            "threads": self.threads,
            "contender": contender,
            "device": self.device,
            "data": self._checksum,
        }


@dataclass
class _Entry:
    call: Call
    peak_bytes: int | None = None
    rounds: list[list[float]] = field(default_factory=list)  # the time of each call in each round
    passes: list[tuple[float, float]] = field(default_factory=list)  # forward and backward

    @property
    def best(self) -> float:
        return min(map(min, self.rounds))


class Measurement:
    """Contenders take turns, so a busy spell on the machine slows them all.

    One that raises an error or gives a wrong result is noted in `failures`, and the rest go on.
    """

    def __init__(self, job: Job, contenders: Sequence[Contender]) -> None:
        self.job, self._benchmark = job, BENCHMARKS[job.benchmark]
        self.failures: list[Failure] = []
        self._clock = clock.Clock(job.device)
        self._entries: dict[str, _Entry] = {}
        self._limits = clock.limits(job.dtype, job.device) if self._benchmark.flops else {}
        self._limit_times = {name: _Entry(call) for name, (call, _) in self._limits.items()}
        contenders = [contender for contender in contenders if job.suits(contender)]
        for contender in contenders:
            __import__(contender.needs)  # so that its thread pool is found
        with self._threads():
            self._prepare(contenders)

    @contextmanager
    def _threads(self) -> Iterator[None]:
        with ThreadpoolController().limit(limits=self.job.threads):
            yield

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            self._entries.pop(name, None)
            is_wrong = isinstance(error, DisagreementError)
            text = str(error) if is_wrong else f"it raised {type(error).__name__}: {error}"
            self.failures.append({**self.job.case(name), "error": text})

    def _prepare(self, contenders: list[Contender]) -> None:
        X, w = self.job.inputs()
        expected: Sequence[object] = ()
        for contender in contenders:
            with self._noting_failure(contender.name):
                call = contender.prepare(X, w)
                first = call()
                if contender.name == OURS:
                    expected = first
                self._check(expected, first, contender)
                peak_bytes = self._clock.peak_memory(call)
                if contender.is_guest:
                    try:
                        self._check(expected, call(), contender)
                    except DisagreementError as error:
                        hint = "on a later call (does it change its arguments?)"
                        raise DisagreementError(f"{hint} {error}") from None
                self._entries[contender.name] = _Entry(call, peak_bytes)
            if OURS not in self._entries:
                return  # there is nothing to compare the others with

    def _check(self, expected: Sequence[object], found: Sequence[object], who: Contender) -> None:
        if within := self._benchmark.estimate_within:
            check_agreement(expected[:1], found[:1], self.job.dtype, within)
        elif self._benchmark.same_result:
            check_agreement(expected, found, self.job.dtype, who.tolerance)

    def run(self, rounds: int) -> None:
        """Add that many rounds."""
        with self._threads():
            for _ in range(rounds):
                for name, entry in list(self._entries.items()):
                    with self._noting_failure(name):
                        entry.rounds.append(self._clock.one_round(entry.call))
                        if isinstance(entry.call, RoundTrip):
                            entry.passes.append(self._clock.each_pass(entry.call))
                self._time_limits()
            for _ in range(_MOST_REPEATS):
                if any(timing["noisy_shares"] for timing in self.timings()):
                    self._time_limits()

    def _time_limits(self) -> None:
        for entry in self._limit_times.values():
            entry.rounds.append(self._clock.one_round(entry.call))

    def timings(self) -> list[Timing]:
        if OURS not in self._entries:
            return []
        return [self._timing(name, entry) for name, entry in self._entries.items()]

    def _timing(self, name: str, entry: _Entry) -> Timing:
        job, benchmark, best = self.job, self._benchmark, entry.best
        low, median, high = np.percentile(np.concatenate(entry.rounds), [25, 50, 75]).tolist()
        forward, backward = np.median(entry.passes, axis=0).tolist() if entry.passes else [None] * 2
        noise = np.median([min(times) for times in entry.rounds]) / best - 1
        flops, shares = None, {}
        if benchmark.flops:
            flops = benchmark.flops(*job.shape)
            bytes_read = (
                benchmark.passes * np.dtype(job.dtype).itemsize * job.shape[0] * job.shape[1]
            )
            for limit, work in [("gemm_share", flops), ("bandwidth_share", bytes_read)]:
                # The time that the work would take at the machine's limit, over the time taken.
                shares[limit] = work / self._limits[limit][1] * self._limit_times[limit].best / best
        sound = {limit: share for limit, share in shares.items() if share <= 1}
        return {
            **job.case(name),
            "seconds": best,
            "median": median,
            "spread": (high - low) / median,
            "noise": float(noise) if len(entry.rounds) > 1 else None,
            "forward": forward,
            "backward": backward,
            "gflops": None if flops is None else flops / best / 1e9,
            "gemm_share": sound.get("gemm_share"),
            "bandwidth_share": sound.get("bandwidth_share"),
            "noisy_shares": sorted(shares.keys() - sound.keys()),
            "peak_bytes": entry.peak_bytes,
            "ratio": best / self._entries[OURS].best,
            "backend": self._backend() if name == OURS else None,
        }

    def _backend(self) -> str | None:
        if self.job.device == "cpu":
            return None
        in_use = sf.build_info()["cuda"]["devices"]
        return in_use.get(self.job.device, "torch: this has no kernel of ours")
