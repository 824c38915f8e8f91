"""The JSON that `stablefit bench` writes. Its keys are a stored format."""

from typing import Literal, NotRequired, TypedDict


class Case(TypedDict):
    """What was timed. Two runs are compared case by case."""

    benchmark: str
    rows: int
    columns: int
    dtype: str
    order: str
    threads: int
    contender: str


class Timing(Case):
    seconds: float  # the best of all calls
    noise: float | None  # how far the median round lies above the best; None after one round
    gflops: float | None
    gemm_share: float | None  # of the machine's rate in a large matrix product
    bandwidth_share: float | None  # of the machine's memory bandwidth
    peak_bytes: int | None
    ratio: float  # this time over stablefit's


Verdict = Literal["slower", "faster", "same"]


class Change(Case):
    time_ratio: float  # the new time over the old
    noise: float
    verdict: Verdict


class Machine(TypedDict):
    processor: str
    versions: dict[str, str]
    build: dict[str, object]
    blas: list[str]


class Run(Machine):
    format: str
    version: int
    threads: list[int]
    missing: list[str]  # the peers' modules that are not installed
    results: list[Timing]
    changes: NotRequired[list[Change]]  # with --compare


def case_of(timing: Timing) -> Case:
    return {
        "benchmark": timing["benchmark"],
        "rows": timing["rows"],
        "columns": timing["columns"],
        "dtype": timing["dtype"],
        "order": timing["order"],
        "threads": timing["threads"],
        "contender": timing["contender"],
    }
