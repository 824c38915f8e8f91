"""The cases of `stablefit bench` under pytest-benchmark: pytest benchmarks/kernels."""

import pytest
from threadpoolctl import threadpool_limits

from stablefit._bench.cases import BENCHMARKS
from stablefit._bench.measure import Job

CASES = [
    pytest.param(name, shape, contender, id=f"{name}-{shape[0]}x{shape[1]}-{contender.name}")
    for name, case in BENCHMARKS.items()
    for shape in (case.shapes if case.by_default else case.shapes[-1:])
    for contender in case.contenders
    if not (contender.slow or contender.wide_only or contender.only_on == "cuda")
]


@pytest.mark.parametrize(("name", "shape", "contender"), CASES)
def test_one_thread_float32(benchmark, name, shape, contender):
    pytest.importorskip(contender.needs)
    benchmark.group = f"{name} {shape}"
    with threadpool_limits(1):
        result = benchmark(contender.prepare(*Job(name, shape, "float32", "C", 1).inputs()))
    assert result is not None
