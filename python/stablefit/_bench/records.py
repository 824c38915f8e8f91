"""The JSON that `stablefit bench` writes. Its keys are a stored format."""

from typing import Literal, NotRequired, TypedDict

from stablefit._utils.formats import Header


class Case(TypedDict):
    """What was timed. Two runs are compared case by case."""

    benchmark: str
    rows: int
    columns: int
    dtype: str
    order: str
    threads: int
    contender: str
    device: NotRequired[str]  # "cpu" in a run that lacks it
    data: NotRequired[str | None]  # a checksum of the user's rows


class Timing(Case):
    seconds: float  # the best of all calls
    median: float  # of all calls
    spread: float  # their interquartile range, over the median
    noise: float | None  # how far the median round lies above the best; None after one round
    forward: float | None  # for a torch loss, the median of each pass alone
    backward: float | None
    gflops: float | None
    gemm_share: float | None  # of the machine's rate in a large matrix product
    bandwidth_share: float | None  # of the machine's memory bandwidth
    noisy_shares: list[str]  # those of the last two that stayed over 100%, and so are None
    peak_bytes: int | None
    ratio: float  # this time over stablefit's
    backend: str | None  # for stablefit on a GPU: "kernels", or "torch" and the reason


class Failure(Case):
    error: str


Verdict = Literal["slower", "faster", "same"]


class Change(Case):
    time_ratio: float  # the new time over the old
    noise: float
    verdict: Verdict
    corrected_ratio: float  # `time_ratio`, less what the other contenders show of the machine


class Machine(TypedDict):
    processor: str
    versions: dict[str, str]
    build: dict[str, object]
    blas: list[str]


class Run(Header, Machine):
    threads: list[int]
    missing: list[str]  # the peers' modules that are not installed
    results: list[Timing]
    failures: list[Failure]  # contenders that raised an error or gave a wrong result
    changes: NotRequired[list[Change]]  # with --compare
    too_slow: NotRequired[list[Change]]  # with --fail-slower


def case_of(timing: Case) -> Case:
    return {
        "benchmark": timing["benchmark"],
        "rows": timing["rows"],
        "columns": timing["columns"],
        "dtype": timing["dtype"],
        "order": timing["order"],
        "threads": timing["threads"],
        "contender": timing["contender"],
        "device": timing.get("device", "cpu"),
        "data": timing.get("data"),
    }


def title_of(case: Case) -> str:
    return "{benchmark} {rows:,} x {columns:,} {dtype} {order}".format(**case)
